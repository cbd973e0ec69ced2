"""`confounded study`."""

from argparse import Namespace

import pandas as pd

from .. import tl
from .._runtime.files import atomic, check_apart
from . import files

OUTPUTS = ("results.csv", "summary.csv", "coefficients.csv")


def run(args: Namespace) -> None:
    if args.output.is_dir():
        check_apart([args.output / name for name in OUTPUTS], [args.input, args.samples])
    check_apart([args.save_model], [args.input, args.samples])
    if args.save_model and len(args.label) > 1:
        raise ValueError("--save-model takes one --label. Run the study again with that one alone: it resumes.")
    source = files.load(args, [*args.label, *args.covariates, args.stratify, args.batch, args.hold_out])
    results = tl.lasso_study(
        source.adata,
        [files.spelt(source, name) for name in args.label],
        stratify_key=files.column(source, args.stratify),
        optimizers=args.optimizers or ("liblinear", "sgd"),
        covariates=files.columns(source, args.covariates),
        filter_groups=args.filter_groups,
        layer=args.layer,
        n_folds=args.folds,
        n_repeats=args.repeats,
        correct=args.correct,
        batch_key=files.column(source, args.batch),
        hold_out=files.column(source, args.hold_out),
        path=args.output,
        n_jobs=args.jobs or -1,
        device=args.device,
        random_state=args.seed,
    )
    summary, used = tl.lasso_summary(results), []
    for target in results["target"].unique():
        model = tl.lasso_model(source.adata, results, target=target, device=args.device)
        if args.save_model:
            model.save(args.save_model)
        slopes = model.coefficients[model.coefficients != 0].sort_values(key=abs, ascending=False)
        used.append(slopes.rename_axis("feature").reset_index().assign(target=target, optimizer=model.optimizer))
    for name, table in zip(OUTPUTS, (results, summary, pd.concat(used)), strict=True):
        with atomic(args.output / name) as scratch:
            table.to_csv(scratch, index=False)
    print(summary.to_string(index=False, float_format="{:.3f}".format))
    print(f"Wrote {', '.join(OUTPUTS)} in {args.output}")
