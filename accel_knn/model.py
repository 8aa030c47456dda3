"""Cleaning, rows, labels and k as one thing that can be saved, and that predicts from named columns."""

import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .corpus import storage
from .estimators.voting import Ballot, average, weigh
from .features.cleaning import Cleaning, Scale
from .features.dataset import Dataset
from .features.roles import Role
from .features.schema import Feature, Schema
from .features.target import Target, Task
from .files.columnar import frame_table
from .files.notes import Notes
from .index import Index
from .neighbors import Neighbors
from .runtime.atomic import PathLike
from .runtime.cached import cached_property
from .runtime.memory import spans

FILE_KIND = storage.Kind("model", 1)
BATCH_NUMBERS = 2**21  # coordinates, neighbours and probabilities held at once


@dataclass(frozen=True)
class Settings:
    k: int = 5
    metric: str = "euclidean"
    p: float | None = None
    weights: str = "uniform"
    scale: Scale = Scale.MINMAX


class Machine(NamedTuple):
    """Where searches run, which never changes an answer."""

    backend: str = "auto"
    n_jobs: int | None = None


class Answers(NamedTuple):
    predicted: np.ndarray  # class codes, or quantities
    confidence: np.ndarray | None  # the winner's share of the vote
    probabilities: np.ndarray | None
    neighbors: Neighbors


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `accel-knn fit` saves. `Model.load(path).predict(frame)` uses it from Python."""

    schema: Schema
    target: Target
    settings: Settings
    cleaning: Cleaning
    rows: np.ndarray
    labels: np.ndarray
    lines: np.ndarray  # where each row stood in the training file
    machine: Machine

    @classmethod
    def fit(cls, data: Dataset, settings: Settings, machine: Machine) -> "Model":
        if settings.k > len(data):
            raise ValueError(f"k is {settings.k}, more than the {len(data)} training rows.")
        cleaning = Cleaning.fit(data.values, data.schema.features, settings.scale)
        rows = _coordinates(data.values, cleaning, settings)
        return cls(data.schema, data.target, settings, cleaning, rows, data.labels, data.lines, machine)

    def predict(self, frame: Any) -> np.ndarray:
        """A class or a quantity for each row of a pandas, Polars or Arrow table, or of a dict of columns."""
        return self.decoded(np.concatenate([answers.predicted for answers in self._answer_frame(frame)]))

    def predict_with_confidence(self, frame: Any) -> tuple[np.ndarray, np.ndarray]:
        """The classes that `predict` gives, and each one's share of its vote."""
        self._need_classes()
        predicted, confidence = zip(*(answers[:2] for answers in self._answer_frame(frame)), strict=True)
        return self.decoded(np.concatenate(predicted)), np.concatenate(confidence)

    def predict_proba(self, frame: Any) -> np.ndarray:
        """Each class's share of the vote, in the order of `classes`."""
        self._need_classes()
        return np.concatenate([answers.probabilities for answers in self._answer_frame(frame, probabilities=True)])

    @cached_property
    def classes(self) -> np.ndarray:
        """Integers, floats or booleans if all are written as such, and otherwise text. Empty for regression."""
        keys, names = list(self.target.classes), self.target.names
        if all(re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,17})([.,]0+)?", name) for name in names):
            return np.array([int(re.split("[.,]", name)[0]) for name in names], np.int64)
        if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,6})(\.0|\.[0-9]{0,7}[1-9])?", name) for name in names):
            return np.array(list(map(float, names)))
        if keys == ["false", "true"]:
            return np.array([False, True])
        return np.array(names, object)

    def decoded(self, labels: np.ndarray) -> np.ndarray:
        return self.classes[labels] if self.target.classes else labels

    def neighbors(self, values: np.ndarray) -> Iterator[tuple[slice, Neighbors]]:
        """The nearest training rows of rows from `Schema.values`, in at least one batch."""
        per_row = self.rows.shape[1] + 4 * self.settings.k + len(self.target.classes)
        for batch in spans(len(values), BATCH_NUMBERS // per_row) or [slice(0, 0)]:
            yield batch, self._index.search(_coordinates(values[batch], self.cleaning, self.settings), self.settings.k)

    def answer(self, values: np.ndarray, probabilities: bool = False) -> Iterator[tuple[slice, Answers]]:
        for batch, found in self.neighbors(values):
            labels, weights = self.labels[found.indices], weigh(found.distances, self.settings.weights)
            if not self.target.classes:
                yield batch, Answers(average(labels, weights), None, None, found)
                continue
            vote, shares = Ballot(labels).count(weights, "nearest"), None
            if probabilities:
                vote.fill_probabilities(shares := np.empty((len(labels), len(self.target.classes))))
            yield batch, Answers(vote.winners, vote.confidence, shares, found)

    def save(self, path: PathLike) -> None:
        """Any file that was there stays until the new one is whole."""
        parts = {name: asdict(getattr(self, name)) for name in ("schema", "target", "settings", "cleaning")}
        header = {name: json.dumps(part) for name, part in parts.items()}
        storage.save(path, FILE_KIND, storage.Contents(header, self.rows, {"labels": self.labels, "lines": self.lines}))

    @classmethod
    def load(cls, path: PathLike, *, backend: str = "auto", n_jobs: int | None = None) -> "Model":
        header, rows, extras = storage.load(path, FILE_KIND)
        try:
            schema, target = Schema(**json.loads(header["schema"])), Target(**json.loads(header["target"]))
            settings, cleaning = Settings(**json.loads(header["settings"])), Cleaning(**json.loads(header["cleaning"]))
            features = [Feature(*feature) for feature in schema.features]
            schema = replace(schema, features=features, ignored={n: Role(role) for n, role in schema.ignored.items()})
            target, settings = replace(target, task=Task(target.task)), replace(settings, scale=Scale(settings.scale))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: it does not describe a model ({error}).") from None
        machine = Machine(backend, n_jobs)
        return cls(schema, target, settings, cleaning, rows, extras["labels"], extras["lines"], machine)

    def __repr__(self) -> str:
        shape = f"{len(self.rows):,} rows, {len(self.schema.features):,} features"
        return f"Model({self.target.task} of {self.target.name!r}, {shape}, k={self.settings.k})"

    @cached_property
    def _index(self) -> Index:
        backend, n_jobs = self.machine
        metric, p = self.settings.metric, self.settings.p
        return Index(self.rows, metric=metric, p=p, backend=backend, copy=False, n_jobs=n_jobs)

    def _answer_frame(self, frame: Any, probabilities: bool = False) -> Iterator[Answers]:
        notes = Notes()
        values = self.schema.values(self.schema.named(frame_table(frame)), notes)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return (answers for _, answers in self.answer(values, probabilities))

    def _need_classes(self) -> None:
        if not self.target.classes:
            raise ValueError("This model predicts quantities, which have no confidence or probabilities.")


def _coordinates(values: np.ndarray, cleaning: Cleaning, settings: Settings) -> np.ndarray:
    rows = cleaning.apply(values)
    # Scaling can put a row at the origin, which has no direction. It gets one at right angles to every other.
    return np.column_stack([rows, ~rows.any(axis=1)]) if settings.metric == "cosine" else rows
