"""The rows that are searched: owning or borrowing them, growing them, and handing them out as prepared blocks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..backends import choose_backend
from ..backends.protocol import Backend, Block, prepared_bytes
from ..metrics import Metric, metric_named
from ..metrics.validation import counting_from
from ..runtime.gpu_arrays import card_of, lies_on_gpu, to_host
from ..runtime.job import Job
from ..runtime.mapped import WatchedFile
from ..runtime.memory import MB, spans
from ..runtime.tuning import tuning
from . import places
from .streaming import CheckedWhenRead, StoredRows, cuts_of, read_in_order

_QUERIES_EXPECTED_OF_AN_INDEX = 32


@dataclass(frozen=True)
class Corpus:
    """Checked rows. It never changes, so a search that has begun is safe from `extended`."""

    rows: np.ndarray  # or StoredRows, if not resident
    metric: Metric
    backend: str
    resident: bool  # whether to keep what back ends prepare
    file: WatchedFile | None = None
    buffer: np.ndarray | None = None  # ours to append to; `rows` is its start
    prepared: dict[str, list[tuple[slice, Block]]] = field(default_factory=dict)

    @classmethod
    def index(cls, rows: np.ndarray, name: str, metric: Metric, backend: str, copy: bool | None, job: Job) -> "Corpus":
        """Check `rows`, copy or borrow them, and prepare them for many searches."""
        rows = places.reachable(rows, backend)
        chosen = choose_backend(backend, rows.size * _QUERIES_EXPECTED_OF_AN_INDEX, card=card_of(rows))
        file = None if copy or lies_on_gpu(rows) else WatchedFile.under(rows)
        places.check(rows, name, metric)
        dtype = metric.working_dtype(rows.dtype)
        if copy or (copy is None and file is None):
            rows = _copy_into(_allocate_like(rows, len(rows), dtype), rows)
        in_form = lies_on_gpu(rows) or (rows.dtype == dtype and rows.flags.c_contiguous and rows.flags.aligned)
        corpus = cls(rows, metric, backend, resident=in_form and file is None, file=file)
        if corpus.resident:
            corpus._kept_blocks(chosen, job)
        return corpus

    @classmethod
    def in_place(cls, rows: np.ndarray, name: str, metric: Metric, backend: str) -> "Corpus":
        """Borrow `rows` and prepare nothing. Those of a read-only map are checked as the first search reads them."""
        rows = places.reachable(rows, backend)
        if not lies_on_gpu(rows) and (file := WatchedFile.under(rows)):
            return cls.streamed(rows, name, metric, backend, file)
        places.check(rows, name, metric)
        return cls(rows, metric, backend, resident=False)

    @classmethod
    def streamed(
        cls, rows: np.ndarray | StoredRows, name: str, metric: Metric, backend: str, file: WatchedFile | None = None
    ) -> "Corpus":
        """Reads no row now."""

        def check(block: np.ndarray, first_row: int) -> None:
            with counting_from(first_row):
                metric.check(block, name)

        return cls(CheckedWhenRead(rows, check).as_matrix(), metric, backend, resident=False, file=file)

    def extended(self, more: np.ndarray, name: str) -> "Corpus":
        """These rows and then `more`. It may write to the buffer's spare room, so extend a corpus only once."""
        more = places.reachable(more, self.backend)
        places.check(more, name, self.metric)
        self.metric.check_pair(self.rows, more, ("the index", name))
        if len(more) == 0:
            return self
        count, total = len(self.rows), len(self.rows) + len(more)
        dtype, wider = (self.metric.working_dtype(rows.dtype) for rows in (self.rows, more))
        if wider.itemsize > dtype.itemsize:
            dtype = wider
        buffer, prepared = self.buffer, dict(self.prepared)
        if buffer is None or len(buffer) < total or buffer.dtype != dtype:
            self.check_unchanged()
            buffer, prepared = _allocate_like(self.rows, max(total, count + count // 2), dtype), {}
            _copy_into(buffer, self.rows)
        _copy_into(buffer[count:], more)
        return replace(self, rows=buffer[:total], resident=True, file=None, buffer=buffer, prepared=prepared)

    def reachable(self) -> "Corpus":
        """This corpus, or one on the host if its rows lie on a GPU that its back end will not use."""
        rows = places.reachable(self.rows, self.backend)
        return self if rows is self.rows else Corpus(rows, self.metric, self.backend, resident=False)

    def for_each_block(
        self, scan: Callable[[slice, Block], None], asked: np.ndarray, k: int, job: Job, share: float = 1
    ) -> None:
        """Call `scan` with each run of rows, in order, prepared to suit queries `asked` of that share of them."""
        queries = len(asked)
        moved = asked.nbytes + 32 * k * queries + (0 if "cupy" in self.prepared else self.rows.nbytes)
        backend = choose_backend(
            self.backend, queries * self.rows.size, moved, card_of(self.rows, asked), queries * len(self.rows)
        )
        self.check_unchanged()
        if queries and self.resident:
            for span, block in self._kept_blocks(backend, job):
                scan(span, block)
        elif queries:
            row_bytes = self.metric.row_bytes(self.rows) + prepared_bytes(self.rows.shape[1])
            step = (
                len(self.rows) if lies_on_gpu(self.rows) else tuning.block_bytes // row_bytes
            )  # a GPU cuts its own pieces
            cuts = cuts_of(self.rows, step)
            pieces = read_in_order(self.rows, cuts)
            for span in cuts:
                scan(
                    span, self._prepare(next(pieces), backend, queries * share, job)
                )  # unnamed, so freed before the next
                self.check_unchanged()  # reading on in a map whose file has shrunk would kill the process
        self.check_unchanged()

    def check_unchanged(self) -> None:
        if self.file:
            self.file.check_unchanged()

    def _kept_blocks(self, backend: Backend, job: Job) -> list[tuple[slice, Block]]:
        """Each block is over twice as long as the next, so they are few and a row is seldom prepared again."""
        blocks, count = list(self.prepared.get(backend.name, [])), len(self.rows)
        start = blocks[-1][0].stop if blocks else 0
        if start < count:
            while blocks and start - blocks[-1][0].start <= 2 * (count - start):
                start = blocks.pop()[0].start
            blocks.append((slice(start, count), self._prepare(self.rows[start:count], backend, math.inf, job)))
            self.prepared[backend.name] = blocks  # no lock: threads that race here prepare equal blocks
        return blocks

    def _prepare(self, rows: np.ndarray, backend: Backend, queries: float, job: Job) -> Block:
        return backend.prepare(places.operand(rows, self.metric), self.metric, queries, job)

    def __reduce__(self) -> tuple[Callable[..., "Corpus"], tuple[Any, ...]]:
        """Only the rows travel: what was prepared suits one machine, and is made again on first use."""
        self.check_unchanged()
        return _unpickle, (np.asarray(to_host(self.rows)), self.metric.name, self.metric.p, self.backend)


def _unpickle(rows: np.ndarray, metric: str, p: float | None, backend: str) -> Corpus:
    file = WatchedFile.under(rows)
    return Corpus(rows, metric_named(metric, p), backend, resident=file is None, file=file)


def _allocate_like(rows: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    way_out = "A read-only memory map, or copy=False, indexes rows where they lie."
    return places.allocate_beside(rows, (count, rows.shape[1]), dtype, way_out=way_out)[0]


def _copy_into(buffer: np.ndarray, rows: np.ndarray) -> np.ndarray:
    for span in spans(len(rows), 32 * MB // buffer[0].nbytes):  # in pieces, to let Ctrl-C through
        with np.errstate(under="ignore", invalid="ignore"):
            places.assign(buffer[span], rows[span])
    return buffer
