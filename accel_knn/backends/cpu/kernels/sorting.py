"""Keeping (value, index) pairs in order, in two arrays side by side."""

from typing import NamedTuple

import numpy as np

from ..codegen.arguments import Address
from ..codegen.compiler import helper, native
from ..codegen.isa import InstructionSet
from ..codegen.vectors import Function, Value, where

INSERTION_LANES = 4
_LONGEST_INSERTION = 24


@helper
def after(value: float, index: int, other_value: float, other_index: int) -> bool:
    """Whether the first pair comes after the other, by value and then by index."""
    return (value > other_value) | ((value == other_value) & (index > other_index))


@helper
def insert(values: np.ndarray, indices: np.ndarray, slot: int, value: float, index: int) -> None:
    """Overwrite `slot`, and move the new pair down to its place among the sorted ones before it."""
    while slot > 0 and after(values[slot - 1], indices[slot - 1], value, index):
        values[slot], indices[slot] = values[slot - 1], indices[slot - 1]
        slot -= 1
    values[slot], indices[slot] = value, index


class InsertionCall(NamedTuple):
    values: Address  # float64, in order
    indices: Address
    size: int  # at least `INSERTION_LANES`
    new_value: float
    new_index: int


@native
def insertion_function(isa: InstructionSet) -> Function:
    """`insert` in place of a list's last pair. It rewrites the whole list, and so has no branch to mispredict."""
    code = Function(InsertionCall, isa)
    values_address, indices_address, size, *new_pair = code.parameters
    arrays = code.pointer(values_address, np.float64), code.pointer(indices_address, np.int64)
    lanes = INSERTION_LANES
    new = [each.broadcast(lanes) for each in new_pair]

    def load(place: Value | int) -> list[Value]:
        return [(array + place).load(lanes) for array in arrays]

    def moves(pairs: list[Value]) -> Value:
        return (pairs[0] > new[0]) | (pairs[0].equals(new[0]) & (pairs[1] > new[1]))

    def rewrite(place: Value | int, old: list[Value], previous: list[Value]) -> None:
        old_moves, previous_moves = moves(old), moves(previous)
        for array, *choices in zip(arrays, previous, new, old, strict=True):
            (array + place).store(where(previous_moves, choices[0], where(old_moves, *choices[1:])))

    def one_vector(place: Value) -> list[Value]:
        rewrite(place, load(place), load(place - 1))
        return [place - lanes]

    # From the back, so that nothing is overwritten before it is read. The first vector may overlap the second.
    first = load(0)
    code.repeat(lambda place: place > 0, one_vector, [size - lanes])
    rewrite(0, first, [each.take([lanes, *range(lanes - 1)], it) for each, it in zip(first, new, strict=True)])
    return code.finish(size)


@helper
def sink(values: np.ndarray, indices: np.ndarray, size: int, slot: int, value: float, index: int) -> None:
    """Replace the pair in `slot` of a max-heap of `size` pairs, and move the new one down to its place."""
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size:
            child += after(values[child + 1], indices[child + 1], values[child], indices[child])
        if not after(values[child], indices[child], value, index):
            break
        values[slot], indices[slot] = values[child], indices[child]
        slot = child
    values[slot], indices[slot] = value, index


@helper
def sort_heap(values: np.ndarray, indices: np.ndarray) -> None:
    for last in range(len(values) - 1, 0, -1):
        value, index = values[last], indices[last]
        values[last], indices[last] = values[0], indices[0]
        sink(values, indices, last, np.int64(0), value, index)


@helper
def _sort_crowd(values: np.ndarray, indices: np.ndarray) -> None:
    """Heapsort, for a bucket that holds too many pairs for insertion sort."""
    for i in range(1, len(values)):
        if after(values[i - 1], indices[i - 1], values[i], indices[i]):  # ties from a scan are in order already
            for slot in range(len(values) // 2, -1, -1):
                sink(values, indices, len(values), slot, values[slot], indices[slot])
            sort_heap(values, indices)
            return


@helper
def _bucket(above_lowest: float, per_value: float, buckets: int) -> int:
    """One of the buckets whatever the value is, even if the arithmetic gives NaN."""
    position = above_lowest * per_value
    return int(position) if 0 <= position < buckets else buckets - 1


@helper
def sort_into(
    given_values: np.ndarray, given_indices: np.ndarray, values: np.ndarray, indices: np.ndarray, places: np.ndarray
) -> None:
    """Bucket sort of the first len(values) given pairs into `values` and `indices`. `places` is scratch memory.

    There are as many buckets as pairs, all of one width. Insertion sort then orders the pairs within each bucket.
    """
    count = len(values)
    low = given_values[0]
    high = given_values[0]
    for i in range(count):
        low, high = min(low, given_values[i]), max(high, given_values[i])
        places[i] = 0
    per_value = (count - 1) / max(high - low, 1e-300)
    for i in range(count):
        places[_bucket(given_values[i] - low, per_value, count)] += 1
    start = fullest = 0
    for bucket in range(count):
        fullest = max(fullest, places[bucket])
        places[bucket], start = start, start + places[bucket]
    for i in range(count):
        bucket = _bucket(given_values[i] - low, per_value, count)
        values[places[bucket]], indices[places[bucket]] = given_values[i], given_indices[i]
        places[bucket] += 1
    if fullest > _LONGEST_INSERTION:
        start = 0
        for stop in places[:count]:
            if stop - start > _LONGEST_INSERTION:
                _sort_crowd(values[start:stop], indices[start:stop])
            start = stop
    for i in range(1, count):
        insert(values, indices, i, values[i], indices[i])


@helper
def merge(values: np.ndarray, indices: np.ndarray, new_values: np.ndarray, new_indices: np.ndarray) -> None:
    """Merge the sorted new pairs into a sorted list, which keeps its length. The new pairs must not outnumber it.

    A binary search first finds how many of them enter the list.
    """
    size = len(values)
    entering = 0
    too_many = len(new_values) + 1
    while too_many - entering > 1:
        middle = (entering + too_many) // 2
        if after(values[size - middle], indices[size - middle], new_values[middle - 1], new_indices[middle - 1]):
            entering = middle
        else:
            too_many = middle
    old, new = size - entering - 1, entering - 1
    while (old >= 0) & (new >= 0):  # from the back, and with no branch, since it could not be predicted
        pairs = values[old], indices[old], new_values[new], new_indices[new]
        moves = after(*pairs)
        values[old + new + 1] = pairs[0] if moves else pairs[2]
        indices[old + new + 1] = pairs[1] if moves else pairs[3]
        old, new = old - moves, new - 1 + moves
    for i in range(new + 1):
        values[i], indices[i] = new_values[i], new_indices[i]
