"""What `Metric.check` and `Metric.operand` do for sparse rows."""

import numpy as np

from ..inputs.bad_rows import BadRowError, counting_from, refuse_rows
from ..inputs.sparse_rows import SparseRows
from ..inputs.validation import MAX_COLUMNS
from ..runtime.memory import MB
from .base import Metric
from .cosine import MAX_ROW_EXPONENT


def check_rows(rows: np.ndarray | SparseRows, name: str, metric: Metric) -> None:
    """`metric.check`, for dense or sparse rows on the host."""
    if not isinstance(rows, SparseRows):
        metric.check(rows, name)
    elif metric.overlap is None:
        _check_as_dense(rows, name, metric)
    else:
        _check_stored_values(rows, name, metric)


def sparse_operand(rows: SparseRows, metric: Metric) -> SparseRows:
    """Checked rows as back ends take them: int32 columns, and the values that `metric.operand` gives the dense rows."""
    starts = np.require(rows.starts, np.int64, ["C", "A"])
    columns = np.require(rows.columns, np.int32, ["C", "A"])
    if metric.compares_bits:
        if (rows.values != 1).any():  # Dense rows of an unsigned type have passed their check as packed bits.
            raise ValueError("Rows that are compared with sparse ones may hold only 0 and 1, and no packed bits.")
        return SparseRows(starts, columns, np.ones(rows.nnz, np.uint32), rows.width)
    values = np.require(rows.values, np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64, ["C", "A"])
    if metric.unit_length:
        # As in `Cosine.operand`, rows of extreme magnitude are scaled by a power of two, so that they have a length.
        exponents = np.frexp(rows.reduce_rows(np.maximum, np.abs(values)))[1]
        extreme = np.abs(exponents) >= MAX_ROW_EXPONENT
        if extreme.any():
            with np.errstate(under="ignore"):
                values = np.ldexp(values, np.repeat(np.where(extreme, -exponents, 0), rows.lengths), dtype=np.float64)
    return SparseRows(starts, columns, values, rows.width)


def _check_as_dense(rows: SparseRows, name: str, metric: Metric) -> None:
    if rows.width > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {rows.width:,} columns. Metric {metric.name!r} makes sparse rows dense, a few at a time, "
            f"and the limit for that is {MAX_COLUMNS:,}."
        )
    for cut in rows.cuts(MB, rows.width) or [slice(0, 0)]:
        with counting_from(cut.start):
            metric.check(rows[cut].dense(), name)


def _check_stored_values(rows: SparseRows, name: str, metric: Metric) -> None:
    """The metric checks each value as a row of one column, and an empty row as a row of one 0."""
    lengths = rows.lengths
    faults = []
    try:
        if metric.compares_bits:
            fault = f"a value other than 0 and 1, but {metric.name!r} compares sets. Pass `{name} != 0`"
            refuse_rows(rows.values[:, None], name, fault, lambda values: values != 1)
        metric.check(rows.values[:, None], name)
    except BadRowError as error:
        place, fault = error.args
        row = int(np.searchsorted(rows.starts, place, "right")) - 1
        faults.append((row, fault.replace("(column 0)", f"(column {rows.columns[place]})")))
    try:
        if not lengths.all():
            metric.check(np.zeros((1, 1), rows.dtype), name)
    except BadRowError as error:
        faults.append((int(lengths.argmin()), error.args[1]))
    if lengths.max(initial=0) > MAX_COLUMNS:
        row = int(np.argmax(lengths > MAX_COLUMNS))
        faults.append((row, f"{name} has {lengths[row]:,} values that are not zero; the limit is {MAX_COLUMNS:,}."))
    if faults:
        raise BadRowError(*min(faults))
