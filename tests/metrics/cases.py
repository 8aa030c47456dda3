"""The metrics beyond the norms, each with rows that it accepts."""

import numpy as np

from ..helpers import normal

BIT_METRICS = ["jaccard", "dice"]
WEIGHTED = ["weighted l1", "weighted l2", "weighted l3", "weighted linf", "seuclidean", "mahalanobis"]
CASES = [
    "inner_product",
    "sqeuclidean",
    "correlation",
    "haversine",
    "nan_euclidean",
    "unequal_share",
    *BIT_METRICS,
    *WEIGHTED,
]


def keywords(case, columns):
    """What the public functions take for an entry of CASES."""
    random = np.random.default_rng(columns)
    if case.startswith("weighted"):
        weights = random.uniform(0.1, 9, columns) * (np.arange(columns) != 1)
        return {"metric": "minkowski", "p": float(case.removeprefix("weighted l")), "metric_params": {"w": weights}}
    if case == "seuclidean":
        return {"metric": case, "metric_params": {"V": random.uniform(0.1, 9, columns)}}
    if case == "mahalanobis":
        mixing = random.standard_normal((columns, 2 * columns))
        return {"metric": case, "metric_params": {"VI": mixing @ mixing.T}}
    return {"metric": case}


def fit_for(case, values):
    """Any real rows, changed as little as it takes for that metric to accept them."""
    if case in BIT_METRICS:
        return values > np.median(values[:, 0])
    if case == "haversine":
        return np.fmod(values[:, :2].astype(np.float64), [np.pi / 2, np.pi])
    if case == "unequal_share":
        return np.rint(values.astype(np.float64))
    if case == "nan_euclidean":
        return np.where(np.random.default_rng(0).random(values.shape) < 0.3, np.nan, values)
    if case == "correlation":
        values = values.copy()
        values[(values == values[:, :1]).all(axis=1), :2] = [0, 1]
    if case in WEIGHTED and np.abs(values).max() > np.float64(1e140):
        return values * 1e-10
    return values


def sample(case, rows, columns, queries, dtype=np.float64):
    """Data, queries and keywords."""
    values = fit_for(case, normal(rows + queries, columns, dtype))
    return values[:rows], values[rows:], keywords(case, values.shape[1])
