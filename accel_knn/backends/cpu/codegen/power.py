"""`pow` for vectors of float64, to about 1e-15 wherever the result is not negligible. LLVM's is a scalar call."""

import math
from collections.abc import Sequence

import numpy as np

from .vectors import Value, maximum

_MANTISSA_BITS = 52
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LOWEST_EXPONENT = -1000  # smaller bases and results count as 2 to this power


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _log2(x: Value) -> Value:
    """Split x into 2ᵉ × m with m between √½ and √2. Then ln m = 2 artanh((m - 1) / (m + 1)), a short series."""
    exponent = (x.view(np.int64) - _bits(math.sqrt(0.5))) >> _MANTISSA_BITS
    mantissa = (x.view(np.int64) - (exponent << _MANTISSA_BITS)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / math.log(2) / (2 * i + 1) for i in range(10)])
    return ((exponent + _bits(_ROUNDER)).view(np.float64) - _ROUNDER) + ratio * series


def _exp2(x: Value) -> Value:
    """Taylor's series for x's distance from the nearest integer, which goes straight into the exponent."""
    rounded = x + _ROUNDER
    series = _polynomial(x - (rounded - _ROUNDER), [math.log(2) ** i / math.factorial(i) for i in range(13)])
    return (series.view(np.int64) + (rounded.view(np.int64) << _MANTISSA_BITS)).view(np.float64)


def power(base: Value, exponent: float) -> Value:
    """For a base of at least 0, a positive exponent, and a result far from overflow."""
    return _exp2(maximum(_log2(maximum(base, 2.0**_LOWEST_EXPONENT)) * exponent, _LOWEST_EXPONENT))
