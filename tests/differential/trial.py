"""Asks one index many kinds of questions, and compares each answer with the reference's."""

import numpy as np
from scipy import sparse

import accel_knn as ak

from .shapes import DISTINCT_QUERIES, SHAPES, options_for, rows_for

MOST_NEIGHBOURS = 30_000  # in one result, unless it has only two queries. This keeps a trial short.


def try_shape(case, name, seed, hardened=False):
    """Returns the methods that `explain` has shown."""
    random = np.random.default_rng([seed, *case.encode(), *name.encode()])
    data, queries = rows_for(case, name, random, hardened)
    forms = [data, data.toarray()] if sparse.issparse(data) and data.dtype == bool else [data]
    options = options_for(case, data.shape[1])
    try:
        everything = ak.search(data, queries, data.shape[0], backend="numpy", **options)
    except (TypeError, ValueError):
        if not hardened:
            raise
        return set()  # The contract refuses some hardened rows.
    distances = np.empty_like(everything.distances)
    np.put_along_axis(distances, everything.indices, everything.distances, axis=1)
    methods = set()
    for form in forms:
        index = ak.Index(form, backend="numba", n_jobs=int(random.integers(1, 5)), **options)
        index.prepare()
        trial = Trial(index, queries, distances, everything.indices, options.get("p") == 3, random)
        methods |= trial.run(SHAPES[name].queries)
    return methods


class Trial:
    def __init__(self, index, queries, distances, order, may_swap, random):
        """`distances` and `order` are the reference's, for every row. With `may_swap`, the last bits may differ."""
        self.index, self.queries, self.distances, self.order = index, queries, distances, order
        self.may_swap, self.random = may_swap, random
        self.methods = set()

    def run(self, queries):
        rows, random = len(self.index), self.random
        few = (random.random(rows) < 0.02) | (np.arange(rows) == random.integers(rows))
        half = random.random(rows) < 0.5
        listed = random.integers(rows, size=(DISTINCT_QUERIES, 9))
        self.nearest(queries, 1)
        self.nearest(queries, int(random.integers(2, 12)))
        self.nearest(queries, int(random.integers(33, 42)))
        self.nearest(queries, rows - int(random.integers(3)))
        self.nearest(queries, 5, mask=few)
        self.nearest(queries, rows, mask=few)
        self.nearest(queries, 7, mask=half, exclude=self.order[:, :3])
        self.nearest(queries, 3, exclude=listed)
        self.nearest(queries, 2, candidates=listed)
        for count, k in [(1, 1), (1, 10), (3, 10), (1, 300), (3, 1)]:
            self.nearest(count, k)
        on_a_row = self.distances[0, self.order[0, min(rows - 1, 20)]]
        self.within(queries, on_a_row)
        self.within(queries, on_a_row, k=4)
        self.within(queries, np.inf)
        self.within(queries, np.inf, mask=few)
        return self.methods

    def nearest(self, count, k, **filters):
        allowed = self._allowed(**filters)
        k = min(k, int(allowed.sum(axis=1).min()))
        asked, filters = self._asked(min(count, max(2, MOST_NEIGHBOURS // k)), filters)
        found = self.index.search(self.queries[asked], k, **filters)
        if found.indices.size <= MOST_NEIGHBOURS / 10:
            self.methods |= set(self.index.explain(self.queries[asked], k, **filters).methods)
        for query, distances, rows in zip(asked, *found, strict=True):
            self._compare(query, distances, rows, allowed[query], k, f"k={k}, {list(filters)}")

    def within(self, count, radius, k=None, **filters):
        if self.may_swap:
            radius *= 1 + 1e-9
        allowed = self._allowed(**filters) & (self.distances <= radius)
        asked, filters = self._asked(min(count, max(2, MOST_NEIGHBOURS // max(1, allowed.sum(axis=1).max()))), filters)
        offsets, distances, rows = self.index.radius_search(self.queries[asked], radius, k=k, **filters)
        for query, start, stop in zip(asked, offsets[:-1], offsets[1:], strict=True):
            what = f"radius={radius}, k={k}, {list(filters)}"
            self._compare(query, distances[start:stop], rows[start:stop], allowed[query], k, what)

    def _asked(self, count, filters):
        """The reference knows only a few queries, so a larger batch repeats them."""
        asked = self.random.integers(DISTINCT_QUERIES, size=count)
        return asked, {name: value if name == "mask" else value[asked] for name, value in filters.items()}

    def _allowed(self, mask=True, exclude=None, candidates=None):
        allowed = np.full(self.distances.shape, candidates is None)
        for lists, value in ((candidates, True), (exclude, False)):
            if lists is not None:
                np.put_along_axis(allowed, lists, value, axis=1)
        return allowed & mask

    def _compare(self, query, distances, rows, allowed, k, what):
        expected = self.order[query][allowed[self.order[query]]][:k]
        if not self.may_swap:
            assert np.array_equal(rows, expected), what
            assert distances.tobytes() == self.distances[query, expected].tobytes(), what
            return
        assert len(set(rows)) == len(expected) and rows.min(initial=0) >= 0 and allowed[rows].all(), what
        for some in (rows, expected):
            assert np.allclose(distances, self.distances[query, some], rtol=1e-12, atol=1e-150), what
