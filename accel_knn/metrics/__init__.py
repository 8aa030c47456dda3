"""The table of metrics: what each accepts, the form in which back ends get its rows, and its result types."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np

from ..runtime.memory import MB, spans
from .validation import MAX_COLUMNS, BadRowError, refuse_rounding, refuse_rows

MAX_MAGNITUDE = 1e150  # the squares of MAX_COLUMNS such differences still add up in float64


@dataclass(frozen=True)
class Metric(ABC):
    name: str
    p: float | None = None  # for Minkowski distance only
    distance_dtype: ClassVar[np.dtype]

    def check(self, rows: np.ndarray, name: str) -> None:
        """Raise unless this metric is defined on `rows`."""
        if rows.shape[1] > MAX_COLUMNS:
            raise ValueError(f"{name} has {rows.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
        self._check_values(rows, name)

    def check_pair(self, first: np.ndarray, second: np.ndarray, names: tuple[str, str]) -> None:
        """Raise unless the rows of the two can be compared."""
        if first.shape[1] != second.shape[1]:
            raise ValueError(
                f"Unequal widths: {names[0]} has {first.shape[1]} columns and {names[1]} has {second.shape[1]}."
            )

    def operand(self, rows: np.ndarray) -> np.ndarray:
        """Checked rows as back ends take them: C-ordered, aligned and native. Copies only if it must."""
        return np.require(rows, self.working_dtype(rows.dtype), ["C", "A", "E"])

    def row_bytes(self, rows: np.ndarray) -> int:
        """The most that `operand` holds for one row."""
        return rows.shape[1] * self.working_dtype(rows.dtype).itemsize

    @abstractmethod
    def working_dtype(self, given: np.dtype) -> np.dtype:
        """The type that holds all that this metric reads of such values."""

    @abstractmethod
    def matrix_dtype(self, first: np.dtype, second: np.dtype) -> np.dtype: ...

    @abstractmethod
    def _check_values(self, rows: np.ndarray, name: str) -> None: ...


class Norm(Metric):
    """A norm of the difference between two rows. Operands are float32 or float64."""

    distance_dtype = np.dtype(np.float64)

    def working_dtype(self, given: np.dtype) -> np.dtype:
        return np.dtype(np.float32 if np.can_cast(given, np.float32) else np.float64)

    def matrix_dtype(self, first: np.dtype, second: np.dtype) -> np.dtype:
        return np.dtype(np.float32 if first.type is second.type is np.float32 else np.float64)

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        if rows.dtype.kind == "f":
            for span in spans(len(rows), MB // max(1, rows[:1].nbytes)):
                with np.errstate(all="ignore"):
                    low, high = float(rows[span].min()), float(rows[span].max())
                if not -MAX_MAGNITUDE <= low <= high <= MAX_MAGNITUDE:
                    self._refuse_value(rows[span], span.start, name)
        refuse_rounding(rows, name)

    @staticmethod
    def _refuse_value(rows: np.ndarray, first_row: int, name: str) -> None:
        row, column = np.argwhere(~(np.abs(rows) <= np.float64(MAX_MAGNITUDE)))[0]
        value = rows[row, column]
        if np.isfinite(value):
            fault = f"{value:.3g}, a magnitude above {MAX_MAGNITUDE:.0e}. Scale the data down"
        else:
            fault = f"{'NaN' if np.isnan(value) else 'infinity'}. Fill or drop such values"
        raise BadRowError(first_row + row, f"{name} (column {column}) holds {fault} first.")


class Cosine(Norm):
    """Half the squared distance between unit vectors. An operand's rows peak between 2⁻⁶⁰ and 2⁶⁰ in magnitude."""

    def operand(self, rows: np.ndarray) -> np.ndarray:
        rows = super().operand(rows)
        exponents = np.empty(len(rows), np.int16)
        for span in spans(len(rows), MB // rows[0].nbytes):
            exponents[span] = np.frexp(np.abs(rows[span]).max(axis=1))[1]
        extreme = np.abs(exponents) >= 60
        if not extreme.any():
            return rows
        # A power of two changes no direction, and keeps the row's length within range.
        with np.errstate(under="ignore"):
            return np.ldexp(rows, np.where(extreme, -exponents, 0)[:, None], dtype=np.float64)

    def row_bytes(self, rows: np.ndarray) -> int:
        return super().row_bytes(rows) + 8 * rows.shape[1]

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        super()._check_values(rows, name)
        refuse_rows(rows, name, "a zero vector, which has no direction for cosine distance", lambda x: ~x.any(axis=1))


class Hamming(Metric):
    """Operands are uint32 words, the last one padded with zero bits."""

    distance_dtype = np.dtype(np.int64)

    def check_pair(self, first: np.ndarray, second: np.ndarray, names: tuple[str, str]) -> None:
        kinds = [self._kind(rows.dtype) for rows in (first, second)]
        if kinds[0] != kinds[1]:
            raise TypeError(
                f"Hamming distance compares like with like, but {names[0]} holds {kinds[0]} "
                f"and {names[1]} holds {kinds[1]}."
            )
        super().check_pair(first, second, names)

    def operand(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(under="ignore", invalid="ignore"):
            rows = super().operand(rows)
        octets = np.packbits(rows, axis=1) if rows.dtype == bool else rows.view(np.uint8)
        if missing := -octets.shape[1] % 4:
            octets = np.pad(octets, [(0, 0), (0, missing)])
        return np.require(octets.view(np.uint32), requirements="A")

    def working_dtype(self, given: np.dtype) -> np.dtype:
        return np.dtype(np.float32) if given.kind == "f" else given.newbyteorder("=")

    def matrix_dtype(self, first: np.dtype, second: np.dtype) -> np.dtype:
        return np.dtype(np.int32)

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        if rows.dtype.kind == "i" and rows.itemsize > 1:
            raise TypeError(
                f"{name} has type {rows.dtype.name}, which is ambiguous under Hamming distance. Use "
                f".astype(np.u{rows.dtype.name}) if these are packed bits, or .astype(np.float32) to compare "
                "the bits of their float values."
            )
        if rows.dtype.kind == "f" and rows.itemsize > 4:
            fault = "a value that overflows float32, whose bits Hamming distance compares"
            refuse_rows(rows, name, fault, lambda x: np.isinf(x.astype(np.float32)) & np.isfinite(x))

    @staticmethod
    def _kind(dtype: np.dtype) -> str:
        return {"f": "floats", "b": "booleans"}.get(dtype.kind, f"bits packed {8 * dtype.itemsize} to an item")


EUCLIDEAN, MANHATTAN, CHEBYSHEV = Norm("euclidean"), Norm("manhattan"), Norm("chebyshev")
COSINE, HAMMING = Cosine("cosine"), Hamming("hamming")
METRICS: dict[str, Metric] = {
    **dict.fromkeys(["euclidean", "l2"], EUCLIDEAN),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], MANHATTAN),
    **dict.fromkeys(["chebyshev", "infinity"], CHEBYSHEV),
    **dict.fromkeys(["hamming", "bit_hamming"], HAMMING),
    "cosine": COSINE,
}
_CHOICES = ", ".join([*METRICS, "minkowski"])


def metric_named(name: str, p: float | None = None) -> Metric:
    if name == "minkowski":
        return _minkowski(2 if p is None else p)
    if callable(name) or name == "precomputed":
        raise ValueError(f"Callable and precomputed metrics are not supported. Choose from {_CHOICES}.")
    if not isinstance(name, str) or name not in METRICS:
        raise ValueError(f"Unknown metric {name!r}. Choose from {_CHOICES}.")
    if p is not None:
        raise ValueError(f"p belongs to metric='minkowski', not to {name!r}.")
    return METRICS[name]


def _minkowski(p: float) -> Metric:
    if isinstance(p, bool) or not isinstance(p, Real) or not p >= 1:
        raise ValueError(f"p must be a number of at least 1, not {p!r}.")
    return {1.0: MANHATTAN, 2.0: EUCLIDEAN, math.inf: CHEBYSHEV}.get(float(p), Norm("minkowski", float(p)))
