"""`confounded abundance`."""

from argparse import Namespace

from .. import pl, tl
from . import files
from .differential import design_of


def run(args: Namespace) -> None:
    files.check_results([args.output, args.plot], [args.input, args.samples])
    source, design = design_of(args)
    table = tl.abundance(source.adata, **design)
    print(f"{(table['q_value'] < 0.05).sum():,} of {len(table):,} types change, at a false discovery rate of 5%.")
    shown = {name: design[name] for name in ("condition", "groupby", "sample_key")}
    files.write_results(table, args.output, {args.plot: lambda: pl.abundance(source.adata, **shown)})
