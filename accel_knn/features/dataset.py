"""Labelled rows, before any cleaning is fitted to them."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..files.notes import Notes, quoted
from ..files.table import Table
from ..files.vector_cells import stores_vectors
from .columns import without_marks
from .levels import Levels
from .options import ColumnOptions
from .schema import Schema
from .stray_rows import refuse_second_header, without_totals
from .target import Target


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    target: Target
    values: np.ndarray  # as `Schema.values` gives them
    labels: np.ndarray  # int64 class codes, or float64 quantities
    table: Table  # the cells as the file has them
    positions: np.ndarray  # each row's position in `table`

    @classmethod
    def of(cls, table: Table, notes: Notes, options: ColumnOptions) -> "Dataset":
        """Decide what the table's columns are, and read its labelled rows."""
        if len(table.names) == 1:
            raise ValueError(f"{table.source} has one column, {quoted(*table.names)}. If not, pass --delimiter.")
        if options.target is not None:
            name = table.resolve(options.target)
        elif table.label_name is not None:
            name = table.label_name
        else:
            identifier = None if options.id is None else table.resolve(options.id)
            name = table.names[-2 if table.names[-1] == identifier else -1]
            notes.say(f"The target is the last column, {quoted(name)} (--target chooses another).")
        refuse_second_header(table)
        table = without_totals(table, notes)
        unmarked = without_marks(table, options.missing)
        target = Target.infer(unmarked, name, options, notes)
        schema = Schema.infer(unmarked, name, options, notes)
        return cls._labelled(table, schema, target, notes)._without_unused_levels()

    def like(self, table: Table, notes: Notes, options: ColumnOptions) -> "Dataset":
        """Another table's rows, read as these were."""
        table = without_totals(self.schema.named(table), notes)
        if self.target.name not in table:
            raise ValueError(f"{table.source} lacks the target column {quoted(self.target.name)}.")
        target = self.target.with_classes_of(without_marks(table, options.missing), options, notes)
        return self._labelled(table, self.schema, target, notes)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classifies(self) -> bool:
        return self.target.levels is not None

    @property
    def source(self) -> str:
        return self.table.source

    @property
    def lines(self) -> np.ndarray:
        return self.table.lines[self.positions]

    def line(self, row: int) -> int:
        return int(self.table.lines[self.positions[row]])

    def file(self, row: int) -> str:
        """The row's file, or nothing if there is only one."""
        return self.table.file(self.positions[row]) if self.table.files else ""

    def cell(self, row: int, name: str) -> str:
        """A cell as the file has it. A test file may lack a column that is no feature, which reads as blank."""
        cell = self.table.stored(name)[int(self.positions[row])] if name in self.table else None
        if cell is None or not cell.is_valid:
            return ""
        return str(cell.as_py()) if stores_vectors(cell.type) else cell.cast(pa.string()).as_py()

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(self, values=self.values[rows], labels=self.labels[rows], positions=self.positions[rows])

    @classmethod
    def _labelled(cls, table: Table, schema: Schema, target: Target, notes: Notes) -> "Dataset":
        labels = target.values(without_marks(table, schema.missing))
        unlabelled = np.isnan(labels)
        if unlabelled.all():
            raise ValueError(f"{table.source} has no row with a value for the target {quoted(target.name)}.")
        if unlabelled.any():
            table.report(notes, "Rows without a label, left out", unlabelled)
            table = table.take(np.flatnonzero(~unlabelled))
            labels = labels[~unlabelled]
        labels = labels.astype(np.int64) if target.levels else labels
        return cls(schema, target, schema.values(table, notes), labels, table, np.arange(len(table)))

    def _without_unused_levels(self) -> "Dataset":
        """A category that only unlabelled rows have is one that training has not seen."""
        features = list(self.schema.features)
        values = self.values.copy()
        for place, span in enumerate(self.schema.spans):
            if (levels := features[place].levels) is not None:
                codes = values[:, span.start]
                filled = codes >= 0
                used, codes[filled] = np.unique(codes[filled].astype(np.int64), return_inverse=True)
                kept = Levels([levels.keys[n] for n in used], [levels.names[n] for n in used], levels.matching)
                features[place] = replace(features[place], levels=kept)
        return replace(self, schema=replace(self.schema, features=features), values=values)
