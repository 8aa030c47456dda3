"""The values of a published example. Its labels are random, so they say nothing of which metric predicts better."""

import numpy as np
import pytest

import accel_knn as ak

_random = np.random.RandomState(3)
X, T, y = _random.rand(1000).reshape(500, 2), _random.rand(20).reshape(10, 2), _random.rand(500) > 0.5
N = (X - X.min(axis=0)) / (X.max(axis=0) - X.min(axis=0))


def test_distances(backend):
    euclidean = [0.3277255721523581, 0, 0.7180612973191687, 0.34692592744974166, 0.2506733036349303]
    assert ak.pairwise_distances(N[1:2], N[:5], backend=backend).tolist() == [euclidean]
    assert ak.search(N[:5], N[1], 5, backend=backend).distances.tolist() == sorted(euclidean)
    assert ak.pairwise_distances(N[1:2], N[:5], metric="hamming", backend=backend).tolist() == [[27, 0, 29, 22, 32]]


@pytest.mark.parametrize(
    ("metric", "rows", "label"), [("euclidean", [0, 257, 112, 169, 282], 0), ("hamming", [0, 478, 112, 120, 375], 1)]
)
def test_neighbours_of_the_first_row(backend, metric, rows, label):
    model = ak.KNeighborsClassifier(metric=metric, backend=backend).fit(N, y)
    assert model.kneighbors(N[:1], return_distance=False).tolist() == [rows]
    assert model.predict(N[:1]) == [label]


def test_euclidean_predictions(backend):
    model = ak.KNeighborsClassifier(backend=backend).fit(N, y)
    assert model.score(N[:10], y[:10]) == 0.6
    assert model.predict(T).tolist() == [1, 0, 0, 1, 1, 1, 0, 0, 1, 0]


def test_hamming_right_answers_for_each_k(backend):
    models = (ak.KNeighborsClassifier(k, metric="hamming", backend=backend).fit(N, y) for k in range(1, 41))
    right = [(model.predict(N[:10]) == y[:10]).sum() for model in models]
    assert right == [10, 10, 7, 10, 8, 9, 8, 9, 9, 9, 8, 9, *[8] * 18, 7, 7, 7, 8, 7, 7, 7, 8, 7, 7]
