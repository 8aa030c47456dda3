"""Puts rows on the card, with the codes that their metric's screen reads."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from ...metrics import Bound, Metric
from ...runtime.dtypes import is_float
from ...runtime.gpu_arrays import lies_on_gpu
from .. import quantisation
from .device import Device, groups
from .formula import translate
from .source import ENCODE, STAGE_BYTES, TEAM
from .structs import SUMMARY_BYTES, CardCodes, CardFrame, CardMatrix, CardQueryExtras, CardRows

GPU_FEWEST_SCREENED_COLUMNS = 8  # Codes are padded to 64 bytes, so narrower rows would grow too much.
GPU_FEWEST_SCREENED_WORDS = 4


class ScreenBound(Enum):
    """The structs of kernels/bounds.cuh."""

    EUCLIDEAN = "EuclideanBound"
    PRODUCT = "ProductBound"
    HAMMING = "HammingBound"
    OVERLAP = "OverlapBound"


_SCREEN_BOUNDS = {
    Bound.L2: ScreenBound.EUCLIDEAN,
    Bound.PRODUCT: ScreenBound.PRODUCT,
    Bound.BIT_COUNT: ScreenBound.HAMMING,
    Bound.OVERLAP: ScreenBound.OVERLAP,
}


@dataclass(frozen=True)
class CardOperand:
    rows: CardRows
    codes: CardCodes | None = None
    frame: CardFrame | None = None  # for the rows of an int8 screen
    extras: CardQueryExtras | None = None  # for its queries

    def __len__(self) -> int:
        return self.rows.values.rows


def screen_bound(rows: np.ndarray, metric: Metric, can_screen: bool) -> ScreenBound | None:
    """The bound with which such rows are screened, or None if every pair gets its exact distance."""
    if metric.compares_bits:
        suits = words_in(rows) >= GPU_FEWEST_SCREENED_WORDS
    else:
        has_width = GPU_FEWEST_SCREENED_COLUMNS <= rows.shape[1] <= quantisation.MAX_COLUMNS
        suits = has_width and translate(metric).folds == 1
    declared = (bound for flag, bound in _SCREEN_BOUNDS.items() if flag in metric.bounds)
    return next(declared, None) if can_screen and suits else None


def words_in(rows: np.ndarray) -> int:
    """How many 32-bit words a row has under a metric of bits."""
    item_bits = 32 if is_float(rows.dtype) else 1 if rows.dtype == bool else 8 * rows.dtype.itemsize
    return groups(rows.shape[1] * item_bits, 32)


def bytes_per_row(rows: np.ndarray, metric: Metric) -> int:
    """The most that `prepare_rows` allocates for one row."""
    copy = 0 if lies_on_gpu(rows) else rows.shape[1] * rows.itemsize
    code = 4 * words_in(rows) if metric.compares_bits else rows.shape[1]
    return copy + code + STAGE_BYTES + 2 * SUMMARY_BYTES


def bytes_per_query(queries: np.ndarray, metric: Metric) -> int:
    """The most that `prepare_queries` allocates for one: beside what a row takes, a 16-bit code and float64 values."""
    return bytes_per_row(queries, metric) + (0 if metric.compares_bits else 10 * (queries.shape[1] + STAGE_BYTES))


def prepare_rows(given: np.ndarray, metric: Metric, device: Device, bound: ScreenBound | None = None) -> CardOperand:
    if metric.compares_bits:
        return _pack_bits(given, device, STAGE_BYTES if bound else 4)
    rows = _put(given, metric, device)
    if bound is None:
        if metric.unit_length:
            device.launch(ENCODE, "find_units", _teams_for(given), rows)
        return CardOperand(rows)
    codes = _empty_codes(given.shape, np.int8, STAGE_BYTES, device)
    frame = _frame_around(rows, device)
    device.launch(ENCODE, "encode_rows", _teams_for(given), rows, frame, codes)
    return CardOperand(rows, codes, frame)


def prepare_queries(
    given: np.ndarray, metric: Metric, device: Device, bound: ScreenBound | None, frame: CardFrame | None
) -> CardOperand:
    """`frame` is that of the rows which they will meet."""
    if frame is None:
        return prepare_rows(given, metric, device, bound)
    queries = _put(given, metric, device)
    codes = _empty_codes(given.shape, np.int8, STAGE_BYTES, device)
    extras = CardQueryExtras(
        fine=_empty_codes(given.shape, np.int16, STAGE_BYTES, device),
        values=device.empty((len(given), codes.width), np.float64),
        shifts=device.empty(len(given), np.float64) if bound is ScreenBound.PRODUCT else None,
    )
    device.launch(ENCODE, "encode_queries", _teams_for(given), queries, frame, codes, extras)
    return CardOperand(queries, codes, extras=extras)


def _put(given: np.ndarray, metric: Metric, device: Device) -> CardRows:
    """The unit scales are left for a kernel to fill."""
    units = device.empty((len(given), 2), np.float64) if metric.unit_length else None
    return CardRows(CardMatrix.of(device.put(given)), units)


def _pack_bits(given: np.ndarray, device: Device, multiple: int) -> CardOperand:
    words = words_in(given)
    codes = _empty_codes((len(given), 4 * words), np.int8, multiple, device)
    device.launch(ENCODE, "pack_bits", _teams_for(given), CardMatrix.of(device.put(given)), codes)
    return CardOperand(CardRows(CardMatrix.of(codes.items.view(np.uint32)[:, :words])), codes)


def _frame_around(rows: CardRows, device: Device) -> CardFrame:
    columns = rows.values.columns
    sample = device.empty((min(rows.values.rows, quantisation.sample_size(columns)), columns), np.float64)
    device.launch(ENCODE, "take_sample", _teams_for(sample), rows, CardMatrix.of(sample))
    frame = quantisation.Frame.around(sample.get())
    return CardFrame(device.put(frame.centre), frame.scale)


def _empty_codes(shape: tuple[int, ...], dtype: type, multiple: int, device: Device) -> CardCodes:
    count = shape[0]
    width = groups(shape[1], multiple) * multiple
    return CardCodes(device.empty((count, width), dtype), device.empty((count, SUMMARY_BYTES), np.int8), count, width)


def _teams_for(rows: np.ndarray) -> int:
    """The number of blocks that gives each row a team."""
    return groups(len(rows) * TEAM)
