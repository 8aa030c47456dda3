"""Finds the leading components of a sample of rows, and how many of them make the cheapest prefilter."""

import math

import numpy as np

from ....runtime.blas import using_blas
from ....runtime.job import Job
from ....runtime.memory import MB
from ..codegen.isa import InstructionSet
from ..kernels.pairwise import Product
from ..kernels.space import Space
from .codes import frame_around
from .pca import LARGEST_ERROR, Projection, centred

RECHECK_SLOWNESS = 8  # how many times slower the int8 screen is on a lone pair than in a tile
PCA_WORTHWHILE_BELOW = 0.8  # its estimated time as a share of the plain int8 screen's

WIDTHS = (15, 31, 47, 63, 95, 127, 159, 191, 255)  # One more value holds the length of the rest, and makes whole words.
_ATTEMPTS = ((127, 1024), (255, 4096))  # the most components, and the rows of the sample that they are found from
SAMPLE_BYTES = 12 * MB
_TRIAL_QUERIES = 64

_TILE_OVERHEAD = 16  # in columns
_ROUNDING = 0.007  # a code's residual over its length, for evenly spread components


def likely_share(space: Space) -> float:
    """A quick guess at the share that `best_projection` would give. Infinite if rows spread alike in every direction.

    The mean squared cosine between centred rows is one over the number of directions in which they really spread.
    """
    with np.errstate(under="ignore"):
        chosen = np.random.default_rng(0).choice(len(space.rows), min(len(space.rows), 128), replace=False)
        few = _directions(centred(frame_around(space.rows), space.rows, chosen)[0])
        cosines = Product(few, space.isa).of(few)[np.triu_indices(len(few), 1)]
        spread = 1 / max(float(np.square(cosines).mean()) * space.rows.columns, 1e-9)
    # The spread is 0.01 for images, whose prefilter takes 0.25 of the time, and 0.3 for sentences, where it takes 0.65.
    return 0.2 + 1.45 * spread if spread < 2 / 3 else math.inf


def best_projection(space: Space, job: Job) -> tuple[Projection, float] | None:
    """The projection that makes the cheapest prefilter, and its time as a share of the plain int8 screen's.

    None if the rows spread in too many directions for one.
    """
    with np.errstate(under="ignore"):
        return _best_projection(space, job)


def _best_projection(space: Space, job: Job) -> tuple[Projection, float] | None:
    count = len(space.rows)
    columns = space.rows.columns
    isa = space.isa
    frame = frame_around(space.rows)
    random = np.random.default_rng(0)

    def sample(size: int) -> np.ndarray:
        chosen = random.choice(count, min(count, size, SAMPLE_BYTES // (4 * columns)), replace=False)
        return centred(frame, space.rows, chosen)[0]

    trial = sample(max(count // 32, 8 * _TRIAL_QUERIES))
    # A few components are much quicker to find. More are looked for only if the cost is still falling at the last.
    for most, size in _ATTEMPTS:
        widths = [width for width in WIDTHS if width <= min(most, columns // 2)]
        axes = _leading_axes(_directions(sample(size)), widths[-1], isa, job)
        if len(axes) == 0:
            return None
        costs = _costs(trial, axes, widths, isa, job)
        if min(costs) < costs[-1] < 1 or widths[-1] < most:
            break
    if min(costs) > PCA_WORTHWHILE_BELOW:
        return None
    typical_length = float(np.median(np.linalg.norm(trial, axis=1)))
    projection = Projection.onto(axes[: widths[int(np.argmin(costs))]], frame, typical_length / 10, isa)
    return (projection, min(costs)) if projection.error < LARGEST_ERROR else None


def _directions(values: np.ndarray) -> np.ndarray:
    """Unit vectors, so that no outlier counts for more than another row."""
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-15)


def _leading_axes(sample: np.ndarray, count: int, isa: InstructionSet, job: Job) -> np.ndarray:
    """Up to `count` orthonormal rows in float64, by subspace iteration from some of the sample's own rows."""
    axes = sample[:count]
    by_column = Product(sample.T.copy(), isa)
    for _ in range(2):
        weights = Product(axes.astype(np.float32), isa).of(sample, job)
        axes = by_column.of(weights.T.copy(), job).astype(np.float64)
        overlaps = Product(axes, isa).of(axes, job)
        with using_blas:
            sizes, mixtures = np.linalg.eigh(overlaps)
        kept = np.flatnonzero(sizes > 1e-10 * sizes[-1] + 1e-30)[::-1]
        if len(kept) == 0:
            return axes[:0]
        axes = Product(axes.T.copy(), isa).of((mixtures[:, kept] / np.sqrt(sizes[kept])).T.copy(), job)
    return axes


def _costs(trial: np.ndarray, axes: np.ndarray, widths: list[int], isa: InstructionSet, job: Job) -> list[float]:
    """For each width, the prefilter's time as a share of a plain scan's. Some trial rows serve as queries."""
    columns = trial.shape[1]
    count = min(_TRIAL_QUERIES, len(trial) // 2)
    components = Product(axes.astype(np.float32), isa).of(trial, job)
    squares = np.square(trial).sum(axis=1)

    def distances(points: np.ndarray) -> np.ndarray:
        own = np.square(points).sum(axis=1)
        dots = Product(points[:count], isa).of(points[count:], job)
        return np.sqrt(np.maximum(own[count:, None] + own[:count] - 2 * dots, 0))

    radius = distances(trial).min(axis=0) + _ROUNDING * (np.sqrt(squares[count:, None]) + np.sqrt(squares[:count]))

    def cost(width: int, bounds: np.ndarray) -> float:
        screening = (width + _TILE_OVERHEAD) / (columns + _TILE_OVERHEAD)
        return screening + RECHECK_SLOWNESS * (bounds <= radius).mean()

    def shortened(width: int) -> np.ndarray:
        leading = components[:, :width]
        return np.column_stack([leading, np.sqrt(np.maximum(squares - np.square(leading).sum(axis=1), 0))])

    return [cost(width, distances(shortened(width))) for width in widths]
