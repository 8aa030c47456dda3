"""Copies through pinned memory, and results that come down while the card works on."""

import threading

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import PROVIDERS, load_backend
from accel_knn.backends.cuda.copies import Copier
from accel_knn.runtime.dtypes import bfloat16

from ...helpers import assert_same, by_full_sort, normal


@pytest.fixture(autouse=True)
def small_pieces(tune):
    tune(gpu_pinned_bytes=1000, work_per_thread=1)
    yield
    for backend in PROVIDERS["cupy"]._backends.values():  # A real card outlives the test. Its small pieces must not.
        backend.device.copier._idle.clear()


@pytest.mark.parametrize("dtype", ["f4", "i8", "?", bfloat16()], ids=str)
@pytest.mark.parametrize("shape", [(0, 3), (1000,), (301, 7), (3, 250), (3, 251)])
def test_any_array_goes_up_and_comes_down_whole(cupy, dtype, shape):
    device = load_backend("cupy").device
    source = np.random.default_rng(0).integers(-99, 99, (*shape, 2)).astype(dtype)[::-1, ..., 0]
    target = np.zeros((*shape, 2), dtype)
    with device.active():
        device.get_into(target[..., 1], device.put(source))
    assert np.array_equal(target[..., 1], source) and not target[..., 0].any()


def test_a_copy_to_another_card_uses_that_cards_streams(emulator):
    data = normal(300, 9)
    with emulator.cuda.Device(1):
        assert_same(ak.search(data, None, 3, backend="cupy"), by_full_sort(data, None, 3))


@pytest.mark.parametrize("pieces_of_rows", [False, True])
@pytest.mark.parametrize("queries", [30, 150])
def test_a_result_is_whole_before_it_goes_up_again_or_is_returned(emulator, tune, monkeypatch, pieces_of_rows, queries):
    """Each download is held back until something waits for it."""
    tune(gpu_buffer_bytes=400_000)
    if pieces_of_rows:
        tune(gpu_kept_share=0, gpu_passing_share=20_000 / emulator.memory_bytes)
    awaited, waits = threading.Semaphore(0), []
    download, join = Copier.download, threading.Thread.join

    def held_back(*arguments):
        if not getattr(threading.current_thread(), "was_awaited", False):
            threading.current_thread().was_awaited = awaited.acquire(timeout=20)
        download(*arguments)

    def release_and_join(thread):
        waits.append(thread)
        awaited.release()
        join(thread)

    monkeypatch.setattr(Copier, "download", held_back)
    monkeypatch.setattr(threading.Thread, "join", release_and_join)
    data, asked = normal(300, 9), normal(queries, 9)
    assert_same(ak.search(data, asked, 5, backend="cupy"), by_full_sort(data, asked, 5))
    assert len(waits) > (pieces_of_rows or queries > 30)


def test_a_matrix_comes_down_in_pieces(cupy, tune):
    tune(gpu_buffer_bytes=20_000)
    x, y = normal(70, 5, float), normal(90, 5, float)
    assert np.array_equal(*(ak.pairwise_distances(x, y, backend=name) for name in ("cupy", "numpy")))


def test_a_failed_download_raises_in_the_caller(emulator, monkeypatch):
    monkeypatch.setattr(Copier, "download", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ak.search(normal(300, 9), None, 3, backend="cupy")
