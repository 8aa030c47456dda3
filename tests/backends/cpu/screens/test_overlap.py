"""Attacks on the bounds for Jaccard's and Dice's distances, and checks that the planner uses them."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.screens.overlap import CountedOverlapScreen, ListedOverlapScreen, NibbleOverlapScreen
from accel_knn.backends.cpu.screens.popcount import NibbleScreen
from accel_knn.backends.quantisation import MAX_COLUMNS
from accel_knn.metrics import JACCARD, METRICS

from ....helpers import assert_same
from .test_bounds import assert_keeps_every_pair, passes


class LongLists(ListedOverlapScreen):
    def __init__(self, space, job):
        super().__init__(space, self.MAX_LISTED, job)


class ShortLists(ListedOverlapScreen):
    name = "short"

    def __init__(self, space, job):
        super().__init__(space, 4, job)


BEST = isa.runnable()[-1]
CASES = [
    *((NibbleOverlapScreen if each.byte_lookup else CountedOverlapScreen, JACCARD, each) for each in isa.runnable()),
    *((LongLists, JACCARD, each) for each in isa.runnable()),
    (LongLists, METRICS["dice"], BEST),
    (ShortLists, JACCARD, BEST),
]
every_screen = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(part.name for part in case))


def sets(rows, bits, share, seed=0):
    return np.random.default_rng([seed, rows, bits]).random((rows, bits)) < share


def first_bits(counts, bits):
    return np.arange(bits) < np.array(counts)[:, None]


@every_screen
@pytest.mark.parametrize("bits", [3, 70, 600])
def test_sets_from_empty_to_full(case, bits):
    data, queries = (sets(rows, bits, np.linspace(0, 1, rows)[:, None] ** 2) for rows in (23, 70))
    assert_keeps_every_pair(case, data, queries)
    assert_keeps_every_pair(case, data, ~data)
    assert passes(case, data, queries, lambda distances: distances + np.inf).all()


@every_screen
def test_subsets_where_the_bound_from_bit_counts_is_tight(case):
    """With one query and one row, nothing else can keep the row from being skipped."""
    counts = [0, 1, 3, 7, 255, 256, 599]
    for row in counts:
        for query in counts:
            assert_keeps_every_pair(case, first_bits([row], 600), first_bits([query], 600))


@every_screen
def test_the_largest_sets(case):
    limits = {CountedOverlapScreen: MAX_COLUMNS, NibbleOverlapScreen: NibbleScreen.MAX_WORDS}
    bits = 32 * limits.get(case[0], ListedOverlapScreen.MAX_WORDS)
    data = first_bits([bits, bits - 1, bits // 3, 1], bits)
    assert_keeps_every_pair(case, np.r_[data, ~data[2:]], data)


@pytest.mark.parametrize("case", CASES[:-1], ids=lambda case: "-".join(part.name for part in case))
def test_pairs_just_beyond_the_bound_and_those_with_nothing_in_common_are_dropped(case):
    data, queries = sets(23, 300, 0.06), sets(70, 300, 0.06)
    assert not passes(case, data, queries, lambda distances: np.where(distances < 1, distances - 1e-4, 1)).any()


def test_a_row_is_dropped_for_its_number_of_bits_alone():
    """Its list is too short to drop it, since the bits that do not fit are taken to be shared."""
    case = ShortLists, JACCARD, BEST
    rows, query = first_bits([30, 90], 100), ~first_bits([80], 100)
    assert passes(case, rows, query, lambda distances: 0 * distances + 0.5).tolist() == [[True, False]]


@pytest.mark.parametrize("metric", ["jaccard", "dice"])
@pytest.mark.parametrize(("share", "method"), [(0.02, "bit-list"), (0.3, "overlap")])
def test_the_density_chooses_the_screen_and_it_prunes(metric, share, method):
    data, queries = sets(3000, 1024, share), sets(70, 1024, share)
    data[::300] = True  # far more bits than a list has room for
    index = ak.Index(data, metric=metric, backend="numba")
    assert_same(index.search(queries, 5), ak.search(data, queries, 5, metric=metric, backend="numpy"))
    explanation = index.explain(queries, 5)
    assert explanation.methods[method] > 0.9
    assert explanation.exact_per_query < 200


@pytest.mark.skipif(not BEST.byte_lookup, reason="This CPU counts bits without a table.")
@pytest.mark.parametrize("metric", ["jaccard", "hamming"])
def test_a_few_queries_on_long_rows_get_no_screen(tune, metric):
    tune(fast_path_work=0)
    data = sets(500, 2048, 0.3)
    index = ak.Index(data, metric=metric, backend="numba")
    for count, screened in [(2, False), (9, True)]:
        assert_same(index.search(data[:count], 5), ak.search(data, data[:count], 5, metric=metric, backend="numpy"))
        assert ("none" not in index.explain(data[:count], 5).methods) == screened
