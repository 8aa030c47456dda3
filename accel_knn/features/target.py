"""The column to predict: which it is, whether it holds classes or quantities, and its values."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from ..files.cells import NO_NUMBER, read_number, spellings, tidy
from ..files.notes import Notes, quoted
from ..files.table import Table
from ..runtime.cached import cached_property
from .roles import holds_numbers

MAX_CLASSES = 1_000
_MOST_NUMBERED_CLASSES = 20
_SCIENTIFIC = re.compile(r"-?\d\.\d+e[+-]\d\d")  # NumPy's savetxt writes even class numbers so


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    reason: str  # for the task
    classes: dict[str, str]  # each one's key and name, in the order of their codes

    @classmethod
    def infer(cls, table: Table, name: str, task: Task | None, notes: Notes) -> "Target":
        numbers = table.numbers(name)
        numeric = holds_numbers(table, name, numbers)
        distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
        if task:
            reason = "as asked"
        elif not numeric:
            task, reason = Task.CLASSIFICATION, "the target holds text"
        else:
            _refuse_words(table, name, numbers.is_word)
            whole = bool((distinct == np.rint(distinct)).all())
            few = len(distinct) <= 2 or (whole and len(distinct) <= min(_MOST_NUMBERED_CLASSES, len(table) / 2))
            task = Task.CLASSIFICATION if few else Task.REGRESSION
            reason = f"the target holds {len(distinct):,} distinct {'whole ' * whole}numbers"
        target = cls(name, task, reason, {})
        if task == Task.REGRESSION:
            return target
        target = target.with_classes_of(table, notes)
        if len(target.classes) < 2:
            held = f"only the class {quoted(*target.classes.values())}" if target.classes else "no labels"
            raise ValueError(f"The target {quoted(name)} has {held}. Choose another with --target.")
        if len(target.classes) > max(_MOST_NUMBERED_CLASSES, 0.9 * len(table)):
            raise ValueError(f"The target {quoted(name)} differs in nearly every row. Choose another with --target.")
        return target

    def with_classes_of(self, table: Table, notes: Notes) -> "Target":
        """The table's classes are added after those already known, whose codes stay."""
        if self.task == Task.REGRESSION:
            return self
        found = table.categories(self.name)
        spelt = zip(found.keys, found.names, strict=True)
        new = [(key, key if _SCIENTIFIC.fullmatch(name) else name) for key, name in spelt if key not in self.classes]
        if len(self.classes) + len(new) > MAX_CLASSES:
            raise ValueError(
                f"The target {quoted(self.name)} has {len(self.classes) + len(new):,} classes; the limit is "
                f"{MAX_CLASSES:,}. Choose another with --target, or pass --task regression."
            )
        if all(read_number(key) is not None for key in [*self.classes, *found.keys]):
            new = sorted((pair for pair in new if pair[0] not in NO_NUMBER), key=lambda pair: read_number(pair[0]) or 0)
        texts, places = spellings(table[self.name])
        usual = {*found.names}
        respelt = np.array([tidy(text) not in usual for text in texts])[places] & (found.codes >= 0)
        notes.count("Labels read as another spelling of their class", table.lines[respelt], table.unit)
        return replace(self, classes=self.classes | dict(new))

    @cached_property
    def names(self) -> list[str]:
        return list(self.classes.values())

    def shown(self, label: float) -> str | float:
        return self.names[int(label)] if self.classes else float(label)

    def values(self, table: Table) -> np.ndarray:
        """Quantities or class codes, and NaN where a row has no label."""
        if self.task == Task.REGRESSION:
            numbers = table.numbers(self.name)
            _refuse_words(table, self.name, numbers.is_word)
            return numbers.values
        found, code_of = table.categories(self.name), {key: code for code, key in enumerate(self.classes)}
        return np.array([*(code_of.get(key, np.nan) for key in found.keys), np.nan])[found.codes]


def _refuse_words(table: Table, name: str, is_word: np.ndarray) -> None:
    for row in np.flatnonzero(is_word)[:1]:
        raise ValueError(
            f"{table.place(row)}: the target {quoted(name)} holds {quoted(table[name][int(row)])}, which is no number. "
            "Correct it, or pass --task classification if it is a class."
        )
