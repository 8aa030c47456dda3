"""The emulator is only evidence if it fails on faulty code."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import load_backend
from accel_knn.backends.cuda.source import ARRAYS
from accel_knn.backends.cuda.structs import CardMatrix

from ...emulator import KernelFaultError
from ...helpers import assert_same, by_full_sort, normal

DATA, QUERIES = normal(600, 200), normal(13, 200)

PLANTED = {
    "no barrier after a tile's load": ("manhattan", "(x, start);\n            __syncthreads();", "(x, start);"),
    "no barrier between stages": ("euclidean", "__syncthreads();  // This stage", "//"),
    "no wait for the copies": ("euclidean", "    finish_copies();", "if (threadIdx.x % 2) finish_copies();"),
    "no barrier in the sort": (
        "euclidean",
        "            }\n            __syncthreads();\n        }\n}\n\n// What st",
        "}}}//",
    ),
    "a wrong fragment layout": ("euclidean", "[i % 2 * 2 + j % 2]", "[j % 2 * 2 + i % 2]"),
    "a write past the end": ("euclidean", "column < codes.width; column", "column <= codes.width; column"),
}


def search(metric):
    assert_same(ak.search(DATA, QUERIES, 150, metric=metric, backend="cupy"), by_full_sort(DATA, QUERIES, 150, metric))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_sound_kernels_pass(emulator, metric):
    search(metric)


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(emulator, fault):
    metric, sound, faulty = PLANTED[fault]
    emulator.edit_source = lambda code: code.replace(sound, faulty)
    with pytest.raises((AssertionError, KernelFaultError), match=r"not equal|outside an allocation"):
        search(metric)


def test_a_read_past_the_end_is_caught(emulator):
    device, source, target = load_backend("cupy").device, emulator.asarray(DATA[:5]), emulator.asarray(DATA[:6])
    with pytest.raises(KernelFaultError, match="outside an allocation"):
        device.launch(ARRAYS, "copy_items", 5, CardMatrix.of(source), CardMatrix.of(target))
    device.launch(ARRAYS, "copy_items", 5, CardMatrix.of(target), CardMatrix.of(source))


def test_host_and_card_memory_do_not_mix(emulator):
    device, on_card = load_backend("cupy").device, emulator.asarray(DATA)
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(on_card)
    with pytest.raises(AttributeError, match="ptr"):
        device.launch(ARRAYS, "copy_items", 1, CardMatrix.of(DATA), CardMatrix.of(on_card))
    with pytest.raises(KernelFaultError, match="wrong sizes"):
        device.launch(ARRAYS, "copy_items", 1, CardMatrix.of(on_card), on_card)
    with emulator.cuda.Device(1), pytest.raises(KernelFaultError, match="another card"):
        device.launch(ARRAYS, "copy_items", 1, CardMatrix.of(on_card), CardMatrix.of(on_card))
