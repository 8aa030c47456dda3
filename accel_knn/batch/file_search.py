"""A search between files, a batch of queries at a time. Each batch reads the data once, in order."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..corpus import Corpus
from ..corpus.streaming import StoredRows, read_in_order
from ..engine.driver import Search
from ..files.shards import Shards
from ..metrics import Metric
from ..metrics.validation import check_k, counting_from
from ..neighbors import Neighbors
from ..runtime.job import Job
from ..runtime.memory import MB, spans

BATCH_QUERIES = 32_768  # beside which reading and encoding the data cost little
BATCH_BYTES = 128 * MB  # of queries and their neighbours

Find = Callable[[np.ndarray], Neighbors]


class FileSearch:
    """Refuses bad queries at once, since they might otherwise end the search hours later."""

    def __init__(
        self, data: np.ndarray | StoredRows, queries: np.ndarray | StoredRows, k: int, metric: Metric, size: int | None
    ) -> None:
        self._data, self._queries, self._k, self._metric = data, queries, check_k(k, len(data)), metric
        metric.check(data[:0], "data")
        metric.check_pair(data[:0], queries[:0], ("the data", "queries"))
        affordable = max(1, BATCH_BYTES // (8 * queries.shape[1] + 16 * k))
        cuts = spans(len(queries), affordable)
        for cut, rows in zip(cuts, read_in_order(queries, cuts) if cuts else (), strict=True):
            with counting_from(cut.start):
                metric.check(rows, "queries")
        self.batch_size = size or min(BATCH_QUERIES, affordable)
        self.batches = spans(len(queries), self.batch_size) or [slice(0, 0)]

    def in_this_process(self, backend: str, job: Job) -> Find:
        corpus = Corpus.streamed(self._data, "data", self._metric, backend)
        return lambda queries: Search(corpus, queries).nearest(self._k, job)

    def answers(self, batches: Iterable[slice], find: Find, job: Job) -> Iterator[tuple[slice, Neighbors]]:
        batches = list(batches)
        with job.running("Searching", len(self._data) * sum(batch.stop - batch.start for batch in batches)):
            for batch in batches:
                found = find(self._queries[batch])
                for rows in (self._data, self._queries):
                    if isinstance(rows, Shards):
                        rows.check_unchanged()
                yield batch, found
