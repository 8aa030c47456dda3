"""The metrics, by name. Each is one subclass of `Metric` (base.py), which every back end reads."""

import math
from numbers import Real

from .base import MAX_MAGNITUDE, Bound, Metric, Numbers, Pairs
from .cosine import Cosine
from .hamming import Hamming
from .norms import Chebyshev, Euclidean, Manhattan, Minkowski

__all__ = ["MAX_MAGNITUDE", "METRICS", "Bound", "Metric", "Numbers", "Pairs", "metric_named"]

EUCLIDEAN = Euclidean("euclidean")
MANHATTAN = Manhattan("manhattan")
CHEBYSHEV = Chebyshev("chebyshev")
COSINE = Cosine("cosine")
HAMMING = Hamming("hamming")
METRICS: dict[str, Metric] = {
    **dict.fromkeys(["euclidean", "l2"], EUCLIDEAN),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], MANHATTAN),
    **dict.fromkeys(["chebyshev", "infinity"], CHEBYSHEV),
    **dict.fromkeys(["hamming", "bit_hamming"], HAMMING),
    "cosine": COSINE,
}


def metric_named(name: str, p: float | None = None) -> Metric:
    if name == "minkowski":
        return _minkowski(2 if p is None else p)
    choices = ", ".join([*METRICS, "minkowski"])
    if callable(name) or name == "precomputed":
        raise ValueError(f"Callable and precomputed metrics are not supported. Choose from {choices}.")
    if not isinstance(name, str) or name not in METRICS:
        raise ValueError(f"Unknown metric {name!r}. Choose from {choices}.")
    if p is not None:
        raise ValueError(f"p belongs to metric='minkowski', not to {name!r}.")
    return METRICS[name]


def _minkowski(p: float) -> Metric:
    if isinstance(p, bool) or not isinstance(p, Real) or not p >= 1:
        raise ValueError(f"p must be a number of at least 1, not {p!r}.")
    return {1.0: MANHATTAN, 2.0: EUCLIDEAN, math.inf: CHEBYSHEV}.get(float(p), Minkowski("minkowski", float(p)))
