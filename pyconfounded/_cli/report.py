"""`confounded report`."""

from argparse import Namespace

from .. import tl
from .._runtime.files import check_apart
from . import files


def run(args: Namespace) -> None:
    check_apart([args.output], [args.input, args.samples])
    names = args.batch or ["batch"]
    source = files.load(args, [*names, args.label])
    table = tl.report(
        source.adata,
        files.columns(source, names),
        files.column(source, args.label),
        path=args.output,
        methods=args.methods or None,
        layer=args.layer,
        random_state=args.seed,
        **files.options(args, source),
    )
    print(f"{table.attrs['verdict']}\nWrote {args.output}")
