"""`confounded factors`."""

from argparse import Namespace

from .. import tl
from . import files


def run(args: Namespace) -> None:
    files.check_results([args.output], [args.input, args.samples])
    source = files.load(args, args.batch)
    names = tl.factors(
        source.adata,
        batch_key=files.columns(source, args.batch),
        n=args.n,
        control_genes=args.control_genes[0] if len(args.control_genes) == 1 else args.control_genes or None,
        layer=args.layer,
        **files.options(args, source),
    )
    obs = source.adata.obs
    files.write_results(
        obs if obs.index.name in obs else obs.reset_index(names=obs.index.name or "sample_id"), args.output
    )
    if names:
        print(f"Give it to --samples, with the columns {','.join(names)}")
