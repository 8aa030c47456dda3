"""The winning class or the mean of a neighbourhood, for each of several k.

Every sum runs over the neighbours nearest first. `np.sum` picks its order by an array's shape, so a query's last bit
would depend on the other queries. `np.add.at` does not, and can go on from one k to the next.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .neighborhoods import Neighborhood
from .weights import Weights, at_most_one, check_weights, weigh


@dataclass(frozen=True)
class VoteRule:
    weights: Weights = "uniform"
    temperature: float = 1.0
    ties: str = "nearest"
    class_weights: np.ndarray | None = None  # a factor for the votes of each class

    def __post_init__(self) -> None:
        check_weights(self.weights, self.temperature)
        if self.ties not in ("nearest", "lowest"):
            raise ValueError(f"ties must be 'nearest' or 'lowest', not {self.ties!r}.")


class Vote(NamedTuple):
    """The classes in each query's vote have a slot each, so many classes take no more memory than few."""

    classes: np.ndarray  # slots × queries
    shares: np.ndarray  # slots × queries; 0 in a slot that is not in use
    winners: np.ndarray
    confidence: np.ndarray  # the winner's share

    def share_of(self, classes: np.ndarray | int) -> np.ndarray:
        """Each query's share for one class."""
        return (self.shares * (self.classes == classes)).sum(axis=0)

    def fill_probabilities(self, out: np.ndarray, queries: np.ndarray) -> None:
        """Fill those rows of `out`, which has a column for each class."""
        out[queries] = 0
        slot, query = np.nonzero(self.shares)
        out[queries[query], self.classes[slot, query]] = self.shares[slot, query]
        # scikit-learn requires the argmax of the probabilities to agree with `predict`. Of tied classes, argmax takes
        # the lowest, so the winner's share is raised by one bit.
        tied = ((self.shares == self.confidence) & (self.classes < self.winners)).any(axis=0)
        out[queries[tied], self.winners[tied]] = np.nextafter(self.confidence[tied], np.inf)


def class_votes(near: Neighborhood, ks: Sequence[int], rule: VoteRule) -> Iterator[list[Vote]]:
    """For each k, the vote on each output."""
    ballots = [_Ballot(labels, rule) for labels in near.targets]
    for voters, weights in _weights_at(near, ks, rule):
        yield [ballot.count(voters, weights) for ballot in ballots]


def weighted_means(near: Neighborhood, ks: Sequence[int], rule: VoteRule) -> Iterator[np.ndarray]:
    """For each k, an array of queries × outputs."""
    outputs, queries, width = near.targets.shape
    sums = np.zeros((1 + outputs, queries))
    for voters, weights in _weights_at(near, ks, rule):
        if not voters.start:
            sums[:] = 0
        with np.errstate(under="ignore"):
            weights = np.ldexp(weights, -width.bit_length())  # Their sum is then below 1, and nothing overflows.
            for total, terms in zip(sums, [weights, *(weights * near.targets[:, :, voters])], strict=True):
                _add_rows(total, terms)
            means = sums[1:] / sums[0]
        yield means.T


def _weights_at(near: Neighborhood, ks: Sequence[int], rule: VoteRule) -> Iterator[tuple[slice, np.ndarray]]:
    """For each k, some voters and their weights. Unless the first voter is among them, they join the vote before."""
    if near.counts is not None:
        yield from _weights_with_ties(near.distances, near.counts, ks, rule)
    elif callable(rule.weights):
        yield from ((slice(0, k), weigh(near.distances[:, :k], rule.weights)) for k in ks)
    else:
        weights = weigh(near.distances, rule.weights, rule.temperature)
        for before, k in zip([0, *ks], ks, strict=False):
            voters = slice(before if before <= k else 0, k)
            yield voters, weights[:, voters]


def _weights_with_ties(
    distances: np.ndarray, counts: np.ndarray, ks: Sequence[int], rule: VoteRule
) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows at the k-th distance share the places that the nearer rows leave."""
    ends = counts.cumsum(axis=1)
    begins_tie = np.ones(distances.shape, bool)
    begins_tie[:, 1:] = distances[:, 1:] != distances[:, :-1]
    nearer = np.maximum.accumulate(np.where(begins_tie, ends - counts, 0), axis=1)  # the rows nearer than each voter
    query = np.arange(len(distances))
    if not callable(rule.weights):
        weights = weigh(distances, rule.weights, rule.temperature)
    for k in ks:
        last = (nearer < k).sum(axis=1) - 1
        voters = slice(0, last.max() + 1)
        before = nearer[:, voters]
        taken = nearer[query, last, None]
        tied = ends[query, last, None] - taken
        # A tied row has (k - taken) / tied of a place. Multiplied by `tied`, all are whole numbers, so equal votes
        # come out exactly equal.
        places = counts[:, voters] * np.where(before < taken, tied, (before == taken) * (k - taken))
        if callable(rule.weights):  # It gets the k nearest distances, as it does where ties are left out.
            repeats = np.minimum(ends, k) - np.minimum(ends - counts, k)
            by_place = weigh(distances.ravel().repeat(repeats.ravel()).reshape(-1, k), rule.weights)
            weights = np.take_along_axis(by_place, np.minimum(before, k - 1), axis=1)
        yield voters, at_most_one(places * weights[:, voters])


class _Ballot:
    """The running totals of one output's classes."""

    def __init__(self, labels: np.ndarray, rule: VoteRule) -> None:
        queries, width = labels.shape
        query = np.arange(queries)[:, None]
        self._class_count = int(labels.max()) + 1
        self._factors = None if rule.class_weights is None else rule.class_weights[labels]
        if self._class_count <= width:  # A class's slot is its number.
            self._cells = labels * queries + query
            self._classes = np.broadcast_to(np.arange(self._class_count)[:, None], (self._class_count, queries))
        else:  # It is the place of its nearest member.
            self._cells = _first_places(labels) * queries + query
            self._classes = np.ascontiguousarray(labels.T)
        self._totals = np.zeros(self._classes.shape)
        self._sums = np.zeros(queries)
        # Of tied classes, that with the lowest rank wins. A rank, divided by the number of classes, leaves the class.
        ranks = self._classes
        if rule.ties == "nearest":
            first_places = np.full(self._classes.size, width)
            np.minimum.at(first_places, self._cells.ravel(), np.tile(np.arange(width), queries))
            ranks = first_places.reshape(self._classes.shape) * self._class_count + self._classes
        self._ranks = ranks.astype(np.min_scalar_type((width + 1) * self._class_count), order="C")

    def count(self, voters: slice, weights: np.ndarray) -> Vote:
        if not voters.start:
            self._totals[:] = self._sums[:] = 0
        if self._factors is not None:
            weights = weights * self._factors[:, voters]
        np.add.at(self._totals.reshape(-1), self._cells[:, voters].ravel(), weights.ravel())
        _add_rows(self._sums, weights)
        shares = self._totals / self._sums
        confidence = shares.max(axis=0)
        # The ranks are unsigned, so -1 has every bit set, and puts a class with a smaller share after all others.
        last_if_beaten = np.negative(shares != confidence, dtype=self._ranks.dtype)
        best = (self._ranks | last_if_beaten).min(axis=0)
        return Vote(self._classes, shares, (best % self._class_count).astype(np.int64), confidence)


def _add_rows(sums: np.ndarray, terms: np.ndarray) -> None:
    np.add.at(sums, np.arange(len(sums)).repeat(terms.shape[1]), terms.ravel())


def _first_places(labels: np.ndarray) -> np.ndarray:
    """For each neighbour, the place of the nearest one of its class."""
    order = np.argsort(labels, axis=1, kind="stable")
    begins_class = np.diff(np.take_along_axis(labels, order, axis=1), prepend=-1) != 0
    places = np.empty_like(order)
    np.put_along_axis(places, order, order[begins_class][np.cumsum(begins_class) - 1].reshape(labels.shape), axis=1)
    return places
