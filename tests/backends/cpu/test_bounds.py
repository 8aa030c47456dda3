"""Attacks on each screen's bound alone: a pair must pass when its bound is one step above its distance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from accel_knn.backends import reference
from accel_knn.backends.cpu import codes, screens
from accel_knn.backends.cpu.sweep import most_hits, sweep_function
from accel_knn.backends.cpu.tiles import PanelShape
from accel_knn.job import Job

from ...helpers import HARD_DATA, hard_data, normal


@pytest.fixture(params=["int8", "float32", "float64"])
def make_screen(request, instruction_set):
    if request.param == "int8" and not instruction_set.int8_dot:
        pytest.skip("no int8 tile for this instruction set")
    return {
        "int8": lambda rows: screens.Int8Screen(rows, Job()),
        "float32": screens.Float32Screen,
        "float64": screens.Float64Screen,
    }[request.param]


def passes(screen, queries, bounds, isa):
    """For each (query, row), whether the sweep lets it through under its own entry of `bounds`."""
    encoded, rows = screen.encode(queries), screen.rows
    shape = PanelShape.fitting(isa.panel_queries, screen.lane_dtype, isa)
    panels = shape.pack(encoded, shape.empty(*encoded.shape, screen.lane_dtype))
    sweep = sweep_function(type(screen), rows.dtype, shape, isa).call
    passed = np.zeros((len(panels), shape.queries, len(rows)), bool)
    hits, padded = np.zeros((most_hits(isa), 2), np.int64), np.zeros((len(rows), len(panels), shape.queries))
    padded.reshape(len(rows), -1)[:, : len(queries)] = bounds.T
    for row, panel in np.ndindex(len(rows), len(panels)):
        start = row - row % isa.tile_rows  # whole tiles, and single rows at the end
        stop, lanes = min(len(rows), start + isa.tile_rows), np.arange(shape.queries)
        addresses = panels[panel].ctypes.data, padded[row, panel].ctypes.data
        sweep(rows.ctypes.data, rows.shape[1], start, stop, *addresses, screen.scale, hits.ctypes.data, 0, 0)
        for hit, mask in hits[: np.flatnonzero(hits[:, 1] == 0)[0]]:
            passed[panel, :, row] |= (hit == row) & (mask >> lanes & 1).astype(bool)
    return passed.reshape(-1, len(rows))[: len(queries)]


def assert_keeps_every_pair(screen, data, queries, isa):
    assert passes(screen, queries, np.nextafter(reference.euclidean(queries, data), np.inf), isa).all()


@pytest.mark.parametrize("name", HARD_DATA)
def test_hard_data(make_screen, instruction_set, name):
    data, queries = (rows.astype(np.result_type(rows, np.float32)) for rows in hard_data(name, 40, 9, 8))
    assert_keeps_every_pair(make_screen(data), data, queries, instruction_set)


@st.composite
def any_rows(draw, columns):
    bits, largest = draw(st.sampled_from([(32, float(np.finfo(np.float32).max)), (64, 1e150)]))
    elements = st.floats(-largest, largest, width=bits) | st.floats(-2, 2, width=bits)
    return draw(arrays(f"f{bits // 8}", (draw(st.integers(1, 8)), columns), elements=elements))


@given(st.data())
def test_any_finite_values(make_screen, instruction_set, source):
    columns = source.draw(st.integers(1, 9))
    data, queries = source.draw(any_rows(columns)), source.draw(any_rows(columns))
    assert_keeps_every_pair(make_screen(data), data, queries, instruction_set)


@given(
    seed=st.integers(0, 2**32),
    columns=st.sampled_from([1, 2, 5, 64, 700]),
    exponent=st.integers(-540, 440),
    offset=st.sampled_from([0, 1, 1e3, 1e7, 1e12]),
    nudge=st.sampled_from([0, 1e-9, 1e-3, 0.49]),
)
def test_where_the_triangle_inequality_is_tight(make_screen, instruction_set, seed, columns, exponent, offset, nudge):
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
    assert_keeps_every_pair(make_screen(data), data, queries, instruction_set)


@pytest.mark.parametrize("columns", [70_000, codes.MAX_COLUMNS])
def test_the_largest_dot_products(make_screen, instruction_set, columns):
    data = np.repeat(np.array([[0.3], [-0.3], [0.2999], [-0.2999]], np.float32), columns, axis=1)
    assert_keeps_every_pair(make_screen(data), data, data, instruction_set)


def test_pairs_well_beyond_the_bound_are_dropped(make_screen, instruction_set):
    data, queries = normal(20, 64), normal(70, 64)
    assert not passes(make_screen(data), queries, 0.97 * reference.euclidean(queries, data), instruction_set).any()


@pytest.mark.parametrize("words", [1, 2, 7, 15, 16, 17, 64, 129])
def test_popcount_is_exact(instruction_set, words):
    data, queries = normal(14, words).view(np.uint32), normal(70, words).view(np.uint32)
    screen, counts = screens.PopcountScreen(data), reference.hamming(queries, data)
    assert passes(screen, queries, counts + 1, instruction_set).all()
    assert not passes(screen, queries, counts, instruction_set).any()
