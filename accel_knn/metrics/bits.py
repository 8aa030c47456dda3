"""Hamming distance on bits."""

import numpy as np

from ..runtime.dtypes import is_float
from .base import Bound, Metric, Numbers, Pairs
from .validation import refuse_rows


class Hamming(Metric):
    """The number of differing bits. Back ends get rows of uint32 words, the last one padded with zero bits."""

    bounds = Bound.BIT_COUNT
    column_work = 8
    compares_bits = True
    distance_dtype = np.dtype(np.int64)

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: np.bitwise_count(q ^ x))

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
        return np.dtype(np.float32) if is_float(given) else given.newbyteorder("=")

    def stored_dtype(self, given: np.dtype) -> np.dtype:
        return self.working_dtype(given)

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
        if is_float(dtype):
            return "floats"
        return "booleans" if dtype.kind == "b" else f"bits packed {8 * dtype.itemsize} to an item"
