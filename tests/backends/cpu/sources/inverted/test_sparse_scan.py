"""The scan that takes the queries whose lists are long."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import accel_knn as ak
from tests.thresholds import tuning

from .....helpers import assert_same
from .....sparse_data import BOUNDED_METRICS, TINY_SPARSE_PIECES, data_and_queries
from .test_inverted import HARDENINGS, hard_rows

ALWAYS = {
    "sparse_scan_min_queries": 1,
    "sparse_scan_min_listed_share": 0,
    "list_entries_per_scanned_value": 0,
    "list_entries_per_scanned_row": 0,
    "trial_queries": 1,
    "dense_max_columns_per_value": 0,
}


@given(
    seed=st.integers(0, 2**32),
    metric=st.sampled_from(BOUNDED_METRICS),
    hardening=st.sampled_from(sorted(HARDENINGS)),
    k=st.integers(1, 23),
)
def test_hard_rows_get_the_references_answer(seed, metric, hardening, k):
    rows = hard_rows(seed, hardening, metric)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (TINY_SPARSE_PIECES | ALWAYS | {"rows_per_inverted_index": 8 + seed % 20}).items():
            patch.setattr(tuning, name, value)
        index = ak.Index(rows, metric=metric, backend="numba")
        assert index.explain(None, k).methods["sparse scan"] > 0.9
        found = index.search(None, k)
    assert_same(found, ak.search(rows.toarray(), None, k, metric=metric, backend="numpy"))


@pytest.mark.parametrize("metric", BOUNDED_METRICS)
def test_filters_long_lists_and_a_radius_on_several_threads(instruction_set, tune, metric):
    tune(**ALWAYS, work_per_thread=1e-9, rows_per_neighbour_in_a_part=1, radius_room=1)
    data, queries = data_and_queries(700, 300, 70, metric, signed=metric in ("manhattan", "inner_product"))
    ours, reference = (ak.Index(data, metric=metric, backend=name, n_jobs=5) for name in ("numba", "numpy"))
    assert ours.explain(queries, 3).methods["sparse scan"] > 0.9
    for k, options in [(3, {}), (40, {"mask": np.arange(700) % 3 > 0, "exclude": np.arange(70)[:, None]})]:
        expected = reference.search(queries, k, **options)
        assert_same(ours.search(queries, k, **options), expected)
    radius = float(np.quantile(expected.distances, 0.9, method="lower"))
    for found, wanted in zip(
        *(vars_of(index.radius_search(queries, radius)) for index in (ours, reference)), strict=True
    ):
        assert np.array_equal(found, wanted)


def vars_of(found):
    return found.offsets, found.indices, found.distances


@pytest.mark.parametrize(("rare_weight", "scanned"), [(0.01, True), (30, False)])
def test_it_takes_over_only_where_the_long_lists_cannot_be_skipped(rare_weight, scanned):
    rare = sparse.csr_array((np.full(8000, rare_weight), np.arange(8000) // 20, np.arange(8001)), (8000, 900))
    rows = sparse.hstack([rare, sparse.csr_array(np.random.default_rng(0).random((8000, 6)))], format="csr")
    index = ak.Index(rows, metric="cosine", backend="numba")
    explanation = index.explain(rows[:100], 5)
    assert ("sparse scan" in explanation.methods) == scanned and explanation.exact_per_query < 200
    assert "sparse scan" not in index.explain(rows[:20], 5).methods
    assert_same(index.search(rows[:100], 5), ak.search(rows, rows[:100], 5, metric="cosine", backend="numpy"))
