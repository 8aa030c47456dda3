"""Feeds a back end, whichever it is, with pieces that keep a search within 256 MB of scratch memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .backends import choose_backend
from .backends.protocol import Backend, Block
from .job import Job
from .mapped import WatchedFile
from .memory import MB, allocate_result, spans
from .metrics import Metric, metric_named
from .neighbors import Neighbors
from .validation import check_k

# What is left of the 256 MB belongs to the back end's scan.
BLOCK_BYTES = 96 * MB  # rows converted and encoded at once
BATCH_BYTES = 32 * MB  # queries converted at once

_ROW_OVERHEAD_BYTES = 32
_QUERIES_EXPECTED_OF_AN_INDEX = 32


@dataclass(frozen=True)
class Request:
    """A checked search."""

    queries: np.ndarray
    k: int
    own_row: int | None = None  # if given, query i leaves out row own_row + i

    def part(self, span: slice) -> "Request":
        own_row = None if self.own_row is None else self.own_row + span.start
        return replace(self, queries=self.queries[span], own_row=own_row)


class Corpus:
    """Checked rows to search in. A resident corpus keeps what its back end has prepared."""

    def __init__(
        self,
        rows: np.ndarray,
        metric: Metric,
        backend: str,
        *,
        resident: bool,
        file: WatchedFile | None = None,
    ) -> None:
        self.rows, self.metric, self.backend = rows, metric, backend
        self._resident, self._file = resident, file
        self._prepared: dict[str, Block] = {}

    @classmethod
    def index(cls, rows: np.ndarray, name: str, metric: Metric, backend: str, copy: bool | None, job: Job) -> "Corpus":
        """Check `rows`, copy or borrow them, and prepare them for many searches."""
        chosen = choose_backend(backend, rows.size * _QUERIES_EXPECTED_OF_AN_INDEX)
        file = None if copy else WatchedFile.under(rows)
        metric.check(rows, name)
        if copy or (copy is None and file is None):
            rows = _working_copy(rows, metric)
        in_form = rows.dtype == metric.working_dtype(rows.dtype) and rows.flags.c_contiguous and rows.flags.aligned
        corpus = cls(rows, metric, backend, resident=in_form and file is None, file=file)
        if corpus._resident:
            corpus._whole_block(chosen, job)
        return corpus

    def request(self, queries: np.ndarray | None, k: int, name: str) -> Request:
        """Check `queries` and `k` against these rows. None asks for each row's neighbours but itself."""
        if queries is None:
            return Request(self.rows, check_k(k, len(self.rows) - 1, "other rows"), own_row=0)
        k = check_k(k, len(self.rows))
        self.metric.check(queries, name)
        self.metric.check_pair(self.rows, queries, ("the data", name))
        return Request(queries, k)

    def search(self, request: Request, job: Job) -> Neighbors:
        queries, k = request.queries, request.k
        backend = choose_backend(self.backend, len(queries) * self.rows.size)
        way_out = "Search fewer queries at a time, or lower k."
        best = Neighbors(*allocate_result((len(queries), k), np.float64, np.int64, way_out=way_out))
        batches = spans(len(queries), BATCH_BYTES // (self.metric.row_bytes(queries) + _ROW_OVERHEAD_BYTES))
        pieces = spans(len(queries), BATCH_BYTES // (8 * k))
        for piece in pieces:
            best.distances[piece], best.indices[piece] = np.inf, -1

        def scan(block: Block, first_row: int) -> None:
            for batch in batches:
                part = request.part(batch)
                block.scan(self.metric.operand(part.queries), best.of(batch), first_row, part.own_row, job)

        self.check_unchanged()
        if batches:
            self._for_each_block(scan, backend, len(queries), job)
        self.check_unchanged()
        distances = best.distances.view(self.metric.distance_dtype)
        if distances.dtype != best.distances.dtype:
            for piece in pieces:  # in place, since a second result might not fit
                distances[piece] = best.distances[piece]
        return Neighbors(distances, best.indices)

    def check_unchanged(self) -> None:
        if self._file:
            self._file.check_unchanged()

    def _for_each_block(self, scan: Callable[[Block, int], None], backend: Backend, queries: int, job: Job) -> None:
        if self._resident:
            scan(self._whole_block(backend, job), 0)
            return
        row_bytes = self.metric.row_bytes(self.rows) + self.rows.shape[1] + _ROW_OVERHEAD_BYTES
        for span in spans(len(self.rows), BLOCK_BYTES // row_bytes):
            # The block gets no name, so that it is freed before the next is made.
            scan(backend.prepare(self.metric.operand(self.rows[span]), self.metric, queries, job), span.start)

    def _whole_block(self, backend: Backend, job: Job) -> Block:
        # No lock: threads that race here prepare equal blocks.
        if backend.name not in self._prepared:
            self._prepared[backend.name] = backend.prepare(self.metric.operand(self.rows), self.metric, math.inf, job)
        return self._prepared[backend.name]

    def __reduce__(self) -> tuple[Callable[..., "Corpus"], tuple[np.ndarray, str, str]]:
        self.check_unchanged()
        return _unpickle, (self.rows, self.metric.name, self.backend)


def _unpickle(rows: np.ndarray, metric: str, backend: str) -> Corpus:
    """Only the rows travel: what was prepared suits one machine, and is made again on first use."""
    return Corpus(rows, metric_named(metric), backend, resident=True)


def _working_copy(rows: np.ndarray, metric: Metric) -> np.ndarray:
    way_out = "Pass a read-only memory map, or copy=False, to index the rows where they lie."
    (copy,) = allocate_result(rows.shape, metric.working_dtype(rows.dtype), way_out=way_out)
    for span in spans(len(rows), BATCH_BYTES // metric.row_bytes(rows)):
        with np.errstate(under="ignore", invalid="ignore"):
            copy[span] = rows[span]
    return copy
