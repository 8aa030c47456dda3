"""`Model`: a predictor that reads named columns, and can be saved."""

import json
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from .corpus import storage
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
from .predictor import Answers, Machine, Predictor, Settings
from .runtime.atomic import PathLike
from .runtime.floats import default_float_flags

FILE_KIND = storage.Kind("model", 3)
_JSON_PARTS = ("schema", "target", "settings", "cleaning")


@default_float_flags
@dataclass(frozen=True, eq=False, repr=False)
class Model(Predictor):
    """A model that `accel-knn fit` saved: the training rows, their labels, and how a table's cells are cleaned.

    Open one with `Model.load`. Its methods take a *frame*, which is a pandas, Polars or Arrow table, or a dict of
    columns. Columns are matched by name, and cells are read as the training file's were.
    """

    schema: Schema
    lines: np.ndarray  # where each row stood in the training file

    @classmethod
    def of(cls, data: Dataset, settings: Settings, machine: Machine) -> "Model":
        """Serves the command, which has read the rows and chosen the settings."""
        return cls(**vars(Predictor.train(data, settings, machine)), schema=data.schema, lines=data.lines)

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
            if header["version"] in ("1", "2"):
                parts["settings"]["include_ties"] = False
            schema, target, settings, cleaning = _from_json(**parts)
            machine = Machine(backend, n_jobs)
            return cls(target, settings, cleaning, rows, extras["labels"], machine, schema, extras["lines"])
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
        return self.decoded(self._answer_frame(frame).predicted)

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
        answers = self._answer_frame(frame)
        return self.decoded(answers.predicted), answers.confidence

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
        return self._answer_frame(frame, probabilities=True).probabilities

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

    def decoded(self, labels: np.ndarray) -> np.ndarray:
        """The classes that these codes stand for. Quantities stay as they are."""
        return self.classes[labels] if self.target.levels else labels

    def _answer_frame(self, frame: Any, probabilities: bool = False) -> Answers:
        notes = Notes()
        values = self.schema.values(self.schema.named(frame_table(frame)), notes)
        for note in notes:
            warnings.warn(note, stacklevel=4)
        return self.answer(values, probabilities=probabilities)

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
