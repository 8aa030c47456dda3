"""The options that several commands share."""

import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ..evaluation.plan import ColumnWeights, Plan, Scoring
from ..features.cleaning import Scale
from ..features.options import DateOrder, LearningTask, LetterCase
from ..files.cells import tidy
from ..files.opening import STANDARD_STREAM
from ..files.table import ReadOptions

MAX_K = 1_000


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class Weighting(StrEnum):
    UNIFORM = "uniform"
    DISTANCE = "distance"


def _reading(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading files", show_default=False)


def _columns(*names: str, help: str, default: str | bool = False) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Columns and cells", show_default=default)


def _model(*names: str, help: str, default: str | bool = "chosen") -> Any:
    return typer.Option(*names, help=help, rich_help_panel="The model", show_default=default)


def _long_runs(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Long runs", show_default=False, **settings)


Data = Annotated[Path, typer.Argument(help="Labelled rows: CSV or other delimited text, ARFF, Parquet or xlsx.")]
Target = Annotated[str | None, _columns(help="The column to predict: a name, or a position from 1.", default="last")]
TaskChoice = Annotated[LearningTask | None, _columns(help="Overrules the guess.")]
Categorical = Annotated[list[str] | None, _columns(help="Columns to read as categories, with commas.")]
Numeric = Annotated[list[str] | None, _columns(help="Columns to read as numbers, with commas.")]
Missing = Annotated[
    list[str] | None, _columns(help="The marks of a missing cell, with commas, or 'blank' for none but blank cells.")
]
Case = Annotated[LetterCase | None, _columns(help="Whether codes such as mW and MW are two things or one.")]
Dates = Annotated[DateOrder | None, _columns(help="How to read a date such as 01/02/03.")]
Ks = Annotated[str, _model("-k", "--k", help="Neighbours: 5, or the best of 1..40 or of 1,3,5.", default=True)]
Metrics = Annotated[
    list[str] | None,
    _model(
        help="euclidean, manhattan, chebyshev, minkowski, cosine or hamming. Several, with commas, are compared.",
        default="euclidean or manhattan",
    ),
]
P = Annotated[float | None, typer.Option("--p", help="The exponent for minkowski.", show_default="2")]
Weights = Annotated[Weighting | None, _model(help="How much each neighbour's vote counts.")]
Scaling = Annotated[Scale | None, _model(help="How numeric columns are scaled.")]
ColumnWeighting = Annotated[ColumnWeights | None, _model(help="How much more the informative columns count.")]
ScoringChoice = Annotated[Scoring | None, _model(help="What the model is chosen by.", default="accuracy or rmse")]
Balance = Annotated[
    bool | None,
    _model("--balance/--no-balance", help="Divide each vote by the size of its class.", default="to suit --scoring"),
]
Drop = Annotated[list[str] | None, _columns(help="Columns to leave out, with commas.")]
Keep = Annotated[list[str] | None, _columns(help="Columns to use whatever they look like.")]
Seed = Annotated[int, typer.Option(min=0, help="Decides which rows share a fold.")]
Backend = Annotated[str, typer.Option(help="auto, numpy, numba or cupy.")]
Jobs = Annotated[int | None, typer.Option(help="Threads to search with.", show_default="all cores")]
Scheduler = Annotated[
    str | None,
    _long_runs(help="The address of a Dask scheduler to run on, or 'local' to start one.", metavar="ADDRESS"),
]
Resume = Annotated[bool, _long_runs("--resume", help="Finish the interrupted run in the output folder.")]
BatchSize = Annotated[int | None, _long_runs(min=1, help="The most queries in a batch, and so in a folder's part.")]
Header = Annotated[bool | None, _reading("--header/--no-header", help="Whether the table starts with column names.")]
Delimiter = Annotated[str | None, _reading(help="The character between fields, or 'tab'.")]
Decimal = Annotated[DecimalMark | None, _reading(help="The decimal mark, which settles how 1,234 is read.")]
Encoding = Annotated[str | None, _reading(help="Of text that is not UTF-8, such as cp1252 or utf-16.")]
Sheet = Annotated[str | None, _reading(help="A workbook's sheet, if not the first.")]


def read_options(
    header: bool | None, delimiter: str | None, decimal: DecimalMark | None, encoding: str | None, sheet: str | None
) -> ReadOptions:
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"--delimiter must be one ASCII character or 'tab', not {delimiter!r}.")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"Unknown --encoding {encoding!r}. Try cp1252, latin-1 or utf-16.") from None
    mark = {DecimalMark.POINT: ".", DecimalMark.COMMA: ",", None: None}[decimal]
    return ReadOptions(header, delimiter, mark, encoding or ReadOptions.encoding, sheet)


def parse_ks(text: str) -> list[int]:
    ks: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d+)(?:(?:\.\.|-)(\d+))?\s*", part)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= MAX_K:
            raise ValueError(f"--k takes numbers from 1 to {MAX_K:,}, as in 5, 1..40 or 1,3,5, not {text!r}.")
        ks.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return sorted(ks)


def parse_marks(given: list[str] | None) -> list[str] | None:
    if given is None:
        return None
    return [mark for entry in given for mark in map(tidy, entry.split(",")) if mark not in ("", "blank")]


def plan_for(
    k: str,
    metrics: list[str] | None,
    weights: Weighting | None,
    scale: Scale | None,
    column_weights: ColumnWeights | None,
    **others: Any,
) -> Plan:
    """`others` are fields of `Plan`."""
    names = dict.fromkeys(name.strip().lower() for entry in metrics or () for name in entry.split(","))
    return Plan(
        parse_ks(k),
        [*names],
        weights=[weights] if weights else (),
        scales=[scale] if scale else (),
        column_weights=[column_weights] if column_weights else (),
        **others,
    )


def check_output(output: Path, inputs: Sequence[Path | None], suffixes: Sequence[str] = ()) -> None:
    """Refuse a bad output path now, before any work is done."""
    if output == STANDARD_STREAM:
        raise ValueError("Only search and predict write to standard output. Give the name of a file.")
    if suffixes and output.suffix.lower() not in suffixes:
        raise ValueError(f"The output {output} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if not output.parent.is_dir():
        raise ValueError(f"Cannot write {output}: there is no folder {output.parent}.")
    if any(path and path.is_dir() and output.parent.samefile(path) for path in inputs):
        raise ValueError(f"The output {output} would lie among the shards of an input. Write it elsewhere.")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"The output {output} is also an input, which writing would destroy.")
