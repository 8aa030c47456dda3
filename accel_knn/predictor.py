"""Cleaned training rows and the way they vote. Cross-validation tries many of these, and a `Model` is the one kept."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from .features.cleaning import Cleaning, Scale
from .features.dataset import Dataset
from .features.row_search import RowSearch
from .features.target import Target
from .neighbors import Neighbors
from .runtime.cached import cached_property
from .runtime.floats import default_float_flags
from .runtime.memory import COPIED_BYTES, MB, allocate_result, spans
from .voting.neighborhoods import NEIGHBOURS_PER_VOTE, Neighborhood, Voters, first_copies
from .voting.votes import VoteRule, class_votes, weighted_means


@dataclass(frozen=True)
class Settings:
    """Everything about a model that is chosen, by the user or by cross-validation."""

    k: int = 5
    metric: str = "euclidean"
    p: float | None = None
    weights: str = "uniform"  # of the votes
    balanced: bool = False  # whether a vote is divided by the size of its class
    scale: Scale = Scale.MINMAX
    column_weights: list[float] | None = None  # one for each feature; None if all count the same
    temperature: float = 1.0
    include_ties: bool = False  # as in models that were saved before it existed


class Machine(NamedTuple):
    """Where searches run, which never changes an answer."""

    backend: str = "auto"
    n_jobs: int | None = None


class Answers(NamedTuple):
    """A row for each query. What was not asked for has no columns."""

    predicted: np.ndarray  # class codes, or quantities
    confidence: np.ndarray  # 1 for quantities
    probabilities: np.ndarray
    neighbors: Neighbors  # the k nearest training rows; of equally far ones, the first


@default_float_flags
@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """Its methods take values as `Schema.values` gives them, and know classes by their codes."""

    target: Target
    settings: Settings
    cleaning: Cleaning
    rows: np.ndarray  # as `Cleaning.scaled` gives them
    labels: np.ndarray  # class codes, or quantities
    machine: Machine

    def answer(self, values: np.ndarray, *, probabilities: bool = False, neighbors: bool = False) -> Answers:
        settings = self.settings
        count = len(values)
        way_out = "Pass fewer rows at a time."
        (shares,) = allocate_result((count, len(self.target.names) * probabilities), np.float64, way_out=way_out)
        distance_type = np.int64 if "hamming" in settings.metric else np.float64
        nearest = Neighbors(*allocate_result((count, settings.k * neighbors), distance_type, np.int64, way_out=way_out))
        answers = Answers(np.empty(count, self.labels.dtype), np.ones(count), shares, nearest)
        rule = self.rule(settings.weights, settings.balanced)
        for queries, near in self.neighborhoods(values, nearest if neighbors else None):
            if self.target.levels is None:
                answers.predicted[queries] = next(weighted_means(near, [near.k], rule))[:, 0]
                continue
            (vote,) = next(class_votes(near, [near.k], rule))
            answers.predicted[queries] = vote.winners
            answers.confidence[queries] = vote.confidence
            if probabilities:
                vote.fill_probabilities(shares, queries)
        return answers

    def rule(self, weights: str, balanced: bool) -> VoteRule:
        class_weights = None
        if balanced:  # All the rows of a class together then weigh as much as those of the smallest.
            sizes = np.bincount(self.labels)
            class_weights = sizes[sizes > 0].min() / np.maximum(sizes, 1)
        return VoteRule(weights, self.settings.temperature, class_weights=class_weights)

    def neighborhoods(
        self, values: np.ndarray, nearest: Neighbors | None = None
    ) -> Iterator[tuple[np.ndarray, Neighborhood]]:
        """The numbers of some queries at a time, in no order, and their voters. It also fills `nearest`, if given."""
        k = self.settings.k
        voters = self._voters

        def search_rows(queries: np.ndarray, width: int) -> Neighbors:
            found = self._row_search.nearest(self.cleaning.scaled(values[queries]), width)
            if nearest is not None:
                nearest.distances[queries], nearest.indices[queries] = (part[:, :k] for part in found)
            return found

        def search_voters(queries: np.ndarray, width: int) -> Neighbors:
            return self._voter_search.nearest(self.cleaning.scaled(values[queries]), width)

        for span in spans(len(values), min(NEIGHBOURS_PER_VOTE // (k + 1), COPIED_BYTES // (8 * values.shape[1]))):
            queries = np.arange(span.start, span.stop)
            if not self.settings.include_ties:
                yield queries, Neighborhood.of(search_rows(queries, k), voters.targets)
                continue
            if voters.are_merged and nearest is not None:
                search_rows(queries, k)
            yield from voters.neighborhoods(queries, search_voters if voters.are_merged else search_rows, k)

    @cached_property
    def _voters(self) -> Voters:
        step = MB // self.rows[0].nbytes
        copies = first_copies(self.rows.__getitem__, len(self.rows), step) if self.settings.include_ties else None
        return Voters.of(self.labels[None], copies)

    @cached_property
    def _row_search(self) -> RowSearch:
        return self._search_of(self.rows)

    @cached_property
    def _voter_search(self) -> RowSearch:
        return self._search_of(self.rows[self._voters.rows])

    def _search_of(self, rows: np.ndarray) -> RowSearch:
        return RowSearch(rows, self.cleaning, self.settings.metric, self.settings.p, **self.machine._asdict())

    def __getstate__(self) -> dict[str, Any]:
        """Without the indexes, which a Dask worker makes sooner than it could fetch them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def trained(data: Dataset, settings: Settings, machine: Machine) -> Predictor:
    """Learn the cleaning from these rows, and keep them."""
    if settings.k > len(data):
        raise ValueError(f"k is {settings.k}, more than the {len(data)} training rows.")
    cleaning = Cleaning.fit(data.values, data.schema, settings.scale, settings.column_weights)
    return Predictor(data.target, settings, cleaning, cleaning.scaled(data.values), data.labels, machine)
