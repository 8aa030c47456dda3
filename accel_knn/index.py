"""`search` and `Index`."""

from numpy.typing import ArrayLike

from .driver import Corpus
from .job import Job
from .metrics import metric_named
from .neighbors import Neighbors
from .validation import as_array, as_rows


def search(
    data: ArrayLike,
    queries: ArrayLike | None,
    k: int,
    *,
    metric: str = "euclidean",
    backend: str = "auto",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Neighbors:
    """The `k` rows of `data` nearest to each query, as `Index.search` gives them, with no copy of `data`."""
    rows, measure, job = as_rows(data, "data"), metric_named(metric), Job(n_jobs, progress)
    measure.check(rows, "data")
    return _search(Corpus(rows, measure, backend, resident=False), queries, k, job)


class Index:
    """Rows prepared once, to be searched often.

    The rows are copied, so that later edits cannot change answers, unless they are a read-only memory map.
    `copy=True` copies those too. `copy=False` borrows any array, which must then be left as it is.
    """

    def __init__(
        self,
        data: ArrayLike,
        *,
        metric: str = "euclidean",
        backend: str = "auto",
        copy: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._n_jobs = n_jobs
        self._corpus = Corpus.index(as_rows(data, "data"), "data", metric_named(metric), backend, copy, Job(n_jobs))

    def search(
        self, queries: ArrayLike | None, k: int, *, n_jobs: int | None = None, progress: bool = False
    ) -> Neighbors:
        """The `k` nearest rows of each query, ordered by distance and then by row number.

        One 1-D query gets a 1-D answer. `None` asks for each row's own neighbours, itself left out.
        """
        return _search(self._corpus, queries, k, Job(self._n_jobs if n_jobs is None else n_jobs, progress))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._corpus.rows.shape

    @property
    def metric(self) -> str:
        return self._corpus.metric.name

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"Index({rows:,} × {columns:,}, metric={self.metric!r}, backend={self._corpus.backend!r})"


def _search(corpus: Corpus, queries: ArrayLike | None, k: int, job: Job) -> Neighbors:
    given = None if queries is None else as_array(queries, "queries")
    one_query = given is not None and given.ndim == 1 and len(given) > 0
    if given is not None and given.ndim == 1:
        given = given[None] if one_query else corpus.rows[:0]
    request = corpus.request(None if given is None else as_rows(given, "queries", may_be_empty=True), k, "queries")
    with job.running("Searching", len(request.queries) * len(corpus.rows)):
        found = corpus.search(request, job)
    return found.of(0) if one_query else found
