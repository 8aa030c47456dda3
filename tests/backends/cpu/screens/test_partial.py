"""Attacks on the bound for rows with gaps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.screens.partial import PartialScreen
from accel_knn.backends.quantisation import MAX_COLUMNS
from accel_knn.metrics import METRICS

from ....helpers import HARD_DATA, assert_same, hard_data, normal
from .test_bounds import any_rows, assert_keeps_every_pair, passes

CASES = [(PartialScreen, METRICS["nan_euclidean"], each) for each in dict.fromkeys(isa.runnable()[i] for i in (0, -1))]
pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case[2].name)


def with_gaps(rows, share):
    rows = rows.astype(np.result_type(rows, np.float32))
    rows[np.random.default_rng(len(rows)).random(rows.shape) < share] = np.nan
    return rows


@pytest.mark.parametrize("share_in_rows", [0, 0.5])  # The bound is tight where only the query has gaps.
def test_hard_data(case, share_in_rows):
    for name in HARD_DATA:
        data, queries = hard_data(name, 18, 9, 12)
        queries = with_gaps(queries, np.linspace(0, 1, 12)[:, None])
        assert_keeps_every_pair(case, with_gaps(data, share_in_rows), queries)


@given(st.data())
def test_any_finite_values(case, source):
    columns = source.draw(st.integers(1, 9))
    data, queries = source.draw(any_rows(columns)), source.draw(any_rows(columns))
    assert_keeps_every_pair(case, with_gaps(data, 0.1), with_gaps(queries, 0.3))


def test_a_long_sum_that_rounds_up_at_every_step(case):
    data = np.full((1, MAX_COLUMNS), 1.01 * 2.0**-12, np.float32)
    data[0, 0] = 1
    assert_keeps_every_pair(case, data, np.zeros_like(data))


def test_pairs_just_beyond_the_bound_are_dropped(case):
    assert not passes(case, normal(20, 15), with_gaps(normal(70, 15), 0.3), lambda distances: 0.999 * distances).any()


def test_a_search_uses_it(case, monkeypatch):
    monkeypatch.setenv("ACCEL_KNN_ISA", case[2].name)
    data, queries = with_gaps(normal(3000, 15), 0.05), with_gaps(normal(70, 15), 0.2)
    index = ak.Index(data, metric="nan_euclidean", backend="numba")
    assert_same(index.search(queries, 5), ak.search(data, queries, 5, metric="nan_euclidean", backend="numpy"))
    explanation = index.explain(queries, 5)
    assert list(explanation.methods) == ["float32"]
    assert explanation.exact_per_query < 150
    for query in queries[:9]:  # One query has a tile of its own.
        assert_same(index.search(query, 5), ak.search(data, query, 5, metric="nan_euclidean", backend="numpy"))
