"""A table's cleaning and an estimator as one thing, which can be saved and predicts from named columns."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .corpus import storage
from .estimators import KNeighborsClassifier, KNeighborsRegressor
from .estimators.answers import Answers, answers_at
from .features import version1
from .features.cleaning import Cleaning, Scale
from .features.columns import Feature
from .features.dataset import Dataset
from .features.levels import Levels, Matching
from .features.options import DateOrder, LearningTask
from .features.roles import Role
from .features.schema import Schema
from .features.target import Target
from .files.columnar import frame_table
from .files.notes import Notes
from .neighbors import Neighbors
from .runtime.atomic import PathLike
from .runtime.cached import cached_property
from .runtime.floats import default_float_flags
from .runtime.memory import spans

NUMBERS_PER_MODEL_BATCH = 2**21  # coordinates, neighbours and probabilities that are held at once

FILE_KIND = storage.Kind("model", 2)
_JSON_PARTS = ("schema", "target", "settings", "cleaning")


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


class Machine(NamedTuple):
    """Where searches run, which never changes an answer."""

    backend: str = "auto"
    n_jobs: int | None = None


@default_float_flags
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model that `accel-knn fit` saved: the training rows, their labels, and how a table's cells are cleaned.

    Open one with `Model.load`. Its methods take a *frame*, which is a pandas, Polars or Arrow table, or a dict of
    columns. Columns are matched by name, and cells are read as the training file's were.

    Examples
    --------
    >>> import pathlib, subprocess, sys
    >>> import accel_knn as ak
    >>> _ = pathlib.Path("pets.csv").write_text("kg,pet\\n3.5,cat\\n4.2,cat\\n21.0,dog\\n30.5,dog\\n")
    >>> fit = [sys.executable, "-m", "accel_knn", "fit", "pets.csv", "-k", "3", "-o", "pets.model"]
    >>> _ = subprocess.run(fit, check=True, capture_output=True)
    >>> model = ak.Model.load("pets.model")
    >>> model.predict({"kg": [4.0, 25.0]}).tolist()
    ['cat', 'dog']
    >>> model.predict_proba({"kg": [4.0]}).round(2).tolist()
    [[0.67, 0.33]]
    """

    schema: Schema
    target: Target
    settings: Settings
    cleaning: Cleaning
    rows: np.ndarray  # as `Cleaning.scaled` gives them
    labels: np.ndarray  # class codes, or quantities
    lines: np.ndarray  # where each row stood in the training file
    machine: Machine

    @classmethod
    def load(cls, path: PathLike, *, backend: str = "auto", n_jobs: int | None = None) -> "Model":
        """Open a saved model. No code in the file is run.

        Parameters
        ----------
        path : str or path-like
            A file that `accel-knn fit` wrote, in this release or an earlier one.
        backend : {"auto", "numpy", "numba", "cupy"}, default="auto"
            Where searches run. All give the same answers.
        n_jobs : int, optional
            The number of threads. By default, one for each core.

        Returns
        -------
        Model

        Raises
        ------
        ValueError
            If the file is damaged, is no model, or comes from a newer release.
        """
        header, rows, extras = storage.load(path, FILE_KIND)
        try:
            parts = {name: json.loads(header[name]) for name in _JSON_PARTS}
            if header["version"] == "1":
                parts, rows = version1.upgraded(parts, rows)
            return cls(*_from_json(**parts), rows, extras["labels"], extras["lines"], Machine(backend, n_jobs))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: it does not describe a model ({error}).") from None

    def predict(self, frame: Any) -> np.ndarray:
        """Predict a class or a quantity for each row.

        Parameters
        ----------
        frame : data frame or dict of columns
            It must have every feature. Unseen categories and unreadable cells give a warning with their count.

        Returns
        -------
        ndarray of shape (rows,)
            Entries of `classes`, or float64 quantities.
        """
        return self.decoded(np.concatenate([answers.predicted for answers in self._answer_frame(frame)]))

    def predict_with_confidence(self, frame: Any) -> tuple[np.ndarray, np.ndarray]:
        """Predict each row's class, and tell how clear the vote was.

        Parameters
        ----------
        frame : data frame or dict of columns
            As for `predict`.

        Returns
        -------
        classes : ndarray of shape (rows,)
            What `predict` gives.
        confidence : ndarray of shape (rows,)
            The winning class's share of the vote.
        """
        self._need_classes()
        batches = [(answers.predicted, answers.confidence) for answers in self._answer_frame(frame)]
        predicted, confidence = map(np.concatenate, zip(*batches, strict=True))
        return self.decoded(predicted), confidence

    def predict_proba(self, frame: Any) -> np.ndarray:
        """Give each class's share of each row's vote.

        Parameters
        ----------
        frame : data frame or dict of columns
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns are in the order of `classes`.
        """
        self._need_classes()
        return np.concatenate([self.probabilities(answers) for answers in self._answer_frame(frame)])

    @property
    def classes(self) -> np.ndarray:
        """The classes: integers, floats or booleans if all are written as such, and otherwise text.

        It is empty for a model that predicts quantities.
        """
        return self.target.classes

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which `Model.load` opens.

        Parameters
        ----------
        path : str or path-like
            Any file that is there stays whole until the new one is complete.
        """
        header = {name: json.dumps(asdict(getattr(self, name))) for name in _JSON_PARTS}
        storage.save(path, FILE_KIND, storage.Contents(header, self.rows, {"labels": self.labels, "lines": self.lines}))

    def __repr__(self) -> str:
        shape = f"{len(self.rows):,} rows, {len(self.schema.features):,} features"
        return f"Model({self.target.task} of {self.target.name!r}, {shape}, k={self.settings.k})"

    # The methods below serve the command, which works with values from `Schema.values` and with class codes.

    @classmethod
    def fit(cls, data: Dataset, settings: Settings, machine: Machine) -> "Model":
        """Learn the cleaning from these training rows, and keep them."""
        if settings.k > len(data):
            raise ValueError(f"k is {settings.k}, more than the {len(data)} training rows.")
        cleaning = Cleaning.fit(data.values, data.schema, settings.scale, settings.column_weights)
        rows = cleaning.scaled(data.values)
        return cls(data.schema, data.target, settings, cleaning, rows, data.labels, data.lines, machine)

    @cached_property
    def estimator(self) -> KNeighborsClassifier | KNeighborsRegressor:
        """The estimator, fitted to the rows' coordinates and `labels`."""
        settings = self.settings
        kind = KNeighborsClassifier if self.target.levels else KNeighborsRegressor
        # In the command, as in the search functions, "hamming" always counts bits.
        metric = "bit_hamming" if settings.metric == "hamming" else settings.metric
        p = 2 if settings.p is None else settings.p
        estimator = kind(settings.k, weights=settings.weights, metric=metric, p=p, **self.machine._asdict())
        with warnings.catch_warnings():
            # scikit-learn suspects that many classes are really quantities. `Target` has already decided that.
            warnings.filterwarnings("ignore", "The number of unique classes")
            return estimator.fit(self._coordinates(self.rows), self.labels)

    def neighbors(self, values: np.ndarray) -> Iterator[tuple[slice, Neighbors]]:
        """The nearest training rows, in at least one batch. Only one batch has its one-hot columns at a time."""
        per_row = self.cleaning.width + 4 * self.settings.k + len(self.target.names)
        for batch in spans(len(values), NUMBERS_PER_MODEL_BATCH // per_row) or [slice(0, 0)]:
            yield batch, self.estimator.kneighbors(self._coordinates(self.cleaning.scaled(values[batch])))

    def answer(self, values: np.ndarray) -> Iterator[tuple[slice, Answers]]:
        """Each batch of the rows, and the estimator's answers for it."""
        settings = self.settings
        for batch, found in self.neighbors(values):
            yield batch, next(answers_at(self.estimator, found, [settings.k], settings.weights, settings.balanced))

    def probabilities(self, answers: Answers) -> np.ndarray:
        """A column for every class of the target, even one that a fold's training rows lack."""
        shares = np.zeros((len(answers.predicted), len(self.target.names)))
        (shares[:, answers.estimator.classes_],) = answers.probabilities()
        return shares

    def decoded(self, labels: np.ndarray) -> np.ndarray:
        """The classes that these codes stand for. Quantities stay as they are."""
        return self.classes[labels] if self.target.levels else labels

    def _coordinates(self, scaled: np.ndarray) -> np.ndarray:
        rows = self.cleaning.one_hot(scaled)
        # Scaling can put a row at the origin, which has no direction. It gets one at right angles to every other.
        return np.column_stack([rows, ~rows.any(axis=1)]) if self.settings.metric == "cosine" else rows

    def _answer_frame(self, frame: Any) -> Iterator[Answers]:
        notes = Notes()
        values = self.schema.values(self.schema.named(frame_table(frame)), notes)
        for note in notes:
            warnings.warn(note, stacklevel=4)
        return (answers for _, answers in self.answer(values))

    def _need_classes(self) -> None:
        if not self.target.levels:
            raise ValueError("This model predicts quantities, which have no confidence or probabilities.")


def _from_json(schema: Any, target: Any, settings: Any, cleaning: Any) -> tuple[Schema, Target, Settings, Cleaning]:
    def levels(part: Any) -> Levels | None:
        return part and Levels(part["keys"], part["names"], Matching(part["matching"]))

    def feature(part: Any) -> Feature:
        plain = Feature(**part)
        order = plain.date_order and DateOrder(plain.date_order)
        return replace(plain, role=Role(plain.role), levels=levels(plain.levels), date_order=order)

    features = [feature(part) for part in schema["features"]]
    ignored = {name: Role(role) for name, role in schema["ignored"].items()}
    return (
        Schema(**schema | {"features": features, "ignored": ignored}),
        Target(**target | {"task": LearningTask(target["task"]), "levels": levels(target["levels"])}),
        Settings(**settings | {"scale": Scale(settings["scale"])}),
        Cleaning(**cleaning),
    )
