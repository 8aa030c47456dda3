"""`Model`: a predictor that reads named columns, and can be saved."""

import json
import sys
import traceback
import warnings
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .corpus import storage
from .evaluation.options import FitOptions
from .evaluation.plan import Plan
from .features import version1
from .features.cleaning import Cleaning, Scale
from .features.columns import Feature
from .features.dataset import Dataset
from .features.levels import Levels, Matching
from .features.options import ColumnOptions, DateOrder, LearningTask
from .features.roles import Role
from .features.schema import Schema
from .features.target import Target
from .files.columnar import frame_table
from .files.notes import Notes, quoted
from .files.table import Table
from .predictor import Answers, Machine, Predictor, Settings, trained
from .runtime.atomic import PathLike
from .runtime.floats import default_float_flags
from .runtime.loading import load

if TYPE_CHECKING:  # Choosing and scoring need scikit-learn, so they are loaded on first use. Predicting does not.
    from .evaluation.selection import Selection
    from .evaluation.trial import Trial

FILE_KIND = storage.Kind("model", 3)
_JSON_PARTS = ("schema", "target", "settings", "cleaning")


@default_float_flags
@dataclass(frozen=True, eq=False, repr=False)
class Model(Predictor):
    """The training rows of a table, their labels, and how its cells are cleaned. The command's models are these.

    Make one with `Model.fit` or `Model.load`. Its methods take a *frame*, which is a pandas, Polars or Arrow table, or
    a dict of columns. Columns are matched by name, and cells are read as the training table's were.

    Examples
    --------
    >>> import accel_knn as ak
    >>> pets = {"kg": [3.5, 4.2, 21.0, 30.5], "pet": ["cat", "cat", "dog", "dog"]}
    >>> ak.Model.fit(pets, target="pet", k=3).save("pets.model")
    >>> model = ak.Model.load("pets.model")
    >>> model.predict({"kg": [4.0, 25.0]}).tolist()
    ['cat', 'dog']
    >>> model.predict_proba({"kg": [4.0]}).round(2).tolist()
    [[0.67, 0.33]]
    >>> model.evaluate({"kg": [5.0, 9.0], "pet": ["cat", "dog"]})["accuracy"]
    0.5
    """

    schema: Schema
    origins: Table  # where each training row stood, and its id if the schema has one

    @classmethod
    def fit(cls, frame: Any, **options: Any) -> "Model":
        """Choose the settings by cross-validation, unless they are given, and keep the rows, as `accel-knn fit` does.

        Parameters
        ----------
        frame : data frame or dict of columns
            What is left out of it or mended gives a warning.
        **options
            The command's, with underscores: `target`, `id`, `drop`, `k`, `column_weights` and so on. Where the command
            takes several values, pass a list or a range. `n_jobs` is another name for `jobs`.

        Returns
        -------
        Model
        """
        given = FitOptions(**{"jobs" if name == "n_jobs" else name: value for name, value in options.items()})
        plan = given.plan()
        notes = Notes()
        rows = Dataset.of(frame_table(frame), notes, given.columns())
        model, chosen = cls.chosen_for(rows, plan)
        for name, role in rows.schema.ignored.items():
            if role != Role.DROPPED and name != rows.schema.id:
                notes.say(f"{quoted(name)} is left out ({role}). Name it in id, drop or keep.")
        if chosen.beats_baseline is False:
            notes.say(load("accel_knn.evaluation.wording").NO_BETTER)
        _warn_caller(notes)
        return model

    @classmethod
    def load(cls, path: PathLike, *, backend: str = "auto", n_jobs: int | None = None) -> "Model":
        """Open a saved model. No code in the file is run.

        Parameters
        ----------
        path : str or path-like
            A file that `save` or `accel-knn fit` wrote, in this release or an earlier one.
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
            schema, target, settings, cleaning = _from_json(**parts)
            machine = Machine(backend, n_jobs)
            return cls(
                target, settings, cleaning, rows, extras["labels"], machine, schema, _origins(header, extras, schema)
            )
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

    def evaluate(self, frame: Any) -> dict[str, Any]:
        """Score the model on rows whose labels are known.

        Parameters
        ----------
        frame : data frame or dict of columns
            It must have every feature, and the target.

        Returns
        -------
        dict
            What `accel-knn evaluate --model --json` prints. The line of a mistake is its position in `frame`.
        """
        notes = Notes()
        trial = self.trial_on(frame_table(frame), notes, ColumnOptions(), Plan([self.settings.k]))
        summary = load("accel_knn.evaluation.summary").summarise(trial)
        return load("accel_knn.evaluation.wording").as_json(summary, notes)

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
        origins = self.origins
        header["origins"] = json.dumps({"unit": origins.unit, "files": origins.files})
        extras = {"labels": self.labels, "lines": origins.lines}
        if origins.file_of_row is not None:
            extras["file_of_row"] = origins.file_of_row
        if origins.columns:
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, pa.schema({"id": origins.columns[0].type})) as writer:
                writer.write(pa.record_batch(origins.columns, ["id"]))
            extras["ids"] = np.frombuffer(stream.getvalue(), np.uint8)
        storage.save(path, FILE_KIND, storage.Contents(header, self.rows, extras))

    def __repr__(self) -> str:
        shape = f"{len(self.rows):,} rows, {len(self.schema.features):,} features"
        return f"Model({self.target.task} of {self.target.name!r}, {shape}, k={self.settings.k})"

    # The methods below serve the command too, which reads its tables from files.

    @classmethod
    def chosen_for(cls, data: Dataset, plan: Plan) -> tuple["Model", "Selection"]:
        chosen = load("accel_knn.evaluation.selection").select(data, plan.suited_to(data))
        names = [] if data.schema.id is None else [data.schema.id]
        table = data.table
        ids = [table[name] for name in names]
        origins = Table(
            "The model", names, ids, table.lines, table.unit, files=table.files, file_of_row=table.file_of_row
        )
        predictor = trained(data, chosen.best.settings, plan.machine)
        return cls(**vars(predictor), schema=data.schema, origins=origins.take(data.positions)), chosen

    def trial_on(self, table: Table, notes: Notes, columns: ColumnOptions, plan: Plan) -> "Trial":
        origins = self.origins
        labels = pa.array(self.target.names).take(self.labels) if self.target.levels else pa.array(self.labels)
        cells = replace(origins, names=[*origins.names, self.target.name], columns=[*origins.columns, labels])
        schema = self.schema.with_date_order(columns.dates) if columns.dates else self.schema
        data = Dataset(schema, self.target, self.rows[:, :0], self.labels, cells, np.arange(len(cells)))
        test = data.like(table, notes, replace(columns, missing=schema.missing))
        return load("accel_knn.evaluation.trial").of_saved(self, data, test, plan)

    def decoded(self, labels: np.ndarray) -> np.ndarray:
        """The classes that these codes stand for. Quantities stay as they are."""
        return self.classes[labels] if self.target.levels else labels

    def _answer_frame(self, frame: Any, probabilities: bool = False) -> Answers:
        notes = Notes()
        values = self.schema.values(self.schema.named(frame_table(frame)), notes)
        _warn_caller(notes)
        return self.answer(values, probabilities=probabilities)

    def _need_classes(self) -> None:
        if not self.target.levels:
            raise ValueError("This model predicts quantities, which have no confidence or probabilities.")


def _origins(header: dict[str, str], extras: dict[str, np.ndarray], schema: Schema) -> Table:
    described = json.loads(header.get("origins", "{}"))  # Versions 1 and 2 have only the lines.
    origins = Table("The model", [], [], extras["lines"], file_of_row=extras.get("file_of_row"), **described)
    if schema.id is None:
        return origins
    ids = pa.ipc.open_stream(pa.py_buffer(extras["ids"])).read_next_batch().column(0)
    ids.validate(full=True)
    return replace(origins, names=[schema.id], columns=[ids])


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


def _warn_caller(notes: Notes) -> None:
    """Each warning names the user's line. How far up that is depends on whether PyTorch has wrapped our method."""
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(sys._getframe())
    )
    level = next((level for level, package in enumerate(packages, 1) if package not in ("accel_knn", "torch")), 1)
    for note in notes:
        warnings.warn(note, stacklevel=level)
