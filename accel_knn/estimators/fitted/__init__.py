"""The rows that an estimator was fitted on, searched with the meaning that scikit-learn gives to each metric.

    base.py      `FittedRows`, and `Lookup`, which is some queries against them
    indexed.py   a metric that means the same here and in scikit-learn
    cosine.py    cosine distance, where scikit-learn accepts zero vectors
    hamming.py   "hamming", which there is the share of unequal elements
    matrices.py  "precomputed", and the metrics that only scikit-learn can compute

Users' pickles name these classes, so they keep their names and their fields.
"""

from numbers import Real
from typing import Any

from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS

from ...inputs import as_rows
from ...inputs.columns import column_names
from ...metrics import COSINE, METRICS, PARAMETERS, metric_named
from ...runtime.job import Job
from .base import FittedRows
from .cosine import CosineRows
from .hamming import CodeRows, holds_codes
from .indexed import IndexedRows, LongitudeFirstRows, SetRows
from .matrices import ForeignMetricRows, PrecomputedRows


def fit_rows(X: Any, metric: Any, p: Any, metric_params: dict[str, Any] | None, backend: str, job: Job) -> FittedRows:
    """Check and keep `X`. The arguments are an estimator's parameters."""
    if not (metric_params is None or isinstance(metric_params, dict)):
        raise TypeError(f"metric_params must be a dict or None, not {metric_params!r:.40}.")
    params = {name: value for name, value in (metric_params or {}).items() if value is not None}
    if metric == "precomputed":
        return PrecomputedRows.fit(X, backend)
    if metric in ("minkowski", "p"):
        metric = "minkowski"
        params = {"p": p} | params
    if _is_foreign(metric, params):
        return ForeignMetricRows.fit(X, metric, params, backend)

    ours = metric_named(metric, params=params)
    rows = as_rows(X, "X", gaps=ours.allows_nan, column_order=ours.column_order, kept=True)
    if rows.column_names != column_names(X):
        return LongitudeFirstRows.fit(rows, ours, backend, job)
    if metric == "hamming" and holds_codes(rows):
        return CodeRows.fit(rows, backend, job)
    if metric in ("jaccard", "dice"):
        return SetRows.fit(rows, ours, backend, job)
    return (CosineRows if ours == COSINE else IndexedRows).fit(rows, ours, backend, job)


def _is_foreign(metric: Any, params: dict[str, Any]) -> bool:
    """Whether scikit-learn has this metric and we do not."""
    if callable(metric) or isinstance(metric, DistanceMetric):
        return True
    if metric == "minkowski":
        return isinstance(params["p"], Real) and 0 < float(params["p"]) < 1
    return metric in VALID_METRICS["brute"] and metric not in METRICS and metric not in PARAMETERS
