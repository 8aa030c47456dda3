"""`search` and `Index`."""

import os
import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .corpus import Corpus
from .corpus.ids import IdKind, Ids, as_ordered_ids
from .corpus.index_file import load_index, save_index
from .corpus.snapshot import Snapshot
from .engine.calls import (
    Filters,
    IdLists,
    IdsLike,
    check_search,
    moved_beside,
    open_rows,
    search_groups,
    search_snapshot,
)
from .engine.explanation import Explanation
from .engine.fast_path import nearest_at_once
from .engine.preparation import prepare
from .inputs import as_rows
from .inputs.rows import wrap
from .inputs.sparse_rows import MAX_SPARSE_COLUMNS, SparseRows
from .inputs.validation import MAX_COLUMNS, check_k
from .metrics import MetricParams, metric_named
from .neighbors import ClosePairs, Neighbors, RadiusNeighbors
from .runtime.atomic import PathLike
from .runtime.floats import default_float_flags
from .runtime.job import Job


@default_float_flags
def search(
    data: ArrayLike,
    queries: ArrayLike | None,
    k: int,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    metric_params: MetricParams = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    exclude: IdLists | None = None,
    candidates: IdLists | None = None,
    backend: str = "auto",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Neighbors:
    """Find the `k` rows of `data` nearest to each query, without building an index or copying `data`.

    Parameters
    ----------
    data : array-like or sparse matrix of shape (rows, columns), or array-like of shape (clouds, rows, columns)
        The rows to search. A read-only memory map may be larger than memory. Each cloud of 3-D data is searched for
        the same cloud of 3-D queries, and its rows are numbered from 0.
    groups, query_groups : array-like of numbers or of text, optional
        A label for each row, and for each query unless `queries` is None, in any order. A query meets only the rows
        that have its label.
    queries, k, mask, exclude, candidates, progress
        As for `Index.search`, with row numbers as ids.
    metric, p, metric_params, backend, n_jobs
        As for `Index`.

    Returns
    -------
    Neighbors
        `distances` and `indices`, each of shape (queries, k) or (clouds, queries, k), nearest first.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.search([[0], [1], [5], [9]], None, k=1, groups=["a", "b", "a", "b"]).indices.ravel()
    array([2, 3, 0, 1])
    >>> ak.search([[0, 0], [3, 4], [6, 8]], [[3, 0]], k=2)
    Neighbors(distances=array([[3., 4.]]), indices=array([[0, 1]]))
    """
    job = Job(n_jobs, progress)
    snapshot, asked, grouped = open_rows(
        data, queries, groups, query_groups, metric_named(metric, p, metric_params), backend, job
    )
    filters = Filters(mask, exclude, candidates)
    if grouped is None:
        return search_snapshot(snapshot, asked, k, filters, job)
    if any(each is not None for each in filters):
        raise ValueError("A search of groups or clouds takes no mask, exclude or candidates. Drop those rows first.")
    return search_groups(snapshot.corpus, asked, grouped, k, job)


@default_float_flags
class Index:
    """Rows that are prepared once and searched often. Rows can be added and removed while other threads search.

    Parameters
    ----------
    data : array-like or sparse matrix of shape (rows, columns)
        The first rows. To start with none, use `Index.empty`.
    ids : sequence of distinct integers or of distinct strings, optional
        One for each row. Results then hold these instead of row numbers. Without ids, rows are numbered from 0 as
        they are added; a row keeps its number, and no number is used twice.
    metric : str, default "euclidean"
        The distance, such as "cosine", "inner_product" or "manhattan". docs/contract.md lists them all.
    p : float, optional
        The power of the "minkowski" metric.
    metric_params : dict, optional
        As in scikit-learn: the weights "w" for "minkowski", the variances "V" for "seuclidean", and for
        "mahalanobis" the covariance "V" or its inverse "VI". They are copied, and saved with the index.
    backend : {"auto", "numpy", "numba", "cupy"}, default "auto"
        Where searches run. It changes the time, and never the answer.
    copy : bool, optional
        By default the rows are copied, so that later edits cannot change answers, unless they are a read-only
        memory map. True copies those too. False borrows any array, which you must then leave unchanged.
    n_jobs : int, optional
        The number of threads. None and -1 mean every core that the process may use.

    Examples
    --------
    >>> import accel_knn as ak
    >>> index = ak.Index([[0, 0], [3, 4]], ids=["origin", "far"])
    >>> index.add([3, 1], ids="near")
    >>> index.search([3, 0], k=2).indices.tolist()
    ['near', 'origin']
    """

    _snapshot: Snapshot

    def __init__(
        self,
        data: ArrayLike,
        *,
        ids: IdsLike | None = None,
        metric: str = "euclidean",
        p: float | None = None,
        metric_params: MetricParams = None,
        backend: str = "auto",
        copy: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        chosen_metric = metric_named(metric, p, metric_params)
        rows = as_rows(data, "data", column_order=chosen_metric.column_order, kept=True)
        row_ids = Ids().extended(len(rows), ids)
        corpus = Corpus.index(rows, "data", chosen_metric, backend, copy, Job(n_jobs))
        self._start(Snapshot(corpus, row_ids, rows.column_names), n_jobs)

    @classmethod
    def empty(
        cls,
        columns: int,
        *,
        metric: str = "euclidean",
        p: float | None = None,
        metric_params: MetricParams = None,
        backend: str = "auto",
        n_jobs: int | None = None,
    ) -> "Index":
        """Make an index with no rows. The first `add` sets the type of the rows and the kind of id.

        Parameters
        ----------
        columns : int
            The width of every row.
        metric, p, metric_params, backend, n_jobs
            As for `Index`.

        Returns
        -------
        Index

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.Index.empty(384, metric="cosine")
        Index(0 × 384, metric='cosine', backend='auto')
        """
        none = np.empty((0, check_k(columns, None, name="columns")), np.float32)
        rows = wrap(SparseRows.of(none) if MAX_COLUMNS < columns <= MAX_SPARSE_COLUMNS else none)
        corpus = Corpus.index(rows, "The index", metric_named(metric, p, metric_params), backend, False, Job(n_jobs))
        index = cls.__new__(cls)
        index._start(Snapshot(corpus, Ids()), n_jobs)
        return index

    def search(
        self,
        queries: ArrayLike | None,
        k: int,
        *,
        mask: ArrayLike | None = None,
        exclude: IdLists | None = None,
        candidates: IdLists | None = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> Neighbors:
        """Find the `k` nearest rows of each query. Of equally distant rows, the one added first comes first.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (queries, columns) or (columns,), or None
            One 1-D query gets a 1-D answer. None makes every row a query, which leaves itself out.
        k : int
            Every query must have this many rows on offer. For "up to k", see `radius_search`.
        mask : boolean array-like, optional
            One entry for each of `ids`. Only the rows where it is true are returned.
        exclude : array-like of shape (queries, m), or a list of lists, optional
            For each query, the ids of rows to leave out. An id may be repeated, and an unknown one raises.
        candidates : the same, optional
            For each query, the ids of the only rows to consider. No other row is measured.
        n_jobs : int, optional
            The number of threads, if not the index's.
        progress : bool, default False
            Show a bar on standard error.

        Returns
        -------
        Neighbors
            `distances` and `indices`, each of shape (queries, k), nearest first. `indices` holds ids.

        Examples
        --------
        >>> import accel_knn as ak
        >>> index = ak.Index([[0], [1], [3], [7]], ids=[10, 11, 12, 13])
        >>> index.search([[0], [8]], k=2)
        Neighbors(distances=array([[0., 1.], [1., 5.]]), indices=array([[10, 11], [13, 12]]))
        >>> index.search([[0], [8]], k=1, exclude=[[10, 11], []]).indices
        array([[12], [13]])
        """
        snapshot = self._snapshot_for(queries)
        if mask is None and exclude is None and candidates is None and n_jobs is None and not progress:
            found = nearest_at_once(snapshot.corpus, queries, k, snapshot.ids.live)
            if found:
                return Neighbors(found.distances, snapshot.ids_at(found.indices))
        return search_snapshot(snapshot, queries, k, Filters(mask, exclude, candidates), self._job(n_jobs, progress))

    def radius_search(
        self,
        queries: ArrayLike | None,
        radius: float,
        *,
        k: int | None = None,
        mask: ArrayLike | None = None,
        exclude: IdLists | None = None,
        candidates: IdLists | None = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> RadiusNeighbors:
        """Find every row within a distance of each query, in the order that `search` uses.

        Parameters
        ----------
        queries, mask, exclude, candidates, n_jobs, progress
            As for `search`.
        radius : float
            The largest distance, which is included. It may be infinite.
        k : int, optional
            Return at most this many rows for each query, the nearest ones. Fewer may be on offer.

        Returns
        -------
        RadiusNeighbors
            Query i's neighbours are at `offsets[i]:offsets[i + 1]` of `distances` and `indices`.

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.Index([[0], [1], [3], [7]]).radius_search([[0], [8]], 3, k=2)
        RadiusNeighbors(offsets=array([0, 2, 3]), distances=array([0., 1., 1.]), indices=array([0, 1, 3]))
        """
        snapshot = self._snapshot_for(queries)
        job = self._job(n_jobs, progress)
        checked, _ = check_search(snapshot, queries, Filters(mask, exclude, candidates), job)
        with job.running("Searching", checked.pairs):
            found = checked.within(radius, job, k)
        offsets, distances, positions = moved_beside(checked.queries, found)
        return RadiusNeighbors(offsets, distances, snapshot.ids_at(positions))

    def pairs(self, radius: float, *, n_jobs: int | None = None, progress: bool = False) -> ClosePairs:
        """Find every pair of rows within a distance of each other, such as near-duplicates.

        Parameters
        ----------
        radius : float
            The largest distance, which is included.
        n_jobs, progress
            As for `search`.

        Returns
        -------
        ClosePairs
            The ids `first` and `second`, and `distances`. Each pair comes once, with the row that was added
            earlier first. Pairs are sorted by their first row and then by their second, in the order of `ids`.

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.Index([[0], [7], [1], [2]]).pairs(1)
        ClosePairs(first=array([0, 2]), second=array([2, 3]), distances=array([1., 1.]))
        """
        snapshot = self._snapshot_for(None)
        job = self._job(n_jobs, progress)
        checked, _ = check_search(snapshot, None, Filters())
        with job.running("Searching", checked.pairs):
            found = checked.close_pairs(radius, job)
        first, second, distances = moved_beside(checked.queries, found)
        return ClosePairs(snapshot.ids_at(first), snapshot.ids_at(second), distances)

    def explain(
        self,
        queries: ArrayLike | None,
        k: int,
        *,
        mask: ArrayLike | None = None,
        exclude: IdLists | None = None,
        candidates: IdLists | None = None,
    ) -> Explanation:
        """Tell how a search is done. It runs the whole search, because methods are chosen as it goes.

        Parameters
        ----------
        queries, k, mask, exclude, candidates
            As for `search`.

        Returns
        -------
        Explanation
            Print it for a summary in one line.

        Examples
        --------
        >>> import accel_knn as ak
        >>> print(ak.Index([[0], [1], [3]], backend="numpy").explain([2], k=1))
        100% by the NumPy reference; 3 exact distances a query
        """
        snapshot = self._snapshot_for(queries)
        job = Job(1)
        is_plain = mask is None and exclude is None and candidates is None
        found = nearest_at_once(snapshot.corpus, queries, k, snapshot.ids.live, job) if is_plain else None
        if found is None:
            job = self._job(None, False)
            found = search_snapshot(snapshot, queries, k, Filters(mask, exclude, candidates), job)
        return Explanation.of(job, found.indices.size // k)

    def prepare(self) -> None:
        """Do now all that a later search might stop for, as a service should before it takes requests.

        It drops removed rows, loads the back end, builds whatever lets searches skip rows, and compiles the kernels.
        No answer changes. Rows that stay in a file are read once, and so verified.

        Examples
        --------
        >>> import accel_knn as ak
        >>> index = ak.Index([[0], [1], [3]], backend="numpy")
        >>> index.prepare()
        """
        snapshot = self._snapshot_for(None)
        snapshot.ids.prepare()
        prepare(snapshot.corpus, self._job(None, False))

    def add(self, rows: ArrayLike, ids: IdsLike | None = None) -> None:
        """Append a copy of one row or of many. After an error the index is as it was.

        Parameters
        ----------
        rows : array-like or sparse matrix of shape (rows, columns) or (columns,)
            If the index's type cannot hold these values exactly, the index is widened. Nothing is rounded.
        ids : int, str or a sequence of them, optional
            One for each row, none of which is in use. Required if the index has ids, and refused if it has none.

        Examples
        --------
        >>> import accel_knn as ak
        >>> index = ak.Index.empty(2)
        >>> index.add([[0, 0], [3, 4]], ids=[70, 30])
        >>> index.ids
        array([70, 30])
        """
        with self._lock():
            self._snapshot = self._snapshot.with_added(rows, ids)

    def remove(self, ids: IdsLike) -> None:
        """Remove rows. An unknown or repeated id raises, and then no row is removed.

        Parameters
        ----------
        ids : int, str or a sequence of them
            Ids, or row numbers if the index has no ids. A removed id may be added again.

        Examples
        --------
        >>> import accel_knn as ak
        >>> index = ak.Index([[0], [1], [2]])
        >>> index.remove([0])
        >>> index.search([0], k=2).indices
        array([1, 2])
        """
        with self._lock():
            self._snapshot = self._snapshot.with_removed(ids)

    def get(self, ids: IdsLike) -> np.ndarray:
        """Copy rows out of the index.

        Parameters
        ----------
        ids : int, str or an array-like of them, of any shape
            Ids, or row numbers if the index has no ids. The `indices` of a search's result will do.

        Returns
        -------
        ndarray of shape (*ids.shape, columns)
            The values as they were added, in the index's `dtype`. Sparse rows come as a `scipy.sparse.csr_array`
            with one row for each id.

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.Index([[0.5, 1], [3, 4]], ids=["a", "b"]).get("b")
        array([3., 4.])
        """
        snapshot = self._snapshot
        positions = snapshot.ids.positions_of(as_ordered_ids(ids, "ids"), "ids")
        rows = snapshot.corpus.take(positions.reshape(-1))
        if isinstance(rows, SparseRows):
            return rows.to_scipy()
        return rows if positions.ndim == 1 else rows.reshape(*positions.shape, rows.shape[1])

    def save(self, path: PathLike) -> None:
        """Write the live rows, their ids and the metric to one file.

        Parameters
        ----------
        path : str or path
            Any file that is there stays whole until the new one is complete. It may be the one that holds this
            index's mapped rows.

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.Index([[0, 0], [3, 4]], ids=["a", "b"]).save("rows.safetensors")
        >>> ak.Index.load("rows.safetensors").ids.tolist()
        ['a', 'b']
        """
        file = self._snapshot.corpus.rows.file
        if not (file and file.is_at(path)):
            save_index(path, self._snapshot)
            return
        with self._lock():  # The rows lie in the file that is replaced, so the index moves to the new one.
            save_index(path, self._snapshot)
            self._snapshot = load_index(path, True, self._snapshot.corpus.backend, Job(self._n_jobs))

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = False, backend: str = "auto", n_jobs: int | None = None) -> "Index":
        """Open a file that `save` wrote, in this release or an earlier one. See `save` for an example.

        Parameters
        ----------
        path : str or path
        mmap : bool, default False
            Leave the rows in the file, which may be larger than memory. Each block of them is verified when it
            is first read.
        backend, n_jobs
            As for `Index`.

        Returns
        -------
        Index
        """
        index = cls.__new__(cls)
        index._start(load_index(path, mmap, backend, Job(n_jobs)), n_jobs)
        return index

    @property
    def ids(self) -> np.ndarray:
        """The ids of the rows in the order in which they were added, as a new array of int64 or of strings."""
        return self._snapshot.ids.listed()

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, without the removed ones, and the number of columns."""
        snapshot = self._snapshot
        return len(snapshot.ids), snapshot.corpus.rows.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The type in which the rows are held."""
        return self._snapshot.corpus.rows.dtype

    @property
    def metric(self) -> str:
        """The metric's main name."""
        return self._snapshot.corpus.metric.name

    def __len__(self) -> int:
        return len(self._snapshot.ids)

    def __contains__(self, row_id: object) -> bool:
        """Whether a row has this id."""
        return self._snapshot.ids.holds(row_id)

    def __repr__(self) -> str:
        rows, columns = self.shape
        corpus = self._snapshot.corpus
        p = "" if corpus.metric.p is None else f", p={corpus.metric.p}"
        return f"Index({rows:,} × {columns:,}, metric={self.metric!r}{p}, backend={corpus.backend!r})"

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, so that pickles outlive changes to our classes. Removed rows are left out."""
        snapshot = self._snapshot.compacted()
        ids = snapshot.ids
        return {
            "_corpus": snapshot.corpus.detached(),  # A shallow copy takes this as it is.
            "_n_jobs": self._n_jobs,
            "ids": (ids.kind.value, ids.count, None if ids.values is None else ids.listed(), ids.next_number),
            "columns": snapshot.columns,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        corpus = state["_corpus"]
        ids = Ids.row_numbers(len(corpus.rows))  # The first release's pickles hold no ids.
        if "ids" in state:
            kind, count, values, next_number = state["ids"]
            ids = Ids(IdKind(kind), count, values, next_number)
        self._start(Snapshot(corpus, ids, state.get("columns")), state["_n_jobs"])

    def _start(self, snapshot: Snapshot, n_jobs: int | None) -> None:
        self._snapshot = snapshot
        self._n_jobs = n_jobs
        self._locks: dict[int, threading.Lock] = {}

    def _lock(self) -> threading.Lock:
        """Held while the snapshot is replaced. Searches need none, since they read the snapshot once.

        Each process has its own, because a forked child may inherit one that is held by a thread that is gone.
        """
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _snapshot_for(self, queries: ArrayLike | None) -> Snapshot:
        """Removed rows are dropped before the rows become their own queries, which costs far less than that search."""
        snapshot = self._snapshot
        if queries is None and snapshot.ids.live is not None:
            with self._lock():
                snapshot = self._snapshot = self._snapshot.compacted()
        return snapshot

    def _job(self, n_jobs: int | None, progress: bool) -> Job:
        return Job(self._n_jobs if n_jobs is None else n_jobs, progress)
