"""The emulator is only evidence if it fails on faulty code."""

import numpy as np
import pytest

from accel_knn.backends import load_backend
from accel_knn.backends.cuda.source import ARRAYS
from accel_knn.backends.cuda.structs import CardMatrix

from ...emulator import KernelFaultError
from ...helpers import assert_same, by_full_sort, normal, search_with_tally

DATA, QUERIES = normal(1500, 200), normal(13, 200)
DATA[0, 0] = 20  # Codes are sorted by their largest value, so this row comes last, and its copies pad the last tile.

# The card's capability, the metric, and the edit.
PLANTED = {
    "no barrier after a tile's load": (80, "manhattan", "(x, start);\n            __syncthreads();", "(x, start);"),
    "no barrier between stages": (80, "euclidean", "__syncthreads();  // This stage", "//"),
    "no wait for the copies": (80, "euclidean", "    finish_copies();", "if (threadIdx.x % 2) finish_copies();"),
    "a wrong fragment layout": (
        80,
        "euclidean",
        "return dots[j / 2][2 * half + j % 2]",
        "return dots[j / 2][j % 2 * 2 + half]",
    ),
    "no barrier in the sort": (80, "manhattan", "            }\n            __syncthreads();\n        }\n}\n", "}}}"),
    "a padded row among the results": (
        80,
        "euclidean",
        "if (position < batch.rows.values.rows) test_pair",
        "test_pair",
    ),
    "no wait for a bulk copy": (90, "euclidean", "wait_for_phase(full + 8 * stage, parity);", ""),
    "no wait for an empty stage": (90, "euclidean", "wait_for_phase(empty + 8 * stage, parity ^ 1);", ""),
    "a stage that is freed too soon": (90, "euclidean", "   wait_for_all_but_the_last_commit();", ""),
    "too few bytes expected": (90, "euclidean", "(kept_full, SLABS * QUERY_SLAB)", "(kept_full, QUERY_SLAB)"),
    "codes without the swizzle": (90, "euclidean", "(byte % SLAB ^ line % 8 * 16)", "byte % SLAB"),
}


def search(emulator, capability, metric):
    """A block takes all the tiles. A query near the last row would find its copies."""
    emulator.capability, emulator.multiprocessors = capability, 1
    queries = QUERIES + 3 * DATA[: len(QUERIES)]
    found, job = search_with_tally(DATA, queries, 40, metric, "cupy")
    assert_same(found, by_full_sort(DATA, queries, 40, metric))
    assert len(job.screened) == 1, "a second scan has hidden the fault"


@pytest.mark.parametrize(("capability", "metric"), sorted({each[:2] for each in PLANTED.values()}))
def test_the_sound_kernels_pass(emulator, capability, metric):
    search(emulator, capability, metric)


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(emulator, fault):
    capability, metric, sound, faulty = PLANTED[fault]
    emulator.edit_source = lambda code: code.replace(sound, faulty)
    with pytest.raises((AssertionError, KernelFaultError), match=r"not equal|second scan|^scan\w*: "):
        search(emulator, capability, metric)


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
