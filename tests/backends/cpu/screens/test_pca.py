"""The prefilter on leading components: when it is made, that it prunes, and that it changes no answer."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.sources.scan.prefiltered import PrefilteredScan
from tests.thresholds import tuning

from ....helpers import HARD_DATA, assert_same, by_full_sort, full_matrix, normal, search_with_tally, usable

pytestmark = pytest.mark.skipif(not isa.current().int8_dot, reason="This CPU has no int8 tile.")
PREFILTER = "pca"


def few_directions(rows, columns, seed=0):
    return normal(rows, 6, seed=seed) @ normal(6, columns, seed=9) + normal(rows, columns, seed=seed) / 20


@pytest.fixture
def soon(tune, force):
    tune(pca_min_rows=1)
    force(PrefilteredScan)


@pytest.fixture
def always(soon, monkeypatch):
    monkeypatch.setattr(tuning, "pca_min_columns", 32)
    monkeypatch.setattr(tuning, "pca_worthwhile_below", np.inf)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_takes_the_whole_scan_of_rows_with_few_directions(soon, instruction_set, metric):
    data, queries = few_directions(20_000, 200), few_directions(300, 200, seed=1)
    found, job = search_with_tally(data, queries, 5, metric)
    assert_same(found.of(slice(None, None, 60)), by_full_sort(data, queries[::60], 5, metric))
    # The prefilter is given up if it passes too many rows, so this shows that it prunes.
    assert job.screened[PREFILTER] / job.screened.total() > 0.9 or not instruction_set.int8_dot


@pytest.mark.parametrize("name", HARD_DATA)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data(always, tiny_pieces, name, metric):
    data = usable(HARD_DATA[name](few_directions(260, 33).astype(np.float64).clip(-5, 5)), metric)
    with np.errstate(all="raise"):
        found, _ = search_with_tally(data, None, 7, metric)
    assert_same(found, by_full_sort(data, None, 7, metric))


@pytest.mark.parametrize("k", [3, 257])
def test_masks_and_own_rows(always, k):
    data, mask = few_directions(600, 40), np.arange(600) % 3 > 0
    found, job = search_with_tally(data, None, k, mask=mask)
    assert job.screened[PREFILTER]
    assert_same(found, by_full_sort(data, None, k, mask=mask))


def test_radius_search(always):
    data = few_directions(600, 40)
    index = ak.Index(data, backend="numba")
    assert_same(index.radius_search(None, 9), ak.Index(data, backend="numpy").radius_search(None, 9))
    assert (full_matrix(data, None) <= 9).any() and PREFILTER in index.explain(None, 1).methods


def test_queries_that_defeat_the_prefilter_go_past_it(soon):
    data, queries = few_directions(20_000, 200), normal(128, 200) * 300
    found, job = search_with_tally(data, queries, 5)
    assert_same(found.of(slice(3)), by_full_sort(data, queries[:3], 5))
    assert 0 < job.screened[PREFILTER] / job.screened.total() < 0.5


@pytest.mark.parametrize(
    ("data", "made"),
    [
        (few_directions(5000, tuning.pca_min_columns), True),
        (few_directions(5000, tuning.pca_min_columns - 1), False),
        (normal(5000, 200), False),
        (normal(5000, 200) + normal(5000, 1), False),  # one leading direction, which rules out too little
    ],
)
def test_it_is_made_only_for_rows_that_repay_it(soon, data, made):
    assert (PREFILTER in search_with_tally(data, data[:70], 3)[1].screened) == made


def test_queries_add_up_until_they_repay_it(tune):
    tune(cells_min_rows=10**9)
    data = few_directions(20_000, 256)
    index = ak.Index(data, backend="numba", n_jobs=1)
    used = [PREFILTER in index.explain(data[:500], 1).methods for _ in range(12)]
    assert not used[0] and used[-1] and used == sorted(used)
    assert PREFILTER not in ak.Index(data[: tuning.pca_min_rows - 1], backend="numba").explain(None, 1).methods
