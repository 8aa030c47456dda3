"""Every SciPy format means what its `toarray` says, and bad sparse input is refused by name."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import accel_knn as ak
from accel_knn.inputs.sparse_rows import SparseRows, cuts_by_cost, starts_from

from ..helpers import assert_same, run_python
from ..sparse_data import documents


def assert_canonical_form_of(matrix):
    before = pickle.dumps(matrix)
    rows = SparseRows.from_scipy(matrix, "data")
    assert pickle.dumps(matrix) == before
    expected = SparseRows.of(matrix.toarray())
    for field in ("starts", "columns", "values"):
        np.testing.assert_array_equal(getattr(rows, field), getattr(expected, field))
    assert (rows.shape, rows.dtype) == (matrix.shape, matrix.dtype)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(layout, kind):
    rows = documents(20, 300, "euclidean")
    matrix = getattr(sparse, f"{layout}_{kind}")(rows)
    assert_same(
        ak.search(matrix, matrix, 3, backend="numpy"), ak.search(rows.toarray(), rows.toarray(), 3, backend="numpy")
    )


@given(st.integers(0, 2**32), st.sampled_from(["f4", "f8", "i1", "i8", "u2", "?"]), st.sampled_from(["i4", "i8"]))
def test_repeated_unsorted_and_zero_entries_add_up_as_in_toarray(seed, dtype, index_type):
    """Sums of these values depend on their order, cancel, and overflow the small integers."""
    random = np.random.default_rng(seed)
    count = random.integers(0, 200)
    choices = [0, -0.0, 0.1, 1, -1, 1e16, -1e16] if dtype[0] == "f" else [0, 1, -1, 64, 127]
    values = random.choice(choices, count).astype(dtype)
    major, minor = np.sort(random.integers(0, 5, count)), random.integers(0, 5, count)
    compressed = values, minor, np.searchsorted(major, np.arange(7))
    for matrix in (sparse.csr_array(compressed, (6, 7)), sparse.csc_array(compressed, (7, 6))):
        matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
        assert_canonical_form_of(matrix)
    assert_canonical_form_of(sparse.coo_array((values, (minor, major)), (6, 7)))


def test_canonical_rows_are_borrowed_and_may_be_read_only():
    matrix = documents(40, 900)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    rows = SparseRows.from_scipy(matrix, "data")
    assert np.shares_memory(rows.values, matrix.data) and np.shares_memory(rows.columns, matrix.indices)
    expected = ak.search(matrix.toarray(), None, 3, backend="numpy")
    assert_same(ak.Index(matrix, copy=False, backend="numba").search(None, 3), expected)


def test_a_stale_claim_to_be_sorted_is_not_believed():
    matrix = sparse.csr_array([[1.0, 2, 3]])
    assert matrix.has_canonical_format
    matrix.indices[:] = [2, 0, 1]
    assert_canonical_form_of(matrix)


def test_one_dimensional_sparse_query_gets_a_one_dimensional_answer():
    rows = documents(20, 300)
    index = ak.Index(rows, backend="numpy")
    assert_same(index.search(sparse.coo_array(rows.toarray()[3]), 4), index.search(rows.toarray()[3], 4))
    assert index.search(rows[:0], 4).indices.shape == (0, 4)


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(1, 100), st.integers(1, 9), st.integers(1, 4))
def test_cuts_cover_the_rows_and_are_as_long_as_the_budget_allows(lengths, budget, row_cost, value_cost):
    costs = np.array(lengths, int) * value_cost + row_cost
    cuts = cuts_by_cost(starts_from(np.array(lengths, int)), budget, row_cost, value_cost)
    assert [row for cut in cuts for row in range(cut.start, cut.stop)] == list(range(len(lengths)))
    for cut in cuts:
        assert costs[cut].sum() <= budget or cut.stop - cut.start == 1
        assert cut.stop == len(lengths) or costs[cut.start : cut.stop + 1].sum() > budget


def with_entry(value, dtype=np.float64, shape=(5, 900)):
    """Row 3 holds `value` in column 77."""
    return sparse.csr_array((np.array([1, 1, 1, value, 1], dtype), [1, 2, 3, 77, 5], range(6)), shape)


def with_index(column):
    matrix = with_entry(1)
    matrix.indices[3] = column
    return matrix


@pytest.mark.parametrize(
    ("data", "metric", "message"),
    [
        (with_entry(np.nan), "euclidean", r"Row 3 of data \(column 77\) holds NaN"),
        (with_entry(np.inf), "correlation", r"Row 3 of data \(column 77\) holds infinity"),
        (with_entry(1e151), "inner_product", r"Row 3 of data \(column 77\) holds 1e\+151"),
        (with_entry(2**53 + 1, np.int64), "manhattan", "Row 3 of data holds an integer that float64 would round"),
        (with_entry(0), "cosine", "Row 3 of data holds a zero vector"),
        (with_entry(2), "jaccard", "Row 3 of data holds a value other than 0 and 1"),
        (with_entry(2, np.uint8), "dice", "Row 3 of data holds a value other than 0 and 1"),
        (with_entry(1j, complex), "euclidean", "Complex data"),
        (with_entry(1, shape=(5, 2**31)), "euclidean", "the limit for sparse rows is 2,147,483,647"),
        (with_entry(1, shape=(5, 2**23)), "correlation", "makes sparse rows dense"),
        (with_index(900), "euclidean", "not a valid sparse matrix"),
        (with_index(-1), "euclidean", "not a valid sparse matrix"),
        (sparse.csr_array((0, 900)), "euclidean", "data has no rows"),
        (sparse.coo_array(np.ones(900)), "euclidean", "must be 2-D"),
        (with_entry(1, shape=(5, 901)), "euclidean", "Unequal widths"),
    ],
)
def test_refusals(data, metric, message):
    with pytest.raises(ValueError, match=message):
        ak.search(data, with_entry(1), 1, metric=metric, backend="numpy")


def test_a_row_with_too_many_values_is_refused(monkeypatch):
    monkeypatch.setattr("accel_knn.metrics.sparse.MAX_COLUMNS", 3)
    with pytest.raises(ValueError, match="Row 1 of data has 4 values that are not zero; the limit is 3"):
        ak.Index(sparse.csr_array([[1, 0, 0, 0, 0], [1, 1, 0, 1, 1]]))


def test_packed_queries_are_not_taken_for_single_bits():
    with pytest.raises(ValueError, match="only 0 and 1"):
        ak.search(with_entry(1, np.uint8), np.full((1, 900), 3, np.uint8), 1, metric="jaccard", backend="numpy")


def test_only_rows_may_be_sparse():
    with pytest.raises(TypeError, match="matrix is sparse, and must be dense"):
        ak.top_k(with_entry(1), 1)
    with pytest.raises(TypeError, match="mask is sparse, and must be dense"):
        ak.search(with_entry(1), None, 1, mask=sparse.coo_array(np.ones(5, bool)))


def test_the_gpu_says_that_it_lacks_sparse_rows(emulator):
    with pytest.raises(ValueError, match="does not take sparse rows"):
        ak.search(with_entry(1), None, 1, backend="cupy")


def test_a_dense_search_does_not_import_scipy():
    code = "import sys, accel_knn as ak; ak.search([[1.0]], [[2.0]], 1, backend='numpy'); print('scipy' in sys.modules)"
    assert run_python(code) == "False"
