import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import neighbors
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import minmax_scale

import accel_knn as ak

from ...helpers import normal
from .expected import assert_answers_follow


def codes(rows, columns, levels, seed=0):
    return np.random.default_rng([seed, rows]).integers(levels, size=(rows, columns))


@pytest.mark.parametrize("dtype", [bool, "f8", "f4", "i8", "u1"])
def test_four_differing_columns_of_sixteen_are_a_quarter(dtype):
    rows = np.zeros((2, 16), dtype)
    rows[1, :4] = 1
    model = ak.NearestNeighbors(metric="hamming").fit(rows)
    assert model.kneighbors(rows[:1], 2).distances.tolist() == [[0, 0.25]]
    assert model.radius_neighbors(rows[:1], 0.25, return_distance=False)[0].tolist() == [0, 1]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("levels", "asked_levels", "scale", "encoding"),
    [(2, 2, 1, "bit"), (2, 2, -7, "bit"), (2, 3, 1, "one-hot"), (5, 7, 1000.0, "one-hot"), (40, 50, 1, "code")],
)
def test_each_encoding_gives_scikit_learns_distances(backend, levels, asked_levels, scale, encoding, tune):
    tune(one_hot_bits_per_column=8, copied_bytes=2000, neighbours_per_vote=100)
    data, queries = scale * codes(90, 7, levels), scale * codes(40, 7, asked_levels)
    model = ak.NearestNeighbors(metric="hamming", backend=backend).fit(data)
    for rows in (queries, None):
        matrix = pairwise_distances(data if rows is None else rows, data, metric="hamming")
        assert_answers_follow(model, rows, matrix, [1, 9], [0, 3 / 7, np.nextafter(5 / 7, 0), 6 / 7, 2])
    assert encoding in model._fitted.corpora


@given(st.data())
def test_any_whole_numbers_count_unequal_elements(data):
    values = data.draw(st.lists(st.sampled_from([0, 1, 2, -1, 255, 256, 2**62, 2**62 + 1]), min_size=1, max_size=4))
    rows = np.array(values)[codes(12, data.draw(st.integers(1, 9)), len(values), data.draw(st.integers(0, 99)))]
    model = ak.NearestNeighbors(metric="hamming", backend="numpy").fit(rows[:5])
    assert_answers_follow(model, rows, (rows[:, None] != rows[:5]).mean(axis=2), [3], [0.5])


def test_a_query_s_fraction_equals_no_code_and_its_nan_is_refused():
    model = ak.NearestNeighbors(n_neighbors=1, metric="hamming").fit([[0, 1], [1, 1]])
    assert model.kneighbors([[0.5, 1]]).distances == 0.5
    with pytest.raises(ValueError, match="Row 1 of X holds NaN"):
        model.kneighbors([[0, 1], [np.nan, 1]])


def test_predictions_on_category_codes_equal_scikit_learns():
    data, labels = codes(200, 30, 4), np.arange(200) % 3
    ours, theirs = (m.RadiusNeighborsClassifier(0.7, metric="hamming").fit(data, labels) for m in (ak, neighbors))
    np.testing.assert_allclose(ours.predict_proba(data[:50]), theirs.predict_proba(data[:50]))


@pytest.mark.parametrize(
    "rows",
    [
        minmax_scale(codes(300, 4, 5)),
        minmax_scale(codes(5000, 2, 200)),
        np.column_stack([normal(300, 3), codes(300, 1, 2)]),
        [[0.0], [0.5], [1.0], [0.5]],
        codes(5000, 4, 400) / 100,
        codes(200, 2, 3000) / 100,
        np.sort(codes(200_000, 1, 20_000), axis=0) / 100,
    ],
)
def test_scaled_codes_raise_and_name_both_meanings(rows):
    with pytest.raises(ValueError, match=r"repeats its values.*unequal elements.*bit_hamming"):
        ak.NearestNeighbors(metric="hamming").fit(rows)


@pytest.mark.parametrize(
    ("metric", "rows"),
    [
        ("hamming", np.column_stack([normal(50, 3), np.ones(50)])),
        ("bit_hamming", minmax_scale(codes(50, 4, 5))),
        ("bit_hamming", codes(50, 4, 256).astype("u1")),
        ("bit_hamming", codes(50, 9, 2) > 0),
    ],
)
def test_continuous_values_and_bit_hamming_count_bits(metric, rows):
    found = ak.NearestNeighbors(metric=metric).fit(rows).kneighbors(rows)
    np.testing.assert_array_equal(found, ak.search(rows, rows, 5, metric="hamming"), strict=True)


def test_float32_values_that_repeat_only_by_chance_count_bits():
    rows = np.random.default_rng(0).random((1_000_000, 1), np.float32)
    assert len(np.unique(rows)) < 0.98 * len(rows)
    model = ak.NearestNeighbors(n_neighbors=1, metric="hamming", backend="numpy").fit(rows)
    assert model.kneighbors(-rows[:1]).distances == 1  # the sign bit
