"""Model format 2: the kinds of part, and the entries of each. docs/formats.md defines them.

The keys here are the format, and never change their meaning. The values are the code's names, which may.
A new step is a new kind, and a new entry needs a default, which is what older files get.
"""

from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from .._core.design import Coding
from .._core.profile import Profile
from .._core.scale import Scale
from .._paper.model import PaperModel
from .._paper.options import Paper
from .._residual import chain, model, stage
from .._residual.hurdle import block, decoder, interaction, scores
from .._residual.latent import adversary, encoder, mixture
from .._residual.linear.stage import LinearStage
from .._residual.request import Basis


def _entries(same: str = "", **renamed: str) -> dict[str, str]:
    """Stored names to attributes. Those in `same` happen to be alike today."""
    return {name: name for name in same.split()} | renamed


KINDS: dict[str, tuple[type, dict[str, str]]] = {
    "residual_model": (
        model.ResidualModel,
        _entries(
            "scale seed skipped anchors composition keeps_zeros",
            batch_keys="batch_names",
            protect="protected",
            remove="removed",
            gene_mask="latent_genes",
            routes="chains",
        ),
    ),
    "scale": (Scale, _entries("name unit profile bounds closed")),
    "profile": (Profile, _entries("top negative fractional large low high")),
    "column": (Coding, _entries("name levels mean", sd="spread")),
    "anchors": (model.Anchors, _entries("values groups depth points", amounts="kept")),
    "route": (chain.Chain, _entries("tile", steps="links", fitted_rows="fitted_keys")),
    "key_step": (chain.Link, _entries("levels crossed absent", correction="stage", fitted_correction="fitted_stage")),
    "linear_correction": (
        LinearStage,
        _entries(
            "shift gain skew size zeros reference linked lacking basis",
            protect_slopes="protected",
            remove_slopes="removed",
        ),
    ),
    "basis": (Basis, _entries("genes centre axes")),
    "latent_correction": (
        stage.Stage,
        _entries(
            "fill centre axes encoder mean_move reference cover still whole into",
            genes="latent_genes",
            latent_sd="scale",
            gene_blocks="blocks",
        ),
    ),
    "encoder": (
        encoder.Encoder,
        _entries(
            "mixtures transport unit",
            protect_slopes="protected",
            remove_slopes="removed",
            weights="moves",
            network="mover",
        ),
    ),
    "mixture": (
        mixture.Mixture,
        _entries("centres shift offsets", groups="makeup", variance="width", log_weights="pull"),
    ),
    "mover": (adversary.Mover, _entries("hidden batches output losses")),
    "hurdle": (
        block.GeneBlock,
        _entries(
            "to_scores to_values level detection floor reference shape fade zeroes_any",
            draw_keys="keys",
            zero_is_undetected="zeros_special",
        ),
    ),
    "curve": (scores.Curve, _entries("start step table")),
    "detection": (decoder.Detection, _entries("logit varies")),
    "level": (decoder.Level, _entries("mean", batch_sd="own_spread", target_sd="goal_spread")),
    "predictor": (decoder.Linear, _entries("biology nuisance interaction", batch="own", target="goal")),
    "interaction": (interaction.Interaction, _entries("directions loadings")),
    "autoencoder_model": (
        PaperModel,
        _entries("scale seed skipped origin unit weights", settings="options", fill="mean", losses="history"),
    ),
    "autoencoder_settings": (
        Paper,
        _entries(
            "ae_layers disc_layers code_size scaling loss_weight learning_rate iterations minibatch_size "
            "early_stopping as_run draw"
        ),
    ),
}
_KIND_OF = {built: kind for kind, (built, _) in KINDS.items()}


def describe(node: Any, tensors: dict[str, Tensor], path: str = "") -> Any:
    """`node` as JSON. Its tensors go into `tensors`, named by their place."""
    if isinstance(node, Tensor):
        tensors[path] = node
        return {"tensor": path}
    if is_dataclass(node):
        kind = _KIND_OF[type(node)]
        node = {"kind": kind} | {entry: getattr(node, name) for entry, name in KINDS[kind][1].items()}
    if isinstance(node, dict):
        return {key: describe(value, tensors, f"{path}/{key}") for key, value in node.items()}
    return [describe(item, tensors, f"{path}/{at}") for at, item in enumerate(node)] if isinstance(node, list) else node


def build(node: Any, tensors: dict[str, Tensor]) -> Any:
    """Undo `describe`. A kind or an entry that a later release added is a KeyError."""
    if not isinstance(node, dict):
        return [build(item, tensors) for item in node] if isinstance(node, list) else node
    if "tensor" in node:
        return tensors[node["tensor"]]
    entries = {key: build(value, tensors) for key, value in node.items() if key != "kind"}
    if "kind" not in node:
        return entries
    built, names = KINDS[node["kind"]]
    return built(**{names[entry]: value for entry, value in entries.items()})
