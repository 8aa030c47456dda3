"""Puts rows on the card, with the codes that a screen reads."""

import math
from dataclasses import dataclass

import numpy as np

from ...metrics import COSINE, EUCLIDEAN, HAMMING, Metric
from ...runtime.gpu_arrays import GpuArray, lies_on_gpu
from ...runtime.memory import MB
from .device import Device, groups
from .source import STAGE_BYTES, TEAM, Module
from .structs import Codes, Matrix, Rows

ENCODE = Module("encode")

# Codes are padded to 64 bytes, so narrower rows would grow too much. 127² times the most columns fits an int32.
FEWEST_SCREENED_COLUMNS, MOST_SCREENED_COLUMNS = 8, 2**17
FEWEST_SCREENED_WORDS = 4

_SUMMARY_BYTES = 16
_SAMPLE_ROWS = 63
_SAMPLE_BYTES = 4 * MB


@dataclass(frozen=True)
class Frame:
    """Where int8 codes have their origin and unit. Every frame is correct; a good one prunes more."""

    centre: GpuArray = None
    scale: float = 1.0  # a power of two, so that scaling rounds nothing

    @classmethod
    def around(cls, rows: Rows, device: Device) -> "Frame":
        count = min(rows.values.rows, _SAMPLE_ROWS, _SAMPLE_BYTES // (8 * rows.values.columns))
        on_card = device.empty((count, rows.values.columns), np.float64)
        device.launch(ENCODE, "take_sample", groups(count * TEAM), rows, Matrix.of(on_card))
        sample = np.sort(on_card.get(), axis=0)
        middle = sample[count // 4 : count - count // 4]  # outliers cannot drag it away
        spread = np.ptp(middle, axis=0).max() or np.ptp(sample, axis=0).max()
        with np.errstate(under="ignore"):
            return cls(device.put(middle.mean(axis=0)), 2.0 ** -min(500, max(-500, math.frexp(spread)[1])))


@dataclass(frozen=True)
class Operand:
    rows: Rows
    codes: Codes | None = None
    frame: Frame = Frame()

    def __len__(self) -> int:
        return self.rows.values.rows


def has_screen(rows: np.ndarray, metric: Metric, has_tensor_cores: bool) -> bool:
    if metric == HAMMING:
        return has_tensor_cores and _words(rows) >= FEWEST_SCREENED_WORDS
    fits = FEWEST_SCREENED_COLUMNS <= rows.shape[1] <= MOST_SCREENED_COLUMNS
    return has_tensor_cores and fits and metric in (EUCLIDEAN, COSINE)


def bytes_per_row(rows: np.ndarray, metric: Metric) -> int:
    """The most that `prepare` allocates for one row."""
    copy = 0 if lies_on_gpu(rows) else rows.shape[1] * rows.itemsize
    return copy + (4 * _words(rows) if metric == HAMMING else rows.shape[1]) + STAGE_BYTES + 2 * _SUMMARY_BYTES


def prepare(given: np.ndarray, metric: Metric, device: Device, screened: bool, frame: Frame | None = None) -> Operand:
    """Queries take the `frame` of the rows that they will meet."""
    values, teams = Matrix.of(device.put(given)), groups(len(given) * TEAM)
    if metric == HAMMING:
        words = _words(given)
        codes = _empty_codes(len(given), 4 * words, STAGE_BYTES if screened else 4, device)
        device.launch(ENCODE, "pack_bits", teams, values, codes)
        return Operand(Rows(Matrix.of(codes.bytes.view(np.uint32))._replace(columns=words)), codes)
    rows = Rows(values, device.empty((len(given), 2), np.float64) if metric == COSINE else None)
    if metric == COSINE:
        device.launch(ENCODE, "find_units", teams, values, rows.units)
    if not screened:
        return Operand(rows)
    frame = frame or Frame.around(rows, device)
    codes = _empty_codes(len(given), values.columns, STAGE_BYTES, device)
    device.launch(ENCODE, "round_to_int8", teams, rows, frame.centre, frame.scale, codes)
    return Operand(rows, codes, frame)


def _empty_codes(rows: int, size: int, multiple: int, device: Device) -> Codes:
    width = groups(size, multiple) * multiple
    return Codes(device.empty((rows, width), np.int8), device.empty((rows, _SUMMARY_BYTES), np.int8), rows, width)


def _words(rows: np.ndarray) -> int:
    item_bits = {"f": 32, "b": 1}.get(rows.dtype.kind, 8 * rows.itemsize)
    return groups(rows.shape[1] * item_bits, 32)
