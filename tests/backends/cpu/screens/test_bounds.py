"""Attacks on each screen's bound alone: a pair must pass when its bound is one step above its distance."""

from inspect import signature
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from accel_knn.backends import quantisation, reference
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.codegen.rows import BlockRows
from accel_knn.backends.cpu.codegen.tiles import SHORT_ROW_COLUMNS, PanelShape
from accel_knn.backends.cpu.kernels.space import Space
from accel_knn.backends.cpu.screens import codes
from accel_knn.backends.cpu.screens.floats import Float32Screen, Float64Screen
from accel_knn.backends.cpu.screens.int8 import Int8Screen, RecheckCall, padded_for_recheck, recheck_function
from accel_knn.backends.cpu.screens.loop import ScreenCall, most_hits, screen_function
from accel_knn.backends.cpu.screens.pca import MAX_COLUMNS, PcaScreen, Projection
from accel_knn.backends.cpu.screens.popcount import NibbleScreen, PopcountScreen, ShortNibbleScreen
from accel_knn.backends.cpu.screens.uint8 import Uint8Screen
from accel_knn.metrics import CHEBYSHEV, COSINE, EUCLIDEAN, HAMMING, MANHATTAN
from accel_knn.runtime.job import Job

from ....helpers import HARD_DATA, hard_data, normal, usable


class Recheck(Int8Screen):
    """The int8 screen, run on listed pairs."""

    name = "recheck"


CASES = [
    (screen, metric, each)
    for each in isa.runnable()
    for screen, metrics in [
        (Int8Screen, [EUCLIDEAN, COSINE] if each.int8_dot else []),
        (Recheck, [EUCLIDEAN] if each.int8_dot else []),
        (PcaScreen, [EUCLIDEAN, COSINE] if each.int8_dot and each is isa.runnable()[-1] else []),
        (Uint8Screen, [MANHATTAN] if each.byte_differences else []),
        (Float32Screen, [EUCLIDEAN, COSINE, MANHATTAN, CHEBYSHEV]),
        (Float64Screen, [EUCLIDEAN, COSINE, MANHATTAN, CHEBYSHEV]),
    ]
    for metric in metrics
    if metric == EUCLIDEAN or screen is Uint8Screen or each in (isa.runnable()[0], isa.runnable()[-1])
]
every_screen = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(part.name for part in case))


def make_screen(kind, space):
    if kind is PcaScreen:
        axes = np.linalg.qr(normal(space.rows.columns, 16, np.float64))[0].T
        return kind(space, Projection.onto(axes, codes.frame_around(space.rows), 0.5, space.isa, Job(1)), Job())
    return kind(space, Job()) if "job" in signature(kind).parameters else kind(space)


def passes_alone(screen, space, encoded, bounds):
    queries = BlockRows(padded_for_recheck(encoded, space.isa))
    pairs, passed = np.ascontiguousarray(np.argwhere(np.ones(bounds.shape))), np.zeros(bounds.shape, bool)
    recheck = recheck_function(space.metric, screen.rows.layout, space.isa).call
    count = recheck(RecheckCall(queries.address, screen.rows.address, screen.scale, pairs, bounds, len(pairs)))
    passed[tuple(pairs[:count].T)] = True
    return passed


def passes(case, data, queries, bounds_from):
    """For each (query, row), whether the screen lets it through under a bound made from the pair's own distance."""
    kind, metric, isa = case
    data, queries = (metric.operand(usable(rows, metric.name)) for rows in (data, queries))
    bounds = bounds_from(reference.distances(queries, data, metric))
    space = Space.of(data, metric, isa, Job())
    screen = make_screen(kind, space)
    encoded, rows = screen.encode(space.comparable(queries, Job())), screen.rows
    if kind is Recheck:
        return passes_alone(screen, space, encoded, bounds)
    shape = PanelShape.fitting(64, screen.lane_dtype, metric, isa)
    panels = shape.pack(encoded, shape.empty(*encoded.shape, screen.lane_dtype))
    run_screen = screen_function(kind, metric, rows.layout, shape, False, rows.columns <= SHORT_ROW_COLUMNS, isa).call
    passed = np.zeros((len(panels), shape.queries, len(rows)), bool)
    hits, padded = np.zeros((most_hits(isa), 2), np.int64), np.zeros((len(rows), len(panels), shape.queries))
    padded.reshape(len(rows), -1)[:, : len(queries)] = bounds.T
    for row, panel in np.ndindex(len(rows), len(panels)):
        start = row - row % isa.tile_rows  # whole tiles, and single rows at the end
        stop, lanes = min(len(rows), start + isa.tile_rows), np.arange(shape.queries)
        addresses = panels[panel], padded[row, panel]
        run_screen(ScreenCall(rows.address, 0, start, stop, *addresses, screen.scale, hits, 0, 0, 0))
        for hit, mask in hits[: np.flatnonzero(hits[:, 1] == 0)[0]]:
            passed[panel, :, row] |= (hit == row) & (mask >> lanes & 1).astype(bool)
    return passed.reshape(-1, len(rows))[: len(queries)]


def assert_keeps_every_pair(case, data, queries):
    assert passes(case, data, queries, lambda distances: np.nextafter(distances, np.inf)).all()


@every_screen
@pytest.mark.parametrize("name", HARD_DATA)
def test_hard_data(case, name):
    data, queries = (rows.astype(np.result_type(rows, np.float32)) for rows in hard_data(name, 40, 9, 8))
    assert_keeps_every_pair(case, data, queries)


@st.composite
def any_rows(draw, columns):
    bits, largest = draw(st.sampled_from([(32, float(np.finfo(np.float32).max)), (64, 1e150)]))
    elements = st.floats(-largest, largest, width=bits) | st.floats(-2, 2, width=bits)
    return draw(arrays(f"f{bits // 8}", (draw(st.integers(1, 8)), columns), elements=elements))


@every_screen
@given(st.data())
def test_any_finite_values(case, source):
    columns = source.draw(st.integers(1, 9))
    data, queries = source.draw(any_rows(columns)), source.draw(any_rows(columns))
    assert_keeps_every_pair(case, data, queries)


@every_screen
@given(
    seed=st.integers(0, 2**32),
    columns=st.sampled_from([1, 2, 5, 64, 700]),
    exponent=st.integers(-540, 440),
    offset=st.sampled_from([0, 1, 1e3, 1e7, 1e12]),
    nudge=st.sampled_from([0, 1e-9, 1e-3, 0.49]),
)
def test_where_the_triangle_inequality_is_tight(case, seed, columns, exponent, offset, nudge):
    """Rows that round away from each other along the line between them leave only the allowance to spare."""
    random = np.random.default_rng(seed)
    direction = random.choice([-1.0, 1.0], columns)
    levels = random.integers(-120, 120, (4, columns))
    gaps = random.integers(0, 6, (4, 1))
    data, queries = levels + nudge * direction, levels + (gaps - nudge) * direction
    data, queries = (np.c_[rows, np.full(4, 127)] for rows in (data, queries))  # makes the step 1
    data = np.r_[data, -data]  # and the centre 0
    scale = 2.0**exponent * random.uniform(1, 2)
    data, queries = (data + offset) * scale, (queries + offset) * scale
    assert_keeps_every_pair(case, data, queries)


@every_screen
@pytest.mark.parametrize("columns", [70_000, quantisation.MAX_COLUMNS])
def test_the_largest_dot_products(case, columns):
    columns = MAX_COLUMNS if case[0] is PcaScreen else columns
    data = np.repeat(np.array([[0.3], [-0.3], [0.2999], [-0.2999]], np.float32), columns, axis=1)
    assert_keeps_every_pair(case, data, data)


@every_screen
@pytest.mark.parametrize("exponent", [-149, -126, -73, -63, 0, 40, 63, 100, 127, 400])
def test_the_edges_of_float32s_range(case, exponent):
    random = np.random.default_rng(exponent + 1000)
    for columns, gap, dtype in product([1, 9, 600], [2.0**-26, 2.0**-10, 1, 2.0**65], [np.float32, np.float64]):
        # Just short of halfway between two float32 values, so that rounding moves each as far as it can.
        values = (1 + (2 * random.integers(9, size=(7, columns)) + 0.98) * 2.0**-24) * 2.0**exponent
        data = (values * random.choice([-1, 1], (7, 1))).astype(dtype if exponent < 128 else np.float64)
        assert_keeps_every_pair(case, data, values[:3] * (1 + gap * random.uniform(0.5, 1, (3, 1))))


@every_screen
def test_a_long_sum_that_rounds_up_at_every_step(case):
    data = np.zeros((2, MAX_COLUMNS if case[0] is PcaScreen else quantisation.MAX_COLUMNS), np.float32)
    data[:, 0], data[0, 512::512], data[1, 512::512] = 1, 1.01 * 2.0**-24, 1.01 * 2.0**-12
    assert_keeps_every_pair(case, data, np.zeros_like(data[:1]))


@every_screen
def test_pairs_well_beyond_the_bound_are_dropped(case):
    columns, margin = (16, 0.7) if case[0] is PcaScreen else (64, 0.93)
    data, queries = normal(20, columns), normal(70, columns)
    assert not passes(case, data, queries, lambda distances: margin * distances).any()


@pytest.mark.parametrize("case", [case for case in CASES if case[0] is Uint8Screen], ids=lambda case: case[2].name)
@given(seed=st.integers(0, 2**32), columns=st.sampled_from([1, 8, 9, 700]), nudge=st.sampled_from([0, 0.25, 0.499999]))
def test_levels_that_round_away_from_each_other(case, seed, columns, nudge):
    random = np.random.default_rng(seed)
    ends = np.repeat([[27.5], [227.5]], columns, axis=1)  # which put the levels on the whole numbers
    levels = random.integers(30, 220, (4, columns))
    data, queries = np.r_[ends, levels + nudge], levels + random.integers(1, 99, (4, columns)) - nudge
    assert_keeps_every_pair(case, data, queries)


@given(
    seed=st.integers(0, 2**32),
    columns=st.sampled_from([16, 100, MAX_COLUMNS]),
    skew=st.sampled_from([0, 1e-6, 1e-4]),
    rest=st.sampled_from([0, 1e-4, 1]),
    exponent=st.integers(-160, 12),
)
def test_a_shortened_row_is_where_exact_arithmetic_puts_it(seed, columns, skew, rest, exponent):
    """Within its stated error, which is largest where the rest is near 0."""
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.standard_normal((columns, 15)))[0].T
    rows = (random.standard_normal((9, 15)) @ axes + rest * random.standard_normal((9, columns))) * 2.0**exponent
    projection = Projection.onto(
        axes * (1 + skew), quantisation.Frame(np.zeros(columns), 1.0), 0, isa.current(), Job(1)
    )
    short, moved = projection.shorten(BlockRows(rows))
    stored = projection.product._panels.transpose(0, 2, 1).reshape(-1, columns)[:15].astype(np.float64)
    left, _, right = np.linalg.svd(stored, full_matrices=False)
    components = rows @ (left @ right).T
    rests = np.hypot(np.linalg.norm(rows - components @ left @ right, axis=1), projection.cushion)
    assert (np.linalg.norm(short - np.c_[components, rests], axis=1) <= moved).all()


@pytest.mark.parametrize("words", [1, 2, 7, 8, 9, 15, 16, 17, 64, 129])
def test_popcount_is_exact(instruction_set, words):
    data, queries = normal(14, words).view(np.uint32), normal(70, words).view(np.uint32)
    by_lookup = ShortNibbleScreen if words <= ShortNibbleScreen.MAX_WORDS else NibbleScreen
    case = by_lookup if instruction_set.byte_lookup else PopcountScreen, HAMMING, instruction_set
    assert passes(case, data, queries, lambda counts: counts + 1).all()
    assert passes(case, data, queries, lambda counts: np.nextafter(counts, np.inf)).all()
    assert not passes(case, data, queries, lambda counts: counts).any()


@pytest.mark.parametrize("words", [8, NibbleScreen.MAX_WORDS, NibbleScreen.MAX_WORDS + 1])
def test_rows_in_which_every_bit_differs(instruction_set, words):
    data = np.repeat(np.array([[0], [2**32 - 1], [2**32 - 2]], np.uint32), words, axis=1)
    data = np.r_[data, data[1:2]]
    data[-1, 0] -= 1
    found = ak.search(data, data[0], 4, metric="hamming", backend="numba")
    assert found.distances.tolist() == [0, 31 * words, 32 * words - 1, 32 * words]


@pytest.mark.parametrize("case", [case for case in CASES if case[0] is Int8Screen], ids=lambda case: case[2].name)
@given(
    seed=st.integers(0, 2**32), columns=st.sampled_from([7, 8, 9, 127, 128, 129, 136, 400]), dense=st.floats(0.02, 1)
)
def test_no_sixteen_bit_sum_overflows(case, seed, columns, dense):
    """Equal and opposite rows have the largest products."""
    random = np.random.default_rng(seed)
    row = (random.random(columns) < dense) * random.choice([1, random.choice([-1, 1])], columns) + 2.0**-30
    data = np.array([row, -row, 0.999 * row, -0.999 * row], np.float32)
    assert_keeps_every_pair(case, data, data)
    assert case[1] is COSINE or not passes(case, data[:2], data[:2], lambda distances: 0.8 * distances).any()
