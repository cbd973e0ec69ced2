"""`confounded label`."""

from argparse import Namespace

from .. import tl
from .._io import stores
from .._runtime.files import existing
from . import files


def run(args: Namespace) -> None:
    files.check_results([args.output], [args.query, args.reference])
    query, reference = (stores.read(existing(path), lazy=True) for path in (args.query, args.reference))
    tl.transfer_labels(query, reference, args.label, use_rep=args.use_rep)
    columns = query.obs[[f"{args.label}_predicted", f"{args.label}_confidence"]]
    files.write_results(columns.reset_index(names="sample"), args.output)
