"""Which screen runs, and that it prunes: a fallback must not pass for the fast path."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import quantisation
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.codegen.tiles import SHORT_ROW_COLUMNS
from tests.thresholds import tuning

from .....helpers import assert_same, hard_data, normal, search_with_tally

ROWS, QUERIES = 60_000, 64


@pytest.fixture(autouse=True)
def _scan_every_row(tune, force):
    tune(duplicates_min_rows=10**9)
    force(None)


def checked_tally(data, queries, metric="euclidean", resident=True):
    found, job = search_with_tally(data, queries, 5, metric, resident=resident)
    assert_same(found.of(slice(3)), ak.search(data, queries[:3], 5, metric=metric, backend="numpy"))
    assert job.screened.total() == len(data) * len(queries)
    return job


def share(job, screen):
    return job.screened[screen] / job.screened.total()


@pytest.mark.parametrize(
    "name", ["normal", "float64", "timestamps in float32", "constant columns", "bytes", "binary", "duplicates"]
)
def test_the_first_screen_prunes_ordinary_data(instruction_set, name):
    job = checked_tally(*hard_data(name, ROWS, 24, QUERIES))
    assert share(job, "int8" if instruction_set.int8_dot else "float32") > 0.95
    assert job.measured < 0.01 * ROWS * QUERIES


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "manhattan", "chebyshev"])
@pytest.mark.parametrize("columns", [items * SHORT_ROW_COLUMNS + more for items in (1, 4, 8) for more in (0, 1)])
def test_either_side_of_short_rows(instruction_set, metric, columns):
    """An item of a screen holds one column, four or eight."""
    data, queries = hard_data("normal", 1000, columns, QUERIES)
    expected = ak.search(data, queries, 5, metric=metric, backend="numpy")
    assert_same(search_with_tally(data, queries, 5, metric)[0], expected)


@pytest.mark.parametrize(
    "name", ["integer timestamps", "scale 1e20", "scale 1e-25", "scale 1e149", "subnormal float32"]
)
def test_int8_prunes_at_any_offset_and_scale(instruction_set, name):
    job = checked_tally(*hard_data(name, ROWS // 2, 24, QUERIES))
    assert share(job, "int8" if instruction_set.int8_dot else "float64") > 0.9


@pytest.mark.parametrize(
    ("name", "screen"),
    [("far clusters", "float32"), ("one huge column", "float32"), ("far clusters in float64", "float64")],
)
def test_a_finer_screen_takes_over(instruction_set, name, screen):
    job = checked_tally(*hard_data(name, ROWS, 24, QUERIES))
    assert share(job, screen) > 0.75
    assert job.measured < 0.06 * ROWS * QUERIES


def test_endless_ties_end_on_the_exact_tile(instruction_set):
    job = checked_tally(np.ones((ROWS, 24), np.float32), normal(QUERIES, 24))
    assert share(job, "float64") > 0.85


def test_the_coarser_screen_returns_after_a_hard_stretch(instruction_set):
    data = normal(ROWS, 24)
    data[:2000] = 0
    job = checked_tally(data, normal(QUERIES, 24) / 2)
    assert share(job, "float64") > 0
    assert share(job, "int8" if instruction_set.int8_dot else "float32") > 0.85


def test_popcount_prunes(instruction_set):
    job = checked_tally(normal(ROWS, 8), normal(QUERIES, 8), "hamming")
    assert share(job, "popcount") == 1
    assert job.measured < 0.01 * ROWS * QUERIES


@pytest.mark.parametrize(
    ("columns", "queries", "int8"),
    [
        (tuning.codes_min_columns - 1, 64, False),
        (tuning.codes_min_columns, 64, True),
        (20, tuning.codes_min_queries - 1, False),
        (20, tuning.codes_min_queries, True),
    ],
)
def test_codes_are_made_only_where_they_pay(instruction_set, columns, queries, int8):
    job = checked_tally(normal(2000, columns), normal(queries, columns), resident=False)
    assert set(job.screened) == {"int8" if int8 and instruction_set.int8_dot else "float32"}


@pytest.mark.parametrize("extra", [0, 1])
def test_only_the_very_widest_rows_go_unscreened(extra):
    data = normal(6, quantisation.MAX_COLUMNS + extra)
    assert ("none" in checked_tally(data, data[:2]).screened) == bool(extra)


@pytest.mark.parametrize(
    ("metric", "screen"), [("cosine", "int8"), ("manhattan", "uint8"), ("chebyshev", "float32"), (3.0, "float64")]
)
def test_other_metrics_prune(metric, screen):
    _, job = search_with_tally(normal(ROWS, 24), normal(QUERIES, 24), 5, metric)
    lacking = {"int8": not isa.current().int8_dot, "uint8": not isa.current().byte_differences}
    assert share(job, "float32" if lacking.get(screen) else screen) > 0.95
    assert job.measured < 0.01 * ROWS * QUERIES


def test_rows_outside_a_mask_are_not_even_screened():
    _, job = search_with_tally(normal(ROWS, 24), normal(QUERIES, 24), 5, mask=np.arange(ROWS) % 10 == 0)
    assert job.screened.total() == ROWS // 10 * QUERIES


@pytest.mark.parametrize("k", [3, 40])
def test_queries_of_zeros_under_the_inner_product_measure_only_the_first_rows(k):
    data, queries = normal(5000, 24), normal(QUERIES, 24)
    queries[::2], queries[1::4, 0] = 0, 0
    index, expected = (ak.Index(data, metric="inner_product", backend=name) for name in ("numba", "numpy"))
    for filters in ({}, {"mask": np.arange(5000) % 3 == 1}, {"exclude": [[0, 2]] * QUERIES}):
        assert_same(index.search(queries, k, **filters), expected.search(queries, k, **filters))
        assert index.explain(queries, k, **filters).methods["listed"] == 0.5
