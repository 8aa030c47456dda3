"""What a metric declares: the rows that it accepts, its formula, and the bounds that have been proved for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from typing import Any, ClassVar, Protocol

import numpy as np

from ..inputs.bad_rows import BadRowError, refuse_rounding
from ..inputs.validation import MAX_COLUMNS
from ..runtime.dtypes import is_float, is_narrow, largest_magnitudes
from ..runtime.memory import MB, spans

MAX_MAGNITUDE = 1e150  # the squares of MAX_COLUMNS such differences still add up in float64
MIN_DIFFERENCE = 1e-150  # the squares of smaller ones soon underflow
_FLOAT32 = np.dtype(np.float32)
_FEW_VALUES = 2**14

# The order of summation, which every back end must follow to the bit: see `ordered_sum` in backends/reference/.
PARTIAL_SUMS = 8
SECTION_COLUMNS = 4096

# One number for each of some (query, row) pairs. The reference passes NumPy arrays. A compiled back end passes objects
# that take the same operators and ufuncs, and turn them into machine code.
Numbers = Any


class Pairs(Protocol):
    """Some (query, row) pairs, as a metric's formula sees them.

    `term(q, x, *constants)` gives one column's contribution from the query's and the row's value in that column.
    `constants` are results of an earlier `sum` or `largest`.
    """

    @property
    def width(self) -> Numbers:
        """The number of columns. The result of a `sum` or `largest` may be multiplied or divided by it."""

    def sum(self, term: Callable[..., Numbers], *constants: Numbers) -> Numbers:
        """Each pair's terms, added in the order that the contract prescribes."""

    def largest(self, term: Callable[..., Numbers], *constants: Numbers) -> Numbers:
        """Each pair's largest term. No term may be negative."""


class Bound(Flag):
    """Facts about a metric that let a search skip rows. docs/bounds.md proves what follows from each."""

    NONE = 0
    BOX = auto()  # the distance never falls when one column's difference grows
    NORM = auto()  # `total` is the sum, the sum of squares or the largest of the absolute differences
    POWER_NORM = auto()  # the distance is the `p`-norm of the difference, to within a relative 1e-12
    L1 = auto()  # `total` is the sum of absolute differences
    L2 = auto()  # `total` is the sum of squared differences
    BIT_COUNT = auto()  # `total` is the number of differing bits
    OVERLAP = auto()  # the distance falls with shared bits / (both rows' bits), and depends on nothing else
    PRODUCT = auto()  # the distance is minus the sum of the columns' products
    PARTIAL_L2 = auto()  # the distance is the Euclidean one over the columns without NaN, scaled up to all columns
    LINEAR_IMAGE = auto()  # the distance is another metric's, between linear images of the rows: see weighted.py


class Overlap(IntEnum):
    """How a distance follows from the columns that two rows share. docs/bounds.md proves a bound for each."""

    UNBOUNDED = 0  # No bound is known, so every pair gets its exact distance.
    EUCLIDEAN = 1
    SQUARED_EUCLIDEAN = 2
    COSINE = 3
    MANHATTAN = 4
    INNER_PRODUCT = 5
    JACCARD = 6
    DICE = 7


@dataclass(frozen=True)
class Metric(ABC):
    """A distance between rows of real numbers.

    A subclass needs only `total`. It then has no bounds, so every pair gets its exact distance, on every back end.
    """

    name: str
    p: float | None = None  # the exponent of Minkowski distance

    bounds: ClassVar[Bound] = Bound.NONE
    total_exponent: ClassVar[float | None] = None  # if the distance is a constant times that power of the total
    overlap: ClassVar[Overlap | None] = None  # if given, a column where both rows are 0 counts for nothing
    standard_checks: ClassVar[bool] = True  # whether it refuses only values out of range, and zero rows of unit length
    smallest_difference: ClassVar[float] = 0  # below this, differences vanish when the formula multiplies them
    unit_length: ClassVar[bool] = False  # whether each row is divided by its Euclidean length before the formula
    transforms_rows: ClassVar[bool] = False  # if true, the rows as given mean nothing to a kernel without `operand`
    can_be_negative: ClassVar[bool] = False
    same_bits: ClassVar[bool] = True  # false if the formula uses a function, such as pow, that back ends round apart
    column_work: ClassVar[int] = 32  # what a column costs a scan, where Euclidean distance costs 1
    compares_bits: ClassVar[bool] = False  # whether it reads integers as packed bits, rather than as quantities
    allows_nan: ClassVar[bool] = False  # whether NaN stands for a missing value
    distance_dtype: ClassVar[np.dtype] = np.dtype(np.float64)

    def __init_subclass__(cls) -> None:
        """A subclass may shift or weigh the columns, or refuse other values. So it must declare these two anew."""
        own = vars(cls)
        cls.overlap = own.get("overlap")
        cls.standard_checks = own.get("standard_checks", cls.standard_checks and "_check_values" not in own)

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The arrays that it was given in `metric_params`."""
        return {}

    @abstractmethod
    def total(self, pairs: Pairs) -> Numbers:
        """The formula, in NumPy's notation, up to the last step that `distance` takes."""

    def distance(self, total: Numbers) -> Numbers:
        """The formula's last step, such as a root. It must never fall as the total grows."""
        return total

    def norm(self, distance: Numbers) -> Numbers:
        """For `Bound.NORM`: the largest norm that the difference between two rows this far apart can have."""
        return distance

    def column_order(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The order in which it reads the columns of a table that has these names."""
        return names

    def check(self, rows: np.ndarray, name: str) -> None:
        """Raise unless this metric is defined on `rows`."""
        if rows.shape[1] > MAX_COLUMNS:
            raise ValueError(f"{name} has {rows.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
        self._check_values(rows, name)

    def scaled(self, differences: np.ndarray) -> np.ndarray:
        """Differences as small as the formula makes them before it multiplies them."""
        return differences

    def check_pair(self, first: np.ndarray, second: np.ndarray, names: tuple[str, str]) -> None:
        """Raise unless the rows of the two can be compared."""
        if first.shape[1] != second.shape[1]:
            raise ValueError(
                f"Unequal widths: {names[0]} has {first.shape[1]} columns and {names[1]} has {second.shape[1]}."
            )

    def operand(self, rows: np.ndarray) -> np.ndarray:
        """Checked rows in the form that back ends take: C-ordered, aligned and native. Copies only if it must."""
        converted = np.asarray(rows, self.working_dtype(rows.dtype), order="C")
        return converted if converted.flags.aligned else converted.copy()

    def data_operand(self, rows: np.ndarray) -> np.ndarray:
        """`operand` for the rows that are searched. Narrow ones keep their type if it would only widen them."""
        if is_narrow(rows.dtype) and self._only_widens(rows):
            return np.require(rows, self.stored_dtype(rows.dtype), ["C", "A", "E"])
        return self.operand(rows)

    def is_data_operand(self, rows: np.ndarray) -> bool:
        """Whether `data_operand` would return these rows as they are."""
        is_plain = rows.dtype == self.stored_dtype(rows.dtype) and rows.flags.c_contiguous and rows.flags.aligned
        return is_plain and self._only_widens(rows)

    def stored_dtype(self, given: np.dtype) -> np.dtype:
        """The type in which an index keeps rows of the `given` type, in memory and in its file."""
        return given.newbyteorder("=") if is_narrow(given) else self.working_dtype(given)

    def row_bytes(self, rows: np.ndarray) -> int:
        """The most memory that `operand` needs for one row."""
        return rows.shape[1] * self.working_dtype(rows.dtype).itemsize

    def working_dtype(self, given: np.dtype) -> np.dtype:
        """The type to which `operand` converts rows of the `given` type. It loses nothing that this metric reads."""
        return _FLOAT32 if given is _FLOAT32 or np.can_cast(given, np.float32) else np.dtype(np.float64)

    def matrix_dtype(self, first: np.dtype, second: np.dtype) -> np.dtype:
        """The type of the matrix of distances between rows of these two types."""
        single = first.type is second.type is np.float32 and not self.transforms_rows
        return np.dtype(np.float32 if single else np.float64)

    def _only_widens(self, rows: np.ndarray) -> bool:
        """A metric with an `operand` of its own is taken to change the values, unless it says otherwise here."""
        return type(self).operand is Metric.operand and not self.transforms_rows

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        if rows.dtype.char in "fd" and 0 < rows.size <= _FEW_VALUES and _largest(rows) <= MAX_MAGNITUDE:
            return  # For a single query, the general way below would take as long as the search.
        if is_float(rows.dtype) and rows.itemsize == 2:
            for span in spans(len(rows), MB // max(1, rows[:1].nbytes)):
                if not np.isfinite(largest_magnitudes(rows[span])).all():
                    _refuse_value(rows[span].astype(np.float32), span.start, name)
        elif rows.dtype.kind == "f":
            for span in spans(len(rows), MB // max(1, rows[:1].nbytes)):
                with np.errstate(all="ignore"):
                    low, high = float(rows[span].min()), float(rows[span].max())
                if not -MAX_MAGNITUDE <= low <= high <= MAX_MAGNITUDE:
                    _refuse_value(rows[span], span.start, name)
        refuse_rounding(rows, name)


def _largest(rows: np.ndarray) -> float:
    """The largest magnitude, or NaN. For a few values `argmax` takes a quarter of the time of `max`."""
    magnitudes = abs(rows)
    return magnitudes.item(magnitudes.argmax())


def _refuse_value(rows: np.ndarray, first_row: int, name: str) -> None:
    row, column = np.argwhere(~(np.abs(rows) <= np.float64(MAX_MAGNITUDE)))[0]
    value = rows[row, column]
    if np.isfinite(value):
        fault = f"{value:.3g}, a magnitude above {MAX_MAGNITUDE:.0e}. Scale the data down"
    else:
        fault = f"{'NaN' if np.isnan(value) else 'infinity'}. Fill or drop such values"
    raise BadRowError(first_row + row, f"{name} (column {column}) holds {fault} first.")
