"""The metrics, by name. Each is one subclass of `Metric` (base.py), which every back end reads."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from .base import MAX_MAGNITUDE, Bound, Metric, Numbers, Overlap, Pairs
from .bits import Dice, Hamming, Jaccard
from .cosine import Correlation, Cosine
from .gaps import NanEuclidean
from .inner_product import InnerProduct
from .norms import CHEBYSHEV, EUCLIDEAN, MANHATTAN, SquaredEuclidean, UnequalShare, minkowski
from .parameters import checked_matrix, checked_variances, checked_weights
from .sphere import Haversine
from .weighted import Mahalanobis, StandardisedEuclidean, WeightedMinkowski

__all__ = [
    "CHEBYSHEV",
    "EUCLIDEAN",
    "HAMMING",
    "MANHATTAN",
    "MAX_MAGNITUDE",
    "METRICS",
    "Bound",
    "Metric",
    "MetricParams",
    "Numbers",
    "Overlap",
    "Pairs",
    "metric_named",
]

MetricParams = Mapping[str, Any] | None

COSINE = Cosine("cosine")
HAMMING = Hamming("hamming")
INNER_PRODUCT = InnerProduct("inner_product")
JACCARD = Jaccard("jaccard")

# The metrics that take no parameter.
METRICS: dict[str, Metric] = {
    **dict.fromkeys(["euclidean", "l2"], EUCLIDEAN),
    "sqeuclidean": SquaredEuclidean("sqeuclidean"),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], MANHATTAN),
    **dict.fromkeys(["chebyshev", "infinity"], CHEBYSHEV),
    "cosine": COSINE,
    "correlation": Correlation("correlation"),
    **dict.fromkeys(["inner_product", "ip", "dot"], INNER_PRODUCT),
    **dict.fromkeys(["hamming", "bit_hamming"], HAMMING),
    **dict.fromkeys(["jaccard", "tanimoto"], JACCARD),
    "dice": Dice("dice"),
    "haversine": Haversine("haversine"),
    "nan_euclidean": NanEuclidean("nan_euclidean"),
    "unequal_share": UnequalShare("unequal_share"),
}
# The other metrics, and the entries of `metric_params` that each may have.
PARAMETERS = {"minkowski": ("p", "w"), "seuclidean": ("V",), "mahalanobis": ("VI", "V")}


def metric_named(name: str, p: float | None = None, params: MetricParams = None) -> Metric:
    """The metric that users ask for with `metric`, `p` and `metric_params`.

    `metric_named(metric.name, metric.p, metric.params)` gives any metric back, which is how files and pickles hold it.
    """
    choices = ", ".join([*METRICS, *PARAMETERS])
    if callable(name) or name == "precomputed":
        raise ValueError(f"Callable and precomputed metrics are not supported. Choose from {choices}.")
    if not isinstance(name, str) or (name not in METRICS and name not in PARAMETERS):
        raise ValueError(f"Unknown metric {name!r}. Choose from {choices}.")
    given = _given_parameters(name, params)
    if name == "minkowski":
        return _minkowski(p, given)
    if p is not None:
        raise ValueError(f"p belongs to metric='minkowski', not to {name!r}.")
    if name == "seuclidean":
        return _standardised_euclidean(given)
    if name == "mahalanobis":
        return _mahalanobis(given)
    return METRICS[name]


def _given_parameters(name: str, params: MetricParams) -> dict[str, Any]:
    """The entries that are not None. scikit-learn writes {"w": None} for no weights."""
    if not isinstance(params, Mapping | None):
        raise TypeError(f"metric_params must be a dictionary, not {type(params).__name__}.")
    given = {key: value for key, value in (params or {}).items() if value is not None}
    known = PARAMETERS.get(name, ())
    if unknown := [key for key in given if key not in known]:
        takes = " and ".join(map(repr, known)) or "none"
        raise ValueError(f"metric_params has {unknown[0]!r}, but the metric {name!r} takes {takes}.")
    return given


def _minkowski(p: float | None, given: dict[str, Any]) -> Metric:
    if p is not None and "p" in given and given["p"] != p:
        raise ValueError(f"p is {p!r}, but metric_params['p'] is {given['p']!r}. Give only one.")
    power = given.get("p", 2 if p is None else p)
    if isinstance(power, bool) or not isinstance(power, Real) or not float(power) >= 1:
        raise ValueError(f"p must be a number of at least 1, not {power!r}.")
    if "w" in given:
        return WeightedMinkowski("minkowski", float(power), {"w": checked_weights(given["w"])})
    return minkowski(float(power))


def _standardised_euclidean(given: dict[str, Any]) -> Metric:
    if "V" not in given:
        raise ValueError("metric='seuclidean' needs the columns' variances: metric_params={'V': data.var(0, ddof=1)}.")
    return StandardisedEuclidean("seuclidean", None, {"V": checked_variances(given["V"])})


def _mahalanobis(given: dict[str, Any]) -> Metric:
    if len(given) != 1:
        raise ValueError(
            "metric='mahalanobis' needs either the covariance, metric_params={'V': np.cov(data.T)}, "
            "or its inverse as 'VI'."
        )
    return Mahalanobis("mahalanobis", None, {key: checked_matrix(matrix, key) for key, matrix in given.items()})
