import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends.cpu.sources.tree import source

from .....helpers import HARD_DATA, assert_same, full_matrix, hard_data, normal, usable


@pytest.fixture
def joins(monkeypatch, tune):
    """The number of rows of each block that was joined. The collector fills after every few leaves."""
    tune(tree_min_rows=1, leaves_per_join_task=4, radius_room=1)
    joined, join = [], source.join
    monkeypatch.setattr(source, "join", lambda *given: joined.append(given[0].tree.rows) or join(*given))
    return joined


def by_matrix(matrix, radius):
    first, second = np.nonzero(np.triu(matrix <= radius, 1))
    return first, second, matrix[first, second]


@pytest.mark.parametrize(("metric", "columns"), [("euclidean", 3), ("manhattan", 1), ("cosine", 6)])
def test_hard_data_with_the_radius_on_a_pair(joins, metric, columns):
    for name in HARD_DATA:
        data = usable(hard_data(name, 290, columns, 0)[0], metric)
        index, matrix = ak.Index(data, metric=metric, backend="numba"), full_matrix(data, None, metric)
        on_a_pair = np.sort(matrix, axis=None)[2000]
        for radius in (0, np.nextafter(on_a_pair, 0), on_a_pair, np.inf):
            assert_same(index.pairs(radius), by_matrix(matrix, radius))
    assert set(joins) == {290}


@pytest.mark.parametrize("rows", [1, 2, 32, 33, 256, 257, 2100])
def test_trees_of_every_shape(joins, rows):
    data = normal(rows, 3)
    assert_same(ak.Index(data, backend="numba").pairs(0.6), by_matrix(full_matrix(data, None), 0.6))
    assert joins == [rows]


def test_pairs_across_blocks_and_a_second_pass(joins, tune):
    tune(held_pair_bytes=0, block_bytes=0)
    data = normal(500, 3)
    index = ak.Index(data[:380], backend="numba")
    for more in (data[380:400], data[400:]):
        index.search(data, 1)
        index.add(more)
    assert_same(index.pairs(0.6), by_matrix(full_matrix(data, None), 0.6))
    assert joins == [400, 100] * 2


def test_wider_rows_are_walked_one_by_one(joins):
    data = normal(300, 7)
    assert_same(ak.Index(data, backend="numba").pairs(2), by_matrix(full_matrix(data, None), 2))
    assert not joins
