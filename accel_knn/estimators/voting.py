"""From neighbours to predictions. Every array here has a row per query and a column per neighbour, nearest first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Weights = str | Callable[[np.ndarray], np.ndarray] | None
TIE_RULES = ("nearest", "lowest")


def check_weights(weights: Weights) -> None:
    if not (weights is None or callable(weights) or (isinstance(weights, str) and weights in ("uniform", "distance"))):
        raise ValueError(f"weights must be 'uniform', 'distance' or a function, not {weights!r}.")


def weigh(distances: np.ndarray, weights: Weights) -> np.ndarray:
    check_weights(weights)
    if callable(weights):
        return _check_custom(np.asarray(weights(distances), np.float64), distances.shape)
    if weights != "distance":
        return np.ones(distances.shape)
    at_zero = distances == 0
    with np.errstate(divide="ignore"):
        return np.where(at_zero[:, :1], at_zero, 1 / distances)


def _check_custom(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if weights.shape != shape:
        raise ValueError(f"The weights function must return shape {shape}, not {weights.shape}.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("The weights function returned NaN, infinity or a negative weight.")
    if not weights.any(axis=1).all():
        raise ValueError("All neighbors of some sample is getting zero weights from the weights function.")
    return weights


def _sum_in_order(terms: np.ndarray) -> np.ndarray:
    """Nearest first. The order inside `sum` depends on the array's shape, and so would the last bit."""
    return np.cumsum(terms, axis=1)[:, -1]


class Vote(NamedTuple):
    labels: np.ndarray  # each neighbour's class number
    shares: np.ndarray  # the share of the weight that each neighbour's class has
    winners: np.ndarray  # one class number per query

    @classmethod
    def among(cls, labels: np.ndarray, weights: np.ndarray, ties: str) -> "Vote":
        """Takes no more memory for many classes than for few."""
        shares = _class_totals(labels, weights) / _sum_in_order(weights)[:, None]
        if ties == "nearest":
            return cls(labels, shares, labels[np.arange(len(labels)), shares.argmax(axis=1)])
        leads = shares == shares.max(axis=1, keepdims=True)
        return cls(labels, shares, np.where(leads, labels, np.iinfo(labels.dtype).max).min(axis=1))

    @property
    def confidence(self) -> np.ndarray:
        return self.shares.max(axis=1)

    def fill_probabilities(self, out: np.ndarray) -> None:
        out[:] = 0
        np.put_along_axis(out, self.labels, self.shares, axis=1)
        # scikit-learn requires the argmax, which takes the lowest of tied classes, to agree with `predict`.
        tied = np.flatnonzero(out.argmax(axis=1) != self.winners)
        out[tied, self.winners[tied]] = np.nextafter(out[tied, self.winners[tied]], np.inf)


def _class_totals(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each neighbour, the weights of its class added nearest first, whatever the classes are called."""
    order = np.argsort(labels, axis=1)
    ranked = np.take_along_axis(labels, order, axis=1)
    starts_group = np.ones(labels.shape, bool)
    starts_group[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
    groups = np.empty(labels.shape, np.intp)
    np.put_along_axis(groups, order, np.cumsum(starts_group).reshape(labels.shape), axis=1)
    return np.bincount(groups.ravel(), weights.ravel())[groups]


def average(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with np.errstate(under="ignore"):
        weights = weights / weights.max(axis=1, keepdims=True)  # so that no product overflows
        return _sum_in_order(weights * targets) / _sum_in_order(weights)
