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
    """Each neighbour's weight, from 0 to 1."""
    check_weights(weights)
    if callable(weights):
        return _at_most_one(_check_custom(np.asarray(weights(distances), np.float64), distances.shape))
    if weights != "distance":
        return np.ones(distances.shape)
    nearest = distances[:, :1]
    # 1 / distance could overflow. A power of two near the smallest distance, in place of the 1, gives the same shares.
    with np.errstate(divide="ignore", under="ignore", over="ignore"):
        return np.where(nearest == 0, distances == 0, np.ldexp(0.5, np.frexp(nearest)[1]) / distances)


def _check_custom(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if weights.shape != shape:
        raise ValueError(f"The weights function must return shape {shape}, not {weights.shape}.")
    if not (weights >= 0).all():
        raise ValueError("The weights function returned NaN or a negative weight.")
    if not weights.any(axis=1).all():
        raise ValueError("All neighbors of some sample is getting zero weights from the weights function.")
    # 1 / distance² is infinite at distance 0. Such neighbours share all the weight, as they do under "distance".
    infinite = np.isinf(weights)
    return np.where(infinite.any(axis=1, keepdims=True), infinite, weights)


def _at_most_one(values: np.ndarray) -> np.ndarray:
    """Each row divided by a power of two, which changes no share."""
    with np.errstate(under="ignore"):
        return np.ldexp(values, -np.frexp(values.max(axis=1, keepdims=True))[1])


def _sum_in_order(terms: np.ndarray) -> np.ndarray:
    """Each row's sum, nearest first. `np.sum` picks its order by the array's shape, which could change the last bit."""
    return np.cumsum(terms, axis=1)[:, -1]


class Vote(NamedTuple):
    labels: np.ndarray  # each neighbour's class number
    shares: np.ndarray  # each class's share of the weight, at the place of its nearest neighbour; 0 elsewhere
    winners: np.ndarray  # one class number per query

    @property
    def confidence(self) -> np.ndarray:
        return self.shares.max(axis=1)

    def fill_probabilities(self, out: np.ndarray) -> None:
        out[:] = 0
        query, place = np.nonzero(self.shares)
        out[query, self.labels[query, place]] = self.shares[query, place]
        # scikit-learn requires the argmax of the probabilities to agree with `predict`. Of tied classes, argmax takes
        # the lowest, so the winner's share is raised by one bit.
        tied = np.flatnonzero(out.argmax(axis=1) != self.winners)
        out[tied, self.winners[tied]] = np.nextafter(out[tied, self.winners[tied]], np.inf)


class Ballot:
    """The neighbours' classes, grouped for counting. It takes no more memory for many classes than for few."""

    def __init__(self, labels: np.ndarray) -> None:
        order = np.argsort(labels, axis=1, kind="stable")
        ranked = np.take_along_axis(labels, order, axis=1)
        starts_class = np.ones(labels.shape, bool)
        starts_class[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
        nearest = order[starts_class][np.cumsum(starts_class) - 1].reshape(labels.shape)
        self._labels = labels
        self._nearest_of_class = np.empty_like(order)  # for each neighbour, the place of its class's nearest member
        np.put_along_axis(self._nearest_of_class, order, nearest, axis=1)

    def count(self, weights: np.ndarray, ties: str) -> Vote:
        """The vote of as many of the nearest neighbours as `weights` has columns."""
        queries, k = weights.shape
        labels = self._labels[:, :k]
        query = np.arange(queries)
        # bincount adds each class's weights nearest first, so renaming the classes changes no bit of a total.
        places = self._nearest_of_class[:, :k] + k * query[:, None]
        totals = np.bincount(places.ravel(), weights.ravel(), weights.size).reshape(weights.shape)
        shares = totals / _sum_in_order(weights)[:, None]
        if ties == "nearest":
            return Vote(labels, shares, labels[query, shares.argmax(axis=1)])
        leads = shares == shares.max(axis=1, keepdims=True)
        return Vote(labels, shares, np.where(leads, labels, np.iinfo(labels.dtype).max).min(axis=1))


def average(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of each row. The weights are first scaled to a sum below 1, so that nothing overflows."""
    with np.errstate(under="ignore"):
        weights = np.ldexp(weights, -weights.shape[1].bit_length())
        return _sum_in_order(weights * targets) / _sum_in_order(weights)
