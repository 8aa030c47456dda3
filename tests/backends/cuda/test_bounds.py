"""Attacks the screens: a row must get through even when the bound is the very next number above its distance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_knn import Neighbors
from accel_knn.backends import load_backend, reference
from accel_knn.backends.cuda.ladder import Ladder
from accel_knn.backends.protocol import Scope
from accel_knn.metrics import COSINE, EUCLIDEAN, INNER_PRODUCT, metric_named
from accel_knn.runtime.job import Job


def rows_lost(rows, queries, metric=EUCLIDEAN):
    rows, queries = metric.operand(rows), metric.operand(queries)
    nearest = reference.distances(queries, rows, metric).min(axis=1, keepdims=True)
    best = Neighbors(np.nextafter(nearest, np.inf), np.zeros(nearest.shape, np.int64))
    load_backend("cupy").prepare(rows, metric, len(queries), Job()).nearest(queries, Scope(), best, Job())
    return int((best.distances != nearest).sum())


def tight_pairs(seed, columns, error, count=15):
    """Rows and queries whose codes are a level apart, and whose rounding errors point straight at each other.

    The triangle inequality is then an equality. Each row has its negative, which puts the centre at 0. With a count of
    one, a tile's rows have one length, so the tile's test is as tight as a row's.
    """
    chance = np.random.default_rng(seed)
    levels, apart = chance.integers(-125, 126, (count, columns)).astype(float), chance.integers(-1, 2, (count, columns))
    levels[:, 0], apart[:, 0] = 127, 0
    step = np.float32(chance.uniform(1, 2))
    rows, queries = (levels + error * apart) * step, (levels + (1 - error) * apart) * step
    return np.r_[rows, -rows], queries


def tight_products(seed, columns, error, count=15):
    """Rows whose rounding errors point along their query, and queries whose errors point along their row.

    Cauchy-Schwarz is then nearly an equality. Each row has its negative, which puts the centre at 0.
    """
    chance = np.random.default_rng(seed)
    signs = chance.choice([-1.0, 1.0], (count, columns))
    values = signs * (126 + error)
    values[:, 0] = 127 * signs[:, 0]
    rows, queries = values * chance.uniform(1, 1.1, (2, 1, 1)).astype(np.float32)
    return np.r_[rows, -rows], queries


def start_with_slices(patch):
    first = Ladder.first
    patch.setattr(Ladder, "first", lambda ladder, *search: ladder.finer(np.inf) or first(ladder, *search))


@given(
    seed=st.integers(0, 2**32),
    columns=st.sampled_from([8, 33, 200]),
    error=st.sampled_from([0, 1e-9, 0.25, 0.499]),
    exponent=st.integers(-1070, 470) | st.just(0),
    origin=st.sampled_from([0, 1e3, 1e12]),
    outlier=st.sampled_from([1, 2.0**-70, 2.0**38, 2.0**42]),
    metric=st.sampled_from([EUCLIDEAN, COSINE, INNER_PRODUCT]),
    count=st.sampled_from([1, 15]),
    sliced=st.booleans(),
)
def test_no_row_is_lost(cupy, seed, columns, error, exponent, origin, outlier, metric, count, sliced):
    sides = (tight_products if metric == INNER_PRODUCT else tight_pairs)(seed, columns, error, count)
    for side in sides:
        side[:2] *= outlier if outlier > 1 or exponent > -900 else 1
    rows, queries = (np.ldexp(side + origin, min(exponent, 440)) for side in sides)
    with pytest.MonkeyPatch.context() as patch:
        if sliced:
            start_with_slices(patch)
        assert rows_lost(rows, queries, metric) == 0


@pytest.mark.parametrize(
    ("metric", "error", "sound", "unsound"),
    [
        (EUCLIDEAN, 0, "double ALLOWANCE = ", "double ALLOWANCE = 0 * "),
        (EUCLIDEAN, 0.499, "reach + query.residual + tile.residual", "reach + query.residual + 0.9f * tile.residual"),
        (EUCLIDEAN, 0.499, "0)) - (query.residual + row.residual)", "0)) - (0.9f * query.residual + row.residual)"),
        (INNER_PRODUCT, 0.499, "-reach - error(query, tile)", "-reach - 0.9f * error(query, tile)"),
        (INNER_PRODUCT, 0.499, "score - error(query, row)", "score - 0.9f * error(query, row)"),
    ],
)
def test_the_attack_finds_a_weakened_bound(emulator, metric, error, sound, unsound):
    emulator.edit_source = lambda code: code.replace(sound, unsound)
    make = tight_products if metric == INNER_PRODUCT else tight_pairs
    assert sum(rows_lost(*make(seed, 200, error, count), metric) for seed in range(5) for count in (1, 15)) > 0


def test_the_attack_finds_slices_that_allow_no_error(emulator, monkeypatch):
    start_with_slices(monkeypatch)
    emulator.edit_source = lambda code: code.replace("(1 + SLACK) * (query.error + row.error)", "0")
    assert rows_lost(*tight_pairs(0, 200, 0.25)) > 0


@pytest.mark.parametrize("name", ["jaccard", "dice"])
@pytest.mark.parametrize("density", [0.002, 0.3, 0.99])
def test_no_set_is_lost(cupy, name, density):
    bits = np.random.default_rng(0).random((90, 1000)) < density
    assert rows_lost(bits[:50], bits[50:], metric_named(name)) == 0
