"""Data larger than the card, and allocations that fail."""

import itertools

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import load_backend

from ...emulator.memory import CUDADriverError, CUDARuntimeError
from ...helpers import assert_same, by_full_sort, normal

DATA, QUERIES, MASK = normal(700, 24), normal(12, 24), np.arange(700) % 3 > 0

CALLS = {
    "nearest": lambda backend: ak.Index(DATA, metric="cosine", backend=backend).search(QUERIES, 4, mask=MASK),
    "own rows": lambda backend: ak.search(DATA[:40], None, 4, metric="hamming", backend=backend),
    "within": lambda backend: ak.Index(DATA, backend=backend).radius_search(QUERIES, 5.5, mask=MASK),
    "listed": lambda backend: ak.Index(DATA, backend=backend).search(
        QUERIES, 4, candidates=np.arange(696).reshape(12, -1)
    ),
    "matrix": lambda backend: [ak.pairwise_distances(QUERIES.astype(float), DATA, backend=backend)],
    "float32 matrix": lambda backend: [ak.pairwise_distances(np.rint(QUERIES), np.rint(DATA), backend=backend)],
    "top_k": lambda backend: ak.top_k(DATA.T, 4, backend=backend),
}


def test_an_index_keeps_its_rows_on_the_card_until_it_is_dropped(emulator):
    index = ak.Index(DATA, backend="cupy")
    assert emulator.bytes_in_use > DATA.nbytes
    emulator.bytes_uploaded = 0
    index.search(QUERIES, 4)
    assert emulator.bytes_uploaded < DATA.nbytes / 10
    del index
    assert emulator.bytes_in_use == 0


@pytest.mark.parametrize("call", CALLS)
def test_data_larger_than_the_card(emulator, call):
    emulator.memory_bytes = 80_000 if call in ("nearest", "own rows", "within") else 40_000  # Codes fill whole tiles.
    assert_same(CALLS[call]("cupy"), CALLS[call]("numpy"))
    assert emulator.refusals > 0 or emulator.launches["measure_pairs"] > 1


def test_streamed_rows_go_to_the_card_once_for_all_queries(emulator, tune):
    tune(gpu_kept_share=0, gpu_passing_share=60_000 / emulator.memory_bytes, gpu_buffer_bytes=20_000)
    assert_same(ak.search(DATA, QUERIES, 4, backend="cupy"), by_full_sort(DATA, QUERIES, 4))
    assert emulator.launches["take_sample"] == 4 and emulator.bytes_uploaded < 1.3 * DATA.nbytes


def test_kept_rows_give_way_only_when_one_query_has_no_room(emulator):
    index, expected = ak.Index(DATA, backend="cupy"), by_full_sort(DATA, QUERIES, 4)
    kept = emulator.bytes_in_use
    for room, left in [(60_000, kept), (1_000, 0)]:
        emulator.memory_bytes = kept + room
        assert_same(index.search(QUERIES, 4), expected)
        assert emulator.bytes_in_use == left


@pytest.mark.parametrize("call", CALLS)
def test_any_one_allocation_may_fail(emulator, call):
    expected = CALLS[call]("numpy")
    for doomed in itertools.count():
        allocations = itertools.count()
        emulator.refuses = lambda size: next(allocations) == doomed  # noqa: B023
        assert_same(CALLS[call]("cupy"), expected)
        if emulator.refusals <= doomed:
            break
    assert doomed >= 3


@pytest.mark.parametrize(
    "error", [(MemoryError, "std::bad_alloc: out_of_memory"), (CUDARuntimeError, 2)], ids=["RMM", "no pool"]
)
def test_other_allocators_say_it_in_other_ways(emulator, error):
    emulator.shortage = lambda size: error[0](error[1])
    emulator.memory_bytes = 80_000
    assert_same(CALLS["nearest"]("cupy"), CALLS["nearest"]("numpy"))
    assert emulator.refusals > 0


def test_an_error_that_is_no_shortage_is_not_taken_for_one(emulator):
    emulator.shortage = lambda size: CUDARuntimeError(700)
    emulator.memory_bytes = 0
    with pytest.raises(CUDARuntimeError, match="700"):
        load_backend("cupy").device.empty(1, np.int8)


@pytest.mark.parametrize("times", [1, 2])
def test_a_kernel_with_no_room_to_load_is_tried_once_more(emulator, times):
    errors = [CUDADriverError(2)] * times

    def fail(name):
        if name == "finish" and errors:
            raise errors.pop()

    emulator.before_launch = fail
    if times == 1:
        assert_same(CALLS["nearest"]("cupy"), CALLS["nearest"]("numpy"))
    else:
        with pytest.raises(MemoryError, match="Emulated GPU is out of memory"):
            CALLS["nearest"]("cupy")


@pytest.mark.parametrize("memory_bytes", [2**33, 250_000, 80_000])
def test_the_hosts_blocks_are_joined_as_far_as_there_is_room(emulator, tune, memory_bytes):
    """One block is float64, since cosine distance rescales its extreme row."""
    tune(block_bytes=20_000, gpu_buffer_bytes=50_000)
    emulator.memory_bytes = memory_bytes
    data = DATA.copy()
    data[400] *= 1e30
    found = ak.search(data, QUERIES, 4, metric="cosine", mask=MASK, backend="cupy")
    assert_same(found, by_full_sort(data, QUERIES, 4, "cosine", MASK))


@pytest.mark.parametrize("call", CALLS)
def test_a_card_with_no_room_at_all_says_so(emulator, call):
    emulator.memory_bytes = 50
    with pytest.raises(MemoryError, match="Emulated GPU is out of memory"):
        CALLS[call]("cupy")


def test_a_result_too_large_for_the_card_is_refused_with_its_size(emulator):
    with pytest.raises(MemoryError, match=r"40\.0 GB, more than is free on Emulated GPU"):
        ak.pairwise_distances(emulator.asarray(np.zeros((10**5, 1), np.float32)))
