"""`confounded factors`."""

from argparse import Namespace

from .. import tl
from .._design.formula import columns_of
from .._runtime.files import atomic, check_apart
from . import files


def run(args: Namespace) -> None:
    check_apart([args.output], [args.input, args.samples])
    source = files.load(args, [*args.batch, *columns_of(args.protect)])
    names = tl.factors(
        source.adata,
        protect=files.terms(source, args.protect),
        batch_key=files.columns(source, args.batch),
        n=args.n,
        control_genes=args.control_genes[0] if len(args.control_genes) == 1 else args.control_genes or None,
        layer=args.layer,
        scale=args.scale,
    )
    obs = source.adata.obs
    with atomic(args.output) as scratch:
        obs.to_csv(scratch, index=obs.index.name not in obs, index_label=obs.index.name or "sample_id")
    print(f"Wrote {args.output}." + f" Give it to --samples, with the columns {','.join(names)}" * bool(names))
