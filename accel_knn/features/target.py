"""The column to predict: whether it holds classes or quantities, and its values."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ..files.cells import spellings, tidy
from ..files.notes import Notes, listing, quoted
from ..files.table import Table
from ..runtime.cached import cached_property
from . import version1
from .columns import reason_for_codes
from .levels import UNSEEN, Levels, Matching, could_be_code_among
from .options import ColumnOptions, LearningTask
from .roles import holds_numbers, is_stored_as_text
from .units import Unit, find_unit, read_amounts, unit_of_numbers

MAX_CLASSES = 1_000
_MAX_NUMBERED_CLASSES = 20
_NUMPY_TEXT = re.compile(r"-?\d\.\d{18}e[+-]\d\d")  # NumPy's savetxt writes the class 1 as 1.000000000000000000e+00.


@dataclass(frozen=True)
class Target:
    name: str
    task: LearningTask
    reason: str  # why it is that task
    levels: Levels | None = None  # the classes; None for regression
    unit: Unit | None = None  # of quantities

    @classmethod
    def infer(cls, table: Table, name: str, options: ColumnOptions, notes: Notes) -> "Target":
        if table.holds_vectors(name):
            raise ValueError(f"The target {quoted(name)} holds vectors. Name a column of labels with --target.")
        task, reason = (options.task, "as asked") if options.task else _guess_task(table, name)
        if task == LearningTask.REGRESSION:
            find = unit_of_numbers if holds_numbers(table, name, table.numbers(name)) else find_unit
            if unit := find(table, name):
                notes.say(f"The target {quoted(name)} is read as numbers in {quoted(unit.name)}.")
            return cls(name, task, reason, unit=unit)
        levels = _classes_in(table, name, options, notes)
        _check_class_count(name, levels)
        if options.missing is None and name not in table.declared_levels:
            _refuse_doubtful_mark(table, name, levels)
        if len(levels) < 2:
            held = f"only the class {quoted(*levels.names)}" if levels else "no labels"
            raise ValueError(f"The target {quoted(name)} has {held}. Choose another with --target.")
        if len(levels) > max(_MAX_NUMBERED_CLASSES, 0.9 * len(table)):
            raise ValueError(f"The target {quoted(name)} differs in nearly every row. Choose another with --target.")
        return cls(name, task, reason, levels)

    def with_classes_of(self, table: Table, options: ColumnOptions, notes: Notes) -> "Target":
        """Adds the classes that only `table` has. The known ones keep their codes."""
        if self.levels is None:
            return self
        unseen = table.take(np.flatnonzero(self.levels.codes(table, self.name) == UNSEEN))
        if not len(unseen):
            return self
        more = _classes_in(unseen, self.name, options, notes)
        for name in more.names:
            if options.case is None and (known := self.levels.other_case_of(name)):
                raise ValueError(
                    f"The label {quoted(name)} in {table.source} and the class {quoted(known)} differ only in letter "
                    "case. Pass --case keep if they are different things, or --case ignore if they are the same."
                )
        notes.say(f"Classes that the training file lacks: {listing(more.names, 5)}.")
        levels = self.levels.extended(more)
        _check_class_count(self.name, levels)
        return replace(self, levels=levels)

    @property
    def names(self) -> list[str]:
        """The classes as the file spells them. Empty for regression."""
        return self.levels.names if self.levels else []

    @cached_property
    def classes(self) -> np.ndarray:
        """The classes as integers, floats or booleans if all are written as such, and otherwise as text."""
        if self.levels is None:
            return np.empty(0, np.int64)
        keys = self.levels.keys
        names = self.levels.names
        if self.levels.matching == Matching.VERSION_1:
            return version1.typed_classes(keys, names)
        if self.levels.matching == Matching.NUMBER:
            # The key holds a class's value. Comparing with it keeps 1,000 from passing for 1 with three decimal places.
            wholes = [re.split("[.,]", name)[0].removeprefix("+") for name in names]
            if all(map(version1.INTEGER_CLASS.fullmatch, names)) and wholes == keys:
                return np.array(list(map(int, keys)), np.int64)
            if all(map(version1.FLOAT_CLASS.fullmatch, names)) and [name.removesuffix(".0") for name in names] == keys:
                return np.array(list(map(float, keys)))
        is_boolean = [key.casefold() for key in keys] == ["false", "true"]
        return np.array([False, True]) if is_boolean else np.array(names, object)

    def shown(self, label: float) -> str | float:
        return self.levels.names[int(label)] if self.levels else float(label)

    def values(self, table: Table) -> np.ndarray:
        """Quantities or class codes, and NaN where a row has no label."""
        if self.levels:
            codes = self.levels.codes(table, self.name)
            return np.where(codes == UNSEEN, np.nan, codes)
        numbers = read_amounts(table, self.name, self.unit)
        _refuse_words(table, self.name, numbers.is_word)
        return numbers.values


def _guess_task(table: Table, name: str) -> tuple[LearningTask, str]:
    numbers = table.numbers(name)
    if reason := reason_for_codes(table, name, numbers):
        return LearningTask.CLASSIFICATION, f"the target {reason}"
    if not holds_numbers(table, name, numbers):
        if (unit := find_unit(table, name)) is None:
            return LearningTask.CLASSIFICATION, "the target holds text"
        numbers = read_amounts(table, name, unit)
    _refuse_words(table, name, numbers.is_word)
    distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
    whole = bool((distinct == np.rint(distinct)).all())
    few = len(distinct) <= 2 or (whole and len(distinct) <= min(_MAX_NUMBERED_CLASSES, len(table) / 2))
    if not few and is_stored_as_text(table, name) and 2 * len(distinct) <= len(table):
        return LearningTask.CLASSIFICATION, "the target is stored as text"
    reason = f"the target holds {len(distinct):,} distinct {'whole ' * whole}numbers"
    return LearningTask.CLASSIFICATION if few else LearningTask.REGRESSION, reason


def _classes_in(table: Table, name: str, options: ColumnOptions, notes: Notes) -> Levels:
    levels = Levels.learn(table, name, options, notes)
    return replace(levels, names=levels.keys) if all(map(_NUMPY_TEXT.fullmatch, levels.names)) else levels


def _check_class_count(name: str, levels: Levels) -> None:
    if len(levels) > MAX_CLASSES:
        raise ValueError(
            f"The target {quoted(name)} has {len(levels):,} classes; the limit is {MAX_CLASSES:,}. "
            "Choose another with --target, or pass --task regression."
        )


def _refuse_doubtful_mark(table: Table, name: str, levels: Levels) -> None:
    """Rows without a label are left out, so a class must not be taken for a gap."""
    for text in map(tidy, spellings(table[name])[0]):
        if levels and text not in levels.names and could_be_code_among(text, levels.names):
            raise ValueError(
                f"{quoted(text)} in the target {quoted(name)} may be a gap, or a class like {quoted(levels.names[0])}. "
                f"Pass --missing {text} if it is a gap, or --missing blank if only blank cells are."
            )


def _refuse_words(table: Table, name: str, is_word: np.ndarray) -> None:
    for row in np.flatnonzero(is_word)[:1]:
        raise ValueError(
            f"{table.place(row)}: the target {quoted(name)} holds {quoted(table[name][int(row)])}, which is no number. "
            "Correct it, or pass --task classification if it is a class."
        )
