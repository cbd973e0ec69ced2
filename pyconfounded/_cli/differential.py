"""`confounded differential`."""

from argparse import Namespace
from typing import Any

from .. import pl, tl
from .._design.formula import columns_of
from .._io import Source
from . import files


def design_of(args: Namespace) -> tuple[Source, dict[str, Any]]:
    """The input, and the arguments that tests share."""
    singles = {"sample_key": args.sample, "subject_key": args.subject, "groupby": args.groupby}
    parts = args.condition.split(":")
    source = files.load(args, [args.condition, *parts, *singles.values(), *args.batch, *columns_of(args.covariates)])
    is_column = files.spelt(source, args.condition) in source.adata.obs
    return source, {name: files.column(source, own) for name, own in singles.items()} | {
        "condition": ":".join(files.columns(source, [args.condition] if is_column else parts)),
        "batch_key": files.columns(source, args.batch),
        "covariates": files.terms(source, args.covariates),
        "contrast": args.contrast or None,
    }


def run(args: Namespace) -> None:
    files.check_results([args.output, args.volcano, args.p_values], [args.input, args.samples])
    source, design = design_of(args)
    table = tl.differential(source.adata, layer=args.layer, **design, **files.options(args, source))
    print(f"{(table['q_value'] < 0.05).sum():,} hits at a false discovery rate of 5%.")
    plots = {args.volcano: lambda: pl.volcano(table), args.p_values: lambda: pl.p_values(table)}
    files.write_results(table, args.output, plots)
