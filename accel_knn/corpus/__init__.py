"""The rows that are searched.

    __init__.py    `Corpus`: checked rows by position, handed to a back end as prepared blocks
    snapshot.py    all that an `Index` holds: a corpus, its ids (ids.py) and its column names
    checks.py      a metric's checks, on all of some rows
    growth.py      copying and appending rows; runs.py keeps what was built from them up to date
    places.py      the same operations for arrays on the host and on a GPU
    forms.py       whether a back end gets rows dense or sparse
    index_file.py  the saved index, in the container of storage.py; sparse_file.py lays out sparse rows in it

`Corpus` and `_unpickle` stay in this module, because users' pickles name it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..backends import PROVIDERS, choose_backend, leaves_card, resolve
from ..backends.choice.request import Operation, Request
from ..backends.protocol import Backend, Block
from ..inputs.mapped_rows import safe_to_read
from ..inputs.rows import DenseRows, MemoryRows, Piece, Rows, SelectedRows, wrap
from ..inputs.sparse_rows import SparseRows
from ..metrics import Metric, MetricParams, metric_named
from ..runtime.job import Job
from . import growth, places
from .checks import check_spread, check_values, checked_when_read
from .forms import Form, is_wide
from .runs import extend_runs, rows_covered

FAST_PATH_VALUES = 2**14  # the most values in the queries, or in the result, of a tiny search

Blocks = list[tuple[slice, Block]]


@dataclass(frozen=True)
class Corpus:
    """Checked rows, known by position. A corpus never changes, so a search that has begun is safe from `extended`."""

    rows: Rows
    metric: Metric
    backend: str
    resident: bool  # If so, prepared blocks are kept. If not, each search prepares them again, one at a time.
    buffer: growth.Buffer | None = None  # memory of our own that starts with `rows`, and has room for more
    prepared: dict[str, Blocks] = field(default_factory=dict)  # by the name of the back end
    latest: list[str] = field(default_factory=list)  # the name of the back end that was used last, if any was
    form: Form = field(init=False)

    def __post_init__(self) -> None:
        form = Form.of(self.metric, self.rows)
        # Wide sparse rows that the metric needs dense might not fit in memory all at once.
        vars(self).update(form=form, resident=self.resident and (form.sparse or not is_wide(self.rows)))

    @classmethod
    def index(
        cls, rows: Rows, name: str, metric: Metric, backend: str, copy: bool | None, job: Job, is_saved: bool = False
    ) -> "Corpus":
        """Check `rows`, copy or borrow them, and prepare them for many searches."""
        if not len(rows):
            resolve(backend)  # A wrong name raises now, and not at the first search.
            check_values(rows, name, metric)
            return cls(rows, metric, backend, resident=True)
        rows = places.reachable(rows, backend)
        if leaves_card(backend, Request("keep", metric, rows.unwrapped, job=job)):
            rows = rows.on_host()
        chosen = choose_backend(backend, Request("keep", metric, rows.unwrapped, job=job))
        check_values(rows, name, metric, job)
        if not is_saved:  # Earlier releases accepted such rows, and their files must open.
            check_spread(name, metric, rows)
        dtype = metric.stored_dtype(rows.dtype)
        buffer = None
        if copy or (rows.file is None and (copy is None or not isinstance(rows, MemoryRows))):
            rows, buffer = growth.copied(rows, dtype, job)
        in_form = not isinstance(rows, DenseRows) or (
            rows.dtype == dtype and rows.values.flags.c_contiguous and rows.values.flags.aligned
        )
        corpus = cls(rows, metric, backend, in_form and rows.file is None, buffer)
        if corpus.resident:
            corpus.kept_blocks(chosen, job)
        return corpus

    @classmethod
    def in_place(cls, rows: Rows, name: str, metric: Metric, backend: str, job: Job | None = None) -> "Corpus":
        """Borrow `rows` and prepare nothing. Rows that are not in memory are checked as the first search reads them."""
        rows = places.reachable(rows, backend)
        if rows.file or not isinstance(rows, MemoryRows):
            corpus = cls.streamed(rows, name, metric, backend)
        else:
            check_values(rows, name, metric, job)
            corpus = cls(rows, metric, backend, resident=False)
        check_spread(name, metric, corpus.rows)
        return corpus

    @classmethod
    def streamed(cls, rows: Rows, name: str, metric: Metric, backend: str) -> "Corpus":
        """Read no row now. Each is checked when a search first reads it."""
        return cls(checked_when_read(rows, name, metric), metric, backend, resident=False)

    def extended(self, more: Rows, name: str) -> "Corpus":
        """These rows and then `more`. It may write to the buffer's spare room, so extend a corpus only once."""
        if self._has_room_for(more):
            return self._extended_in_place(more.unwrapped, name)
        more = places.reachable(more, self.backend)
        check_values(more, name, self.metric)
        self.check_comparable(more, ("the index", name))
        if not len(more):
            return self
        if not len(self.rows):  # The first rows decide the type, and whether the index lies on a GPU.
            rows, buffer = growth.copied(more, self.metric.stored_dtype(more.dtype))
        else:
            self.check_unchanged()
            rows, buffer = growth.appended(self.rows, self.buffer, more, self.metric)
        if len(self.rows) < 2:
            check_spread("the index", self.metric, rows)
        # Blocks are views of the buffer. After a move they would keep the old one alive, so they are dropped.
        reusable = buffer is self.buffer and Form.of(self.metric, rows) == self.form
        # The two share their blocks, so that one that a search is preparing now also serves later searches.
        return Corpus(rows, self.metric, self.backend, True, buffer, self.prepared if reusable else {}, self.latest)

    def _has_room_for(self, more: Rows) -> bool:
        if not (self.buffer and type(more) is type(self.rows) is DenseRows and more.dtype == self.rows.dtype):
            return False
        return more.size <= FAST_PATH_VALUES and self.buffer.has_room((self.rows.shape[0] + more.shape[0], 0))

    def _extended_in_place(self, more: np.ndarray, name: str) -> "Corpus":
        """`extended` for a few rows that need no conversion. It takes half as long as the general way."""
        assert isinstance(self.buffer, growth.DenseBuffer)
        count = self.rows.shape[0]
        self.metric.check(more, name)
        self.metric.check_pair(self.buffer.values, more, ("the index", name))
        values = self.buffer.values[: count + len(more)]
        values[count:] = more
        extended = object.__new__(Corpus)
        vars(extended).update(vars(self), rows=DenseRows(values))
        return extended

    def detached(self) -> "Corpus":
        """The same rows, in a corpus that can be extended apart from this one."""
        return replace(self, buffer=None, prepared=dict(self.prepared), latest=list(self.latest))

    def selected(self, positions: np.ndarray) -> "Corpus":
        """Only the rows at these positions. Rows that are not resident stay where they lie, since they may not fit."""
        if self.resident or self.rows.card is not None:
            return Corpus(wrap(self.take(positions)), self.metric, self.backend, self.resident)
        view = replace(self, rows=self.view_of(positions))
        vars(view).update(form=self.form)  # Queries may have been cut into batches to suit it.
        return view

    def take(self, positions: np.ndarray) -> Piece:
        """A copy of the rows at these positions."""
        self.check_unchanged()
        return places.take_rows(self.rows, positions)

    def view_of(self, positions: np.ndarray | None) -> Rows:
        """The rows at these positions, or all for None, on the host. They are copied only as they are read."""
        self.check_unchanged()
        rows = self.rows.on_host()
        return rows if positions is None else SelectedRows(rows, positions)

    def reachable(self) -> "Corpus":
        """This corpus, or a copy on the host if its rows lie on a GPU that its back end will not use."""
        return self._with_rows(places.reachable(self.rows, self.backend))

    def on_host(self) -> "Corpus":
        return self._with_rows(self.rows.on_host())

    def _with_rows(self, rows: Rows) -> "Corpus":
        return self if rows is self.rows else Corpus(rows, self.metric, self.backend, resident=False)

    def check_comparable(self, others: Rows, names: tuple[str, str]) -> None:
        """Raise unless the metric can compare these rows with `others`. With no rows, only the width is settled."""
        ours = self.rows.unwrapped if len(self.rows) else np.empty(self.rows.shape, others.dtype)
        self.metric.check_pair(ours, others.unwrapped, names)

    def check_unchanged(self) -> None:
        if self.rows.file:
            self.rows.file.check_unchanged()

    def read_through(self) -> None:
        """Read every row and keep none, so that rows that are checked when first read have been."""
        self.check_unchanged()
        for _ in self.rows.read(self._block_cuts(is_ready=False)):
            self.check_unchanged()

    def request(self, asked: Rows, k: int | None, job: Job) -> Request:
        """The search for the `k` nearest rows, or with None for those in a radius, as a back end is asked about it."""
        operation: Operation = "nearest" if k else "within"
        return Request(
            operation,
            self.metric,
            self.rows.unwrapped,
            asked.unwrapped,
            k or 1,
            prepared_on=frozenset(self.prepared),
            job=job,
        )

    def for_each_block(
        self, scan: Callable[[slice, Block], None], asked: Rows, k: int | None, job: Job, share: float = 1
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
            for rows in PROVIDERS[backend.name].join(self._operands(job), request):
                span = slice(start, start + len(rows))
                scan(span, backend.prepare(rows, self.metric, queries * share, job))
                start = span.stop
                del rows  # It is freed before the next block is read.
        self.check_unchanged()

    def _operands(self, job: Job) -> Iterator[Piece]:
        """The rows in the form that back ends take, in blocks that keep within the memory limit."""
        is_ready = self.form.is_ready(self.rows, job)
        cuts = self._block_cuts(is_ready)
        pieces = self.rows.read(cuts)
        for _ in cuts:
            yield next(pieces) if is_ready else self.form.data_operand(next(pieces))
            self.check_unchanged()  # Reading on in a map whose file has shrunk would kill the process.

    def _block_cuts(self, is_ready: bool) -> list[slice]:
        if self.rows.card is not None:
            return [slice(0, len(self.rows))]  # The GPU back end cuts its own pieces.
        return self.form.block_cuts(self.rows, is_ready)

    def kept_blocks(self, backend: Backend, job: Job) -> Blocks:
        """Blocks that cover every row. There is no lock: threads that race here prepare equal blocks."""

        def prepare(span: slice) -> Block:
            is_ready = self.form.is_ready(self.rows.part(span), job)
            rows = self.rows[span] if is_ready else self.form.data_operand(self.rows[span])
            return backend.prepare(rows, self.metric, math.inf, job)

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
        return blocks if rows_covered(blocks) <= self.rows.shape[0] and resolve(self.backend) in ("auto", name) else []

    def __getstate__(self) -> dict[str, Any]:
        """Only the rows and plain values. Prepared blocks suit one machine, and are made again on first use."""
        view = self.view_of(None)
        rows = np.asarray(view) if view.starts is None else vars(view[:])
        metric = self.metric
        return {"rows": rows, "metric": metric.name, "p": metric.p, "params": metric.params, "backend": self.backend}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(_unpickle(**state)))


def _unpickle(rows: Any, metric: str, p: float | None, backend: str, params: MetricParams = None) -> Corpus:
    """The first release's pickles call this by name. Sparse rows come as a dictionary of their fields."""
    values = SparseRows(**rows) if isinstance(rows, dict) else rows  # joblib may hand them over as a memory map.
    kept = safe_to_read(wrap(values), kept=True)
    return Corpus(kept, metric_named(metric, p, params), backend, resident=kept.file is None)
