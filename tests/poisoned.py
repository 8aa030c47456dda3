"""A pytest plugin that checks every kernel's indices and poisons padding: `scripts/test -p tests.poisoned`.

Padding and fresh memory then hold NaN, values among the rows' own, or huge ones, by the test. No answer may change.
"""

import os
import sys
import zlib

import numpy as np
import pytest

os.environ["NUMBA_BOUNDSCHECK"] = "1"

from accel_knn.backends.cpu.codegen.tiles import aligned_padded

POISONS = (0xFF, 0x3F, 0x7E)  # As every byte of a float32, these make NaN, 0.75 and 8e37.
LARGEST_POISONED = 2**24  # Filling larger arrays would take the memory that some tests only reserve.


@pytest.fixture(autouse=True)
def _poison(request, monkeypatch):
    poison = POISONS[zlib.crc32(request.node.nodeid.encode()) % len(POISONS)]

    def poisoning(allocate):
        def allocate_poisoned(*arguments, **keywords):
            array = allocate(*arguments, **keywords)
            is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("accel_knn")
            if is_ours and array.dtype.kind in "iuf" and array.nbytes <= LARGEST_POISONED:
                array.ravel("K").view(np.uint8).fill(poison)
            return array

        return allocate_poisoned

    monkeypatch.setattr(np, "empty", poisoning(np.empty))
    for name, module in list(sys.modules.items()):
        if name.startswith("accel_knn") and vars(module).get("aligned_padded") is aligned_padded:
            monkeypatch.setattr(module, "aligned_padded", poisoning(aligned_padded))
