"""Labelled rows, before any cleaning is fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..files.notes import Notes, quoted
from ..files.reading import without_totals
from ..files.table import Table
from .schema import Feature, Schema
from .target import Target, Task


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    target: Target
    values: np.ndarray  # as `Schema.values` gives them
    labels: np.ndarray  # int64 class codes, or float64 quantities
    lines: np.ndarray
    source: str
    unit: str

    @classmethod
    def of(
        cls,
        table: Table,
        notes: Notes,
        target: str | None = None,
        task: Task | None = None,
        drop: Sequence[str] = (),
        keep: Sequence[str] = (),
    ) -> "Dataset":
        if len(table.names) == 1:
            raise ValueError(f"{table.source} has one column, {quoted(*table.names)}. If not, pass --delimiter.")
        name = table.names[-1] if target is None else table.resolve(target)
        if target is None:
            notes.say(f"The target is the last column, {quoted(name)} (--target chooses another).")
        table = without_totals(table, notes)
        described = Target.infer(table, name, task, notes)
        schema = Schema.infer(table, name, table.resolve_all(drop), table.resolve_all(keep), notes)
        return cls._labelled(table, schema, described, notes)._without_unused_levels()

    def like(self, table: Table, notes: Notes) -> "Dataset":
        """Another table's rows, read as these were."""
        table = without_totals(self.schema.named(table), notes)
        if self.target.name not in table:
            raise ValueError(f"{table.source} lacks the target column {quoted(self.target.name)}.")
        return self._labelled(table, self.schema, self.target.with_classes_of(table, notes), notes)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classifies(self) -> bool:
        return self.target.task == Task.CLASSIFICATION

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(self, values=self.values[rows], labels=self.labels[rows], lines=self.lines[rows])

    @classmethod
    def _labelled(cls, table: Table, schema: Schema, target: Target, notes: Notes) -> "Dataset":
        labels = target.values(table)
        unlabelled = np.isnan(labels)
        if unlabelled.all():
            raise ValueError(f"{table.source} has no row with a value for the target {quoted(target.name)}.")
        if unlabelled.any():
            notes.count("Rows without a label, left out", table.lines[unlabelled], table.unit)
            table, labels = table.take(np.flatnonzero(~unlabelled)), labels[~unlabelled]
        labels = labels.astype(np.int64) if target.classes else labels
        return cls(schema, target, schema.values(table, notes), labels, table.lines, table.source, table.unit)

    def _without_unused_levels(self) -> "Dataset":
        """A category of unlabelled rows alone is one that training has not seen."""
        features, values = list(self.schema.features), self.values.copy()
        for place, (name, levels) in enumerate(features):
            if levels is not None:
                filled = ~np.isnan(values[:, place])
                used, values[filled, place] = np.unique(values[filled, place], return_inverse=True)
                features[place] = Feature(name, [levels[int(code)] for code in used])
        return replace(self, schema=replace(self.schema, features=features), values=values)
