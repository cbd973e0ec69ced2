"""`confounded label`."""

from argparse import Namespace

from .. import tl
from .._io import stores
from .._runtime.files import atomic, check_apart, existing


def run(args: Namespace) -> None:
    check_apart([args.output], [args.query, args.reference])
    query, reference = (stores.read(existing(path), lazy=True) for path in (args.query, args.reference))
    tl.transfer_labels(query, reference, args.label, use_rep=args.use_rep)
    with atomic(args.output) as scratch:
        query.obs[[f"{args.label}_predicted", f"{args.label}_confidence"]].to_csv(scratch, index_label="sample")
    print(f"Wrote {args.output}")
