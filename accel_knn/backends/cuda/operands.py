"""Puts rows on the card as their metric reads them, and says which screen suits them."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from ...metrics import Bound, Metric
from ...runtime.dtypes import is_float
from ...runtime.gpu_arrays import lies_on_gpu
from .. import quantisation
from .device import Device, groups
from .formula import translate
from .source import ENCODE, SLAB, TEAM
from .structs import CardMatrix, CardRows

GPU_FEWEST_SCREENED_COLUMNS = 8  # Codes are padded to 128 bytes, so narrower rows would grow too much.
GPU_FEWEST_SCREENED_WORDS = 4

MOST_ROWS = 2**30  # of one scan, whose row numbers have 32 bits

_BYTES_BESIDE_A_CODE = 56  # its summary, its row's number and unit scale, and the keys that sort it


class ScreenBound(Enum):
    """The structs of kernels/bounds.cuh."""

    EUCLIDEAN = "EuclideanBound"
    PRODUCT = "ProductBound"
    HAMMING = "HammingBound"
    OVERLAP = "OverlapBound"
    NONE = "NoBound"


_SCREEN_BOUNDS = {
    Bound.L2: ScreenBound.EUCLIDEAN,
    Bound.PRODUCT: ScreenBound.PRODUCT,
    Bound.BIT_COUNT: ScreenBound.HAMMING,
    Bound.OVERLAP: ScreenBound.OVERLAP,
}


class CardOperand(NamedTuple):
    rows: CardRows
    given: CardMatrix  # the same as `rows.values`, unless those are words of bits


def screen_bound(rows: np.ndarray, metric: Metric, can_screen: bool) -> ScreenBound | None:
    """The bound with which such rows are screened, or None if they have no codes."""
    if metric.compares_bits:
        suits = GPU_FEWEST_SCREENED_WORDS <= words_in(rows) <= quantisation.MAX_COLUMNS // 4
    else:
        has_width = GPU_FEWEST_SCREENED_COLUMNS <= rows.shape[1] <= quantisation.MAX_COLUMNS
        suits = has_width and translate(metric).folds == 1
    declared = (bound for flag, bound in _SCREEN_BOUNDS.items() if flag in metric.bounds)
    return next(declared, None) if can_screen and suits else None


def words_in(rows: np.ndarray) -> int:
    """How many 32-bit words a row has under a metric of bits."""
    item_bits = 32 if is_float(rows.dtype) else 1 if rows.dtype == bool else 8 * rows.dtype.itemsize
    return groups(rows.shape[1] * item_bits, 32)


def operand_bytes(rows: np.ndarray, metric: Metric) -> int:
    """What `put_rows` allocates for one row."""
    copy = 0 if lies_on_gpu(rows) else rows.shape[1] * rows.itemsize
    return copy + (4 * words_in(rows) if metric.compares_bits else 16 * metric.unit_length)


def bytes_per_row(rows: np.ndarray, metric: Metric) -> int:
    """The most that one row takes with its code."""
    width = 4 * words_in(rows) if metric.compares_bits else rows.shape[1]
    code = groups(width, SLAB) * SLAB if screen_bound(rows, metric, can_screen=True) else 0
    return operand_bytes(rows, metric) + code + _BYTES_BESIDE_A_CODE


def put_rows(given: np.ndarray, metric: Metric, device: Device) -> CardOperand:
    """Their unit scales, or their words of bits, are left for a kernel to fill."""
    values = CardMatrix.of(device.put(given))
    if metric.compares_bits:
        return CardOperand(CardRows(CardMatrix.of(device.empty((len(given), words_in(given)), np.uint32))), values)
    units = device.empty((len(given), 2), np.float64) if metric.unit_length else None
    return CardOperand(CardRows(values, units), values)


def prepare_rows(given: np.ndarray, metric: Metric, device: Device) -> CardOperand:
    operand = put_rows(given, metric, device)
    if metric.compares_bits:
        device.launch(ENCODE, "pack_bits", groups(len(given) * TEAM), operand.given, operand.rows.values)
    elif metric.unit_length:
        device.launch(ENCODE, "find_units", groups(len(given) * TEAM), operand.rows)
    return operand
