"""Data larger than the card, and allocations that fail."""

import itertools

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends.cuda import block

from ...helpers import assert_same, by_full_sort, normal

DATA, QUERIES, MASK = normal(700, 24), normal(12, 24), np.arange(700) % 3 > 0

CALLS = {
    "nearest": lambda backend: ak.Index(DATA, metric="cosine", backend=backend).search(QUERIES, 4, mask=MASK),
    "own rows": lambda backend: ak.search(DATA[:40], None, 4, metric="hamming", backend=backend),
    "within": lambda backend: ak.Index(DATA, backend=backend).radius_search(QUERIES, 5.5, mask=MASK),
    "matrix": lambda backend: [ak.pairwise_distances(QUERIES, DATA, backend=backend)],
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
    emulator.memory_bytes = 18_000
    assert_same(CALLS[call]("cupy"), CALLS[call]("numpy"))
    assert emulator.refusals > 0


def test_streamed_rows_go_to_the_card_once_for_all_queries(emulator, monkeypatch):
    monkeypatch.setattr(block, "STREAMED_BYTES", 40_000)
    monkeypatch.setattr(block.scan, "MOST_QUERIES", 5)
    assert_same(ak.search(DATA, QUERIES, 4, backend="cupy"), by_full_sort(DATA, QUERIES, 4))
    assert emulator.launches["take_sample"] == 4 and emulator.bytes_uploaded < 1.3 * DATA.nbytes


def test_kept_rows_give_way_only_when_one_query_has_no_room(emulator):
    index, expected = ak.Index(DATA, backend="cupy"), by_full_sort(DATA, QUERIES, 4)
    kept = emulator.bytes_in_use
    for room, left in [(15_000, kept), (1_000, 0)]:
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
    assert doomed >= 4


@pytest.mark.parametrize("call", CALLS)
def test_a_card_with_no_room_at_all_says_so(emulator, call):
    emulator.memory_bytes = 50
    with pytest.raises(MemoryError, match="Emulated GPU is out of memory"):
        CALLS[call]("cupy")


def test_a_result_too_large_for_the_card_is_refused_with_its_size(emulator):
    with pytest.raises(MemoryError, match=r"40\.0 GB, more than is free on Emulated GPU"):
        ak.pairwise_distances(emulator.asarray(np.zeros((10**5, 1), np.float32)))
