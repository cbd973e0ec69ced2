"""`confounded apply`."""

from argparse import Namespace
from contextlib import ExitStack
from functools import partial

from .._anndata.inputs import obs_columns
from .._anndata.results import Task
from .._apply import dask
from .._core.columns import as_names
from .._core.design import Design
from .._core.files import atomic, check_apart
from .._core.lazy import Lazy
from .._correction.correction import Correction
from .._io import stores
from . import files


def run(args: Namespace) -> None:
    output, on_cluster = files.output_of(args), args.scheduler or args.workers
    check_apart([output], [args.input, args.samples, args.model])
    correction = Correction.load(args.model, args.device)
    names = correction.model.columns
    if args.batch and names["batch"]:
        names["batch"] = args.batch
    source = files.load(
        args, [*as_names(correction.options.batch_key), *(name for role in names.values() for name in role)]
    )
    adata, table = source.adata, files.table_for(source, output)
    design = Design(*(obs_columns(adata, files.columns(source, role)) for role in names.values()))
    task = Task(adata, design, args.layer, args.key_added, out=None if table else output)
    if on_cluster and (table or not isinstance(task.data.matrix, Lazy)):
        raise ValueError(
            "On a cluster, the input and the output must be h5ad or Zarr, stored by sample (dense or CSR)."
        )
    if args.adapt:
        correction = correction.adapted(task.data)
    correction.model.code(design)

    with ExitStack() as stack:
        cluster = None
        if on_cluster:
            client = stack.enter_context(dask.connect(args.scheduler, args.workers))
            cluster = dask.Cluster(client, partial(stores.open_matrix, args.input.resolve(), args.layer))
        task.deliver(correction, args.device, cluster, model=args.model.name)
        if table:
            files.write_table(table, stack.enter_context(atomic(output)), adata.layers[args.key_added])
    print(f"Wrote {output}")
