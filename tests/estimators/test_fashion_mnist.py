import pytest

import accel_knn as ak
from accel_knn.bench.workloads import Problem
from benchmarks.real_rows import fashion_mnist, fashion_mnist_folder

pytestmark = pytest.mark.skipif(not fashion_mnist_folder().exists(), reason="needs Debian's dataset-fashion-mnist")


@pytest.fixture(scope="module")
def images():
    return fashion_mnist(Problem(60_000, 784, 10_000))


@pytest.mark.parametrize(
    ("k", "ties", "accuracy"),
    [(1, "lowest", 0.8413), (5, "lowest", 0.8533), (9, "lowest", 0.8494), (5, "nearest", 0.8528)],
)
def test_known_accuracy(images, k, ties, accuracy):
    model = ak.KNeighborsClassifier(k, ties=ties, backend="numba").fit(images["data"], images["labels"])
    assert model.score(images["queries"], images["true_labels"]) == accuracy
