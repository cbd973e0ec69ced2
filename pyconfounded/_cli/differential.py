"""`confounded differential`."""

from argparse import Namespace
from contextlib import ExitStack

from .. import pl, tl
from .._runtime.files import atomic, check_apart
from . import files


def run(args: Namespace) -> None:
    plots = {pl.volcano: args.volcano, pl.p_values: args.p_values}
    paths = [args.output, *plots.values()]
    check_apart(paths, [args.input, args.samples])
    singles = [args.condition, args.sample, args.subject, args.groupby]
    source = files.load(args, [*singles, *args.batch, *args.covariates])
    condition, sample, subject, groupby = (files.column(source, name) for name in singles)
    assert condition is not None
    table = tl.differential(
        source.adata,
        condition,
        batch_key=files.columns(source, args.batch),
        covariates=files.columns(source, args.covariates),
        sample_key=sample,
        groupby=groupby,
        layer=args.layer,
        contrast=args.contrast or None,
        subject_key=subject,
        scale=args.scale,
    )
    with ExitStack() as stack:
        table.to_csv(stack.enter_context(atomic(args.output)), index=False)
        for draw, path in plots.items():
            if path:
                draw(table)[0].figure.savefig(stack.enter_context(atomic(path)), dpi=150)
    print(f"{(table['q_value'] < 0.05).sum():,} hits at a false discovery rate of 5%.")
    print("Wrote", ", ".join(str(path) for path in paths if path))
