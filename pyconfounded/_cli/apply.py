"""`confounded apply`."""

from argparse import Namespace
from contextlib import ExitStack

from .._anndata.inputs import design_of
from .._anndata.mapping import sizes_for
from .._anndata.results import Task
from .._correction.correction import Correction
from .._design.columns import as_names
from .._design.design import NO_KEY
from .._runtime.files import atomic, check_apart
from . import files


def run(args: Namespace) -> None:
    output = files.output_of(args)
    check_apart([output], [args.input, args.samples, args.model])
    correction = Correction.load(args.model)
    names = correction.model.columns
    if args.batch and names["batch"]:
        names["batch"] = args.batch
    source = files.load(
        args,
        [
            *as_names(correction.options.batch_key),
            correction.options.size_factors,
            *(name for role in names.values() for name in role),
        ],
    )
    adata, table = source.adata, files.table_for(source, output)
    columns = {role: files.columns(source, own) for role, own in names.items() if own != [NO_KEY]}
    design = design_of(
        adata, columns.pop("batch", None), size_factors=sizes_for(correction, adata), to_correct=True, **columns
    )
    task = Task(adata, design, args.layer, args.key_added, out=None if table else output)
    cluster = files.cluster_for(args, adata, table)
    if not args.adapt:
        correction.check_known(design)

    with cluster, ExitStack() as stack:
        task.deliver(task.mapped(correction, args.device), args.device, model=args.model.name)
        if table:
            files.write_table(table, stack.enter_context(atomic(output)), adata.layers[args.key_added])
    print(f"Wrote {output}")
