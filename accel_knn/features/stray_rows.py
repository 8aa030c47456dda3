"""Rows that are no examples to learn from: totals, a second header, units."""

import re
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files.cells import NO_NUMBER, folded, read_number, spellings
from ..files.notes import Notes
from ..files.table import Table, unnamed
from .roles import MAX_MARKERS

_LABEL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?")
_LABEL_COLUMNS = 4  # A row number or a folder's keys may stand before the label.
_MAX_SUMMARY_ROWS = 3
_SAMPLED_ROWS = 2_000


def without_totals(table: Table, notes: Notes) -> Table:
    """The table without each file's last rows, if they are called totals or means, and their numbers are those."""
    ends = [] if table.file_of_row is None else (np.flatnonzero(np.diff(table.file_of_row)) + 1).tolist()
    totals = []
    for start, stop in pairwise([0, *ends, len(table)]):
        end = stop  # of the ordinary rows
        while end > max(start + 1, stop - _MAX_SUMMARY_ROWS) and _is_called_total(table, end - 1):
            end -= 1
        for row in range(end, stop):
            if _sums_up(table.take(np.r_[start:end, row])):
                totals.append(row)
            else:
                table.report(notes, "Kept, as its numbers are not the totals that it names", np.array([row]))
                end += end == row  # It may be an ordinary row, which the next one includes.
    table.report(notes, "Row of totals, left out", np.array(totals, np.int64))
    return table.take(np.delete(np.arange(len(table)), totals)) if totals else table


def _is_called_total(table: Table, row: int) -> bool:
    return any(_LABEL.fullmatch(folded(str(column[row]))) for column in table.columns[:_LABEL_COLUMNS])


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


def refuse_second_header(table: Table) -> None:
    """Survey tools put a line such as "Response" below the names. Its cells are like no others in their columns."""
    rows = min(_SAMPLED_ROWS, len(table) if table.file_of_row is None else int((table.file_of_row == 0).sum()))
    if not table.has_header or rows < 10:
        return
    odd = usual = unique = 0
    for name, column in zip(table.names, table.columns, strict=True):
        if not pa.types.is_string(column.type) or name in table.declared_levels:
            usual += column[0].is_valid
            continue
        texts, places = spellings(column[:rows])
        uses = np.bincount(places)
        if folded(texts[places[0]]) in NO_NUMBER:
            continue
        if uses[places[0]] > 2 or read_number(texts[places[0]]) is not None:
            usual += 1
        elif places[0] not in places[2:] and (uses[places[2:]] == 1).mean() <= 0.02:  # The rows below it repeat.
            odd += 1
        else:
            unique += 1
    if odd > 2 * usual and (odd >= 2 or not unique):
        raise ValueError(
            f"{table.place(0)} looks like a second header, or units: its cells occur in no other row. "
            "Remove it or, if it is a row, move it further down."
        )


def refuse_repeated_header(table: Table) -> None:
    """Files that were joined end to end have a second header among their rows."""
    if not table.has_header or not all(pa.types.is_string(column.type) for column in table.columns):
        return
    named = [name for position, name in enumerate(table.names) if name != unnamed(position)]
    for row in pc.indices_nonzero(pc.equal(table[named[-1]], named[-1]))[:1].to_pylist() if named[1:] else []:
        if all(folded(table[name][row].as_py() or "") == folded(name) for name in named):
            raise ValueError(f"{table.place(row)} repeats the header. Remove it.")


def refuse_rows_of_text(table: Table, is_word: dict[str, np.ndarray]) -> None:
    """Refuse a row of units or remarks among numbers.

    A row may also be full of markers such as "unknown". Those have few spellings, and occur in other rows as well.
    """
    words_in_row = sum(is_word.values(), np.zeros(len(table), np.int64))
    suspect = words_in_row > max(MAX_MARKERS, len(is_word) / 2)
    suspect[:1] = words_in_row[:1] > max(1, len(is_word) / 2)  # Units stand in the first row, so fewer words will do.
    for row in np.flatnonzero(suspect).tolist():
        words = {name: table[name][row] for name, flags in is_word.items() if flags[row]}
        are_units = row == 0 and len(table) > 1 and all(table[n].index(w, 1).as_py() < 0 for n, w in words.items())
        if are_units or len(set(words.values())) > MAX_MARKERS:
            raise ValueError(f"{table.place(row)} has text in most numeric columns, like units or a header. Remove it.")
