"""Later copies of a row are left out of a scan, and the answer stays the same."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel_knn as ak
from accel_knn.backends.cpu.codegen.rows import BlockRows
from accel_knn.backends.cpu.sources.scan.duplicates import Duplicates
from accel_knn.runtime.job import Job

from ....helpers import assert_same, normal, search_with_tally


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@given(seed=st.integers(0, 2**32), distinct=st.integers(1, 9), k=st.integers(1, 40), masked=st.booleans())
def test_the_first_copies_give_the_same_answer(tune, metric, seed, distinct, k, masked):
    tune(duplicates_min_rows=1, many_copies=2, fast_path_values=0)
    random = np.random.default_rng(seed)
    data = normal(distinct, 20)[random.integers(distinct, size=200)]
    mask = np.arange(200) % 3 > 0 if masked else None
    excluded = [np.flatnonzero((data == row).all(axis=1))[: seed % 30] for row in data[:9]]
    indexes = [ak.Index(data, metric=metric, backend=backend) for backend in ("numba", "numpy")]
    assert_same(*(index.search(None, k, mask=mask) for index in indexes))
    assert_same(*(index.search(data[:9], k, mask=mask, exclude=excluded) for index in indexes))


@pytest.mark.parametrize(("copies", "read"), [(20_000, 5), (10_000, 10_005), (0, 20_000)])
def test_later_copies_are_not_read(copies, read):
    data = normal(20_000, 24)
    data[:copies] = 0
    assert search_with_tally(data, normal(64, 24), 5)[1].screened.total() == 64 * read


def test_rows_with_a_few_copies_each_are_left_alone():
    assert Duplicates.among(BlockRows(np.repeat(normal(5000, 8), 4, axis=0)), Job()) is None


def test_rows_whose_hashes_collide_stay_apart():
    data = normal(300_000, 2)  # about ten pairs of these share a 32-bit hash
    data = np.r_[data, np.zeros((50_000, 2), np.float32)]
    np.testing.assert_array_equal(
        Duplicates.among(BlockRows(data), Job()).originals, np.arange(350_000).clip(max=300_000)
    )
