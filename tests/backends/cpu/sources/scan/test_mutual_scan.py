"""Where rows are their own queries, each pair is looked at once, and the answer stays the same."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from tests.thresholds import tuning

from .....helpers import (
    HARD_DATA,
    METRICS,
    assert_agrees,
    assert_same,
    by_full_sort,
    hard_data,
    normal,
    options,
    usable,
)


@pytest.fixture
def always(tiny_pieces, tune):
    tune(least_work_of_a_mutual_pair=0, fewest_mutual_group_rows=1, mutual_rows_per_neighbour=0, mutual_group_rows=40)
    tune(mutual_chunk_tiles=2, queries_per_task=16, fewest_rows_for_cells=10**9)


def own_neighbours(data, k, metric="euclidean", queries=None, n_jobs=2):
    index = ak.Index(data, backend="numba", n_jobs=n_jobs, **options(metric))
    assert index.explain(queries, k).rows_read_per_query < 0.7 * len(data)
    return index.search(queries, k)


@pytest.mark.parametrize("name", HARD_DATA)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data(always, name, metric):
    data = usable(hard_data(name, 170, 14, 0)[0], metric)
    assert_same(own_neighbours(data, 4, metric), by_full_sort(data, None, 4, metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("k", "n_jobs"), [(1, 1), (5, 3), (70, 2)])
def test_every_metric_with_many_ties(always, metric, k, n_jobs):
    data = usable(np.rint(normal(301, 13)), metric)
    assert_agrees(own_neighbours(data, k, metric, n_jobs=n_jobs), by_full_sort(data, None, k, metric), metric)


def test_behind_a_prefilter(always, tune):
    tune(queries_that_repay_pca=0, work_that_repays_pca=1, fewest_rows_for_pca=1, fewest_columns_for_pca=32)
    data = normal(600, 4) @ normal(4, 140) + normal(600, 140) / 20
    assert "pca" in ak.Index(data, backend="numba").explain(None, 6).methods
    assert_same(own_neighbours(data, 6), by_full_sort(data, None, 6))


def test_queries_that_equal_the_rows_find_themselves_too(always):
    data = normal(300, 20)
    assert_same(own_neighbours(data, 3, queries=data.copy()), by_full_sort(data, data, 3))
    nearly = data.copy()
    nearly[-1, -1] += 1
    assert_same(ak.Index(data, backend="numba").search(nearly, 3), by_full_sort(data, nearly, 3))


def test_a_mask_makes_pairs_one_sided(always):
    data, mask = normal(300, 20), np.arange(300) % 2 > 0
    assert_same(ak.Index(data, backend="numba").search(None, 3, mask=mask), by_full_sort(data, None, 3, mask=mask))


@pytest.mark.skipif(not isa.current().int8_dot, reason="The costs are those of the int8 screen.")
@pytest.mark.parametrize(("missing_rows", "missing_columns", "once"), [(0, 0, True), (1, 0, False), (0, 1, False)])
def test_it_is_chosen_only_for_enough_rows_and_columns(missing_rows, missing_columns, once):
    rows = 5 * tuning.fewest_mutual_group_rows - missing_rows
    data = normal(rows, int(tuning.least_work_of_a_mutual_pair) - missing_columns)
    index = ak.Index(data, backend="numba", n_jobs=1)
    assert (index.explain(None, 2).rows_read_per_query < 0.7 * rows) == once
