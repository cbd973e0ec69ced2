"""`confounded apply`."""

from argparse import Namespace
from contextlib import ExitStack
from functools import partial

from .. import _dask
from .._annotated import check_key, matrix_of, obs_columns, record
from .._design import Design, as_names
from .._estimator import Confounded
from .._files import atomic, check_apart
from .._io import stores
from .._matrix import Lazy, check_memory
from .._model import Model
from . import files


def run(args: Namespace) -> None:
    output, on_cluster = files.output_of(args), args.scheduler or args.workers
    check_apart([output], [args.input, args.samples, args.model])
    check_key(args.key_added, args.layer)
    model = Confounded.load(args.model, device=args.device)
    names: list[list[str]] = [[], [], []]  # the published network reads no design
    if isinstance(fitted := model._model, Model):
        names = [
            args.batch or fitted.batch_names,
            *([c.name for c in part] for part in (fitted.protected, fitted.removed)),
        ]
    source = files.load(args, [*as_names(model.batch_key), *(name for role in names for name in role)])
    adata, table = source.adata, files.table_for(source, output)
    design = Design(*(obs_columns(adata, files.columns(source, role)) for role in names))
    matrix = matrix_of(adata, args.layer, lazy=True)
    order = model._gene_order(matrix, adata.var_names)
    if on_cluster and (table or not isinstance(matrix, Lazy)):
        raise ValueError(
            "On a cluster, the input and the output must be h5ad or Zarr, stored by sample (dense or CSR)."
        )
    if args.adapt:
        model._adapt(model._in_fitted_order(matrix, adata.var_names), design)
    model._model.check(design)

    with ExitStack() as stack:
        scratch = stack.enter_context(atomic(output))
        if table:
            check_memory(matrix)
            files.write_table(table, scratch, model._transform(matrix, order, design)[0])
        else:
            blocks = model._stream(matrix, order, design)
            if on_cluster:
                client = stack.enter_context(_dask.cluster(args.scheduler, args.workers))
                blocks = _dask.stream(
                    client, model, partial(stores.open_matrix, args.input.resolve(), args.layer), order, design
                )
            params = {
                "batch_key": list(design.batch),
                "layer": args.layer,
                "scale": model.scale_,
                "model": args.model.name,
            }
            stores.write_result(
                scratch, adata, args.layer, args.key_added, record(params, losses=model.losses_), blocks
            )
    print(f"Wrote {output}")
