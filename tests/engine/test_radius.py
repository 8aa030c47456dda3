"""Laying out a radius search's pairs, with both sorters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_knn.backends import load_backend, pair_sorter_for
from accel_knn.backends.cpu.kernels.pair_sorter import CompiledPairSorter
from accel_knn.backends.pair_sorters import NumpyPairSorter
from accel_knn.engine.radius import gather_sorted
from accel_knn.runtime.job import Job

from ..helpers import assert_same


@pytest.fixture(autouse=True)
def _numba_is_loaded():
    load_backend("numba")


def gathered(query, rows, distances, queries, lots=3, dtype=np.float64, backend="numpy", **options):
    """The result, and how many times the pairs were asked for."""
    searches = []

    def find_pairs(collect):
        searches.append(1)
        for lot in np.array_split(np.arange(len(query)), lots):
            collect(query[lot], rows[lot], distances[lot])

    return gather_sorted(find_pairs, None, queries, np.dtype(dtype), backend, Job(3), **options), len(searches)


def test_the_numpy_back_end_uses_no_compiled_code():
    assert isinstance(pair_sorter_for("numpy"), NumpyPairSorter)
    assert isinstance(pair_sorter_for("numba"), CompiledPairSorter)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(("order", "dtype"), [("distance", "f8"), ("distance", "i8"), ("row", "f8")])
@given(
    lengths=st.lists(st.sampled_from([0, 1, 2, 12, 13, 30, 200]), min_size=1, max_size=6),
    distinct_distances=st.sampled_from([1, 3, 10**6]),
    row_step=st.sampled_from([1, 1000, 2**40]),
    shuffled=st.booleans(),
    lots=st.integers(1, 9),
)
def test_pairs_in_any_order(tiny_pieces, backend, order, dtype, lengths, distinct_distances, row_step, shuffled, lots):
    random = np.random.default_rng(lengths)
    query = np.repeat(np.arange(len(lengths)), lengths)
    rows = np.arange(len(query)) ** 2 * row_step
    distances = random.integers(distinct_distances, size=len(query)) ** 2 * (0.1 if dtype == "f8" else 1.0)
    arrival = random.permutation(len(query)) if shuffled else slice(None)
    pairs = query[arrival], rows[arrival], distances[arrival]
    found, _ = gathered(*pairs, len(lengths), lots, dtype, backend, order=order)
    wanted = np.lexsort((rows, distances, query) if order == "distance" else (rows, query))
    assert_same(found, (np.cumsum([0, *lengths]), distances[wanted].astype(dtype), rows[wanted]))


@pytest.mark.parametrize(("room", "spare", "searches"), [(1000, 0, 1), (999, 0, 2), (999, 1, 1), (0, 0, 2)])
def test_a_second_search_only_if_the_pairs_cannot_be_held(tune, room, spare, searches):
    """Each of these pairs takes ten bytes."""
    tune(held_pair_bytes=room)
    rows = np.arange(100)
    found, count = gathered(rows * 0, rows, 100.0 - rows, 1, spare_bytes=spare)
    assert count == searches
    assert_same(found, (np.array([0, 100]), rows + 1.0, rows[::-1]))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("second_count", [99, 10**6])
def test_a_second_search_that_finds_other_pairs_raises(tune, backend, second_count):
    tune(held_pair_bytes=0)
    counts = iter([100, second_count])

    def find_pairs(collect):
        rows = np.arange(next(counts))
        collect(rows * 0, rows, rows * 1.0)

    with pytest.raises(RuntimeError, match="changed during the search"):
        gather_sorted(find_pairs, None, 1, np.dtype(float), backend, Job(1))
