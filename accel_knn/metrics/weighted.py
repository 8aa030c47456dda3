"""The metrics that take `metric_params`: norms of a difference whose columns are first scaled or mixed.

Scaling the rows themselves would round away the detail of rows that lie far from the origin. So each formula takes
the difference first. Their terms read all columns at once, which only NumPy's arrays allow; the compiled back ends
search the rows' `image` instead, and use that only to find candidates (backends/images.py).
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..inputs.bad_rows import refuse_rows
from ..runtime.blas import using_blas
from ..runtime.cached import cached_property
from .base import MAX_MAGNITUDE, Bound, Metric, Numbers, Pairs
from .norms import EUCLIDEAN, minkowski, squared_difference
from .parameters import factor_of, inverse_factor_of

_MAX_SCALED_MAGNITUDE = MAX_MAGNITUDE / 10  # so that the image of a difference is within the usual limit


@dataclass(frozen=True)
class Weighted(Metric):
    """The `plain` norm of a linear image of the difference between two rows."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # the one checked entry of `metric_params`

    bounds = Bound.LINEAR_IMAGE
    transforms_rows = True

    def __post_init__(self) -> None:
        _ = self.gains  # A matrix that is no covariance is refused now, and not in the middle of a search.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weighted) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def params(self) -> dict[str, np.ndarray]:
        return dict(self.arrays)

    @property
    def plain(self) -> Metric:
        return EUCLIDEAN if self.p is None else minkowski(self.p)

    @property
    @abstractmethod
    def gains(self) -> np.ndarray:
        """For each column, the length of the image of a unit step along it."""

    @property
    def terms_per_image_column(self) -> int:
        """How many columns are added up in one column of the image."""
        return 1

    @property
    def image_columns(self) -> int:
        return len(self.gains)

    @property
    def condition(self) -> float:
        """No difference d has Σ gain × |d| above this many times its distance."""
        return len(self.gains)

    @property
    def smallest_difference(self) -> float:  # type: ignore[override]
        return self.plain.smallest_difference

    def scaled(self, differences: np.ndarray) -> np.ndarray:
        return differences * np.minimum(self.gains, 1)

    def image(self, differences: np.ndarray) -> np.ndarray:
        """The images of these float64 rows. Their rounding may vary by machine, so no answer is made of them."""
        return differences * self.gains

    def check(self, rows: np.ndarray, name: str) -> None:
        if rows.shape[1] != len(self.gains):
            (key,) = self.arrays
            raise ValueError(
                f"metric_params[{key!r}] is for {len(self.gains):,} columns, but {name} has {rows.shape[1]:,}."
            )
        super().check(rows, name)

    def is_data_operand(self, rows: np.ndarray) -> bool:
        return False

    def row_bytes(self, rows: np.ndarray) -> int:
        return super().row_bytes(rows) + 8 * self.image_columns  # A back end makes the image too.

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        super()._check_values(rows, name)
        limit = _MAX_SCALED_MAGNITUDE / self.terms_per_image_column
        fault = f"a value whose magnitude is above {limit:.0e} once metric_params has scaled it. Scale the data down"
        refuse_rows(rows, name, fault, lambda x: np.abs(x, dtype=np.float64) * self.gains > limit)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.p, *((key, array.tobytes()) for key, array in self.arrays.items())


class WeightedMinkowski(Weighted):
    """(Σ w |difference|ᵖ)^(1/p). For an infinite p, the largest difference in a column whose weight is not 0."""

    @property
    def same_bits(self) -> bool:  # type: ignore[override]
        return self.plain.same_bits

    @cached_property
    def gains(self) -> np.ndarray:
        assert self.p is not None
        weights = self.arrays["w"]
        return np.where(weights > 0, weights ** (1 / self.p), 0)

    def total(self, pairs: Pairs) -> Numbers:
        if self.p == 2:  # With no root of a weight to round, whole weights keep ties between whole numbers exact.
            return pairs.sum(lambda q, x: squared_difference(q, x) * _by_column(self.arrays["w"]))
        return self.plain.total(_ScaledDifferences(pairs, _by_column(self.gains)))

    def distance(self, total: Numbers) -> Numbers:
        return self.plain.distance(total)


class StandardisedEuclidean(Weighted):
    """√(Σ difference² / V), where V holds the columns' variances."""

    @cached_property
    def gains(self) -> np.ndarray:
        return 1 / np.sqrt(self.arrays["V"])

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: squared_difference(q, x) / _by_column(self.arrays["V"]))

    def distance(self, total: Numbers) -> Numbers:
        return np.sqrt(total)


class Mahalanobis(Weighted):
    """√(dᵀ VI d), where d is the difference and VI the inverse of the covariance V.

    It is computed as the length of F d, where FᵀF = VI. A sum of squares cannot cancel, or come out negative.
    """

    @cached_property
    def factor(self) -> np.ndarray:
        return factor_of(self.arrays["VI"]) if "VI" in self.arrays else inverse_factor_of(self.arrays["V"])

    @cached_property
    def gains(self) -> np.ndarray:
        return np.hypot.reduce(self.factor, axis=0, initial=0)

    @property
    def terms_per_image_column(self) -> int:
        return len(self.gains)

    @property
    def image_columns(self) -> int:
        return len(self.factor)

    @cached_property
    def condition(self) -> float:
        columns = len(self.gains)
        if len(self.factor) < columns or not self.gains.all():
            return math.inf
        with using_blas, np.errstate(all="ignore"):
            least_stretch = np.linalg.svd(self.factor / self.gains, compute_uv=False)[-1]
            return float(2 * math.sqrt(columns) / least_stretch)  # The 2 is a wide margin for the SVD's error.

    def image(self, differences: np.ndarray) -> np.ndarray:
        with using_blas:
            return differences @ self.factor.T

    def total(self, pairs: Pairs) -> Numbers:
        def squares(q: np.ndarray, x: np.ndarray) -> np.ndarray:
            differences = q - x
            image = np.zeros((len(self.factor), *differences.shape[1:]))
            for column, difference in zip(self.factor.T, differences, strict=True):  # in one order, unlike a BLAS
                image += _by_column(column) * difference
            return np.square(image)

        return pairs.sum(squares)

    def distance(self, total: Numbers) -> Numbers:
        return np.sqrt(total)


@dataclass(frozen=True)
class _ScaledDifferences:
    """Shows a norm's formula each pair as its scaled difference and the origin."""

    pairs: Pairs
    scales: np.ndarray

    @property
    def width(self) -> Numbers:
        return self.pairs.width

    def sum(self, term: Any, *constants: Numbers) -> Numbers:
        return self.pairs.sum(lambda q, x, *own: term((q - x) * self.scales, 0, *own), *constants)

    def largest(self, term: Any, *constants: Numbers) -> Numbers:
        return self.pairs.largest(lambda q, x, *own: term((q - x) * self.scales, 0, *own), *constants)


def _by_column(values: np.ndarray) -> np.ndarray:
    """One value for each column, on the axes that the reference's terms have: (column, query, row)."""
    return values[:, None, None]
