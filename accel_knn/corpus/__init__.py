"""The rows that are searched.

    __init__.py    `Corpus`: checked rows by position, handed to a back end as prepared blocks
    snapshot.py    all that an `Index` holds: a corpus, its ids (ids.py) and its column names (columns.py)
    growth.py      copying and appending rows; runs.py keeps what was built from them up to date
    streaming.py   rows that stay on the disk until they are read
    borrowed.py    the caller's memory maps and tables, read in the same way
    places.py      the same operations for arrays on the host and on a GPU
    forms.py       whether a back end gets rows dense or sparse; sparse_growth.py and sparse_file.py store sparse ones
    index_file.py  the saved index, in the container of storage.py

`Corpus` and `_unpickle` stay in this module, because users' pickles name it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..backends import PROVIDERS, choose_backend, leaves_card, resolve
from ..backends.protocol import Backend, Block
from ..backends.request import Operation, Request
from ..inputs.borrowed import FrameRows, safe_to_read, through_file
from ..inputs.mapped import WatchedFile
from ..inputs.rows import CheckedWhenRead, SelectedRows, StoredRows, read_in_order
from ..inputs.sparse_rows import SparseRows, starts_of
from ..metrics import Metric, MetricParams, metric_named
from ..runtime.gpu_arrays import lies_on_gpu, to_host
from ..runtime.job import Job
from . import growth, places
from .forms import Form, is_wide, made_sparse
from .runs import extend_runs, rows_covered

FAST_PATH_VALUES = 2**14  # the most values in the queries, or in the result, of a tiny search

Blocks = list[tuple[slice, Block]]


@dataclass(frozen=True)
class Corpus:
    """Checked rows, known by position. A corpus never changes, so a search that has begun is safe from `extended`."""

    rows: np.ndarray  # may be StoredRows, unless the corpus is resident
    metric: Metric
    backend: str
    resident: bool  # If so, prepared blocks are kept. If not, each search prepares them again, one at a time.
    file: WatchedFile | None = None  # the file that the rows are mapped from
    buffer: np.ndarray | None = None  # memory of our own that starts with `rows`, and has room for more
    prepared: dict[str, Blocks] = field(default_factory=dict)  # by the name of the back end
    latest: list[str] = field(default_factory=list)  # the name of the back end that was used last, if any was
    form: Form = field(init=False)

    def __post_init__(self) -> None:
        form = Form.of(self.metric, self.rows)
        # Wide sparse rows that the metric needs dense might not fit in memory all at once.
        vars(self).update(form=form, resident=self.resident and (form.sparse or not is_wide(self.rows)))

    @classmethod
    def index(cls, rows: np.ndarray, name: str, metric: Metric, backend: str, copy: bool | None, job: Job) -> "Corpus":
        """Check `rows`, copy or borrow them, and prepare them for many searches."""
        if not len(rows):
            resolve(backend)  # A wrong name raises now, and not at the first search.
            places.check(rows, name, metric)
            return cls(rows, metric, backend, resident=True)
        rows = places.reachable(rows, backend)
        if leaves_card(backend, Request("keep", metric, rows, job=job)):
            rows = to_host(rows)
        chosen = choose_backend(backend, Request("keep", metric, rows, job=job))
        file = WatchedFile.under(rows)
        rows = through_file(rows, file)
        places.check(rows, name, metric)
        dtype = metric.stored_dtype(rows.dtype)
        buffer = None
        if copy or (copy is None and file is None) or isinstance(rows, FrameRows):
            file = None
            buffer = growth.first_buffer(rows, dtype)
            rows = buffer[: len(rows)]
        in_form = file is None and (
            not isinstance(rows, np.ndarray) or (rows.dtype == dtype and rows.flags.c_contiguous and rows.flags.aligned)
        )
        corpus = cls(rows, metric, backend, resident=in_form, file=file, buffer=buffer)
        if corpus.resident:
            corpus.kept_blocks(chosen, job)
        return corpus

    @classmethod
    def in_place(cls, rows: np.ndarray, name: str, metric: Metric, backend: str) -> "Corpus":
        """Borrow `rows` and prepare nothing. The rows of a read-only map are checked as the first search reads them."""
        rows = places.reachable(rows, backend)
        file = WatchedFile.under(rows)
        if file or isinstance(rows, StoredRows):
            return cls.streamed(through_file(rows, file), name, metric, backend, file)
        places.check(rows, name, metric)
        return cls(rows, metric, backend, resident=False)

    @classmethod
    def streamed(
        cls, rows: np.ndarray | StoredRows, name: str, metric: Metric, backend: str, file: WatchedFile | None = None
    ) -> "Corpus":
        """Read no row now. Each is checked when a search first reads it."""
        checked = CheckedWhenRead(rows, lambda block: places.check(block, name, metric))
        return cls(checked.as_matrix(), metric, backend, resident=False, file=file)

    def extended(self, more: np.ndarray, name: str) -> "Corpus":
        """These rows and then `more`. It may write to the buffer's spare room, so extend a corpus only once."""
        if self._has_room_for(more):
            return self._extended_in_place(safe_to_read(more), name)
        more = safe_to_read(places.reachable(more, self.backend))
        places.check(more, name, self.metric)
        self.check_comparable(more, ("the index", name))
        if not len(more):
            return self
        if not len(self.rows):  # The first rows decide the type, and whether the index lies on a GPU.
            buffer = growth.first_buffer(more, self.metric.stored_dtype(more.dtype))
            return Corpus(buffer[: len(more)], self.metric, self.backend, resident=True, buffer=buffer)
        dtype = growth.dtype_that_holds(self.rows.dtype, more, self.metric)
        self.check_unchanged()
        if starts_of(self.rows) is not None:
            more = made_sparse(more, self.metric)
        buffer = growth.append(self.rows, self.buffer, more, dtype)
        rows = buffer[: len(self.rows) + len(more)]
        # Blocks are views of the buffer. After a move they would keep the old one alive, so they are dropped.
        reusable = buffer is self.buffer and Form.of(self.metric, rows) == self.form
        # The two share their blocks, so that one that a search is preparing now also serves later searches.
        prepared = self.prepared if reusable else {}
        return Corpus(rows, self.metric, self.backend, True, None, buffer, prepared, self.latest)

    def _has_room_for(self, more: np.ndarray) -> bool:
        buffer = self.buffer
        if type(more) is not np.ndarray or type(buffer) is not np.ndarray:
            return False
        is_few = more.size <= FAST_PATH_VALUES
        return is_few and more.dtype == buffer.dtype and len(self.rows) + len(more) <= len(buffer)

    def _extended_in_place(self, more: np.ndarray, name: str) -> "Corpus":
        """`extended` for a few rows that need no conversion. It takes half as long as the general way."""
        assert self.buffer is not None
        self.metric.check(more, name)
        self.metric.check_pair(self.rows, more, ("the index", name))
        rows = self.buffer[: len(self.rows) + len(more)]
        rows[len(self.rows) :] = more
        extended = object.__new__(Corpus)
        vars(extended).update(vars(self), rows=rows)
        return extended

    def detached(self) -> "Corpus":
        """The same rows, in a corpus that can be extended apart from this one."""
        return replace(self, buffer=None, prepared=dict(self.prepared), latest=list(self.latest))

    def selected(self, positions: np.ndarray) -> "Corpus":
        """Only the rows at these positions. Rows that are not resident stay where they lie, since they may not fit."""
        if self.resident or lies_on_gpu(self.rows):
            return Corpus(self.take(positions), self.metric, self.backend, self.resident)
        view = replace(self, rows=self.view_of(positions))
        vars(view).update(form=self.form)  # Queries may have been cut into batches to suit it.
        return view

    def take(self, positions: np.ndarray) -> np.ndarray:
        """A copy of the rows at these positions."""
        self.check_unchanged()
        return places.take_rows(self.rows, positions)

    def view_of(self, positions: np.ndarray | None) -> np.ndarray:
        """The rows at these positions, or all for None, as a matrix on the host that is read a slice at a time."""
        self.check_unchanged()
        rows = to_host(self.rows)
        return rows if positions is None else SelectedRows(rows, positions).as_matrix()

    def reachable(self) -> "Corpus":
        """This corpus, or a copy on the host if its rows lie on a GPU that its back end will not use."""
        return self._with_rows(places.reachable(self.rows, self.backend))

    def on_host(self) -> "Corpus":
        return self._with_rows(to_host(self.rows))

    def _with_rows(self, rows: np.ndarray) -> "Corpus":
        return self if rows is self.rows else Corpus(rows, self.metric, self.backend, resident=False)

    def check_comparable(self, others: np.ndarray, names: tuple[str, str]) -> None:
        """Raise unless the metric can compare these rows with `others`. With no rows, only the width is settled."""
        ours = self.rows if len(self.rows) else np.empty(self.rows.shape, others.dtype)
        self.metric.check_pair(ours, others, names)

    def check_unchanged(self) -> None:
        if self.file:
            self.file.check_unchanged()

    def read_through(self) -> None:
        """Read every row and keep none, so that rows that are checked when first read have been."""
        self.check_unchanged()
        for _ in read_in_order(self.rows, self._block_cuts()):
            self.check_unchanged()

    def request(self, asked: np.ndarray, k: int | None, job: Job) -> Request:
        """The search for the `k` nearest rows, or with None for those in a radius, as a back end is asked about it."""
        operation: Operation = "nearest" if k else "within"
        return Request(operation, self.metric, self.rows, asked, k or 1, prepared_on=frozenset(self.prepared), job=job)

    def for_each_block(
        self, scan: Callable[[slice, Block], None], asked: np.ndarray, k: int | None, job: Job, share: float = 1
    ) -> None:
        """Call `scan` with each block of rows in order, prepared to suit the queries `asked`.

        `k` is None for a radius search. `share` is the fraction of the rows that the search's mask keeps.
        """
        if not len(self.rows):
            return
        queries = len(asked)
        request = self.request(asked, k, job)
        backend = choose_backend(self.backend, request)
        self.check_unchanged()
        if queries and self.resident:
            for span, block in self.kept_blocks(backend, job):
                scan(span, block)
        elif queries:
            start = 0
            for rows in PROVIDERS[backend.name].join(self._operands(), request):
                span = slice(start, start + len(rows))
                scan(span, backend.prepare(rows, self.metric, queries * share, job))
                start = span.stop
                del rows  # It is freed before the next block is read.
        self.check_unchanged()

    def _operands(self) -> Iterator[np.ndarray]:
        """The rows in the form that back ends take, in blocks that keep within the memory limit."""
        cuts = self._block_cuts()
        pieces = read_in_order(self.rows, cuts)
        for _ in cuts:
            yield self.form.data_operand(next(pieces))
            self.check_unchanged()  # Reading on in a map whose file has shrunk would kill the process.

    def _block_cuts(self) -> list[slice]:
        if lies_on_gpu(self.rows):
            return [slice(0, len(self.rows))]  # The GPU back end cuts its own pieces.
        return self.form.block_cuts(self.rows)

    def kept_blocks(self, backend: Backend, job: Job) -> Blocks:
        """Blocks that cover every row. There is no lock: threads that race here prepare equal blocks."""

        def prepare(span: slice) -> Block:
            return backend.prepare(self.form.data_operand(self.rows[span]), self.metric, math.inf, job)

        count = len(self.rows)
        # An extension of this corpus may have added blocks that reach beyond these rows.
        ours = [(span, block) for span, block in self.prepared.get(backend.name, []) if span.stop <= count]
        blocks = extend_runs(ours, count, prepare)
        if count > rows_covered(self.prepared.get(backend.name, [])):
            self.prepared[backend.name] = blocks
        self.latest[:] = [backend.name]
        return blocks

    def blocks_at_hand(self) -> Blocks:
        """The blocks of the back end that was used last, unless another is asked for now. Later rows may be in none."""
        if not self.latest:
            return []
        name = self.latest[0]
        blocks = self.prepared.get(name, [])
        return blocks if rows_covered(blocks) <= len(self.rows) and resolve(self.backend) in ("auto", name) else []

    def __getstate__(self) -> dict[str, Any]:
        """Only the rows and plain values. Prepared blocks suit one machine, and are made again on first use."""
        view = self.view_of(None)
        rows = np.asarray(view) if starts_of(view) is None else vars(view[:])
        metric = self.metric
        return {"rows": rows, "metric": metric.name, "p": metric.p, "params": metric.params, "backend": self.backend}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(_unpickle(**state)))


def _unpickle(rows: Any, metric: str, p: float | None, backend: str, params: MetricParams = None) -> Corpus:
    """The first release's pickles call this by name. Sparse rows come as a dictionary of their fields."""
    if isinstance(rows, dict):
        rows = SparseRows(**rows)
    file = WatchedFile.under(rows)  # joblib may hand the rows over as a memory map.
    return Corpus(through_file(rows, file), metric_named(metric, p, params), backend, resident=file is None, file=file)
