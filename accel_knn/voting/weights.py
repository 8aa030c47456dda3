"""Every array here has a row for each query and a column for each neighbour, nearest first."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

Weights = str | Callable[[np.ndarray], np.ndarray] | None
WEIGHT_NAMES = ("uniform", "distance", "softmax")

# ln 2 in two parts. The first ends in zeros, so that its product with a small whole number is exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_EXP_SERIES = [1 / math.factorial(power) for power in range(13, -1, -1)]
_MIN_EXPONENT = -750.0


def check_weights(weights: Weights, temperature: float = 1.0, names: tuple[str, ...] = WEIGHT_NAMES) -> None:
    if not (weights is None or callable(weights) or (isinstance(weights, str) and weights in names)):
        raise ValueError(f"weights must be {', '.join(map(repr, names))} or a function, not {weights!r}.")
    if not (isinstance(temperature, Real) and 0 < float(temperature) < math.inf):
        raise ValueError(f"temperature must be a positive number, not {temperature!r}.")


def weigh(distances: np.ndarray, weights: Weights, temperature: float = 1.0) -> np.ndarray:
    """Each neighbour's weight, from 0 to 1. Unless a function gives them, farther neighbours change no weight."""
    if callable(weights):
        return at_most_one(_check_custom(np.asarray(weights(distances), np.float64), distances.shape))
    if weights in (None, "uniform"):
        return np.ones(distances.shape)
    nearest = distances[:, :1]
    with np.errstate(all="ignore"):
        if weights == "softmax":  # Measured from the nearest neighbour, the weights cannot all underflow.
            return _exp(np.where(distances == nearest, 0, (nearest - distances) / float(temperature)))
        if not ((nearest >= 0) & (nearest < np.inf)).all():
            raise ValueError("weights='distance' needs finite distances of at least 0, which inner products are not.")
        # 1 / distance could overflow. A power of two near the smallest distance, for the 1, gives the same shares.
        return np.where(nearest == 0, distances == 0, np.ldexp(0.5, np.frexp(nearest)[1]) / distances)


def at_most_one(weights: np.ndarray) -> np.ndarray:
    """Each row divided by a power of two, which changes no share."""
    with np.errstate(under="ignore"):
        return np.ldexp(weights, -np.frexp(weights.max(axis=1, keepdims=True))[1])


def _exp(exponents: np.ndarray) -> np.ndarray:
    """From sums and products alone, because the last bit of `np.exp` differs between CPUs."""
    exponents = np.maximum(exponents, _MIN_EXPONENT)
    doublings = np.rint(exponents / _LN2_HIGH)
    rest = exponents - doublings * _LN2_HIGH - doublings * _LN2_LOW
    return np.ldexp(np.polyval(_EXP_SERIES, rest), doublings.astype(np.int32))


def _check_custom(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if weights.shape != shape:
        raise ValueError(f"The weights function must return shape {shape}, not {weights.shape}.")
    if not (weights >= 0).all():
        raise ValueError("The weights function returned NaN or a negative weight.")
    if not weights.any(axis=1).all():
        raise ValueError("All neighbors of some sample is getting zero weights from the weights function.")
    # 1 / distance² is infinite at distance 0. Such neighbours share all the weight, as they do under "distance".
    infinite = np.isinf(weights)
    return np.where(infinite.any(axis=1, keepdims=True), infinite, weights)
