"""A search between files, a batch of queries at a time. Each batch reads the data once, in order."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..corpus import Corpus
from ..engine.driver import Search
from ..engine.groups import nearest_in_groups
from ..files.neighbor_files import Answer
from ..files.shards import Shards
from ..inputs.bad_rows import counting_from
from ..inputs.groups import Groups
from ..inputs.rows import Piece, Rows, wrap
from ..inputs.validation import check_k, check_radius
from ..metrics import Metric
from ..metrics.sparse import check_rows
from ..neighbors import Neighbors, RadiusNeighbors
from ..runtime.job import Job
from ..runtime.memory import MB, spans

BATCH_QUERIES = 32_768  # enough that reading and encoding the data take a small share of the time
FILE_BATCH_BYTES = 128 * MB  # for a batch's queries and their neighbours

Find = Callable[[slice], Neighbors | RadiusNeighbors]  # for those queries


class FileSearch:
    """The k nearest rows, or those within a radius, or at most k within it.

    With no queries, every row of the data is a query, and leaves itself out. Bad queries are refused at once, since
    they might otherwise end the search hours later. With `labels` for the rows and the queries, a query meets only
    the rows that have its label.
    """

    def __init__(
        self,
        data: Piece | Rows,
        queries: Piece | Rows | None,
        metric: Metric,
        k: int | None,
        radius: float | None = None,
        batch_size: int | None = None,
        labels: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self._data = wrap(data)
        self._queries = self._data if queries is None else wrap(queries)
        self._leaves_itself_out = queries is None
        self._metric = metric
        self._radius = radius
        if k is not None and radius is None:
            check_k(k, len(data) - self._leaves_itself_out, "other rows" if self._leaves_itself_out else "rows")
        self._groups = self._query_labels = None
        if labels and k:
            self._query_labels = labels[1]
            self._groups = Groups.of(labels[0], len(self._data)).asked_by(labels[1], len(self._queries))
            self._groups.check_k(k, self._leaves_itself_out)
        # Where a query's own row will be removed from its list, one more neighbour is needed.
        self._searched_k = None if k is None else min(len(data), k + self._leaves_itself_out)
        values_in_a_row = self._queries.size // max(1, len(self._queries))
        affordable = max(1, FILE_BATCH_BYTES // (8 * values_in_a_row + 16 * (k or 1)))
        self._check_queries(spans(len(self._queries), affordable))
        self.batch_size = batch_size or min(BATCH_QUERIES, affordable)
        self.batches = spans(len(self._queries), self.batch_size) or [slice(0, 0)]

    def in_this_process(self, backend: str, job: Job) -> Find:
        corpus = Corpus.streamed(self._data, "data", self._metric, backend)

        def find(batch: slice) -> Neighbors | RadiusNeighbors:
            search = Search(corpus, wrap(self._queries[batch]))
            if self._searched_k is None:
                assert self._radius is not None
                return search.within(self._radius, job)
            if self._groups is None or self._query_labels is None:
                return search.nearest(self._searched_k, job)
            groups = self._groups.asked_by(self._query_labels[batch], len(search.queries))
            return nearest_in_groups(search, groups, self._searched_k, job)

        return find

    def on_the_cluster(self, backend: str, job: Job) -> Find:
        from ..distributed.cluster import searcher

        assert self._searched_k is not None
        if self._data.starts is not None or self._queries.starts is not None:
            raise ValueError("A cluster takes no sparse rows. Leave out --scheduler.")
        find = searcher(self._data.unwrapped, self._searched_k, self._metric, backend, job)
        return lambda batch: find(self._queries[batch])

    def answers(self, batches: Iterable[slice], find: Find, job: Job) -> Iterator[Answer]:
        batches = list(batches)
        rows_met = self._groups.pairs / max(1, len(self._queries)) if self._groups else len(self._data)
        with job.running("Searching", int(rows_met * sum(batch.stop - batch.start for batch in batches))):
            for batch in batches:
                found = find(batch)
                for rows in (self._data, self._queries):
                    if isinstance(rows, Shards):
                        rows.check_unchanged()
                if self._leaves_itself_out:
                    found = _without_own_rows(found, np.arange(batch.start, batch.stop))
                if self._radius is not None and isinstance(found, Neighbors):
                    found = _within(found, self._radius)
                yield Answer(batch, found)

    def _check_queries(self, cuts: list[slice]) -> None:
        name = "data" if self._leaves_itself_out else "queries"
        try:
            check_rows(self._data[:0], "data", self._metric)
            self._metric.check_pair(self._data[:0], self._queries[:0], ("the data", "queries"))
            if self._radius is not None:
                check_radius(self._radius, self._metric.can_be_negative)
        except TypeError as error:  # here it is the files' types that are wrong, not the calling code's
            raise ValueError(str(error)) from None
        for cut, rows in zip(cuts, self._queries.read(cuts) if cuts else (), strict=True):
            with counting_from(cut.start):
                check_rows(rows, name, self._metric)


def _without_own_rows(found: Neighbors | RadiusNeighbors, own_rows: np.ndarray) -> Neighbors | RadiusNeighbors:
    if isinstance(found, RadiusNeighbors):
        kept = found.indices != np.repeat(own_rows, np.diff(found.offsets))
        kept_before = np.concatenate([[0], np.cumsum(kept)])
        return RadiusNeighbors(kept_before[found.offsets], found.distances[kept], found.indices[kept])
    kept = found.indices != own_rows[:, None]
    kept[kept.all(axis=1), -1] = False  # the row itself was not among the nearest, so the farthest one goes
    shape = len(kept), kept.shape[1] - 1
    return Neighbors(found.distances[kept].reshape(shape), found.indices[kept].reshape(shape))


def _within(found: Neighbors, radius: float) -> RadiusNeighbors:
    kept = found.distances <= radius
    offsets = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    return RadiusNeighbors(offsets, found.distances[kept], found.indices[kept])
