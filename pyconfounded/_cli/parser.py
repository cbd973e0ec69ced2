"""The command line's flags."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from .._options.declared import Declared

EXAMPLES = {
    "demo": ["demo -o example"],
    "correct": [
        "correct counts.tsv --samples sheet.csv -b run",
        "correct tidy.csv -b centre,plate --protect disease --report report.html",
        "correct atlas.h5ad -o fixed.zarr --save-model atlas.model",
        "correct query.h5ad --model atlas.model",
    ],
    "factors": ["factors counts.tsv --samples sheet.csv --protect disease -o sheet_with_factors.csv"],
    "differential": [
        "differential counts.tsv --samples sheet.csv --condition disease -b run --volcano volcano.png",
        "differential cells.h5ad --layer counts --condition disease --sample donor --groupby cell_type",
    ],
    "abundance": ["abundance cells.h5ad --condition disease --sample donor --groupby cell_type --plot shares.png"],
    "label": ["label query_confounded.h5ad fixed.zarr --label cell_type -o labels.csv"],
    "apply": ["apply atlas.model more.h5ad -o fixed.zarr --workers 4", "apply tp53.model cohort.tsv -o chances.csv"],
    "report": ["report counts.tsv --samples sheet.csv -b run --label tissue -o report.html"],
    "study": ["study expression.tsv --samples labels.csv --label TP53 --stratify cancer_type -o tp53"],
}
# The published network's flags: each one's setting and type.
NETWORK: dict[tuple[str, str], tuple[str, Callable[[str], Any]]] = {
    ("-m", "--minibatch-size"): ("minibatch_size", int),
    ("-l", "--layers"): ("disc_layers", int),
    ("-a", "--ae-layers"): ("ae_layers", int),
    ("-c", "--code-size"): ("code_size", int),
    ("-s", "--scaling"): ("scaling", str),
    ("-w", "--loss-weight"): ("loss_weight", float),
    ("-i", "--iterations"): ("iterations", int),
    ("-g", "--learning-rate"): ("learning_rate", float),
    ("-e", "--early-stopping"): ("early_stopping", int),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _terms(text: str) -> list[str]:
    """A formula's commas are its own."""
    return [text.strip()] if text.strip().startswith("~") else _names(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 1")
    return int(text)


def _list(parser: Any, *flags: str, help: str, metavar: str = "COLUMNS") -> None:
    parser.add_argument(*flags, type=_names, action="extend", default=[], metavar=metavar, help=help)


def _options(parser: Any, *names: str) -> None:
    """The flags of these declared options, or of all."""
    lists = {"action": "extend", "default": []}
    kinds: dict[str, dict[str, Any]] = {
        "TERMS": {"type": _terms, **lists},
        "GENES": {"type": _names, **lists},
        "N": {"type": _positive},
        "NUMBER": {"type": float},
    }
    for option in (each for each in fields(Declared) if each.metadata and each.name in (names or [each.name])):
        takes = option.metadata["takes"]
        own = {"choices": takes} if isinstance(takes, tuple) else {"metavar": takes} | kinds.get(takes, {})
        own = {"default": option.default, "help": option.metadata["meaning"]} | (
            own if takes else {"action": "store_true"}
        )
        parser.add_argument(f"--{option.name.replace('_', '-')}", **own)


def _input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a table, GCT, GEO series matrix, 10x output, h5ad or Zarr")
    group = parser.add_argument_group("reading")
    group.add_argument("--samples", type=Path, metavar="SHEET", help="a sample sheet, joined by sample id")
    _list(group, "--genes", help="a table's genes: names, patterns such as 'ENSG*', or first:last")
    _list(group, "--metadata", help="a table's columns that hold no expression")
    group.add_argument("--genes-in", choices=["rows", "columns"], help="if no sheet settles it, and the guess is wrong")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or , where a table is ambiguous")
    _list(group, "--long", metavar="SAMPLE,GENE,VALUE", help="these columns of a table with a row per sample and gene")
    group.add_argument("--worksheet", metavar="NAME", help="a workbook's sheet (default: the first with a table)")
    group.add_argument("--genome", metavar="NAME", help="of a 10x output that has several")
    group.add_argument("--layer", help="the layer of h5ad or Zarr to use, instead of X")


def _correct(parser: argparse.ArgumentParser) -> None:
    _input(parser)
    add = parser.add_argument
    add("-o", "--output", "--output-file", type=Path, help="default: <name>_confounded, in the input's format")
    _list(parser, "-b", "--batch", "--batch-col", help="the batch, or several, coarsest first (default: batch)")
    add("--no-batch", action="store_true", help="take out --remove and --order alone")
    add("--method", choices=["residual", "paper"], help="default: residual")
    _options(parser)
    add("--use-rep", metavar="KEY", help="correct this embedding of h5ad or Zarr, and no genes")
    add("--model", type=Path, metavar="FILE", help="map the input onto this saved model, and learn its new batches")
    add("--key-added", default="confounded", metavar="NAME", help="the result's name in h5ad or Zarr")
    add("--embedding-only", action="store_true", help="skip the genes, in h5ad or Zarr")
    _where(parser)
    add("--seed", type=int, default=0)
    add("-d", "--save-model", type=Path, metavar="FILE", help="for `confounded apply`")
    add("--save-labels", metavar="COLUMN", help="labels that the saved model is to give to mapped samples")
    add("--report", type=Path, metavar="HTML", help="also write a report on this correction")
    add("--label", metavar="COLUMN", help="a biological grouping, for the report")
    group = parser.add_argument_group("the published network", "Each of these selects --method paper.")
    for flags, (name, kind) in NETWORK.items():
        group.add_argument(*flags, dest=name, type=kind, metavar="{linear,sigmoid}" if kind is str else "N")
    group.add_argument("--supplement", action="store_true", help="start from the supplement's settings")
    group.add_argument("--no-draw", dest="draw", action="store_false", default=None, help="decode the code's mean")
    group.add_argument("-f", "--log-file", type=Path, metavar="CSV", help="write the losses")
    group.add_argument("-r", "--load-model", type=Path, metavar="FILE", help="train a saved network further")


def _apply(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="saved by --save-model, Python or R")
    _input(parser)
    add("-o", "--output", type=Path, help="default: <name>_confounded, in the input's format")
    _list(parser, "-b", "--batch", help="default: the columns that the model was fitted with")
    add("--adapt", action="store_true", help="first learn the batches that the model doesn't know")
    add("--key-added", default="confounded", metavar="NAME", help="the result's name in h5ad or Zarr")
    _where(parser)


def _where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu or cuda (default: a GPU if there is one, for a large job)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this dask cluster, which must see the input")
    where.add_argument("--workers", type=_positive, metavar="N", help="run on that many local dask workers")


def _factors(parser: argparse.ArgumentParser) -> None:
    _input(parser)
    add = parser.add_argument
    add(
        "-o", "--output", type=Path, default=Path("factors.csv"), metavar="TABLE", help="a sheet (default: factors.csv)"
    )
    _options(parser, "protect", "kind", "scale", "size_factors")
    _list(parser, "-b", "--batch", help="known batches")
    add("-n", "--n", type=_positive, help="how many factors (default: those that stand out from noise)")
    _list(parser, "--control-genes", metavar="GENES", help="unaffected genes, or a var column that marks them")


def _test(parser: argparse.ArgumentParser, output: str, *, of_cells: bool) -> None:
    _input(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path(output), metavar="TABLE", help=f"default: {output}")
    add("--condition", required=True, metavar="COLUMN", help="what to test; group:sex is an interaction")
    _list(parser, "--contrast", metavar="TESTED,REFERENCE", help="default: the second of two groups against the first")
    _list(parser, "-b", "--batch", help="the batch, or several")
    add("--covariates", type=_terms, action="extend", default=[], metavar="TERMS", help="columns, or a formula")
    add("--subject", metavar="COLUMN", help="where subjects gave several samples")
    add("--sample", required=of_cells, metavar="COLUMN", help="for cells: their donor or sample")
    add("--groupby", required=of_cells, metavar="COLUMN", help="test each of these groups, such as cell types")


def _abundance(parser: argparse.ArgumentParser) -> None:
    _test(parser, "types.csv", of_cells=True)
    parser.add_argument("--plot", type=Path, metavar="IMAGE", help="draw each sample's shares")


def _differential(parser: argparse.ArgumentParser) -> None:
    _test(parser, "genes.csv", of_cells=False)
    add = parser.add_argument
    _options(parser, "kind", "scale", "size_factors")
    add("--volcano", type=Path, metavar="IMAGE", help="draw the p-values against the fold changes")
    add("--p-values", type=Path, metavar="IMAGE", help="draw a histogram of the p-values")


def _label(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("query", type=Path, help="h5ad or Zarr, from `confounded correct --model`")
    add("reference", type=Path, help="h5ad or Zarr, from the run that saved that model")
    add("--label", required=True, metavar="COLUMN", help="the reference's labels")
    add("--use-rep", default="X_confounded", metavar="KEY", help="the embedding in both (default: X_confounded)")
    add("-o", "--output", type=Path, default=Path("labels.csv"), metavar="TABLE", help="default: labels.csv")


def _report(parser: argparse.ArgumentParser) -> None:
    _input(parser)
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: report.html")
    _list(parser, "-b", "--batch", help="the batch (default: batch)")
    parser.add_argument("--label", metavar="COLUMN", help="a biological grouping, such as cell type")
    _options(parser, "protect", "kind")
    _list(parser, "--methods", metavar="NAMES", help="methods, layers or embeddings to compare")
    parser.add_argument("--seed", type=int, default=0)


def _study(parser: argparse.ArgumentParser) -> None:
    _input(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="kept as it goes: run again to resume")
    add("--label", type=_names, action="extend", required=True, metavar="COLUMNS", help="binary, one per target")
    add("--stratify", metavar="COLUMN", help="groups, such as cancer types, which stratify and are features")
    add("--filter-groups", action="store_true", help="keep the groups with over 15, and over 5%%, positives")
    _list(parser, "--covariates", help="further features")
    _list(parser, "--optimizers", metavar="NAMES", help="default: liblinear,sgd; also glmnet, torch, sgd_optimal, ...")
    add("-b", "--batch", metavar="COLUMN", help="the batch, for the next two")
    add("--correct", choices=["confounded", "combat"], help="correct the batches inside each training fold")
    add("--hold-out", metavar="COLUMN", help="test on each group of this column in turn, instead of on folds")
    add("--save-model", type=Path, metavar="FILE", help="the best predictor, for `confounded apply`")
    add("--folds", type=_positive, default=4)
    add("--repeats", type=_positive, default=2, help="seeds of the split (default: 2)")
    add("--jobs", type=_positive, help="fits at a time (default: one per core)")
    add("--device", help="for the torch optimizer")
    add("--seed", type=int, default=0)


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, default=Path("confounded-demo"), metavar="DIR")


COMMANDS = {
    "demo": (_demo, "correct an embedded real example, and draw it before and after"),
    "correct": (_correct, "remove batch effects from a file"),
    "apply": (_apply, "correct a file with a saved model, or predict with a LASSO one"),
    "factors": (_factors, "find unknown batches, and add them to the sample sheet"),
    "differential": (_differential, "test each gene for a difference between conditions"),
    "abundance": (_abundance, "test each cell type for a change in number"),
    "label": (_label, "carry a reference's labels to samples that were mapped onto it"),
    "report": (_report, "compare methods on a file, in an HTML page"),
    "study": (_study, "compare LASSO optimizers at predicting binary labels"),
}


def _shown(lines: list[str]) -> dict[str, Any]:
    examples = "".join(f"\n  confounded {line}" for line in lines)
    return {"epilog": f"examples:{examples}", "formatter_class": argparse.RawDescriptionHelpFormatter}


def parse(argv: list[str]) -> argparse.Namespace:
    """A first word that is no command is a file for `correct`, as in the original tool."""
    examples = [*(lines[0] for lines in EXAMPLES.values()), "tidy.csv -b Batch -i 2000    (as the original tool)"]
    parser = _Parser("confounded", description="Remove batch effects from gene expression.", **_shown(examples))
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (declare, purpose) in COMMANDS.items():
        declare(commands.add_parser(name, help=purpose, description=purpose, **_shown(EXAMPLES[name])))
    bare = bool(argv) and argv[0] not in (*COMMANDS, "-h", "--help", "--version")
    if bare and argv[0].isalpha() and not Path(argv[0]).exists():
        parser.error(f"{argv[0]!r} is no file, nor one of the commands {', '.join(COMMANDS)}")
    return parser.parse_args(["correct"] * bare + argv, argparse.Namespace(bare=bare))
