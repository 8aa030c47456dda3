"""Serves the metrics with `Bound.LINEAR_IMAGE` on any back end. docs/bounds.md has the proof.

The back end searches the rows' images under a plain norm, with all its trees and screens. Images are rounded, so what
it finds are only candidates. They get their distances from the reference, which reads the rows as given.
"""

import threading
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..metrics import Metric
from ..metrics.weighted import Weighted
from ..neighbors import Neighbors, merge_into
from ..runtime.cached import cached_property
from ..runtime.job import Job
from ..runtime.memory import MB, spans
from .protocol import Backend, Block, Collect, QueryGroups, RowLists, Scope
from .reference import ReferenceBackend, ReferenceBlock

SPARE_IMAGE_CANDIDATES = 1  # asked for beyond k, to show that no other row can tie with the k-th
IMAGE_CANDIDATES_AT_ONCE = 2**18

TIED_IMAGES = "tied images"  # in a job's tally, for the queries that are searched again

_SAMPLE_BYTES = MB
_SAMPLE_ROWS = 63
# An entry of the matrix that is below this share of its two rows' sizes has lost too much to cancellation.
_TRUSTED_SHARE = 2.0**-9


@dataclass
class ImageBackend:
    inner: Backend
    name: str

    def describe(self) -> str:
        return self.inner.describe()

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> "ImageBlock":
        assert isinstance(metric, Weighted)
        centre = _centre_of(rows)
        images, sizes = images_of(rows, centre, metric)
        inner = self.inner.prepare(images, metric.plain, expected_queries, job)
        return ImageBlock(rows, metric, centre, _row_size(metric, sizes), inner)

    def nearest_in_groups(
        self, rows: np.ndarray, queries: np.ndarray, groups: QueryGroups, metric: Metric, best: Neighbors, job: Job
    ) -> None:
        assert isinstance(metric, Weighted)
        centre = _centre_of(rows)
        (images, row_sizes), (query_images, sizes) = (images_of(side, centre, metric) for side in (rows, queries))
        k = best.indices.shape[1]
        wanted = k + SPARE_IMAGE_CANDIDATES
        for span in spans(len(queries), IMAGE_CANDIDATES_AT_ONCE // wanted):
            some, lists = groups.of(span), best.of(span)
            shape = len(lists.indices), wanted
            candidates = Neighbors(np.empty(shape), np.empty(shape, np.int64))
            by_place = some._replace(first_numbers=some.starts)
            self.inner.nearest_in_groups(images, query_images[span], by_place, metric.plain, candidates, job)
            lists.distances[:], lists.indices[:] = np.inf, -1
            merge_into(lists, _measured(candidates.indices, ReferenceBlock(rows, metric), queries[span]))
            lists.indices[:] += (some.first_numbers - some.starts)[:, None] * (lists.indices >= 0)
            image_radius = _image_radius(metric, lists.distances[:, -1], 2 * sizes[span] + _row_size(metric, row_sizes))
            if len(tied := np.flatnonzero(candidates.distances[:, -1] < image_radius)):
                exact = lists.of(tied)
                ReferenceBackend().nearest_in_groups(rows, queries[span][tied], some.of(tied), metric, exact, job)
                lists.distances[tied], lists.indices[tied] = exact

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        assert isinstance(metric, Weighted)
        with np.errstate(under="ignore"):
            centre = (_centre_of(x) + _centre_of(y)) / 2  # Mirrored pieces of a matrix get the same one.
            x_images, x_sizes = images_of(x, centre, metric)
            y_images, y_sizes = images_of(y, centre, metric)
            x_share = x_sizes * _TRUSTED_SHARE
            y_share = y_sizes * _TRUSTED_SHARE
        self.inner.pairwise(x_images, y_images, metric.plain, out, job)
        for span in spans(len(x), IMAGE_CANDIDATES_AT_ONCE // len(y)):
            doubtful = np.flatnonzero(out[span] < x_share[span, None] + y_share)
            first, second = np.divmod(doubtful, len(y))
            out[span][first, second] = ReferenceBlock(y, metric).measure(x[span], first, second, Job(1))

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        self.inner.top_k(matrix, columns, job)


@dataclass(frozen=True)
class ImageBlock:
    rows: np.ndarray
    metric: Weighted
    centre: np.ndarray
    row_size: float  # allows for the rounding of the rows' images: the largest row's size, or 0 if none is needed
    inner: Block  # of the images

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        images, sizes = images_of(queries, self.centre, self.metric)
        k = best.indices.shape[1]
        unsettled = np.arange(len(queries))
        wanted = k + SPARE_IMAGE_CANDIDATES + k // 8
        first_wanted, is_thinned, counted = wanted, False, job
        # Only near-ties with the k-th neighbour leave a query unsettled. It then asks for many more candidates.
        while len(unsettled) and wanted <= IMAGE_CANDIDATES_AT_ONCE:
            job.tally(TIED_IMAGES, 0, wanted * len(unsettled))
            groups = [unsettled[span] for span in spans(len(unsettled), IMAGE_CANDIDATES_AT_ONCE // wanted)]
            unsettled = np.concatenate(
                [self._settle(queries, images, sizes, group, wanted, scope, best, counted) for group in groups]
            )
            job.tally(TIED_IMAGES, len(unsettled) * len(self.rows), 0)
            counted = job.uncounted()
            if len(unsettled) and not is_thinned and (wanted > first_wanted or 2 * len(unsettled) > len(queries)):
                scope = replace(scope, mask=self._copies.first_few(k + scope.most_left_out(len(queries)), scope.mask))
                is_thinned, wanted = True, 3 * first_wanted
            else:
                wanted *= 8
        for query in unsettled:
            one = slice(query, query + 1)
            self._nearest_by_radius(queries[one], scope.from_query(int(query)), best.of(one), counted)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        images, sizes = images_of(queries, self.centre, self.metric)

        def collect_near(query: np.ndarray, rows: np.ndarray, _: np.ndarray) -> None:
            distances = self.measure(queries, query, rows - scope.first_row, Job(1))
            near = distances < bound
            collect(query[near], rows[near], distances[near])

        self.inner.within(images, scope, float(self.image_radius(np.float64(bound), sizes.max())), collect_near, job)

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        return ReferenceBlock(self.rows, self.metric).measure(queries, query, rows, job)

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        return False

    def prepare_all(self, job: Job) -> None:
        self.inner.prepare_all(job)

    def image_radius(self, distance: np.ndarray | np.float64, query_size: np.ndarray | np.float64) -> np.ndarray:
        """If a row is at most `distance` from a query of this size, their images are less than this far apart."""
        return _image_radius(self.metric, distance, 2 * query_size + self.row_size)

    @cached_property
    def _copies(self) -> "_Copies":
        return _Copies.among(self.rows, np.flatnonzero(self.metric.gains))

    def _settle(
        self,
        queries: np.ndarray,
        images: np.ndarray,
        sizes: np.ndarray,
        group: np.ndarray,
        wanted: int,
        scope: Scope,
        best: Neighbors,
        job: Job,
    ) -> np.ndarray:
        """Update the queries of `group` for which `wanted` candidates prove to be enough, and return the others."""
        merged = Neighbors(best.distances[group], best.indices[group])
        image_radius = self.image_radius(merged.distances[:, -1], sizes[group])
        candidates = Neighbors(
            np.repeat(image_radius[:, None], wanted, axis=1), np.full((len(group), wanted), -1, np.int64)
        )
        self.inner.nearest(images[group], _scope_of(group, scope), candidates, job)

        is_row = candidates.indices >= 0
        merge_into(merged, _measured(candidates.indices, self, queries[group], scope.first_row))

        # Every other row's image is at least as far as the last candidate's.
        settled = ~is_row[:, -1] | (
            candidates.distances[:, -1] >= self.image_radius(merged.distances[:, -1], sizes[group])
        )
        best.distances[group[settled]] = merged.distances[settled]
        best.indices[group[settled]] = merged.indices[settled]
        return group[~settled]

    def _nearest_by_radius(self, query: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        """For one query with more candidates than can be held at once."""
        merging = threading.Lock()

        def merge(_: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
            with merging:
                merge_into(best, Neighbors(distances[None], rows[None]))

        with np.errstate(under="ignore"):
            bound = float(np.nextafter(best.distances[0, -1], np.inf))
        self.within(query, scope, bound, merge, job)


class _Copies(NamedTuple):
    """Rows that are equal in every column that counts. They tie for every query, so only the first few can win."""

    order: np.ndarray  # the rows, with copies next to each other and ascending
    firsts: np.ndarray  # for each place in that order, the place of the first of its copies

    @classmethod
    def among(cls, rows: np.ndarray, columns: np.ndarray) -> "_Copies":
        """Other rows with the same hash may come between copies. That costs time, but never an answer."""
        pieces = spans(len(rows), MB // (8 * rows.shape[1]))
        factors = np.random.default_rng(0).random(len(columns))
        with np.errstate(under="ignore"):
            order = np.concatenate([(rows[span, columns] * factors).sum(axis=1) for span in pieces]).argsort(
                kind="stable"
            )
        before = np.roll(order, 1)
        is_new = np.concatenate([(rows[order[span]] != rows[before[span]])[:, columns].any(axis=1) for span in pieces])
        return cls(order, np.maximum.accumulate(np.where(is_new, np.arange(len(rows)), 0)))

    def first_few(self, count: int, mask: np.ndarray | None) -> np.ndarray:
        """A mask that keeps, of each set of copies, the first `count` that `mask` allows."""
        allowed = np.ones(len(self.order), bool) if mask is None else mask[self.order]
        earlier = np.cumsum(allowed) - allowed
        kept = np.empty_like(allowed)
        kept[self.order] = allowed & (earlier - earlier[self.firsts] < count)
        return kept


def _measured(candidates: np.ndarray, block: Block, queries: np.ndarray, first_row: int = 0) -> Neighbors:
    """Each query's candidates with their distances. Row -1 is infinitely far."""
    is_row = candidates >= 0
    distances = np.full(is_row.shape, np.inf)
    distances[is_row] = block.measure(queries, np.nonzero(is_row)[0], candidates[is_row] - first_row, Job(1))
    return Neighbors(distances, candidates)


def _image_radius(metric: Weighted, distance: np.ndarray | np.float64, sizes: np.ndarray | np.float64) -> np.ndarray:
    underflow = 2.0**-500 * max(1, metric.gains.max())
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray((distance + _rounding(metric) * sizes + underflow) * (1 + 2.0**-20))


def _row_size(metric: Weighted, sizes: np.ndarray) -> float:
    """If the metric is well conditioned, a row near a query has about the query's size.

    The bound then needs no allowance for the largest row, and no outlier can loosen it.
    """
    return 0.0 if _rounding(metric) * metric.condition <= 2.0**-22 else float(sizes.max())


def _rounding(metric: Weighted) -> float:
    """What the image's rounding and the formula's add up to, as a share of a row's size."""
    return (metric.terms_per_image_column + 4) * 2.0**-52


def _centre_of(rows: np.ndarray) -> np.ndarray:
    """Any centre gives right answers. One among the rows keeps their images' rounding small."""
    count = max(1, min(len(rows), _SAMPLE_ROWS, _SAMPLE_BYTES // (8 * rows.shape[1])))
    sample = rows[np.arange(count) * len(rows) // count].astype(np.float64)
    return np.sort(sample, axis=0)[count // 2]


def images_of(rows: np.ndarray, centre: np.ndarray, metric: Weighted) -> tuple[np.ndarray, np.ndarray]:
    """Each row's image, and its size: the sum over the columns of gain times distance from the centre."""
    images = np.empty((len(rows), metric.image_columns))
    sizes = np.empty(len(rows))
    with np.errstate(under="ignore"):
        for span in spans(len(rows), MB // (8 * rows.shape[1])):
            differences = rows[span].astype(np.float64) - centre
            images[span] = metric.image(differences)
            sizes[span] = np.einsum("ij,j->i", np.abs(differences), metric.gains)
    return images, sizes


def _scope_of(group: np.ndarray, scope: Scope) -> Scope:
    """The scope of the queries with these ascending numbers, which are then numbered from 0."""
    first, last = int(group[0]), int(group[-1])
    if last - first + 1 == len(group) or (scope.own_row is None and scope.excluded is None):
        return scope.from_query(first)
    left_out = [np.empty((0, 2), np.int64)]  # (query, row)
    if scope.own_row is not None:
        left_out.append(np.column_stack([group, scope.own_row + group]))
    if scope.excluded is not None:
        query, rows = scope.excluded.pairs(slice(first, last + 1))
        left_out.append(np.column_stack([first + query, rows])[np.isin(first + query, group)])
    query, rows = np.unique(np.concatenate(left_out), axis=0).T
    offsets = np.append(np.searchsorted(query, group), len(query))
    return replace(scope, own_row=None, excluded=RowLists(offsets, rows.copy()))
