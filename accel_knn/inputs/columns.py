"""Matches the columns of two data frames by name, so that a different order cannot give wrong neighbours."""

from typing import Any

import numpy as np

ColumnNames = tuple[str, ...] | None


def column_names(given: Any) -> ColumnNames:
    """The names of a pandas, Polars or Arrow table's columns, or of the entries of one row of a pandas frame.

    None unless there are several and all are text. A table's only column may hold whole vectors.
    """
    kind = type(given)  # A pandas frame also offers its columns as attributes, so its class is asked instead.
    if hasattr(kind, "column_names"):
        names = given.column_names
    elif hasattr(kind, "columns"):
        names = given.columns
    elif hasattr(kind, "iloc") and len(given) and np.ndim(given.iloc[0]) == 0:
        names = given.index
    else:
        return None
    return tuple(names) if len(names) > 1 and all(isinstance(name, str) for name in names) else None


def in_column_order(given: Any, name: str, found: tuple[str, ...], expected: tuple[str, ...]) -> Any:
    """`given`, whose columns are named as `found`, with them in the expected order."""
    if sorted(found) == sorted(set(expected)) == sorted(expected):
        return given.select(list(expected)) if hasattr(type(given), "select") else given[list(expected)]
    missing = sorted(set(expected) - set(found))
    extra = sorted(set(found) - set(expected))
    faults = [
        f"{verb} {', '.join(map(repr, names[:5]))}" for verb, names in [("lacks", missing), ("adds", extra)] if names
    ]
    raise ValueError(
        f"{name} must have the columns of the rows that it is compared with, but it "
        f"{' and '.join(faults) or 'repeats a name'}. Rename them, or pass an array to match columns by position."
    )
