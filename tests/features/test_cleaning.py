from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from accel_knn.features.cleaning import GAP, Cleaning, Scale

from ..sample_files import plants, read_dataset, saved


@pytest.fixture
def data(tmp_path):
    return read_dataset(saved(plants(), tmp_path / "t.csv"))[0]


@pytest.mark.parametrize(
    ("scale", "scaler"), [(Scale.MINMAX, MinMaxScaler()), (Scale.STANDARD, StandardScaler()), (Scale.NONE, None)]
)
def test_cleaning_matches_scikit_learn(scale, scaler, data):
    train, test = data.values[:40][data.values[:40, 2] != 1], data.values[40:]
    numbers = make_pipeline(SimpleImputer(strategy="median"), scaler or "passthrough").fit(train[:, :2])
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    levels = make_pipeline(SimpleImputer(strategy="constant", fill_value=GAP), one_hot).fit(train[:, 2:])
    expected = np.hstack([numbers.transform(test[:, :2]), levels.transform(test[:, 2:])])
    np.testing.assert_allclose(Cleaning.fit(train, data.schema, scale).apply(test), expected, atol=1e-12)


@pytest.mark.parametrize(("rows", "tolerance"), [(50, 1e-12), (3000, 0.02)])
def test_rank_scaling_gives_ranks_from_0_to_1(rows, tolerance, data):
    random = np.random.default_rng(0)
    values = np.c_[np.exp(5 * random.normal(size=rows)), random.poisson(0.7, rows), np.zeros(rows)]
    cleaning = Cleaning.fit(values, data.schema, Scale.RANK)
    expected = MinMaxScaler().fit_transform(rankdata(values[:, :2], axis=0))
    np.testing.assert_allclose(cleaning.apply(values)[:, :2], expected, atol=tolerance)
    assert cleaning.apply(np.array([[1e99, -5, 0]]))[0, :2].tolist() == [1, 0]


def test_a_weight_is_the_most_that_a_column_adds_to_a_manhattan_distance(data):
    values = np.array([[0.0, 10, 0], [4, 30, 1]])
    rows = Cleaning.fit(values, data.schema, Scale.MINMAX, [1, 0.25, 0.5]).apply(values)
    assert np.abs(rows[0] - rows[1]).tolist() == [1, 0.25, 0.25, 0.25]


@pytest.mark.parametrize("scale", Scale)
def test_a_vector_keeps_its_direction(scale, tmp_path):
    vectors = np.random.default_rng(0).normal(5, [1, 10, 0.1], (20, 3))
    frame = pd.DataFrame({"v": list(map(str, vectors.tolist())), "kind": ["a", "b"] * 10})
    data = read_dataset(saved(frame, tmp_path / "t.csv"))[0]
    factors = Cleaning.fit(data.values, data.schema, scale).apply(data.values) / vectors
    np.testing.assert_allclose(factors, factors[0, 0])


def test_too_many_coordinates_are_refused(data):
    wide = replace(data.schema, features=data.schema.features[2:] * 51)
    with pytest.raises(ValueError, match="51,000 columns; the limit is 50,000"):
        Cleaning.fit(np.tile(np.arange(1000.0)[:, None], 51), wide, Scale.MINMAX)
