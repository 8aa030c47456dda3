import itertools
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import accel_knn as ak

from ..helpers import assert_same, by_full_sort, normal, run_python

GOOD = np.arange(12.0).reshape(6, 2)


def spoiled(value, dtype=np.float64):
    rows = GOOD.astype(dtype)
    rows[3:, 1] = value
    return rows


def unaligned(rows):
    return np.frombuffer(b"\0" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "data frame": pd.DataFrame,
    "nullable data frame": lambda rows: pd.DataFrame(rows).astype("Float64"),
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "reversed": lambda rows: rows[::-1].copy()[::-1],
    "other byte order": lambda rows: rows.astype(rows.dtype.newbyteorder()),
    "read-only": lambda rows: np.broadcast_to(rows, rows.shape),
    "unaligned": unaligned,
    "float16": lambda rows: rows.astype(np.float16),
    "long double": lambda rows: rows.astype(np.longdouble),
    "decimals": lambda rows: [[Decimal(value) for value in row] for row in rows.tolist()],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_any_form_gives_the_plain_arrays_result(form, metric, backend):
    data, queries = (normal(rows, 7, np.float16).astype(np.float32) for rows in (40, 9))
    expected, options = by_full_sort(data, queries, 4, metric), {"metric": metric, "backend": backend}
    data, queries = FORMS[form](data), FORMS[form](queries)
    assert_same(ak.search(data, queries, 4, **options), expected)
    assert_same(ak.Index(data, copy=False, **options).search(queries, 4), expected)
    assert_same(ak.Index(data, **options).search(queries, 4), expected)
    nearest = ak.top_k(ak.pairwise_distances(queries, data, **options), 4, backend=backend)
    assert np.array_equal(nearest.indices, expected.indices)


BAD_ROWS = [
    (spoiled(np.nan), r"Row 3 .*NaN"),
    (spoiled(-np.inf, np.float16), r"Row 3 .*infinity"),
    (spoiled(-1.1e150), r"Row 3 .*above 1e\+150"),
    (spoiled(2**53 + 1, np.int64), r"Row 3 .*Subtract an origin"),
    (spoiled(2**63 - 1, np.int64), r"Row 3 .*Subtract an origin"),
    (spoiled(2**64 - 1, np.uint64), r"Row 3 .*Subtract an origin"),
    ([[0.5, 1], [0.5, 2**53 + 1]], r"Row 1 .*Subtract an origin"),
    ([[0, 1], [0, 2**70 + 1]], r"Row 1 .*Subtract an origin"),
    (pd.DataFrame({"x": [0.5, 1.5], "ns": [0, 1_700_000_000_000_000_001]}), r"Row 1 .*Subtract an origin"),
    (pd.DataFrame({"x": [0.5, 1.5], "y": pd.array([1, None], "Int64")}), r"Row 1 "),
    (pd.DataFrame({"x": [0.5, 1.5], "name": ["1", "2"]}), r"Row 0 .*text"),
    ([[1, 2], [None, 3]], r"Row 1 .*None"),
    ([["1", "2"]], "text"),
    (GOOD.astype(complex), "Complex"),
    (GOOD.astype("M8[s]"), "datetime64"),
    (np.ma.masked_less(GOOD, 1), "masked"),
    (list(np.ma.masked_less(GOOD, 1)), "masked"),
    (pd.DataFrame([[0.5, 1], [0.5, 2**53 + 1]], columns=["a", "a"]), r"Row 1 .*Subtract an origin"),
    (pa.table({"x": [0.5, 1.5], "ns": [0, 2**53 + 1]}), r"Row 1 .*Subtract an origin"),
    ([[1, 2], [3]], "equal length"),
    (np.ones((2, 2, 2)), "must be 2-D|If one is 3-D"),
    (np.ones((6, 0)), "no columns"),
    (np.broadcast_to(1.0, (10**6, 2**22 + 1)), "limit is 4,194,304"),
    (3.0, "array of rows"),
]


@pytest.mark.parametrize(("rows", "message"), BAD_ROWS)
def test_bad_rows_are_named_wherever_they_enter(rows, message):
    for call in [
        lambda: ak.Index(rows),
        lambda: ak.search(rows, GOOD, 1),
        lambda: ak.search(GOOD, rows, 1),
        lambda: ak.pairwise_distances(rows, GOOD),
        lambda: ak.pairwise_distances(GOOD, rows),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_the_bad_row_is_counted_from_the_start_of_large_data():
    rows = np.zeros((300_000, 2))
    rows[234_567, 1] = np.nan
    with pytest.raises(ValueError, match=r"Row 234567 of data \(column 1\)"):
        ak.Index(rows)


def test_large_integers_that_float64_holds_are_accepted():
    assert ak.search([[2**60], [0]], [2**60 + 256], 1).distances == [256]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is float64 here")
def test_long_doubles_are_not_narrowed():
    with pytest.raises(ValueError, match=r"Row 3 .*long double"):
        ak.Index(spoiled(np.longdouble(1) / 3, np.longdouble))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ak.search(GOOD, GOOD, 0), "at least 1"),
        (lambda: ak.search(GOOD, GOOD, 7), "k is 7, more than the 6 rows"),
        (lambda: ak.search(GOOD, None, 6), "the 5 other rows"),
        (lambda: ak.search(GOOD, GOOD, 2.0), "integer"),
        (lambda: ak.search(GOOD, GOOD, True), "integer"),
        (lambda: ak.top_k(GOOD, 3), "the 2 columns"),
        (lambda: ak.search(GOOD, np.ones((1, 3)), 1), "2 columns and queries has 3"),
        (lambda: ak.pairwise_distances(GOOD, np.ones((1, 3))), "2 columns and Y has 3"),
        (lambda: ak.Index(np.empty((0, 2))), "no rows"),
        (lambda: ak.Index([]), "no rows"),
        (lambda: ak.Index([1, 2]), "Reshape"),
        (lambda: ak.Index(GOOD, metric="taxi"), "Unknown metric 'taxi'"),
        (lambda: ak.Index(GOOD, backend="gpu"), "Unknown backend 'gpu'"),
        (lambda: ak.Index(GOOD, n_jobs=0), "n_jobs"),
        (lambda: ak.Index(GOOD, n_jobs="2"), "n_jobs"),
        (lambda: ak.Index(GOOD.astype("i8"), metric="hamming"), r"astype\(np.uint64\).*astype\(np.float32\)"),
        (lambda: ak.Index(spoiled(1e39), metric="hamming"), "Row 3 .*overflows float32"),
        (lambda: ak.search(GOOD, GOOD > 3, 1, metric="hamming"), "floats and queries holds booleans"),
        (lambda: ak.search(GOOD.astype("u1"), GOOD.astype("u2"), 1, metric="hamming"), "packed 8 .*packed 16"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_hamming_makes_byte_order_native():
    rows = np.array([[1], [256]], "<u2")
    assert ak.search(rows, rows.astype(">u2"), 1, metric="hamming").indices.tolist() == [[0], [1]]


def test_a_bad_out_is_refused_untouched(tmp_path):
    square = np.ones((4, 4))
    np.save(tmp_path / "rows.npy", square)
    for rows, out, message in [
        (square, np.ones((4, 5)), "shape"),
        (square, np.ones((4, 4), np.float32), "type float64"),
        (square, np.broadcast_to(1.0, (4, 4)), "read-only"),
        (square, square.T, "overlaps"),
        (np.load(tmp_path / "rows.npy", mmap_mode="r"), np.load(tmp_path / "rows.npy", mmap_mode="r+"), "overlaps"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            ak.pairwise_distances(rows, out=out)
        assert (out == 1).all()


ENDLESS = np.broadcast_to(GOOD[0], (10**12, 2))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: ak.Index(GOOD, metric="minkowski", p=np.nan), ValueError, "p must be a number of at least 1"),
        (lambda: ak.Index(GOOD, ids=range(10**11)), ValueError, "100,000,000,000 ids for 6 rows"),
        (lambda: ak.Index(GOOD, ids=itertools.count()), ValueError, "more ids than the 6 rows"),
        (lambda: ak.Index(GOOD).remove(range(10**12)), MemoryError, "a range of 1,000,000,000,000 ids"),
        (lambda: ak.search(GOOD, GOOD[:1], 1, exclude=[range(10**12)]), MemoryError, "exclude, with 1,000,000,0"),
        (lambda: ak.search(ENDLESS, GOOD, 1), MemoryError, "data repeats one row or more"),
        (lambda: ak.search(GOOD, ENDLESS, 1), MemoryError, "queries repeats one row or more"),
        (lambda: ak.Index(ENDLESS, copy=False), MemoryError, "data repeats one row or more"),
        (lambda: ak.Index(GOOD).add(ENDLESS), MemoryError, "rows repeats one row or more"),
    ],
)
def test_absurd_input_is_refused_at_once(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts mapped memory against RLIMIT_DATA.")
def test_an_infinite_radius_is_refused_before_any_pair_is_measured_under_ulimit():
    printed = run_python("""
        import resource, numpy as np, psutil, accel_knn as ak
        from accel_knn.backends.reference import ReferenceBlock

        del ReferenceBlock.within
        index = ak.Index(np.arange(6000.0)[:, None], backend="numpy")
        resource.setrlimit(resource.RLIMIT_DATA, [psutil.Process().memory_info().data + 2**27] * 2)
        for call in (lambda: index.radius_search(None, np.inf), lambda: index.pairs(np.inf)):
            try:
                call()
            except MemoryError as error:
                print(error)
    """)
    assert "35,994,000 neighbours" in printed and "17,997,000 neighbours" in printed


TINY = normal(50, 2, np.float64) * 1e-170
SQUARING = [{"metric": name} for name in ("l2", "sqeuclidean", "inner_product", "nan_euclidean", "haversine")]
SQUARING += [{"metric": "seuclidean", "metric_params": {"V": [1e-300, 1]}}]


@pytest.mark.parametrize("keywords", SQUARING, ids=str)
@pytest.mark.parametrize("rows", [TINY, TINY * [1, 0] + [0, 1], scipy.sparse.csr_array(TINY)], ids=range(3))
def test_rows_too_close_to_square_their_differences_are_refused(keywords, rows):
    for call in (
        lambda: ak.search(rows, rows, 3, **keywords),
        lambda: ak.Index(rows, **keywords),
        lambda: ak.Index.empty(2, **keywords).add(rows),
        lambda: ak.Index(rows[:1], **keywords).add(rows[1:2]),
        lambda: ak.pairwise_distances(rows[:1], rows[1:2], **keywords),
        lambda: ak.NearestNeighbors(**keywords).fit(rows),
    ):
        with pytest.raises(ValueError, match=r"differ by about \de-17\d at most.*Scale the data up"):
            call()


def test_weights_that_make_every_difference_vanish_are_refused():
    with pytest.raises(ValueError, match="Scale the data up"):
        ak.Index(GOOD * 1e-30, metric="minkowski", metric_params={"w": [1e-300, 0]})


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "cosine"])
def test_metrics_that_square_no_difference_take_tiny_rows(metric):
    found, expected = (ak.search(x, None, 3, metric=metric, backend="numpy") for x in (TINY, TINY * 2.0**560))
    assert_same([found.indices], [expected.indices])


def test_equal_rows_a_late_difference_and_saved_tiny_rows_are_accepted(tmp_path, monkeypatch):
    assert len(ak.Index(TINY[[0] * 9], backend="numpy")) == 9
    assert len(ak.Index(np.r_[TINY, [[1, 1]]], backend="numpy")) == 51
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("accel_knn.corpus.check_spread", lambda *arguments: None)
        ak.Index(TINY, backend="numpy").save(tmp_path / "index")
    for mmap in (False, True):
        assert ak.Index.load(tmp_path / "index", mmap=mmap, backend="numpy").search(TINY[7], 1).indices == 0
