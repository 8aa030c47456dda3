import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel_knn as ak

TRUTH = ak.Neighbors(np.array([[0.0, 1, 1, 2], [0, 1, 2, 2]]), np.array([[5, 6, 7, 8], [1, 2, 3, 4]]))


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([[6, 5], [2, 1]], 1),
        ([[5, 7], [1, 3]], 0.75),  # 7 ties with the second neighbour, and 3 does not.
        ([[5, 5], [1, -1]], 0.5),
        ([[1, 2], [5, 6]], 0),
        ((np.zeros((2, 1), np.float32), np.array([[5], [2]], np.int32)), 0.5),
        (TRUTH, 1),
    ],
)
def test_worked_examples(found, expected):
    assert ak.recall(found, TRUTH) == expected


def test_one_query_and_string_ids():
    index = ak.Index([[0], [1], [2]], ids=["a", "b", "c"])
    assert ak.recall(["c", "a"], index.search([0], 2)) == 0.5


@given(seed=st.integers(0, 2**32), k=st.integers(1, 6), longer=st.integers(0, 5))
def test_it_equals_a_count_with_sets(seed, k, longer):
    random = np.random.default_rng(seed)
    truth = ak.search(random.integers(0, 4, (12, 1)), random.integers(0, 4, (5, 1)), k + longer, backend="numpy")
    found = random.integers(-1, 12, (5, k))
    right = [set(ids[distances <= distances[k - 1]]) for distances, ids in zip(*truth, strict=True)]
    assert ak.recall(found, truth) == sum(len(set(ids) & own) for ids, own in zip(found, right, strict=True)) / (5 * k)


def test_a_truth_of_ids_alone_credits_only_its_first_k():
    truth = ak.search([[0], [1], [-1], [5]], [[0]], k=4, backend="numpy")
    assert [ak.recall([[2, 0]], each) for each in (truth, truth.indices, [[0, 2, 1]], [2, 0])] == [1, 0.5, 1, 1]
    assert ak.recall([["b", "x"]], [["a", "b"]]) == 0.5


def test_pieces_add_up(tune):
    tune(batch_bytes=1)
    assert ak.recall([[5, 7], [1, 3]], TRUTH) == 0.75


@pytest.mark.parametrize(
    ("found", "truth", "message"),
    [
        ([[5]], TRUTH, "1 queries, and truth has 2"),
        (np.zeros((2, 5), int), TRUTH, "truth only 4"),
        (TRUTH.distances, TRUTH, "integers or all strings, not float64"),
        ([["a"], ["b"]], TRUTH, "both hold integers"),
        ([], TRUTH, "at least one"),
        (TRUTH, TRUTH.distances, "integers or all strings"),
        (TRUTH, (TRUTH.distances[:, :2], TRUTH.indices), "its distances"),
    ],
)
def test_bad_arguments(found, truth, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ak.recall(found, truth)
