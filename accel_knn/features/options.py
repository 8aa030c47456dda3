"""What the user says about a table's columns and cells. Each option overrules a guess."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class LearningTask(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


class LetterCase(StrEnum):
    """What to do with codes that differ only in letter case, such as mW and MW."""

    KEEP = "keep"
    IGNORE = "ignore"


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"
    YEAR_FIRST = "year-first"


@dataclass(frozen=True)
class ColumnOptions:
    target: str | None = None
    task: LearningTask | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: list[str] | None = None  # the marks of a missing cell, in place of the usual ones
    case: LetterCase | None = None
    dates: DateOrder | None = None
    id: str | None = None  # the column that names each row
