"""`confounded correct`, and the original tool's form of it."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from .. import pp
from .._anndata.inputs import design_of
from .._anndata.results import Task
from .._anndata.views import groups_of
from .._correction.correction import Correction
from .._design.design import NO_KEY
from .._io import stores
from .._options.paper import Paper
from .._runtime.files import atomic, check_apart
from . import files
from .parser import NETWORK


def _given(args: Namespace) -> dict[str, Any]:
    names = [*(name for name, _ in NETWORK.values()), "draw"]
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _method(args: Namespace) -> str | Paper:
    if not (_given(args) or args.supplement or args.log_file or args.load_model or args.method == "paper"):
        return "residual"
    if args.method == "residual":
        raise ValueError("The published network's flags don't go with --method residual. Leave out one or the other.")
    return (Paper.supplement if args.supplement else Paper)(**_given(args))


def _resume(args: Namespace, adata: AnnData, batch: list[str], model: Path | None, out: Path | None) -> None:
    """Train a saved network further, with its own settings where no flag says otherwise."""
    correction = Correction.load(args.load_model)
    if not (paper := correction.options.paper):
        raise ValueError(f"{args.load_model} is no model of the published network. Use it with `confounded apply`.")
    if args.protect or args.remove or args.reference or args.mask_var:
        raise ValueError("The published network has no --protect, --remove, --reference or --mask-var. Leave them out.")
    task = Task(adata, design_of(adata, batch), args.layer, args.key_added, out=out, save_model=model)
    options = replace(correction.options, batch_key=batch, method=replace(paper, **_given(args)))
    task.deliver(correction.resumed(task.data, options, args.device), args.device)


def _write_log(path: Path, entry: dict[str, dict]) -> None:
    losses = pd.DataFrame(entry["losses"])[["ae_loss", "disc_loss", "dual_loss"]]
    settings = {name: entry["params"].get(name) for name, *_ in NETWORK.values()}
    losses.assign(**settings).to_csv(path, index_label="iteration")


def run(args: Namespace) -> None:
    if args.model:  # its columns are the defaults, and the reader must not take them for genes
        fitted = Correction.load(args.model).model.columns
        args.no_batch |= fitted["batch"] == [NO_KEY] and not args.batch
        args.batch, args.protect, args.remove = (
            getattr(args, role) or fitted[role] for role in ("batch", "protect", "remove")
        )
        args.order = args.order or next(iter(fitted["order"]), None)
    method, output, names = _method(args), files.output_of(args), args.batch or ["Batch" if args.bare else "batch"]
    names = [] if args.no_batch else names
    paths = [output, args.save_model, args.log_file, args.report]
    check_apart(
        paths, [args.input, args.samples, args.model, None if args.load_model == args.save_model else args.load_model]
    )
    source = files.load(args, [*names, args.label, args.save_labels])
    options = files.options(args, source)
    batch = files.columns(source, names)
    adata, table, label = source.adata, files.table_for(source, output), files.column(source, args.label)
    if (args.embedding_only or args.use_rep) and (table or args.report):
        raise ValueError(
            "With --embedding-only or --use-rep, the output must be .h5ad or .zarr, and there is no --report."
        )
    if label:
        groups_of(adata, label)

    with files.cluster_for(args, adata, table), ExitStack() as stack:
        result, model, log, report = (path and stack.enter_context(atomic(path)) for path in paths)
        out = None if table else result
        if args.load_model:
            _resume(args, adata, batch, model, out)
        else:
            pp.confounded(
                adata,
                batch,
                method=method,
                layer=args.layer,
                key_added=args.key_added,
                output="embedding" if args.embedding_only else "both",
                save_model=model,
                out=out,
                device=args.device,
                random_state=args.seed,
                use_rep=args.use_rep,
                model=args.model,
                save_labels=files.column(source, args.save_labels),
                **options,
            )
        if table:
            files.write_table(table, result, adata.layers[args.key_added])
        elif log or report:
            adata = stores.read(result, lazy=True)
        if log:
            _write_log(log, adata.uns[args.key_added])
        if report:
            from ..tl import report as write_report

            methods = list(dict.fromkeys([args.key_added, "combat"]))
            options = {"protect": options["protect"], "layer": args.layer, "random_state": args.seed}
            write_report(adata, batch, label, path=report, methods=methods, **options)
    print("Wrote", ", ".join(str(path) for path in paths if path))
