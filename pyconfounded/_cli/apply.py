"""`confounded apply`."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from .._anndata.inputs import design_of
from .._anndata.mapping import sizes_for
from .._anndata.results import Task
from .._correction.correction import Correction
from .._design.columns import as_names
from .._design.design import NO_KEY
from .._runtime.files import atomic, check_apart
from .._store.file import is_lasso
from ..tl import LassoModel
from . import files


def _predict(args: Namespace) -> None:
    output = args.output or Path("predictions.csv")
    files.check_results([output], [args.input, args.samples, args.model])
    model = LassoModel.load(args.model)
    if args.batch:
        model._columns["batch_key"] = args.batch[: len(model._columns["batch_key"])]
    model._columns["layer"] = as_names(args.layer) or model._columns["layer"]
    source = files.load(args, model.columns)
    for name, spelt in zip(model.columns, files.columns(source, model.columns), strict=True):
        source.adata.obs[name] = source.adata.obs[spelt]
    files.write_results(model.predict(source.adata).rename_axis("sample").reset_index(), output)


def run(args: Namespace) -> None:
    if is_lasso(args.model):
        _predict(args)
        return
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
