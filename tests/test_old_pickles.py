"""Pickles that earlier releases wrote open, and answer as they did there.

Each release has a file, which maps a name to a pickled object and its calls. A call is a method, its arguments, and
the arrays that the release answered with. Never write a file again: a later release adds one of its own.
"""

import pickle

import numpy as np
import pytest

import accel_knn as ak

from .helpers import ROOT

CASES = {
    f"{name}-{release}": case
    for release in ("v1", "v2")
    for name, case in pickle.loads((ROOT / "tests" / "formats" / f"pickles-{release}.pickle").read_bytes()).items()
}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def arrays_in(answer):
    if hasattr(answer, "toarray"):
        return [answer.toarray()]
    if isinstance(answer, np.ndarray):
        return [np.concatenate(answer) if isinstance(answer[0], np.ndarray) and answer.dtype == object else answer]
    return [array for part in answer for array in arrays_in(part)]


@pytest.mark.parametrize("pickled_again", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_an_old_pickle_answers_as_it_did(name, pickled_again):
    pickled, calls = CASES[name]
    opened = pickle.loads(pickled)
    if pickled_again:
        opened = pickle.loads(pickle.dumps(opened))
    assert type(opened) is getattr(ak, name.partition("-")[0])
    assert repr(opened)
    for method, arguments, expected in calls:
        for got, wanted in zip(arrays_in(getattr(opened, method)(*arguments)), expected, strict=True):
            if "minkowski" in name and wanted.dtype.kind == "f":  # The last bits of `pow` differ between machines.
                np.testing.assert_allclose(got, wanted, rtol=1e-11)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_an_old_index_can_still_grow(release):
    index = pickle.loads(CASES[f"Index-euclidean-{release}"][0])
    index.add([[9, 9, 9, 9]])
    assert index.search([9, 9, 9, 8], 1).indices == [12]


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_an_old_estimator_keeps_its_column_names_and_can_be_fitted_again(release):
    model = pickle.loads(CASES[f"KNeighborsClassifier-named-columns-{release}"][0])
    assert list(model.feature_names_in_) == list("wxyz")
    assert model.set_params(n_neighbors=1).fit([[0], [1]], ["a", "b"]).predict([[0.9]]) == ["b"]
