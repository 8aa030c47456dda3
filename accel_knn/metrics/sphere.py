"""Great-circle distance between places on a sphere.

Libraries' sines and arcsines differ in the last bit from one machine to the next. The ones here are series in
arithmetic and roots, which every machine rounds alike.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from ..inputs.bad_rows import refuse_rows
from ..runtime.memory import spans
from .base import Numbers
from .norms import Euclidean

MAX_LATITUDE = float(np.float32(math.pi / 2))  # float32 rounds a pole's latitude up
MAX_LONGITUDE = 4 * math.pi  # leaves room for a longitude from 0 to 2π that was moved by a whole turn

# π/2 in two parts. The first has so few bits that its product with a small integer is exact.
_QUARTER_TURN = (1.5707963267341256, 6.077100506506192e-11)
_SINE_SERIES = [(-1) ** i / math.factorial(2 * i + 1) for i in range(9)]  # for angles up to π/4
_COSINE_SERIES = [(-1) ** i / math.factorial(2 * i) for i in range(9)]
_ARCSINE_SERIES = [math.comb(2 * i, i) / (4**i * (2 * i + 1)) for i in range(17)]  # for angles up to π/8
_PLACES_AT_ONCE = 2**12
_LATITUDE_WORDS = {"lat", "latitude", "latitud"}
_LONGITUDE_WORDS = {"lon", "lng", "long", "longitude", "longitud"}


class Haversine(Euclidean):
    """The angle between two places, each given as (latitude, longitude) in radians.

    Back ends get the places as points on the unit sphere, where the poles and the date line are nothing special.
    The total is the squared chord between two points, so Euclidean distance's bounds hold. `norm` takes the arc for
    the chord, which is never longer.
    """

    total_exponent = None
    transforms_rows = True

    def distance(self, total: Numbers) -> Numbers:
        # No step here falls as the total grows, even when rounded: every coefficient of the series is positive.
        sine_squared = np.minimum(total * 0.25, 1)  # of half the angle
        for _ in range(2):
            sine_squared = sine_squared / (2 + 2 * np.sqrt(1 - sine_squared))  # halves the angle again
        return np.minimum(8 * np.sqrt(sine_squared) * _polynomial(sine_squared, _ARCSINE_SERIES), math.pi)

    def column_order(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names[::-1] if is_longitude_first(names) else names

    def check(self, rows: np.ndarray, name: str) -> None:
        if rows.shape[1] != 2:
            raise ValueError(
                f"Haversine distance needs 2 columns, latitude and longitude, but {name} has {rows.shape[1]:,}."
            )
        super().check(rows, name)

    def operand(self, rows: np.ndarray) -> np.ndarray:
        points = np.empty((len(rows), 3))
        with np.errstate(under="ignore"):
            for span in spans(len(rows), _PLACES_AT_ONCE):
                sines, cosines = _sine_and_cosine(rows[span].T.astype(np.float64, order="C"))
                points[span, 0] = cosines[0] * cosines[1]
                points[span, 1] = cosines[0] * sines[1]
                points[span, 2] = sines[0]
        return points

    def row_bytes(self, rows: np.ndarray) -> int:
        return 3 * 8

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        super()._check_values(rows, name)
        fault = (
            "a latitude beyond ±π/2 or a longitude beyond ±4π. Haversine distance takes (latitude, longitude), in "
            "that order, in radians: convert degrees with np.radians"
        )
        refuse_rows(rows, name, fault, lambda x: np.abs(x, dtype=np.float64) > (MAX_LATITUDE, MAX_LONGITUDE))


def is_longitude_first(names: Sequence[str]) -> bool:
    """Whether the names of two columns, such as "pickup_lng" and "LatDD", say that the longitude comes first."""
    if len(names) != 2:
        return False
    if any(names[0].lower().replace(word, "lat") == names[1].lower() != names[0].lower() for word in _LONGITUDE_WORDS):
        return True  # The words may run together, as in XLONG and XLAT.
    first, second = map(_axis_named, names)
    return first > second


def _axis_named(name: str) -> int:
    """-1 for a latitude, 1 for a longitude, and 0 for a name that says neither or both."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return bool(words & _LONGITUDE_WORDS) - bool(words & _LATITUDE_WORDS)


def _sine_and_cosine(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quarters = np.rint(angles * (2 / math.pi))
    rest = angles - quarters * _QUARTER_TURN[0] - quarters * _QUARTER_TURN[1]
    squares = rest * rest
    sine = rest * _polynomial(squares, _SINE_SERIES)
    cosine = _polynomial(squares, _COSINE_SERIES)
    # Turn the rest by the whole quarters. Their sines and cosines are 0 or ±1, so this rounds nothing.
    quadrants = quarters.astype(np.intp) & 3
    turn_sine = np.take([0.0, 1.0, 0.0, -1.0], quadrants)
    turn_cosine = np.take([1.0, 0.0, -1.0, 0.0], quadrants)
    return sine * turn_cosine + cosine * turn_sine, cosine * turn_cosine - sine * turn_sine


def _polynomial(x: Numbers, coefficients: Sequence[float]) -> Numbers:
    total: Numbers = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
