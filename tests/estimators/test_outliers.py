import numpy as np
import pytest
from sklearn import neighbors

import accel_knn as ak

from ..helpers import normal

DATA, QUERIES = normal(200, 4, np.float64), 2 * normal(50, 4, np.float64)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("options", [{}, {"contamination": 0.1, "n_neighbors": 3}, {"metric": "cosine"}])
def test_scores_equal_scikit_learns(options, backend, tune):
    tune(neighbours_per_vote=300)
    ours = ak.LocalOutlierFactor(**options, backend=backend)
    theirs = neighbors.LocalOutlierFactor(**options)
    assert np.array_equal(ours.fit_predict(DATA), theirs.fit_predict(DATA))
    np.testing.assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    for model in (ours, theirs):
        model.set_params(novelty=True).fit(DATA)
    np.testing.assert_allclose(ours.decision_function(QUERIES), theirs.decision_function(QUERIES))
    assert np.array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))
    assert ours.score_samples(QUERIES).tolist() == [ours.score_samples([query])[0] for query in QUERIES]


def test_each_method_belongs_to_one_use():
    methods = ["fit_predict", "predict", "decision_function", "score_samples"]
    assert [hasattr(ak.LocalOutlierFactor(), name) for name in methods] == [True, False, False, False]
    assert [hasattr(ak.LocalOutlierFactor(novelty=True), name) for name in methods] == [False, True, True, True]


def test_too_few_rows_and_too_many_duplicates_get_a_warning():
    with pytest.warns(UserWarning, match="will be set to"):
        assert ak.LocalOutlierFactor().fit(DATA[:5]).n_neighbors_ == 4
    with pytest.warns(UserWarning, match="Duplicate values"):
        ak.LocalOutlierFactor(2).fit([[0], [0], [0], [1]])


@pytest.mark.parametrize("options", [{"contamination": 0.6}, {"contamination": "some"}, {"novelty": "yes"}])
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ak.LocalOutlierFactor(**options).fit(DATA)
