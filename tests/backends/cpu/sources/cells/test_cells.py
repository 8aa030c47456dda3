"""Cells give the reference's bits, prune, and are built only where and when they pay."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from accel_knn.backends import load_backend, reference
from accel_knn.backends.cpu.sources.cells.cells import Cells
from accel_knn.backends.cpu.sources.cells.source import CellSource
from accel_knn.backends.protocol import Scope
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job
from tests.thresholds import tuning

from .....helpers import HARD_DATA, assert_agrees, assert_same, by_full_sort, hard_data, normal, options, usable
from .....metrics.cases import sample

NORMS = ["euclidean", "cosine", "manhattan", "chebyshev", 1.5, 3.0]


@pytest.fixture
def always(tune, force):
    """Cells of a few rows, which every search of an index uses once it is prepared."""
    tune(cell_rows=6, cell_max_rows=14, cells_min_rows=1, queries_per_cell_task=70, sorted_min_queries=20)
    tune(cells_read_at_once=2, fast_path_values=0)
    force(CellSource)


def prepared(data, metric="euclidean"):
    index = ak.Index(data, backend="numba", **options(metric))
    index.prepare()
    return index


def with_cells(data, queries, k, metric="euclidean", mask=None):
    index = prepared(data, metric)
    assert list(index.explain(queries, k, mask=mask).methods) == ["cells"]
    return index.search(queries, k, mask=mask)


def clustered(rows, columns, seed=0):
    return normal(rows, 3, seed=seed) @ normal(3, columns, seed=9) + normal(rows, columns, seed=seed) / 100


@pytest.mark.parametrize("name", HARD_DATA)
@pytest.mark.parametrize("metric", NORMS)
def test_hard_data(always, tiny_pieces, name, metric):
    values = usable(HARD_DATA[name](clustered(430, 9).astype(np.float64).clip(-5, 5)), metric)
    data, queries = values[:400], values[400:]
    assert_agrees(with_cells(data, queries, 9, metric), by_full_sort(data, queries, 9, metric), metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("columns", [8, 9, 15, 16, 17, 131])
def test_every_instruction_set_and_width(always, instruction_set, columns, metric):
    data = clustered(300, columns)
    assert_same(with_cells(data, None, 5, metric), by_full_sort(data, None, 5, metric))


@pytest.mark.parametrize("rows", [1, 14, 15, 16, 17, 33, 193, 1500])
def test_sizes_around_strips_and_layers(always, tiny_pieces, rows):
    data, queries = hard_data("bytes", rows, 8, 5)
    for k in {1, min(rows, 20), rows}:
        assert_same(with_cells(data, queries, k), by_full_sort(data, queries, k))


def assert_every_pair_can_be_found(data, queries, metric):
    """Each row must be found under the tightest bound that admits it: one step above its distance."""
    metric = metric_named(*options(metric).values())
    data, queries = (metric.operand(usable(rows, metric.name)) for rows in (data, queries))
    block = load_backend("numba").prepare(data, metric, np.inf, Job())
    block.prepare_all(Job())
    distances = reference.distances(queries, data, metric).reshape(-1, 1) * (1 if metric.same_bits else 1 + 1e-12)
    rows = np.tile(np.arange(len(data)), len(queries))[:, None]
    # Every pair is a query of its own, which leaves out all other rows, and has that bound from the start.
    for row in range(0, len(data), 5):
        mine, job = np.flatnonzero(rows == row), Job()
        best = ak.Neighbors(np.nextafter(distances[mine], np.inf), np.full((len(mine), 1), -1))
        block.nearest(queries, Scope(mask=np.arange(len(data)) == row), best, job)
        assert list(job.screened) == ["cells"] and (best.indices == row).all()


@pytest.mark.parametrize("metric", NORMS)
@given(
    seed=st.integers(0, 2**32),
    columns=st.sampled_from([8, 13, 200]),
    exponent=st.integers(-530, 400),
    offset=st.sampled_from([0, 1, 1e7, 1e12]),
    distance=st.sampled_from([0, 1e-6, 1, 1e4, 1e12]),
)
def test_rows_on_a_line_make_every_bound_tight(always, metric, seed, columns, exponent, offset, distance):
    """The planes then cut the line at the cells' last rows, and many rows lie on one. Queries may be far away."""
    random = np.random.default_rng(seed)
    direction = random.choice([-1.0, 1.0], columns) if seed % 2 else random.standard_normal(columns)
    data = random.integers(-20, 20, (60, 1)) * direction
    queries = (random.integers(-40, 40, (9, 1)) / 2 + distance * random.standard_normal((9, 1))) * direction
    scale = 2.0**exponent * random.uniform(1, 2)
    assert_every_pair_can_be_found((data + offset) * scale, (queries + offset) * scale, metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@given(st.data())
def test_any_finite_values(always, metric, source):
    bits, largest = source.draw(st.sampled_from([(32, float(np.finfo(np.float32).max)), (64, 1e150)]))
    elements = st.floats(-largest, largest, width=bits) | st.integers(-2, 2)
    data = source.draw(arrays(f"f{bits // 8}", (source.draw(st.integers(2, 60)), 8), elements=elements))
    assert_every_pair_can_be_found(data, data[::4], metric)


@given(seed=st.integers(0, 2**32), distinct=st.integers(1, 300), share=st.floats(0.05, 1), k=st.integers(1, 50))
def test_ties_duplicates_and_masks(always, tune, seed, distinct, share, k):
    """Few distinct rows leave some cells empty, and others too large for k-means to split."""
    tune(duplicates_min_rows=1 if seed % 2 else 10**9, many_copies=4)
    random = np.random.default_rng(seed)
    data = random.integers(-1, 2, (distinct, 8))[random.integers(distinct, size=300)].astype(np.float32)
    mask = (random.random(300) < share) | (np.arange(300) <= k) if seed % 3 else None
    assert_same(with_cells(data, None, k, mask=mask), by_full_sort(data, None, k, mask=mask))


@pytest.mark.parametrize("radius", [0, 1, 3, np.inf])
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_radius_search_with_little_room(always, tiny_pieces, tune, radius, metric):
    tune(duplicates_min_rows=1, many_copies=4)
    data = np.rint(clustered(400, 8))
    data[::3] = 0
    found, expected = prepared(data, metric), ak.Index(data, metric=metric, backend="numpy")
    for filters in ({}, {"mask": np.arange(400) % 4 > 0}, {"k": 7}):
        assert_same(found.radius_search(None, radius, **filters), expected.radius_search(None, radius, **filters))


def test_added_removed_and_excluded_rows(always):
    data, excluded = clustered(500, 10), np.random.default_rng(0).integers(100, 300, (40, 30))
    indexes = [ak.Index(data[:400], backend=backend) for backend in ("numba", "numpy")]
    for index in indexes:
        index.add(data[400:450])
        index.prepare()
        index.add(data[450:])
        index.remove(np.arange(0, 90, 9))
    assert "cells" in indexes[0].explain(data[:40], 8).methods
    assert_same(*(index.search(data[100:140], 8, exclude=excluded) for index in indexes))


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.float64])
def test_other_row_types(always, dtype):
    data = (clustered(300, 11) * 10 + 128).clip(0, 255).astype(dtype)
    assert_same(with_cells(data, None, 4), by_full_sort(data, None, 4))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev"])
@pytest.mark.parametrize("gap", [0, 1e5])
def test_they_prune_and_keep_little(metric, gap):
    data = clustered(60_000, 24)
    data[::2] += gap * (metric != "cosine")
    block = load_backend("numba").prepare(data, metric_named(metric), np.inf, Job())
    block.prepare_all(Job())
    source, best = (
        next(each for each in block.planner.sources if each.name == "cells"),
        ak.Neighbors(np.full((100, 5), np.inf), np.full((100, 5), -1)),
    )
    block.nearest(data[:100], Scope(), best, job := Job())
    assert_same(best.of(slice(3)), by_full_sort(data, data[:3], 5, metric))
    assert list(job.screened) == ["cells"] and job.measured < 100 * 40
    assert job.screened.total() - job.unread < (0.55 if gap else 0.05) * 100 * len(data)
    tree = source._cells.tree
    assert sum(part.nbytes for part in tree) - tree.strips.nbytes < 0.15 * data.nbytes


def test_they_are_built_once_enough_queries_have_come_but_never_for_a_small_search():
    data = clustered(50_000, 20)
    index, few = ak.Index(data, backend="numba"), tuning.build_min_queries - 1
    assert "cells" not in index.explain(data[:300], 3).methods
    assert all("cells" not in index.explain(data[:few], 3).methods for _ in range(100))
    assert "cells" in index.explain(data[: few + 1], 3).methods
    assert "cells" in index.explain(data[:few], 3).methods


def test_rows_that_spread_evenly_get_none(monkeypatch):
    monkeypatch.setattr(Cells, "__init__", None)
    assert "cells" not in prepared(normal(20_000, 40)).explain(normal(70, 40), 3).methods


def test_the_scan_takes_a_search_for_which_cells_are_slow():
    data = clustered(60_000, 24)
    index = prepared(data)
    assert "cells" in index.explain(data[:200], 3).methods
    assert "cells" not in index.explain(data[:200], 3, mask=np.arange(60_000) % 3000 == 0).methods


@pytest.mark.parametrize("case", ["sqeuclidean", "correlation", "weighted l1", "mahalanobis"])
def test_metrics_that_borrow_a_norms_bounds(always, case):
    data, queries, keywords = sample(case, 400, 9, 70)
    index = ak.Index(data, backend="numba", **keywords)
    index.prepare()
    assert_same(index.search(queries, 5), ak.search(data, queries, 5, backend="numpy", **keywords))
    assert list(index.explain(queries, 5).methods) == ["cells"]


@pytest.mark.parametrize("metric", NORMS)
@pytest.mark.parametrize("k", [1, 40])
def test_a_few_queries_read_cells_at_once(always, tune, metric, k):
    tune(fast_path_values=2**14, cell_rows=40, cell_max_rows=60, duplicates_min_rows=1, many_copies=4)
    data = usable(np.rint(clustered(900, 8)), metric)
    index, expected = prepared(data, metric), ak.Index(data, backend="numpy", **options(metric))
    for change in (lambda each: None, lambda each: each.add(data[:3]), lambda each: each.remove([0, 5])):
        change(index), change(expected)
        assert_agrees(index.search(data[:3], k), expected.search(data[:3], k), metric)
        assert "cells" in index.explain(data[:3], k).methods
