"""The row of totals that ends a spreadsheet, which is no example to learn from."""

import re
from itertools import pairwise

import numpy as np

from ..files.cells import folded
from ..files.notes import Notes
from ..files.table import Table

_LABEL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?")
_LABEL_COLUMNS = 4  # A row number or a folder's keys may stand before the label.


def without_totals(table: Table, notes: Notes) -> Table:
    """The table without each file's last row, if it is called a total or a mean, and its numbers are those."""
    last_rows = [] if table.file_of_row is None else np.flatnonzero(np.diff(table.file_of_row)).tolist()
    totals = []
    for before, last in pairwise([-1, *last_rows, len(table) - 1]):
        cells = (folded(str(column[last])) for column in table.columns[:_LABEL_COLUMNS])
        if last - before > 1 and any(map(_LABEL.fullmatch, cells)):
            if _sums_up(table.take(np.arange(before + 1, last + 1))):
                totals.append(last)
            else:
                table.report(notes, "Kept, as its numbers are not the totals that it names", np.array([last]))
    table.report(notes, "Row of totals, left out", np.array(totals, np.int64))
    return table.take(np.delete(np.arange(len(table)), totals)) if totals else table


def _sums_up(table: Table) -> bool:
    """Whether most of the last row's numbers are their columns' sums or means, to as many digits as they show."""
    verdicts = []
    for name in table.names:
        values = np.array([np.nan]) if table.holds_vectors(name) else table.numbers(name).values
        above = values[:-1][~np.isnan(values[:-1])]
        if len(above) and not np.isnan(last := values[-1]):
            decimals = len(np.format_float_positional(last).partition(".")[2])
            slack = 0.5 * 10.0**-decimals + 1e-9 * np.abs(above).sum()
            verdicts.append(min(abs(last - above.sum()), abs(last - above.mean())) <= slack)
    return 2 * sum(verdicts) > len(verdicts)
