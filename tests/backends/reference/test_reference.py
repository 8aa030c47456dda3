import math

import numpy as np
import pytest

import accel_knn as ak

from ...helpers import normal


def documented_distance(q, x):
    """The definition in docs/contract.md, in plain Python."""
    total = 0.0
    for start in range(0, len(q), 4096):
        s = [0.0] * 8
        for column in range(start, min(len(q), start + 4096)):
            s[column % 8] += (q[column] - x[column]) * (q[column] - x[column])
        total += ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]))
    return math.sqrt(total)


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 100, 4097, 9000])
def test_the_order_of_summation(columns):
    data, query = normal(25, columns, np.float64), normal(1, columns)[0]
    expected = sorted((documented_distance(query.tolist(), row), i) for i, row in enumerate(data.tolist()))
    assert list(zip(*ak.search(data, query, 25, backend="numpy"), strict=True)) == expected
