"""Whether a back end gets rows dense or sparse, and pieces of any input in that form."""

from dataclasses import dataclass

from ..backends.protocol import prepared_bytes
from ..inputs.rows import CsrRows, DenseRows, Piece, Rows
from ..inputs.sparse_rows import SparseRows, cuts_by_cost, made_dense
from ..inputs.validation import MAX_COLUMNS
from ..metrics import Metric
from ..metrics.sparse import sparse_operand
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import BATCH_BYTES, BLOCK_BYTES
from ..runtime.threads import run_all
from . import places
from .checks import CHECKED_BYTES_PER_TASK, WORK_PER_CHECKED_BYTE

DENSE_MAX_COLUMNS_PER_VALUE = 16  # Rows with fewer columns for each stored value are made dense.

_CONVERTING_BYTES = 48  # for each value that is not zero, while rows are made dense or sparse
_INVERTING_BYTES = 48  # for each value and each row, while an inverted index is built


@dataclass(frozen=True)
class Form:
    """The rows of a search or a matrix, and their queries, all go to the back end in one form."""

    metric: Metric
    sparse: bool

    @classmethod
    def of(cls, metric: Metric, *sides: Rows) -> "Form":
        """For the rows of a search, whatever its queries, or for both sides of a matrix."""
        return cls(metric, metric.overlap is not None and all(map(is_wide, sides)))

    def operand(self, rows: Piece) -> Piece:
        """Checked rows as the back end takes them."""
        if self.sparse:
            return sparse_operand(SparseRows.of(rows), self.metric)
        return places.operand(made_dense(rows), self.metric)

    def data_operand(self, rows: Piece) -> Piece:
        """`operand` for the rows that are searched, which may keep a narrow type."""
        return self.operand(rows) if self.sparse else places.data_operand(made_dense(rows), self.metric)

    def is_ready(self, rows: Rows, job: Job) -> bool:
        """Whether the rows are their own `data_operand`, so that a block is only a view."""
        if self.sparse or not isinstance(rows, DenseRows):
            return False
        if not self.metric.unit_length:
            return self.metric.is_data_operand(rows.values)
        verdicts = []  # Such a metric must read the rows, in case some need rescaling.
        pieces = [rows[span] for span in rows.cuts(CHECKED_BYTES_PER_TASK // max(1, rows.values[:1].nbytes))]
        work = WORK_PER_CHECKED_BYTE * rows.nbytes
        run_all(lambda piece: verdicts.append(self.metric.is_data_operand(piece)), pieces, job, work)
        return rows.values.flags.c_contiguous and all(verdicts)

    def cuts(self, rows: Rows, budget: int, row_bytes: int = 0, value_bytes: int = 0) -> list[slice]:
        """Spans whose operands each fit in `budget` bytes, with that much more for each row and each sparse value."""
        starts = rows.starts
        width = rows.shape[1]
        if not self.sparse:
            row_bytes += self.metric.row_bytes(rows.unwrapped) + (0 if starts is None else width * rows.dtype.itemsize)
        value_bytes += _CONVERTING_BYTES
        if starts is not None:
            return cuts_by_cost(starts, budget, row_bytes + _CONVERTING_BYTES, value_bytes)
        return rows.cuts(budget // (row_bytes + (width * value_bytes if self.sparse else 0)))

    def operand_cuts(self, rows: Rows, budget: int, row_bytes: int = 0) -> list[slice]:
        """`cuts`, but rows that a GPU reads where they lie stay whole, since each piece would cost launches."""
        if rows.card is not None and len(rows) and not self.sparse and not self.metric.transforms_rows:
            return [slice(0, len(rows))]
        return self.cuts(rows, budget, row_bytes)

    def block_cuts(self, rows: Rows, is_ready: bool) -> list[slice]:
        """Spans that can each be converted and prepared within the engine's budget for a block."""
        if self.sparse:
            return self.cuts(rows, BLOCK_BYTES, _INVERTING_BYTES, _INVERTING_BYTES)
        if is_ready:
            blocks = -(-len(rows) * prepared_bytes(rows.shape[1]) // max(1, BLOCK_BYTES))
            return rows.cuts(-(-len(rows) // max(1, blocks)))
        return self.cuts(rows, BLOCK_BYTES, prepared_bytes(rows.shape[1]))


def made_sparse(rows: Rows, metric: Metric) -> Rows:
    """Rows of any kind as sparse ones, with all that the metric reads of them."""
    if rows.starts is not None:
        return rows
    cuts = Form(metric, sparse=True).cuts(rows, BATCH_BYTES)
    pieces = [SparseRows.of(to_host(rows[cut]), negative_zeros=metric.overlap is None) for cut in cuts]
    return CsrRows(SparseRows.concatenate(pieces))


def is_wide(rows: Rows) -> bool:
    """Whether these are sparse rows with many more columns than values."""
    starts = rows.starts
    if starts is None:
        return False
    count, width = rows.shape
    return width > MAX_COLUMNS or width * count > DENSE_MAX_COLUMNS_PER_VALUE * int(starts[-1] + count)
