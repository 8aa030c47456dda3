"""The selection kernel: its wide loads, its buffers and its segments."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import accel_knn as ak
from accel_knn.runtime.dtypes import bfloat16

from ...helpers import normal


def assert_selected(on_card, k, largest=False):
    matrix = on_card.get()
    ranks = np.unique(matrix.astype(float) if matrix.dtype.kind in "fV" else matrix, return_inverse=True)[1]
    expected = np.argsort(-ranks if largest else ranks, axis=1, kind="stable")[:, :k]
    found = ak.top_k(on_card, k, largest=largest, backend="cupy")
    assert np.array_equal(found.indices.get(), expected)
    assert found.distances.get().tobytes() == np.take_along_axis(matrix, expected, axis=1).tobytes()


@pytest.mark.parametrize(
    "dtype", ["f2", bfloat16(), "f4", "f8", "?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], ids=str
)
@pytest.mark.parametrize("largest", [False, True])
def test_every_type_is_ordered_with_its_extremes(cupy, dtype, largest):
    matrix = (normal(2, 70) * 3).astype(int).astype(dtype)
    if matrix.dtype.kind in "fV":
        matrix[:, 9:15] = [np.inf, -np.inf, -0.0, 0.0, 6e-8, -6e-8]
    elif matrix.dtype.kind != "b":
        matrix[:, 9:11] = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert_selected(cupy.asarray(matrix), 70, largest)


@settings(max_examples=25)
@given(
    start=st.integers(0, 5),
    width=st.integers(1, 9000),
    stride=st.sampled_from([1, 1, 2, -1]),
    k=st.integers(1, 40),
    kind=st.sampled_from(["random", "falling", "few values"]),
    dtype=st.sampled_from(["f2", "f4", "i8"]),
    segment=st.sampled_from([1, 2**14]),
)
def test_any_layout_and_order(cupy, tune, start, width, stride, k, kind, dtype, segment):
    tune(gpu_shortest_segment=500 * segment, gpu_fewest_slots=min(200 * segment, 1024))
    matrix = normal(2, start + width) * 100
    matrix = {"random": matrix, "falling": -np.sort(matrix), "few values": matrix // 150}[kind].astype(dtype)
    view = cupy.asarray(matrix)[:, start:][:, ::stride]
    assert_selected(view, min(k, view.shape[1]))


@pytest.mark.parametrize(("width", "k"), [(9000, 1792), (9000, 1793), (3584, 3584), (3585, 3585)])
def test_both_sides_of_the_largest_buffer_in_shared_memory(cupy, width, k):
    assert_selected(cupy.asarray(normal(2, width)), k)


@pytest.mark.parametrize(("multiprocessors", "selections"), [(132, 2), (1, 1)])
def test_rows_are_cut_into_segments_only_if_they_are_few(emulator, multiprocessors, selections):
    emulator.multiprocessors = multiprocessors
    assert_selected(emulator.asarray(normal(3, 50_000).round(1)), 20)
    assert emulator.launches["select_entries"] == selections


@pytest.mark.parametrize("dtype", ["f2", bfloat16(), "f4", "f8"], ids=str)
@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (2000, -np.nan), (4998, np.nan)])
def test_a_nan_is_found_anywhere(cupy, dtype, column, value):
    matrix = normal(2, 4999).astype(dtype)
    matrix[1, column] = value
    with pytest.raises(ValueError, match="NaN"):
        ak.top_k(cupy.asarray(matrix), 3, backend="cupy")
