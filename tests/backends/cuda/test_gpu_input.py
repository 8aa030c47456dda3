"""Arrays that already lie on a GPU."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.runtime.dtypes import bfloat16

from ...helpers import (
    EXACT_METRICS,
    HARD_DATA,
    METRICS,
    assert_agrees,
    assert_same,
    by_full_sort,
    hard_data,
    normal,
    options,
    usable,
)
from ...metrics.cases import CASES, sample

DATA, QUERIES = normal(300, 12), normal(9, 12)
EXPECTED = by_full_sort(DATA, QUERIES, 3)
TYPES = ["f2", "f4", "f8", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def fetched(arrays):
    """Fails for a NumPy array, which has no `get`."""
    return [array.get() for array in arrays]


class Tensor:
    """Another library's array, which offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **request):
        return self._array.__dlpack__(**request) if hasattr(self._array, "__dlpack__") else self._array


@pytest.mark.parametrize("metric", METRICS)
def test_hard_data(cupy, metric):
    for name in HARD_DATA:
        data, queries = (usable(rows, metric) for rows in hard_data(name, 140, 11, 4))
        if metric == "hamming" and (data.dtype == np.int64 or np.abs(data).max() > np.float64(3e38)):
            continue
        found = ak.Index(cupy.asarray(data), **options(metric)).search(cupy.asarray(queries), 3)
        assert_agrees(ak.Neighbors(*fetched(found)), by_full_sort(data, queries, 3, metric), metric)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_and_layout_meets_host_rows(cupy, dtype):
    values = np.random.default_rng(0).integers(0 if dtype[0] == "u" else -3, 4, (60, 70)).astype(dtype)
    on_card = cupy.asarray(values)
    for view in (lambda x: x.T, lambda x: x[::-2, 1::3]):
        rows, strided = view(values), view(on_card)
        for metric in ["euclidean", *["hamming"] * (dtype not in ("i2", "i4", "i8"))]:
            expected = by_full_sort(rows, rows[:5], 3, metric)
            assert_same(ak.search(strided, rows[:5], 3, metric=metric), expected)
            assert_same(fetched(ak.search(rows, strided[:5], 3, metric=metric)), expected)
            assert_same(ak.Index(strided, metric=metric).search(rows[:5], 3), expected)
        assert_same(fetched(ak.top_k(strided, 7)), ak.top_k(rows, 7, backend="numpy"))


def test_bfloat16(cupy):
    values = normal(200, 24).astype(bfloat16())
    on_card, wide = cupy.asarray(values), values.astype(np.float32)
    for metric in EXACT_METRICS:
        found = ak.Index(on_card, metric=metric).search(on_card[:5], 3)
        assert_same(fetched(found), by_full_sort(wide, wide[:5], 3, metric))
    assert_same([ak.top_k(on_card, 3).indices.get()], [ak.top_k(wide, 3, backend="numpy").indices])
    values[7, 3] = np.inf
    with pytest.raises(ValueError, match=r"Row 7 .* infinity"):
        ak.Index(cupy.asarray(values))


@pytest.mark.parametrize("dtype", ["f2", "f4", "?", "i1", "u8"])
def test_the_largest_entries(cupy, dtype):
    matrix = np.random.default_rng(0).integers(-128, 128, (5, 300)).astype(dtype)
    found = ak.top_k(cupy.asarray(matrix), 7, largest=True)
    assert_same(fetched(found), ak.top_k(matrix, 7, largest=True, backend="numpy"))


@pytest.mark.parametrize("case", CASES)
def test_every_other_metric(cupy, case):
    data, queries, keywords = sample(case, 200, 130, 5)
    expected = ak.search(data, queries, 3, backend="numpy", **keywords)
    on_card = cupy.asarray(data), cupy.asarray(queries)
    for found in (ak.search(*on_card, 3, **keywords), ak.Index(on_card[0], **keywords).search(on_card[1], 3)):
        assert_agrees(ak.Neighbors(*fetched(found)), expected, 3.0 if case == "weighted l3" else case)
    matrix = ak.pairwise_distances(*on_card, **keywords).get()
    np.testing.assert_allclose(matrix, ak.pairwise_distances(data, queries, backend="numpy", **keywords), rtol=1e-12)


def test_sets_of_bits_never_leave_the_card(emulator):
    bits = normal(2000, 256) > 0.5
    index = ak.Index(emulator.asarray(bits), metric="jaccard")
    assert_same(index.search(bits[:3], 4), by_full_sort(bits, bits[:3], 4, "jaccard"))
    assert emulator.bytes_downloaded < 1000


@pytest.mark.parametrize("removed", [3, 250])
def test_ids_removals_and_filters(cupy, removed):
    """After many removals the index moves the rows that are left."""
    ids = np.arange(300) * 7
    on_card, on_host = ak.Index(cupy.asarray(DATA), ids=ids), ak.Index(DATA, ids=ids, backend="numpy")
    for index in (on_card, on_host):
        index.remove(ids[:removed])
    lists = ids[255:].reshape(9, 5)
    for filters in ({}, {"exclude": lists}, {"candidates": lists}):
        found = on_card.search(cupy.asarray(QUERIES), 3, **filters)
        assert_same(fetched(found), on_host.search(QUERIES, 3, **filters))
    assert_same(fetched([on_card.get(ids[-2:])]), [DATA[-2:]])


def test_special_floats_have_the_bits_that_they_have_on_the_host(cupy):
    halves = np.array([0, 1, 0x3FF, 0x400, 0x7BFF, 0x7C00, 0x7E01, 0x8000, 0x8001, 0xFC00, 0xFE00], np.uint16)
    doubles = np.array([np.nan, -np.nan, np.inf, 1e-40, -1e-46, 1 + 2.0**-24, 3.4028235e38])
    for values in (halves.view(np.float16)[:, None], doubles[:, None]):
        expected = ak.pairwise_distances(values, metric="hamming", backend="numpy")
        assert_same(fetched([ak.pairwise_distances(cupy.asarray(values), values, metric="hamming")]), [expected])


def test_cosine_of_rows_whose_squares_leave_the_range(cupy):
    data = normal(6, 9, np.float64) * 2.0 ** np.array([[-1060], [-61], [-60], [59], [60], [490]])
    assert_same(fetched(ak.search(cupy.asarray(data), None, 5, metric="cosine")), by_full_sort(data, None, 5, "cosine"))


def test_a_tensor_is_used_where_it_lies(emulator):
    data = normal(5000, 40)
    tensor, queries = Tensor(emulator.asarray(data)), Tensor(emulator.asarray(data[:4]))
    emulator.bytes_uploaded = 0
    found = ak.search(tensor, queries, 3)
    assert emulator.bytes_uploaded + emulator.bytes_downloaded < data.nbytes / 20
    assert_same(fetched(found), by_full_sort(data, data[:4], 3))


def test_one_query_no_queries_and_a_mask(cupy):
    index, mask = ak.Index(Tensor(cupy.asarray(DATA))), np.arange(300) % 2 == 0
    assert_same(fetched(index.search(cupy.asarray(QUERIES[4]), 3)), EXPECTED.of(4))
    assert_same(fetched(index.search(cupy.asarray(QUERIES[:0]), 3)), EXPECTED.of(slice(0)))
    assert_same(fetched(index.search(None, 3, mask=cupy.asarray(mask))), by_full_sort(DATA, None, 3, mask=mask))


@pytest.mark.parametrize("metric", EXACT_METRICS)
def test_matrix_and_radius(cupy, tiny_pieces, metric):
    data, queries = cupy.asarray(DATA), cupy.asarray(QUERIES)
    matrix = ak.pairwise_distances(QUERIES, DATA, metric=metric, backend="numpy")
    from_host = ak.pairwise_distances(QUERIES, data, metric=metric)
    np.testing.assert_allclose(from_host, matrix, rtol=1e-5, strict=True)
    assert_same(fetched([ak.pairwise_distances(queries, data, metric=metric)]), [from_host])
    out = cupy.empty((300, 9), matrix.dtype)
    ak.pairwise_distances(QUERIES, DATA, metric=metric, out=Tensor(out.T))
    assert_same([out.get().T], [from_host])
    radius = float(np.quantile(matrix, 0.1))
    expected = ak.Index(DATA, metric=metric, backend="numpy").radius_search(QUERIES, radius)
    assert_same(fetched(ak.Index(data, metric=metric).radius_search(queries, radius)), expected)


def test_out_must_not_overlap_and_must_be_reachable(cupy):
    whole = cupy.asarray(normal(24, 12))
    ak.pairwise_distances(whole[:12], out=whole[12:])
    with pytest.raises(ValueError, match="overlaps"):
        ak.pairwise_distances(whole[:12], out=whole[22:10:-1])
    with pytest.raises(ValueError, match="out lies on a GPU"):
        ak.pairwise_distances(whole[:12], out=whole[12:], backend="numpy")


@pytest.mark.parametrize(
    ("dtype", "value", "metric"),
    [
        ("f4", np.nan, "euclidean"),
        ("f2", -np.inf, "manhattan"),
        ("f8", 2e150, "euclidean"),
        ("i8", -(2**53) - 1, "euclidean"),
        ("f4", 0, "cosine"),
        ("f8", 1e39, "hamming"),
        ("i4", 1, "hamming"),
        ("c8", 1, "euclidean"),
    ],
)
def test_bad_rows_get_the_error_that_they_get_on_the_host(cupy, dtype, value, metric):
    rows = np.ones((70, 9), dtype)
    rows[69, 0 if value == 0 else 8 :] = value
    with pytest.raises((TypeError, ValueError)) as on_host:
        ak.Index(rows, metric=metric)
    with pytest.raises(on_host.type, match=re.escape(str(on_host.value))):
        ak.Index(cupy.asarray(rows), metric=metric)


def test_large_integers_that_float64_holds_are_accepted(cupy):
    assert ak.search(cupy.asarray(np.array([[2**60], [2**62]])), [2**61], 1).distances == [2**60]


def test_top_k_refuses_nan(cupy):
    with pytest.raises(ValueError, match="Row 1 of matrix holds NaN"):
        ak.top_k(cupy.asarray(np.array([[1, 2], [3, np.nan]])), 1)


def test_an_index_copies_grows_and_widens_on_the_card(cupy):
    data = np.r_[DATA[:200] * np.float32(1e-42), normal(100, 12, np.float64) * 1e-42]
    first = cupy.asarray(data[:100].astype(np.float32))
    index = ak.Index(first)
    first.set(np.zeros(first.shape, np.float32))
    index.add(data[100:200].astype(np.float32))
    index.add(cupy.asarray(data[200:]))
    assert_same(fetched(index.search(None, 3)), by_full_sort(data, None, 3))


def test_a_host_index_takes_rows_from_the_card(cupy):
    index = ak.Index(DATA[:100])
    index.add(cupy.asarray(DATA[100:]))
    assert_same(index.search(QUERIES, 3), EXPECTED)


def test_a_pickle_holds_host_rows(cupy):
    content = pickle.dumps(ak.Index(cupy.asarray(DATA)))
    assert b"cupy" not in content and b"emulator" not in content
    assert_same(pickle.loads(content).search(QUERIES, 3), EXPECTED)


def test_saving_from_the_card(cupy, tmp_path):
    pytest.importorskip("safetensors")
    ak.Index(cupy.asarray(DATA)).save(tmp_path / "index")
    assert_same(ak.Index.load(tmp_path / "index").search(QUERIES, 3), EXPECTED)


def test_a_cpu_back_end_answers_in_numpy(cupy):
    assert_same(ak.search(cupy.asarray(DATA), cupy.asarray(QUERIES), 3, backend="numpy"), EXPECTED)


def test_estimators(cupy):
    y, data, queries = np.arange(300) % 4, cupy.asarray(DATA), cupy.asarray(QUERIES)
    for kind in (ak.KNeighborsClassifier, ak.KNeighborsRegressor):
        expected, model = kind(3).fit(DATA, y).predict(QUERIES), kind(3).fit(data, cupy.asarray(y))
        assert_same([model.predict(queries)], [expected])
        assert_same(fetched(model.kneighbors(queries)), EXPECTED)
        assert_same([model.set_params(backend="numpy").predict(queries)], [expected])
    on_card, on_host = ak.NearestNeighbors(radius=4).fit(data), ak.NearestNeighbors(radius=4).fit(DATA)
    assert (on_card.kneighbors_graph(queries) != on_host.kneighbors_graph(QUERIES)).nnz == 0
    assert (on_card.radius_neighbors_graph(queries) != on_host.radius_neighbors_graph(QUERIES)).nnz == 0


def test_many_threads_share_an_index(cupy):
    index = ak.Index(cupy.asarray(DATA))
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index.search(QUERIES, 3), range(12)):
            assert_same(found, EXPECTED)


def test_work_happens_on_the_card_that_holds_the_arrays(emulator):
    with emulator.cuda.Device(1):
        data, queries = emulator.asarray(DATA), emulator.asarray(QUERIES)
    found = ak.Index(data).search(queries, 3)
    assert_same(fetched(found), EXPECTED)
    assert {found.indices.device.id, ak.top_k(data, 2).indices.device.id, ak.pairwise_distances(data).device.id} == {1}
    with pytest.raises(ValueError, match="different GPUs"):
        ak.search(data, emulator.asarray(QUERIES), 3)
    with pytest.raises(ValueError, match="index is on GPU 0 and the queries are on GPU 1"):
        ak.Index(DATA, backend="cupy").search(queries, 3)


def test_a_tensor_that_another_stream_is_still_writing(cupy):
    if "emulated" in cupy.__version__:
        pytest.skip("The emulator has no tensors on a card.")
    torch = pytest.importorskip("torch")
    values, data = torch.from_numpy(DATA).cuda(), torch.zeros(DATA.shape, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(10**9)
        data.copy_(values)
        assert_same(ak.search(data, QUERIES, 3), EXPECTED)
