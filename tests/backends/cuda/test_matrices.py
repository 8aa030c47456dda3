"""The three matrix kernels, and the switches between them. tests/conformance checks their error on hard data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import accel_knn as ak
from accel_knn.backends import load_backend

from ...helpers import normal

SLICED = ["euclidean", "sqeuclidean", "cosine", "inner_product"]
METRICS = [*SLICED, "manhattan", "chebyshev"]


def assert_within_the_contract(x, y, metric):
    found = ak.pairwise_distances(x, y, metric=metric, backend="cupy")
    x, y = x.astype(float), y.astype(float)
    true = ak.pairwise_distances(x, y, metric=metric, backend="numpy")
    lengths = np.outer(*(np.linalg.norm(rows, axis=1) for rows in (x, y)))
    size = {"cosine": 1, "inner_product": lengths}.get(metric, true)
    assert found.dtype == np.float32 and (np.abs(found - true) <= 1e-5 * size + 2.0**-149).all()
    return found


def fillers(emulator):
    return {name.removeprefix("fill_") for name in emulator.launches if name.startswith("fill_")}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("capability", "columns"), [(90, 70), (90, 31), (75, 70)])
def test_every_entry_of_several_tiles(emulator, metric, capability, columns):
    emulator.capability = capability
    assert_within_the_contract(normal(130, columns, seed=1), normal(261, columns, seed=2), metric)
    is_sliced = metric in SLICED and (capability, columns) == (90, 70)
    assert fillers(emulator) == {"from_products" if is_sliced else "from_differences"}


def test_more_rows_than_one_band_of_blocks(cupy):
    assert_within_the_contract(normal(1100, 32, seed=1), normal(70, 32, seed=2), "euclidean")


@pytest.mark.parametrize("metric", SLICED[:3])
def test_only_tiles_with_a_close_pair_take_direct_differences(emulator, monkeypatch, metric):
    x, y = normal(130, 70, seed=1) + 1000, normal(261, 70, seed=2) + 1000
    y[5], y[259] = x[128], x[40] * (1 + 1e-7)
    device, tiles = load_backend("cupy").device, []
    launch = device.launch

    def record(module, name, blocks, *arguments, **options):
        if name == "fill_single_entries":
            tiles.extend(arguments[3].numbers.get()[: arguments[3].length])
        launch(module, name, blocks, *arguments, **options)

    monkeypatch.setattr(device, "launch", record)
    assert assert_within_the_contract(x, y, metric)[128, 5] == 0
    assert 4 * 9 + 0 in tiles and set(tiles) <= {4 * 9 + 0, 1 * 9 + 8}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_close_pairs_have_the_same_bits_one_by_one_as_in_whole_tiles(emulator, tune, metric):
    """So that choice cannot spoil a matrix's symmetry."""
    rows = (normal(3, 101) * 50)[np.arange(77) % 3] + normal(77, 101)
    found = []
    for most, kernel in [(0, "from_differences"), (1024, "single_entries")]:
        tune(gpu_most_single_entries=most)
        emulator.reset_counts()
        found.append(assert_within_the_contract(rows[:45], rows, metric))
        assert fillers(emulator) == {"from_products", kernel}
    assert np.array_equal(*found)


def aligned_slices(columns, signs):
    """Rows whose two lower slices are as large as can be, so that the three dropped products all add up."""
    high = np.random.default_rng(0).integers(-3, 4, (len(signs), columns)) + np.where(np.arange(columns) % 2, 20, -20)
    codes = high * 65536 + np.array(signs)[:, None] * (127 * 256 + 127)
    codes[:, 0] = 127 * 65536 - 8  # sets the step to 1
    return codes.astype(np.float32)


def check_aligned_slices(metric):
    """With their mirror images the rows have their centre at 0."""
    rows = aligned_slices(256, [1, -1] * 16)
    rows[:, 1:] -= np.arange(32)[:, None] // 2 * 65536 * np.where(np.arange(1, 256) % 2, 1, -1)
    assert_within_the_contract(*[np.r_[rows, -rows]] * 2, metric)


@pytest.mark.parametrize("metric", SLICED)
def test_the_error_holds_where_the_dropped_products_add_up(cupy, metric):
    check_aligned_slices(metric)


def test_it_would_not_hold_without_their_term_in_the_bound(emulator):
    emulator.edit_source = lambda code: code.replace("error = dropped +", "error =")
    with pytest.raises(AssertionError):
        check_aligned_slices("sqeuclidean")


@pytest.mark.parametrize("metric", SLICED)
@settings(max_examples=12)
@given(seed=st.integers(0, 2**32), columns=st.integers(32, 140), scale=st.integers(-70, 45), tail=st.integers(1, 5))
def test_pairs_at_every_distance_and_scale(cupy, metric, seed, columns, scale, tail):
    chance = np.random.default_rng(seed)
    x = chance.standard_normal((40, columns)) ** tail * 2.0 ** (scale + chance.integers(-3, 3, (40, 1)))
    y = x * (1 + chance.standard_normal(x.shape) * np.geomspace(1e-4, 2, 40)[:, None])
    assert_within_the_contract(x.astype(np.float32), y.astype(np.float32), metric)


@pytest.mark.parametrize("metric", SLICED)
def test_the_matrix_is_symmetric_however_it_is_cut(cupy, tune, metric):
    tune(matrix_piece_bytes=20_000, gpu_float32_terms_per_launch=256 * 3000)
    rows = normal(150, 40) * np.geomspace(0.1, 3, 150, dtype=np.float32)[:, None] + np.float32(2)
    found = assert_within_the_contract(rows, rows, metric)
    assert np.array_equal(found, found.T) and (metric == "inner_product" or not found.diagonal().any())


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "hamming", "jaccard"])
@pytest.mark.parametrize("view", [np.s_[:, :72], np.s_[:, 1:73], np.s_[::-1, ::2]])
def test_out_may_have_any_strides(cupy, metric, view):
    x, y = (
        normal(count, 40, seed=count) > 0 if metric == "jaccard" else normal(count, 40, seed=count)
        for count in (37, 72)
    )
    expected = ak.pairwise_distances(x, y, metric=metric, backend="cupy")
    whole = np.full((37, 144), 7, expected.dtype)
    on_card = cupy.asarray(whole)
    ak.pairwise_distances(x, y, metric=metric, backend="cupy", out=on_card[view])
    whole[view] = expected
    assert np.array_equal(on_card.get(), whole)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "dice"])
@pytest.mark.parametrize(("capability", "kernel"), [(90, "from_products"), (75, "matrix"), (100, "matrix")])
def test_bits_are_exact(emulator, metric, capability, kernel):
    emulator.capability = capability
    for columns in (1, 67):
        rows = np.random.default_rng(0).integers(256, size=(100, columns), dtype=np.uint8)
        rows[3:5], rows[5] = 0, 255
        found, expected = (
            ak.pairwise_distances(rows[:41], rows, metric=metric, backend=it) for it in ("cupy", "numpy")
        )
        assert np.array_equal(found, expected) and fillers(emulator) == {kernel}


@pytest.mark.parametrize(("columns", "is_sliced"), [(2**15, True), (2**15 + 1, False)])
def test_the_widest_sliced_rows_do_not_overflow(emulator, columns, is_sliced):
    row = np.full(columns, -(126 * 65536 + 128 * 256 + 128), np.float32)
    row[0] = 127 * 65536 - 8
    assert_within_the_contract(*[np.stack([row, -row])] * 2, "inner_product")
    assert fillers(emulator) == {"from_products" if is_sliced else "from_differences"}


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("columns", [9, 33])
def test_entries_out_of_float32s_range_go_to_the_exact_kernel(cupy, metric, columns):
    x = normal(40, columns)
    x[1:3] *= 1e-25
    x[3:5, 1:] *= 1e-30
    x[3:5, 0] = 1
    x[6] *= 1e19 if metric == "euclidean" else 1e18
    found = assert_within_the_contract(x, x, metric)
    assert np.array_equal(found, found.T)


def test_a_tiny_value_among_others_needs_no_second_kernel(emulator):
    x = normal(40, 9)
    x[:, 0] = 1e-30
    assert_within_the_contract(x[:20], x[20:], "euclidean")
    assert "fill_matrix" not in emulator.launches


@pytest.mark.parametrize(("columns", "kernel"), [(2**16, "fill_from_differences"), (2**16 + 1, "fill_matrix")])
def test_the_error_does_not_grow_with_the_columns(emulator, columns, kernel):
    """Equal terms make rounding errors pile up. Without the compensation between sections, this fails."""
    x = np.repeat(np.array([[0.1], [0.7], [1.3]], np.float32), columns, axis=1)
    assert_within_the_contract(x, x, "manhattan")
    assert kernel in emulator.launches
