"""The planner only compares what sources say of themselves, so a new one needs nothing but its own class."""

import math

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import cpu
from accel_knn.backends.cpu.sources.base import Shortcut
from accel_knn.metrics import CHEBYSHEV

from ...helpers import assert_same, normal


class SortedColumn(Shortcut):
    """Sorts the rows by their first column. A row that is too far in that column alone is never looked at."""

    name = "sorted column"
    order = None

    def fits(self):
        return self.space.metric is CHEBYSHEV

    def query_work(self, demand):
        return len(self.space.rows)

    def setup_work(self):
        return 0 if self.order is not None else 1e9

    def set_up(self, job):
        column = self.space.rows.points(slice(None))[:, 0].astype(np.float64)
        order = np.argsort(column)
        self.column, self.order = column[order], order

    def search(self, batch, work_limit):
        def serve(task):
            for query, point in enumerate(task.queries):
                gaps = np.abs(self.column - point[0])
                outwards = np.argsort(gaps)
                for start in range(0, len(gaps), 50):
                    if gaps[outwards[start]] > task.bound(query):
                        break
                    rows = self.order[outwards[start : start + 50]]
                    task.measure(np.full(len(rows), query), rows)
                batch.job.tally(self.name, len(gaps), start)

        batch.run(serve, 1e6)


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setattr(cpu, "SHORTCUTS", [SortedColumn])
    return ak.Index(normal(2000, 2), metric="chebyshev", backend="numba")


def test_a_new_source_serves_both_kinds_of_search(index):
    index.prepare()
    expected = ak.Index(normal(2000, 2), metric="chebyshev", backend="numpy")
    queries, mask = normal(70, 2, seed=1), np.arange(2000) % 3 > 0
    explanation = index.explain(queries, 5)
    assert explanation.methods == {"sorted column": 1} and explanation.exact_per_query < 500
    for filters in ({}, {"mask": mask}, {"exclude": expected.search(queries, 2).indices}):
        assert_same(index.search(queries, 40, **filters), expected.search(queries, 40, **filters))
        assert_same(index.radius_search(queries, 0.2, **filters), expected.radius_search(queries, 0.2, **filters))


def test_it_is_built_once_the_queries_so_far_would_have_repaid_it(index):
    used = ["sorted column" in index.explain(normal(64, 2), 1).methods for _ in range(12)]
    assert not used[0] and used[-1] and used == sorted(used)


def test_a_source_that_cannot_serve_a_search_is_passed_over(index, monkeypatch):
    monkeypatch.setattr(SortedColumn, "query_work", lambda self, demand: math.inf if demand.k == 2 else 1)
    index.prepare()
    assert ["sorted column" in index.explain(normal(64, 2), k).methods for k in (1, 2)] == [True, False]


@pytest.mark.parametrize("k", [128, 1000])
def test_a_large_k_does_not_send_rows_with_nothing_to_prune_to_the_cells(k):
    index = ak.Index(normal(16_000, 64), backend="numba")
    index.prepare()
    assert "cells" not in index.explain(normal(256, 64, seed=1), k).methods
