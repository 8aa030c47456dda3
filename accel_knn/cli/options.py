"""The options that several commands share."""

import inspect
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from ..evaluation.options import FitOptions
from ..evaluation.plan import ColumnWeights, Scoring, Weighting
from ..features.cleaning import Scale
from ..features.options import DateOrder, LearningTask, LetterCase
from ..files.opening import STANDARD_STREAM
from ..files.table import ReadOptions
from ..files.writing import output_suffix


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


def _reading(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading files", show_default=False)


def _columns(*names: str, help: str, default: str | bool = False) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Columns and cells", show_default=default)


def _model(*names: str, help: str, default: str | bool = "chosen") -> Any:
    return typer.Option(*names, help=help, rich_help_panel="The model", show_default=default)


def _long_runs(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Long runs", show_default=False, **settings)


Data = Annotated[
    list[Path], typer.Argument(help="Labelled rows: files of CSV, Parquet, Arrow, ARFF or xlsx, or folders of them.")
]
Dates = Annotated[DateOrder | None, _columns(help="How to read a date such as 01/02/03.")]
Drop = Annotated[list[str] | None, _columns(help="Columns to leave out, with commas.")]
SearchedColumns = Annotated[
    list[str] | None, typer.Option(help="The columns to search, with commas.", show_default=False)
]
P = Annotated[float | None, typer.Option("--p", help="The exponent for minkowski.", show_default="2")]
Backend = Annotated[str, typer.Option(help="auto, numpy, numba or cupy.")]
Jobs = Annotated[int | None, typer.Option(help="Threads to search with.", show_default="all cores")]
Scheduler = Annotated[
    str | None,
    _long_runs(help="The address of a Dask scheduler to run on, or 'local' to start one.", metavar="ADDRESS"),
]
Resume = Annotated[bool, _long_runs("--resume", help="Finish the interrupted run in the output folder.")]
BatchSize = Annotated[int | None, _long_runs(min=1, help="The most queries in a batch, and so in a folder's part.")]
Command = TypeVar("Command", bound=Callable[..., Any])


def with_options_of(shared: Callable[..., Any]) -> Callable[[Command], Command]:
    """Show Typer the parameters of `shared` in place of a function's **keywords, which it passes on to `shared`."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        vars(command)["__signature__"] = inspect.Signature([*own, *inspect.signature(shared).parameters.values()])
        command.__annotations__ = shared.__annotations__ | command.__annotations__
        return command

    return decorate


def read_options(
    header: Annotated[
        bool | None, _reading("--header/--no-header", help="Whether the table starts with column names.")
    ] = None,
    delimiter: Annotated[str | None, _reading(help="The character between fields, or 'tab'.")] = None,
    decimal: Annotated[DecimalMark | None, _reading(help="The decimal mark, which settles how 1,234 is read.")] = None,
    encoding: Annotated[str | None, _reading(help="Of text that is not UTF-8, such as cp1252 or utf-16.")] = None,
    sheet: Annotated[str | None, _reading(help="A workbook's sheet, if not the first.")] = None,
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


@with_options_of(read_options)
def training_options(
    target: Annotated[
        str | None, _columns(help="The column to predict: a name, or a position from 1.", default="last")
    ] = None,
    id: Annotated[str | None, _columns(help="The column that names each row. It is no feature.")] = None,
    task: Annotated[LearningTask | None, _columns(help="Overrules the guess.")] = None,
    drop: Drop = None,
    keep: Annotated[list[str] | None, _columns(help="Columns to use whatever they look like.")] = None,
    categorical: Annotated[list[str] | None, _columns(help="Columns to read as categories, with commas.")] = None,
    numeric: Annotated[list[str] | None, _columns(help="Columns to read as numbers, with commas.")] = None,
    missing: Annotated[
        list[str] | None,
        _columns(help="The marks of a missing cell, with commas, or 'blank' for none but blank cells."),
    ] = None,
    case: Annotated[LetterCase | None, _columns(help="Whether codes such as mW and MW are two things or one.")] = None,
    dates: Dates = None,
    k: Annotated[
        str | None, _model("-k", "--k", help="Neighbours: 5, or the best of 1..40 or of 1,3,5.", default="1..40")
    ] = None,
    metric: Annotated[
        list[str] | None,
        _model(
            help="euclidean, manhattan, chebyshev, minkowski, cosine or hamming. Several, with commas, are compared.",
            default="euclidean or manhattan",
        ),
    ] = None,
    p: P = None,
    weights: Annotated[Weighting | None, _model(help="How much each neighbour's vote counts.")] = None,
    temperature: Annotated[
        float | None, _model(help="Under softmax, a vote counts exp(-distance / temperature).", default="1")
    ] = None,
    include_ties: Annotated[
        bool | None,
        _model("--include-ties/--no-include-ties", help="Let all rows at the k-th distance vote.", default="on"),
    ] = None,
    scale: Annotated[Scale | None, _model(help="How numeric columns are scaled.")] = None,
    column_weights: Annotated[ColumnWeights | None, _model(help="How much more the informative columns count.")] = None,
    scoring: Annotated[Scoring | None, _model(help="What the model is chosen by.", default="accuracy or rmse")] = None,
    balance: Annotated[
        bool | None,
        _model(
            "--balance/--no-balance", help="Divide each vote by the size of its class.", default="to suit --scoring"
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides which rows share a fold.")] = 0,
    backend: Backend = "auto",
    jobs: Jobs = None,
    **how_to_read: Any,
) -> tuple[FitOptions, ReadOptions]:
    """Its parameters are the options that fit and evaluate share."""
    given = {name: value for name, value in locals().items() if name in FitOptions.__dataclass_fields__}
    return FitOptions(**given), read_options(**how_to_read)


def check_output(output: Path, inputs: Sequence[Path | None], suffixes: Sequence[str] = ()) -> None:
    """Refuse a bad output path now, before any work is done."""
    if output == STANDARD_STREAM:
        raise ValueError("Only search and predict write to standard output. Give the name of a file.")
    if suffixes and output_suffix(output) not in suffixes:
        raise ValueError(f"The output {output} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if not output.parent.is_dir():
        raise ValueError(f"Cannot write {output}: there is no folder {output.parent}.")
    if any(path and path.is_dir() and path.resolve() in output.resolve().parents for path in inputs):
        raise ValueError(f"The output {output} would lie among the shards of an input. Write it elsewhere.")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"The output {output} is also an input, which writing would destroy.")
