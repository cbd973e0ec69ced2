"""Model format 4: each entry's name in the file, its field, and what it must be. docs/formats.md explains them.

A name never changes its meaning, whatever becomes of its field. The letters are sizes: G genes, B batches, J batch
keys, P protected columns, R removed ones, C clusters, K dimensions of the state, and S genes that give it.
"""

import torch

from .._data.families import Counts, Fractions, Linear, Logs, Scores
from .._data.floors import Floor
from .._data.profile import Profile
from .._design.coding import Coding, Term
from .._method.basis import Basis
from .._method.bulk.model import BulkPart, KeyEffect
from .._method.cells.genes import GeneTerms
from .._method.cells.guidance import Guidance
from .._method.cells.mixture import Mixture
from .._method.cells.model import CellPart, MainKind
from .._method.cells.novelty import Novelty
from .._method.cells.state import Aligner
from .._method.cells.sums import Sums
from .._method.drift.model import Drift, Technical
from .._method.hide.hurdle import Hurdle, Predictor
from .._method.hide.model import Hider, Scope
from .._method.hide.networks import Network
from .._method.hide.rows import Reading
from .._method.hide.scores import Curve
from .._method.labels import Labeller
from .._method.mapping.bulk import BulkReference
from .._method.mapping.cells import CellReference
from .._method.mapping.reference import Reference
from .._method.model import ResidualModel
from .._numerics.blocks import TILE
from .._options.paper import Paper
from .._paper.model import PaperModel
from .entries import (
    BOUND,
    FLAG,
    LOSSES,
    NAMES,
    NUMBER,
    POSITIVE,
    TEXT,
    WHOLE,
    Array,
    ByName,
    Entry,
    Maybe,
    OneOf,
    Positions,
    Record,
    Several,
    Value,
)
from .frozen.mover import Mover
from .frozen.route import OldRoute

LEVELS = Several(Value(list, lambda names: all(isinstance(name, str) for name in set(names))))
COMBINATIONS = Array("B _", torch.int64)
SKIPPED = Array("G", torch.bool)

PROFILE = Record(
    Profile,
    high_value=("top", NUMBER),
    negative_share=("negative", NUMBER),
    fractional_share=("fractional", NUMBER),
    large_share=("large", NUMBER),
    least_plausible=("low", BOUND),
    most_plausible=("high", BOUND),
    shown_base=("base", Maybe(POSITIVE)),
)
_SCALE = {
    "usual_size": ("unit", POSITIVE),
    "fitted_values": ("profile", Maybe(PROFILE)),
    "measurable_range": ("bounds", Maybe(Several(BOUND, "2"))),
    "has_fixed_sum": ("closed", FLAG),
    "undetected_value": ("floor", Maybe(NUMBER)),
    "zero_is_unmeasured": ("zero_is_missing", FLAG),
    "log_base": ("base", Value(float, lambda base: 1 < base <= 10)),
    "usual_size_factor": ("usual_factor", Maybe(POSITIVE)),
}
_FAMILIES = {"counts": Counts, "linear": Linear, "fraction": Fractions, "log": Logs, "scores": Scores}
SCALE = OneOf(**{name: Record(family, **_SCALE) for name, family in _FAMILIES.items()})
FLOOR = Record(Floor, zero_is_undetected=("at_zero", FLAG), tied_share=("pile", POSITIVE))
TERM = Record(
    Term,
    formula=("text", TEXT),
    group_names=("levels", ByName(NAMES)),
    spline_ranges=("ranges", ByName(Several(NUMBER, "2"))),
    transform_state=("state", Value(str, lambda text: len(text) < 10**5)),
    is_indicator=("is_group", Several(FLAG, "N")),
    column_means=("mean", Several(NUMBER, "N")),
    column_sds=("sd", Several(POSITIVE, "N")),
)
CODING = Record(
    Coding,
    lambda coding: dict(zip("IPR", coding.widths, strict=True)),
    batch_columns=("batch_keys", Several(TEXT, "J")),
    protected_terms=("protected", Several(TERM)),
    removed_terms=("removed", Several(TERM)),
    order_column=("order", NAMES),
    amount_limits=("limits", Several(Several(NUMBER))),
    blank_groups=("blanks", ByName(NAMES)),
)
BASIS = Record(
    Basis,
    gene_positions=("genes", Positions("S", "G")),
    gene_means=("centre", Array("S")),
    gene_loadings=("axes", Array("S K")),
)

KEY_EFFECT = Record(
    KeyEffect,
    batch_shifts=("shift", Array("B G")),
    batch_gains=("gain", Array("B G")),
    batch_skews=("skew", Array("B G")),
    residual_sizes=("size", Array("B G")),
    is_linked=("linked", Array("B")),
    unshared_groups=("lone_groups", Array("B I")),
)
BULK = Record(
    BulkPart,
    batch_names=("levels", LEVELS),
    reference_batch=("reference", Maybe(WHOLE)),
    key_effects=("keys", Several(KEY_EFFECT)),
    protected_effects=("kept_slopes", Array("P+1 G")),
    removed_effects=("removed_slopes", Array("R G")),
    target_offsets=("offset", Array("G")),
    detection_floor=("floor", FLOOR),
    embedding_basis=("basis", BASIS),
)

MAIN_KIND = Record(MainKind, is_main_feature=("mask", Array("G", torch.bool)), main_total=("total", NUMBER))


def _mixture(clusters: str) -> Record:
    return Record(
        Mixture,
        cluster_centres=("centres", Array(f"{clusters} K")),
        cluster_variance=("variance", POSITIVE),
        cluster_moves=("moves", Array(f"B {clusters} K")),
        cluster_log_shares=("log_shares", Array(f"B {clusters}")),
        objective_values=("objective", Several(NUMBER)),
    )


MOVER = Record(
    Mover,
    first_layer=("hidden", Array("W K+1")),
    batch_inputs=("batches", Array("B W")),
    last_layer=("output", Array("K W+1")),
    training_losses=("losses", LOSSES),
    state_origin=("origin", Array("K")),
    state_unit=("unit", POSITIVE),
    batch_weights=("weight", Array("B")),
)
GUIDANCE = Record(
    Guidance,
    whitening_map=("whitening", Array("K K")),
    colouring_map=("colouring", Array("K K")),
    types=("mixture", _mixture("Y")),
)
ALIGNER = Record(
    Aligner,
    batch_shifts=("shift", Array("B K")),
    protected_effects=("kept_slopes", Array("P K")),
    removed_effects=("removed_slopes", Array("R K")),
    clusters=("mixture", _mixture("C")),
    batch_stretches=("stretch", Array("B K K")),
    network=("mover", Maybe(MOVER)),
    by_labels=("guidance", Maybe(GUIDANCE)),
)
GENE_TERMS = Record(
    GeneTerms,
    gene_positions=("genes", Positions("H", "G")),
    batch_changes=("changes", Array("B", torch.bool)),
    log_capture_rates=("log_rate", Array("B H")),
    removed_effects=("removed_slopes", Array("R H")),
    log_total_ratios=("log_total", Maybe(Array("B"))),
    ambient_rna=("ambient", Maybe(Array("B H"))),
    cluster_levels=("level", Maybe(Array("D H"))),
    ambient_dilution=("dilution", Maybe(Array("B D"))),
    least_own_share=("least_own", POSITIVE),
)
MARKERS = Record(
    Basis,
    gene_positions=("genes", Positions("M", "G")),
    gene_means=("centre", Array("M")),
    gene_loadings=("axes", Array("M O")),
)
NOVELTY = Record(Novelty, marker_basis=("markers", MARKERS), expected_scores=("expected", Array("C O")))
CELLS = Record(
    CellPart,
    batch_names=("levels", LEVELS),
    batch_combinations=("combinations", COMBINATIONS),
    reference_batch=("reference", Maybe(WHOLE)),
    cells_per_product=("tile", Value(int, lambda cells: cells > 0 and TILE % cells == 0)),
    state_basis=("axes", BASIS),
    main_features=("main_kind", Maybe(MAIN_KIND)),
    alignment=("aligner", ALIGNER),
    cluster_support=("cover", Array("B C")),
    state_to_embedding=("into", Array("K+1 _")),
    gene_cluster_centres=("gene_centres", Maybe(Array("D K"))),
    gene_effects=("terms", Maybe(Several(GENE_TERMS))),
    log_rescaling=("log_scale", Maybe(Array("B"))),
    new_types=("novelty", Maybe(NOVELTY)),
)
OLD_ROUTE = Record(
    OldRoute,
    old_route=("route", Entry()),
    was_adapted=("adapted", FLAG),
    embedding_size=("dimensions", Value(int, range(2**16).__contains__)),
)

TECHNICAL = Record(
    Technical,
    batch_means=("means", Array("B G")),
    protected_effects=("kept_slopes", Array("P+1 G")),
    technical_axes=("axes", Array("G K")),
    technical_loadings=("loadings", Array("K G")),
)
DRIFT = Record(
    Drift,
    batch_combinations=("combinations", COMBINATIONS),
    run_spans=("spans", Array("B 2", torch.float64)),
    cosine_weights=("coefficients", Array("B _ G")),
    curve_means=("centres", Array("B G")),
    detection_floor=("floor", FLOOR),
    pooled_variation=("technical", Maybe(TECHNICAL)),
)

SCOPE = Record(
    Scope,
    batch_combinations=("combinations", Array("A _", torch.int64)),
    hidden_batches=("codes", Array("A", torch.int64)),
    gene_positions=("genes", Positions("H", "G")),
    is_absent=("absent", Array("L H", torch.bool)),
    detection_floor=("floor", FLOOR),
    redraws_zeros=("redraws", FLAG),
    common_state=("bounds", Maybe(Array("2 H", is_valid=lambda bounds: ~bounds.isnan()))),
)
READING = Record(
    Reading,
    embedding_means=("origin", Array("E")),
    embedding_units=("unit", Array("E")),
    cluster_centres=("centres", Array("Q E")),
    cluster_variance=("variance", POSITIVE),
    state_weight=("say", NUMBER),
    cluster_isolation=("apart", Array("Q")),
    expected_lag=("usual_lag", Array("_ E")),
    cluster_prior_sd=("cluster_sd", POSITIVE),
    design_prior_sd=("free_sd", POSITIVE),
)
CURVE = Record(
    Curve,
    gene_means=("mean", Array("H")),
    gene_sds=("sd", Array("H")),
    normal_scores=("table", Array("_ H")),
    table_range=("reach", POSITIVE),
)
PREDICTOR = Record(
    Predictor,
    feature_effects=("slopes", Array("F H")),
    removed_effects=("removed_slopes", Array("R H")),
    batch_terms=("own", Array("L H")),
    target_terms=("target", Array("L H")),
)
HURDLE = Record(
    Hurdle,
    score_curve=("curve", CURVE),
    score_model=("level", PREDICTOR),
    score_sds=("sd", Array("H")),
    detection_model=("detection", Maybe(PREDICTOR)),
    is_always_detected=("is_certain", Array("H", torch.bool)),
    draw_keys=("keys", Array("H", torch.int32)),
    residual_bound=("bound", POSITIVE),
    least_detection=("least_chance", POSITIVE),
)
NETWORK = Record(
    Network,
    first_layer=("hidden", Array("W _")),
    batch_gates=("gates", Array("L W")),
    last_layer=("output", Array("W H")),
)
HIDER = Record(
    Hider,
    movable=("scope", SCOPE),
    conditioning=("reading", READING),
    distributions=("hurdle", HURDLE),
    training_losses=("losses", LOSSES),
    state_network=("bends", Maybe(NETWORK)),
    residual_network=("adversary", Maybe(NETWORK)),
    score_moves=("shape", Maybe(Array("L _ H"))),
    score_range=("shape_reach", POSITIVE),
)

BULK_REFERENCE = Record(
    BulkReference,
    embedding_basis=("basis", BASIS),
    sample_count=("count", WHOLE),
    gene_positions=("genes", Positions("T", "G")),
    protected_effects=("kept_slopes", Array("P+1 T")),
    removed_effects=("removed_slopes", Array("R T")),
    gene_sds=("sd", Array("T")),
    detected_shares=("detected", Array("T")),
    batch_proneness=("proneness", Array("T")),
    covariance_axes=("axes", Array("T U")),
    batch_directions=("batch_axes", Array("T _")),
    axis_variances=("variances", Array("U")),
    other_variance=("outside", POSITIVE),
    trend_axes=("trend_terms", WHOLE),
)
SUMS = Record(
    Sums,
    batch_codes=("batches", Array("1", torch.int64)),
    cell_weights=("cells", Array("1 C")),
    molecule_sums=("molecule", Array("1 C")),
    feature_sums=("features", Array("1 C V")),
    missing_weights=("missing", Array("1 T")),
    value_sums=("values", Array("T 1 C")),
    square_sums=("squares", Array("T")),
    feature_products=("products", Array("V T")),
    feature_gram=("gram", Array("V V")),
)
CELL_REFERENCE = Record(
    CellReference,
    state_basis=("axes", BASIS),
    main_features=("main_kind", Maybe(MAIN_KIND)),
    state_to_embedding=("into", Array("K+1 _")),
    gene_units=("scale", Array("S")),
    gene_noise=("noise", Array("S")),
    cluster_profiles=("profiles", Array("C S")),
    cluster_sizes=("counts", Array("C")),
    cluster_centres=("centres", Array("C K")),
    protected_offsets=("kept_offsets", Array("C K")),
    cluster_spreads=("spreads", Array("C")),
    state_covariance=("covariance", Array("K K")),
    protected_effects=("kept_slopes", Array("P K")),
    removed_effects=("removed_slopes", Array("R K")),
    state_to_features=("features", Array("K+1 K")),
    feature_kinds=("kinds", Several(Positions("_", "G"))),
    usual_molecule=("molecule", Maybe(POSITIVE)),
    gene_sums=("sums", SUMS),
)
REFERENCE = Record(
    Reference,
    aggregates=("summary", OneOf(bulk_reference=BULK_REFERENCE, cell_reference=CELL_REFERENCE)),
    largest_remainder=("left", Maybe(NUMBER)),
)
LABELLER = Record(
    Labeller,
    label_column=("name", TEXT),
    label_names=("labels", Several(TEXT, "X")),
    cluster_labels=("label", Positions("Y", "X")),
    cluster_sizes=("counts", Array("Y")),
    cluster_centres=("centres", Array("Y Z")),
    whitening_map=("whitening", Array("Z Z")),
    chance_power=("sharpness", POSITIVE),
)

RESIDUAL = Record(
    ResidualModel,
    is_skipped=("skipped", SKIPPED),
    value_scale=("scale", SCALE),
    design=("coding", CODING),
    draw_seed=("seed", WHOLE),
    row_model=("family", Value(str, ("bulk", "cells").__contains__)),
    assumed_composition=("composition", Value(str, ("auto", "same", "different").__contains__)),
    keeps_detected=("keeps_zeros", FLAG),
    was_hidden=("hides", FLAG),
    technical_odds=("strength", NUMBER),
    corrections=("parts", Several(OneOf(bulk=BULK, cells=CELLS, format_2=OLD_ROUTE))),
    drift_corrections=("drifts", Several(DRIFT)),
    hiding=("hiders", Several(Maybe(HIDER))),
    mapping_reference=("reference", Maybe(REFERENCE)),
    labelling=("labeller", Maybe(LABELLER)),
)
PAPER = Record(Paper, **{name: (name, Entry()) for name in vars(Paper())})  # the names of public arguments
AUTOENCODER = Record(
    PaperModel,
    is_skipped=("skipped", SKIPPED),
    value_scale=("scale", SCALE),
    network_settings=("options", PAPER),
    gene_means=("mean", Array("G")),
    scaling_origins=("origin", Array("G")),
    scaling_units=("unit", Array("G")),
    draw_seed=("seed", WHOLE),
    layer_weights=("weights", ByName(Entry())),
    training_losses=("history", LOSSES),
)
MODEL = OneOf(residual_model=RESIDUAL, autoencoder_model=AUTOENCODER)
