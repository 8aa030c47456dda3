"""The distance matrix of sparse rows: from overlaps where that keeps the contract's error, and otherwise exact.

docs/bounds.md derives the error.
"""

from itertools import product

import numpy as np

from .....inputs.sparse_rows import SparseRows, pair_runs, pair_tiles
from .....metrics import Metric, Overlap
from .....runtime.job import Job
from .....runtime.memory import spans
from .....runtime.threads import run_all
from ...codegen.compiler import inlined, kernel
from ...codegen.isa import InstructionSet
from ...kernels.sparse_exact import MERGED_VALUES_PER_TASK, WORK_PER_MERGED_VALUE, SparseSpace
from .bounds import sizes_of
from .build import InvertedIndex, QueryTerms, invert, terms_of
from .kernel import read_list

OVERLAPS_MIN_ROWS = 128  # on each side of a matrix; a smaller one gets exact distances
ROWS_PER_SPARSE_TILE = 4096

_TOLERANCES = {4: 1e-6, 8: 3e-13}  # the relative error allowed in a total, by the bytes of the matrix's type
_SMALLEST_TOTAL = 2.0**-900  # Above this, underflow cannot matter.
_TILE_QUERIES = 32
_VALUES_PER_QUERY = 256  # A tile has fewer queries if they are longer than this.
_WORK_PER_ENTRY = 400


def sparse_pairwise(
    x: SparseRows, y: SparseRows, metric: Metric, out: np.ndarray, isa: InstructionSet, job: Job
) -> None:
    """Fill `out`, which has any strides. Raise OverflowError if a distance is too large for its type."""
    queries, rows = (SparseSpace.of(side, metric, isa, job) for side in (x, y))
    kind = metric.overlap or Overlap.UNBOUNDED
    # The dense kernels give these two the reference's bits in float64, so sparse rows get them too.
    must_be_exact = kind in (Overlap.MANHATTAN, Overlap.INNER_PRODUCT) and out.dtype == np.float64
    if kind == Overlap.UNBOUNDED or must_be_exact or min(out.shape) < OVERLAPS_MIN_ROWS:
        _fill_exactly(queries, rows, out, job)
    else:
        _fill_from_overlaps(queries, rows, kind, out, job)


def _fill_exactly(queries: SparseSpace, rows: SparseSpace, out: np.ndarray, job: Job) -> None:
    def fill(tile: tuple[slice, slice]) -> None:
        query, row = (np.arange(span.start, span.stop) for span in tile)
        _store(rows.distances(queries, query[:, None], row), out[tile], job)

    x, y = queries.rows, rows.rows
    work = WORK_PER_MERGED_VALUE * (x.nnz * len(y) + y.nnz * len(x) + out.size)
    run_all(fill, list(pair_tiles(x, y, MERGED_VALUES_PER_TASK)), job, work)


def _fill_from_overlaps(queries: SparseSpace, rows: SparseSpace, kind: Overlap, out: np.ndarray, job: Job) -> None:
    """Swapping the two sides changes no operation and no order of operations, so a matrix of `X` is symmetric."""
    asked = queries.points(slice(None))
    runs = spans(len(rows.rows), ROWS_PER_SPARSE_TILE)
    indexes = [invert(rows.points(run), kind, run.start) for run in runs]
    # An index adds its sizes up in an order of its own, so they are computed again as the queries' are.
    sizes = np.concatenate([sizes_of(kind, rows.points(run)) for run in runs])
    lengths = rows.rows.lengths

    def fill(task: tuple[slice, InvertedIndex]) -> None:
        span, index = task
        run = slice(index.first_row, index.first_row + len(index.every_row))
        some = asked[span]
        totals = np.zeros((len(some), len(index.every_row)))
        terms = terms_of(some, index, shortest_first=False)
        _add_totals(index, terms, some.lengths, sizes[run], lengths[run], _TOLERANCES[out.itemsize], totals)
        query, row = np.divmod(np.flatnonzero(np.isnan(totals)), totals.shape[1])
        with np.errstate(under="ignore"):
            distances = rows.metric.distance(totals)
        pairs = span.start + query, run.start + row
        for part in pair_runs(queries.rows, rows.rows, *pairs, MERGED_VALUES_PER_TASK):
            distances[query[part], row[part]] = rows.distances(queries, pairs[0][part], pairs[1][part])
        _store(distances, out[span, run], job)

    tasks = list(product(asked.cuts(_TILE_QUERIES * _VALUES_PER_QUERY, _VALUES_PER_QUERY), indexes))
    run_all(fill, tasks, job, _WORK_PER_ENTRY * out.size)


def _store(distances: np.ndarray, target: np.ndarray, job: Job) -> None:
    with np.errstate(over="ignore", under="ignore"):
        target[...] = distances
    if target.itemsize < distances.itemsize and np.isinf(target).any():
        raise OverflowError
    job.advance(target.size)


@inlined
def _total(kind: int, overlap: float, both_sizes: float, values_in_the_pair: int, tolerance: float) -> float:
    """`Metric.total` from a pair's overlap and the sum of its two sizes. NaN if rounding might have spoilt it."""
    if kind == Overlap.INNER_PRODUCT:
        return 0 - overlap
    total = both_sizes - 2 * overlap
    if kind == Overlap.JACCARD:
        return total / max(both_sizes - overlap, 1.0)
    if kind == Overlap.DICE:
        return total / max(both_sizes, 1.0)
    error = (values_in_the_pair + 8) * 2.0**-53 * both_sizes
    return total if total >= _SMALLEST_TOTAL and error <= tolerance * total else np.nan


@kernel
def _add_totals(
    index: InvertedIndex,
    terms: QueryTerms,
    query_lengths: np.ndarray,
    row_sizes: np.ndarray,
    row_lengths: np.ndarray,
    tolerance: float,
    totals: np.ndarray,
) -> None:
    """Fill a matrix of zeros with each pair's `_total`."""
    for query in range(len(totals)):
        overlaps = totals[query]
        for term in range(terms.starts[query], terms.starts[query + 1]):
            read_list(index, terms.lists[term], terms.values[term], overlaps)
        size = terms.sizes[query]
        length = query_lengths[query]
        for row in range(len(overlaps)):
            overlaps[row] = _total(
                index.kind, overlaps[row], size + row_sizes[row], length + row_lengths[row], tolerance
            )
