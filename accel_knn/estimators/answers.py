"""What a fitted classifier or regressor answers at each of several k, from neighbours that were found once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from ..neighbors import Neighbors
from ..voting.weights import Vote, Weights, weigh


class Answers(NamedTuple):
    """For some queries and one k. The arrays have the shapes that the estimator's own methods give."""

    estimator: Any
    neighbors: Neighbors
    predicted: np.ndarray
    votes: list[Vote]  # one for each output of a classifier

    @property
    def confidence(self) -> np.ndarray:
        return self.estimator._shaped(np.stack([vote.confidence for vote in self.votes], axis=1))

    def probabilities(self) -> list[np.ndarray]:
        """For each output, each class's share of the vote."""
        shares = self.estimator._empty_probabilities(len(self.predicted))
        for vote, out in zip(self.votes, shares, strict=True):
            vote.fill_probabilities(out)
        return shares

    def share_of(self, classes: np.ndarray | int) -> np.ndarray:
        """The share of each query's vote that went to the given class, for a classifier with one output."""
        (vote,) = self.votes
        return (vote.shares * (self.estimator.classes_[vote.labels] == np.reshape(classes, (-1, 1)))).sum(axis=1)


def answers_at(
    estimator: Any, found: Neighbors, ks: Sequence[int], weights: Weights, balanced: bool = False
) -> Iterator[Answers]:
    """`found` holds at least max(ks) neighbours. If `balanced`, a vote is divided by the size of its class."""
    ballots = estimator._ballots(found) if is_classifier(estimator) else []
    discounts = [_discounts(labels)[labels[found.indices]] for labels in estimator._labels] if balanced else []
    for k in ks:
        nearest = Neighbors(found.distances[:, :k], found.indices[:, :k])
        each_weight = weigh(nearest.distances, weights)
        votes = [
            ballot.count(each_weight * discounts[output][:, :k] if balanced else each_weight, estimator.ties)
            for output, ballot in enumerate(ballots)
        ]
        predicted = estimator._winners(votes) if votes else estimator._averages(nearest.indices, each_weight)
        yield Answers(estimator, nearest, estimator._shaped(predicted), votes)


def _discounts(labels: np.ndarray) -> np.ndarray:
    """For each class, the factor that gives all its rows together the weight of the smallest class."""
    sizes = np.bincount(labels)
    return sizes.min() / sizes
