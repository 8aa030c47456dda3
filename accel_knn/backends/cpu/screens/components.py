"""Finds the leading components of a sample of rows, and how many of them make the cheapest prefilter."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ....runtime.blas import single_threaded_blas
from ....runtime.job import Job
from ....runtime.memory import MB, spans
from ....runtime.threads import run_all
from ..codegen.isa import InstructionSet
from ..kernels.pairwise import Product
from ..kernels.space import Space
from .codes import frame_around
from .pca import LARGEST_ERROR, Projection, centred

# How many times slower the int8 screen is on a lone pair than in a tile, with the listing of that pair. On sentence
# embeddings it takes 41 ns against 3.2 (Zen 3).
RECHECK_SLOWNESS = 13
PCA_WORTHWHILE_BELOW = 0.8  # its estimated time as a share of the plain int8 screen's

# One more value holds the length of the rest, and makes whole words.
WIDTHS = (15, 31, 47, 63, 95, 127, 159, 191, 223, 255)
_ATTEMPTS = ((127, 1024), (255, 4096))  # the most components, and the rows of the sample that they are found from
SAMPLE_BYTES = 12 * MB
_TRIAL_QUERIES = 64
_TRIAL_ROWS_PER_TASK = 256
_FEW_COMPONENTS_MAX_SHARE = 0.5  # With a higher `likely_share`, the first attempt is not worth making.

_TILE_OVERHEAD = 16  # in columns
_ROUNDING = 0.9  # a code's residual over its length, times the largest code, for evenly spread components


def likely_share(space: Space) -> float:
    """A quick guess at the share that `best_projection` would give. Infinite if rows spread alike in every direction.

    The mean squared cosine between centred rows is one over the number of directions in which they really spread.
    """
    with np.errstate(under="ignore"):
        chosen = space.rows.random_numbers(128)
        few = _directions(*centred(frame_around(space.rows), space.rows, chosen))
        cosines = Product(few, space.isa).of(few)[np.triu_indices(len(few), 1)]
        spread = 1 / max(float(np.square(cosines).mean()) * space.rows.columns, 1e-9)
    # The spread is 0.01 for images, whose prefilter takes 0.25 of the time, and 0.3 for sentences, where it takes 0.65.
    return 0.2 + 1.45 * spread if spread < 2 / 3 else math.inf


def best_projection(space: Space, likely: float, job: Job) -> tuple[Projection, float] | None:
    """The projection that makes the cheapest prefilter, and its time as a share of the plain int8 screen's.

    None if the rows spread in too many directions for one. `likely` is the `likely_share`.
    """
    with np.errstate(under="ignore"):
        return _best_projection(space, likely, job)


def _best_projection(space: Space, likely: float, job: Job) -> tuple[Projection, float] | None:
    count = len(space.rows)
    columns = space.rows.columns
    isa = space.isa
    frame = frame_around(space.rows)

    def sample(size: int, transform: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        chosen = space.rows.random_numbers(min(size, SAMPLE_BYTES // (4 * columns)), seed=size)
        values = np.empty((len(chosen), columns), np.float32)

        def fill(span: slice) -> None:
            values[span] = transform(*centred(frame, space.rows, chosen[span]))

        run_all(fill, spans(len(chosen), _TRIAL_ROWS_PER_TASK), job, 200 * values.size)
        return values

    trial = sample(max(count // 32, 8 * _TRIAL_QUERIES), lambda values, squares: values)
    # A few components are much quicker to find. More are looked for only if the cost is still falling at the last.
    for most, size in _ATTEMPTS[likely > _FEW_COMPONENTS_MAX_SHARE :]:
        widths = [width for width in WIDTHS if width <= min(most, 2 * columns // 3)]
        axes = _leading_axes(sample(size, _directions), widths[-1], isa, job)
        if len(axes) == 0:
            return None
        costs = _costs(trial, axes, widths, isa, job)
        if min(costs) < costs[-1] < 1 or widths[-1] < most or len(costs) < len(widths):
            break
    if min(costs) > PCA_WORTHWHILE_BELOW:
        return None
    typical_length = float(np.median(np.linalg.norm(trial[: 8 * _TRIAL_QUERIES], axis=1)))
    projection = Projection.onto(axes[: widths[int(np.argmin(costs))]], frame, typical_length / 10, isa, job)
    return (projection, min(costs)) if projection.error < LARGEST_ERROR else None


def _directions(values: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Unit vectors, so that no outlier counts for more than another row."""
    return values * (1 / np.sqrt(np.maximum(squares, 1e-30))).astype(np.float32)[:, None]


def _leading_axes(sample: np.ndarray, count: int, isa: InstructionSet, job: Job) -> np.ndarray:
    """Up to `count` orthonormal rows in float64, by subspace iteration from some of the sample's own rows."""
    axes = sample[:count]
    by_row, by_column = Product(sample, isa, job), Product(sample.T, isa, job)
    for _ in range(2):
        axes = by_column.of(by_row.of(axes, job), job).astype(np.float64)
        overlaps = Product(axes, isa).of(axes, job)
        with single_threaded_blas():
            sizes, mixtures = np.linalg.eigh(overlaps)
        kept = np.flatnonzero(sizes > 1e-10 * sizes[-1] + 1e-30)[::-1]
        if len(kept) == 0:
            return axes[:0]
        axes = Product(axes.T, isa).of((mixtures[:, kept] / np.sqrt(sizes[kept])).T, job)
    return axes


def _costs(trial: np.ndarray, axes: np.ndarray, widths: list[int], isa: InstructionSet, job: Job) -> list[float]:
    """For each width that adds axes, the prefilter's time as a share of a plain scan's. Some rows serve as queries."""
    assert isa.int8_dot is not None
    rounding = _ROUNDING / isa.int8_dot.max_code
    queries, rows = np.split(trial, [min(_TRIAL_QUERIES, len(trial) // 2)])
    onto_axes, with_queries = Product(axes.astype(np.float32), isa), Product(queries, isa)
    widths = [width for width, before in zip(widths, [0, *widths], strict=False) if before < len(axes)]
    bands = [slice(start, end) for start, end in pairwise([0, *widths])]  # of components, from one width to the next
    tasks, work = spans(len(rows), _TRIAL_ROWS_PER_TASK), 8 * rows.size * len(axes)

    def shortened(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The components, the squared lengths, and for each width the lengths of the rest."""
        components, squares = onto_axes.of(points), np.einsum("ij,ij->i", points, points)
        leading = np.cumsum([np.einsum("ij,ij->i", *[components[:, band]] * 2) for band in bands], axis=0)
        return components, squares, np.sqrt(np.maximum(squares - leading, 0))

    query_components, query_squares, query_rests = shortened(queries)
    with_bands = [Product(query_components[:, band], isa) for band in bands]
    nearest: list[np.ndarray] = []
    passed: list[list[int]] = []

    def find_nearest(span: slice) -> None:
        squares = np.einsum("ij,ij->i", rows[span], rows[span])
        nearest.append((squares[:, None] - 2 * with_queries.of(rows[span])).min(axis=0))

    def count_passes(span: slice) -> None:
        components, squares, rests = shortened(rows[span])
        reach = radii + rounding * (np.sqrt(squares[:, None]) + np.sqrt(query_squares))
        missing = (squares[:, None] + query_squares - reach * reach) / 2  # of the dot product with which a pair passes
        counts = []
        for band, product, rest, query_rest in zip(bands, with_bands, rests, query_rests, strict=True):
            missing -= product.of(components[:, band])
            counts.append(int(np.count_nonzero(missing <= rest[:, None] * query_rest)))
        passed.append(counts)

    run_all(find_nearest, tasks, job, work / 4)
    radii = np.sqrt(np.maximum(np.min(nearest, axis=0) + query_squares, 0))
    run_all(count_passes, tasks, job, work)
    screening = (np.array(widths) + _TILE_OVERHEAD) / (trial.shape[1] + _TILE_OVERHEAD)
    return (screening + RECHECK_SLOWNESS * np.sum(passed, axis=0) / (len(rows) * len(queries))).tolist()
