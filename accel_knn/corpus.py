"""The rows that are searched: owning or borrowing them, growing them, and handing them out as prepared blocks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .backends import choose_backend
from .backends.protocol import Backend, Block
from .job import Job
from .mapped import WatchedFile
from .memory import MB, allocate_result, spans
from .metrics import Metric, metric_named

BLOCK_BYTES = 96 * MB  # of rows converted and encoded at once, where no codes are kept
ROW_OVERHEAD_BYTES = 32

_QUERIES_EXPECTED_OF_AN_INDEX = 32


@dataclass(frozen=True)
class Corpus:
    """Checked rows. It never changes, so a search that has begun is safe from `extended`."""

    rows: np.ndarray
    metric: Metric
    backend: str
    resident: bool  # whether to keep what back ends prepare
    file: WatchedFile | None = None
    buffer: np.ndarray | None = None  # ours to append to; `rows` is its start
    prepared: dict[str, list[tuple[slice, Block]]] = field(default_factory=dict)

    @classmethod
    def index(cls, rows: np.ndarray, name: str, metric: Metric, backend: str, copy: bool | None, job: Job) -> "Corpus":
        """Check `rows`, copy or borrow them, and prepare them for many searches."""
        chosen = choose_backend(backend, rows.size * _QUERIES_EXPECTED_OF_AN_INDEX)
        file = None if copy else WatchedFile.under(rows)
        metric.check(rows, name)
        dtype = metric.working_dtype(rows.dtype)
        if copy or (copy is None and file is None):
            rows = _copy_into(_allocate(len(rows), rows.shape[1], dtype), rows)
        in_form = rows.dtype == dtype and rows.flags.c_contiguous and rows.flags.aligned
        corpus = cls(rows, metric, backend, resident=in_form and file is None, file=file)
        if corpus.resident:
            corpus._kept_blocks(chosen, job)
        return corpus

    def extended(self, more: np.ndarray, name: str) -> "Corpus":
        """These rows and then `more`. It may write to the buffer's spare room, so extend a corpus only once."""
        self.metric.check(more, name)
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
            buffer, prepared = _allocate(max(total, count + count // 2), more.shape[1], dtype), {}
            _copy_into(buffer, self.rows)
        _copy_into(buffer[count:], more)
        return replace(self, rows=buffer[:total], resident=True, file=None, buffer=buffer, prepared=prepared)

    def for_each_block(self, scan: Callable[[slice, Block], None], queries: int, job: Job) -> None:
        """Call `scan` with each run of rows, in order, prepared by the back end that suits so many queries."""
        backend = choose_backend(self.backend, queries * self.rows.size)
        self.check_unchanged()
        if queries and self.resident:
            for span, block in self._kept_blocks(backend, job):
                scan(span, block)
        elif queries:
            row_bytes = self.metric.row_bytes(self.rows) + self.rows.shape[1] + ROW_OVERHEAD_BYTES
            for span in spans(len(self.rows), BLOCK_BYTES // row_bytes):
                scan(span, self._prepare(span, backend, queries, job))  # unnamed, so freed before the next is made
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
            blocks.append((slice(start, count), self._prepare(slice(start, count), backend, math.inf, job)))
            self.prepared[backend.name] = blocks  # no lock: threads that race here prepare equal blocks
        return blocks

    def _prepare(self, span: slice, backend: Backend, queries: float, job: Job) -> Block:
        return backend.prepare(self.metric.operand(self.rows[span]), self.metric, queries, job)

    def __reduce__(self) -> tuple[Callable[..., "Corpus"], tuple[Any, ...]]:
        """Only the rows travel: what was prepared suits one machine, and is made again on first use."""
        self.check_unchanged()
        return _unpickle, (np.asarray(self.rows), self.metric.name, self.metric.p, self.backend)


def _unpickle(rows: np.ndarray, metric: str, p: float | None, backend: str) -> Corpus:
    return Corpus(rows, metric_named(metric, p), backend, resident=True, file=WatchedFile.under(rows))


def _allocate(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    way_out = "A read-only memory map, or copy=False, indexes rows where they lie."
    return allocate_result((rows, columns), dtype, way_out=way_out)[0]


def _copy_into(buffer: np.ndarray, rows: np.ndarray) -> np.ndarray:
    for span in spans(len(rows), 32 * MB // buffer[0].nbytes):  # in pieces, to let Ctrl-C through
        with np.errstate(under="ignore", invalid="ignore"):
            buffer[span] = rows[span]
    return buffer
