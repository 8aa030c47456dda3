"""The bounds of the inverted index. docs/bounds.md proves them.

A pair's *overlap* is a sum over the columns that both rows have, such as their dot product. A row's *size* is its
overlap with itself. A row can be near a query only if their overlap reaches a threshold that grows with their sizes.
Each `kind` is a value of `Overlap`.
"""

import numpy as np

from .....inputs.sparse_rows import SparseRows
from .....metrics import Overlap
from ...codegen.compiler import helper, inlined

_UNDERFLOW = 2.0**-1000  # more than all the terms of a pair can lose by underflow


@inlined
def overlap_term(kind: int, q: float, x: float) -> float:
    """What one column adds to the overlap."""
    if kind == Overlap.MANHATTAN:
        # |q - x| is |q| + |x| - 2 min(|q|, |x|) if the signs agree, and |q| + |x| if not.
        return max(min(q, x), min(-q, -x), 0.0)
    return q * x


def sizes_of(kind: int, points: SparseRows) -> np.ndarray:
    with np.errstate(under="ignore"):
        terms = np.abs(points.values) if kind == Overlap.MANHATTAN else np.square(points.values)
    return points.reduce_rows(np.add, terms)


@inlined
def rounding_allowance(values_in_a_pair: int) -> float:
    return (values_in_a_pair + 16) * 2.0**-49


@inlined
def threshold(kind: int, bound: float, query_size: float, most_overlap: float, allowance: float) -> tuple[float, float]:
    """(slope, offset): a row at a distance of at most `bound` has an overlap of at least slope × its size + offset.

    `most_overlap` is the cap that `bound_overlap` gives for the whole query.
    """
    if kind == Overlap.UNBOUNDED or bound == np.inf:
        return 0.0, -np.inf
    if kind == Overlap.INNER_PRODUCT:
        return 0.0, -bound - allowance * (most_overlap + abs(bound)) - _UNDERFLOW
    if kind == Overlap.JACCARD or kind == Overlap.DICE:
        similarity = max(0.0, 1 - bound - allowance)
        slope = similarity / (1 + similarity) if kind == Overlap.JACCARD else similarity / 2
        return slope, slope * query_size
    total = bound * bound if kind == Overlap.EUCLIDEAN else 2 * bound if kind == Overlap.COSINE else bound
    slope = (1 - allowance) / 2
    return slope, slope * query_size - (1 + allowance) / 2 * total - _UNDERFLOW


@helper
def bound_overlap(kind: int, values: np.ndarray, peaks: np.ndarray) -> tuple[float, float]:
    """(cap, weight): these values of a query add at most min(cap, weight × a row's partial norm) to their overlap.

    `peaks` holds the rows' largest magnitude in each value's column.
    """
    cap = 0.0
    squares = _UNDERFLOW
    for term in range(len(values)):
        cap += overlap_term(kind, abs(values[term]), peaks[term])
        squares += values[term] * values[term]
    return cap, 1.0 if kind == Overlap.MANHATTAN else np.sqrt(squares)


def partial_norm_of(kind: int, sizes: np.ndarray) -> np.ndarray:
    """The *partial norm* of rows with these sizes in some columns: the norm of that part of them."""
    return sizes if kind == Overlap.MANHATTAN else np.sqrt(sizes + _UNDERFLOW)


@inlined
def unlisted_rows_tie(kind: int, query_size: float) -> bool:
    """Whether all rows that share no column with the query are at exactly the same distance from it."""
    return kind == Overlap.INNER_PRODUCT or ((kind == Overlap.JACCARD or kind == Overlap.DICE) and query_size > 0)
