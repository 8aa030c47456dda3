"""Holds a fitted `NearestNeighbors` against a full matrix of distances."""

import pickle

import numpy as np


def assert_answers_follow(model, queries, matrix, ks, radii):
    """The same rows in the same order, with the same bits. With no queries, `matrix` is among the fitted rows."""
    matrix = np.array(matrix, np.float64)
    if queries is None:
        np.fill_diagonal(matrix, np.inf)
    order = np.argsort(matrix, axis=1, kind="stable")
    ordered = np.take_along_axis(matrix, order, axis=1)
    for k in ks:
        distances, indices = model.kneighbors(queries, k)
        np.testing.assert_array_equal(indices, order[:, :k], strict=True)
        np.testing.assert_array_equal(distances, ordered[:, :k], strict=True)
    model = pickle.loads(pickle.dumps(model))
    for radius in radii:
        distances, indices = model.radius_neighbors(queries, radius, sort_results=True)
        assert list(map(len, indices)) == (ordered <= radius).sum(axis=1).tolist()
        np.testing.assert_array_equal(np.concatenate(indices), order[ordered <= radius])
        np.testing.assert_array_equal(np.concatenate(distances), ordered[ordered <= radius])
