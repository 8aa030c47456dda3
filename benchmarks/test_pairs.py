"""`Index.pairs` against SciPy's `query_pairs`, both already built. Run with `-s` to see SciPy's time over ours."""

import timeit
from functools import partial

import numpy as np
import pytest
from scipy.spatial import cKDTree

import accel_knn as ak

POINTS = 200_000
TURNS = 3


@pytest.mark.parametrize("pairs_per_point", [0.1, 5, 50])
def test_uniform_points_in_three_columns(pairs_per_point):
    points = np.random.default_rng(0).random((POINTS, 3))
    radius = (2 * pairs_per_point / POINTS / (4 / 3 * np.pi)) ** (1 / 3)
    ours = partial(ak.Index(points, backend="numba").pairs, radius)
    theirs = partial(cKDTree(points).query_pairs, radius, output_type="ndarray")

    first, second, _ = ours()
    assert np.array_equal(first * POINTS + second, np.sort(theirs() @ [POINTS, 1]))
    our_seconds, their_seconds = np.min(
        [[timeit.timeit(run, number=1) for run in (ours, theirs)] for _ in range(TURNS)], 0
    )
    print(f"{len(first):,} pairs: {their_seconds / our_seconds:.1f}")
    assert our_seconds < their_seconds
