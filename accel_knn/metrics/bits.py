"""The metrics on bits: Hamming distance, and Jaccard's and Dice's distances between sets."""

from abc import abstractmethod

import numpy as np

from ..inputs.bad_rows import refuse_rows
from ..runtime.dtypes import is_float
from .base import Bound, Metric, Numbers, Overlap, Pairs


class BitMetric(Metric):
    """Back ends get rows of uint32 words, the last one padded with zero bits."""

    compares_bits = True
    column_work = 8

    def check_pair(self, first: np.ndarray, second: np.ndarray, names: tuple[str, str]) -> None:
        kinds = [self._kind(rows.dtype) for rows in (first, second)]
        if kinds[0] != kinds[1]:
            raise TypeError(
                f"{self.name.capitalize()} distance compares like with like, but {names[0]} holds {kinds[0]} "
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

    def stored_dtype(self, given: np.dtype) -> np.dtype:
        return self.working_dtype(given)

    @abstractmethod
    def _kind(self, dtype: np.dtype) -> str:
        """How rows of this type hold their bits, in words. Only rows of one kind can be compared."""


class Hamming(BitMetric):
    """The number of differing bits."""

    bounds = Bound.BIT_COUNT
    standard_checks = True
    distance_dtype = np.dtype(np.int64)

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: np.bitwise_count(q ^ x))

    def working_dtype(self, given: np.dtype) -> np.dtype:
        return np.dtype(np.float32) if is_float(given) else given.newbyteorder("=")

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

    def _kind(self, dtype: np.dtype) -> str:
        if is_float(dtype):
            return "floats"
        return "booleans" if dtype.kind == "b" else f"bits packed {8 * dtype.itemsize} to an item"


class SetMetric(BitMetric):
    """A distance between the sets of bits that are 1 in two rows. Two empty sets are at distance 0."""

    bounds = Bound.OVERLAP
    transforms_rows = True

    @abstractmethod
    def least_shared(self, distance: Numbers) -> Numbers:
        """Sets of a and b bits that are nearer than `distance`, from 0 to 1, share more than this times a + b."""

    def row_bytes(self, rows: np.ndarray) -> int:
        return 2 * super().row_bytes(rows)  # A back end may list each row's bits, in as many bytes again.

    def working_dtype(self, given: np.dtype) -> np.dtype:
        return given.newbyteorder("=") if holds_packed_bits(given) else np.dtype(bool)

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        if rows.dtype != bool and not holds_packed_bits(rows.dtype):
            fault = (
                f"a value other than 0 and 1, but {self.name.capitalize()} distance compares sets. Pass "
                f"`{name} != 0` if only presence counts, or an unsigned type if these are packed bits"
            )
            refuse_rows(rows, name, fault, lambda x: (x != 0) & (x != 1))

    def _kind(self, dtype: np.dtype) -> str:
        if holds_packed_bits(dtype):
            return f"bits packed {8 * dtype.itemsize} to an item (.astype(bool) makes each item one bit)"
        return "one bit in each column"


class Jaccard(SetMetric):
    """1 minus the Tanimoto similarity: of the bits in either row, the share that is not in both."""

    overlap = Overlap.JACCARD

    def total(self, pairs: Pairs) -> Numbers:
        in_both, in_either = _counts(pairs)
        return (in_either - in_both) / np.maximum(in_either, 1)

    def least_shared(self, distance: Numbers) -> Numbers:
        return (1 - distance) / (2 - distance)


class Dice(SetMetric):
    """The bits that are in only one row, over the sum of the two rows' numbers of bits."""

    overlap = Overlap.DICE

    def total(self, pairs: Pairs) -> Numbers:
        in_both, in_either = _counts(pairs)
        return (in_either - in_both) / np.maximum(in_either + in_both, 1)

    def least_shared(self, distance: Numbers) -> Numbers:
        return (1 - distance) / 2


def _counts(pairs: Pairs) -> tuple[Numbers, Numbers]:
    return pairs.sum(lambda q, x: np.bitwise_count(q & x)), pairs.sum(lambda q, x: np.bitwise_count(q | x))


def holds_packed_bits(dtype: np.dtype) -> bool:
    """Reading 0 and 1 of these types as packed bits only adds bits that no row has, which changes no distance."""
    return dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize == 1)
