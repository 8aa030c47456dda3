"""Each row of the tables in docs/guides/moving-from-faiss.md that a CPU can run, on both libraries."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.runtime.dtypes import bfloat16

from .helpers import normal

faiss = pytest.importorskip("faiss")

DATA, QUERIES = normal(500, 16), normal(12, 16)
IDS = np.arange(500) * 7 + 1000
# For each metric: FAISS's index, and its value for one of our distances.
FLAT = {
    "euclidean": (faiss.IndexFlatL2, np.square),
    "inner_product": (faiss.IndexFlatIP, np.negative),
    "cosine": (faiss.IndexFlatIP, lambda distances: 1 - distances),
}


def for_faiss(rows, metric):
    rows = rows.copy()
    if metric == "cosine":
        faiss.normalize_L2(rows)
    return rows


def assert_alike(ours, theirs, convert):
    np.testing.assert_array_equal(ours[1], theirs[1])
    np.testing.assert_allclose(convert(ours[0]), theirs[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 4), ("inner_product", -7), ("cosine", 0.5)])
def test_the_life_of_an_index(metric, radius, tmp_path):
    flat, convert = FLAT[metric]
    theirs, ours = faiss.IndexIDMap2(flat(16)), ak.Index.empty(16, metric=metric)
    theirs.add_with_ids(for_faiss(DATA, metric), IDS)
    ours.add(DATA, IDS)
    theirs.remove_ids(IDS[::9].copy())
    ours.remove(IDS[::9])
    faiss.write_index(theirs, str(tmp_path / "theirs"))
    ours.save(tmp_path / "ours")
    theirs, ours = faiss.read_index(str(tmp_path / "theirs")), ak.Index.load(tmp_path / "ours")
    queries = for_faiss(QUERIES, metric)

    assert ours.shape == (theirs.ntotal, theirs.d)
    assert np.array_equal(ours.ids, faiss.vector_to_array(theirs.id_map))
    assert np.array_equal(for_faiss(ours.get(ours.ids), metric), theirs.index.reconstruct_n(0, theirs.ntotal))
    assert np.array_equal(for_faiss(ours.get(IDS[1:4]), metric), theirs.reconstruct_batch(IDS[1:4]))
    assert_alike(ours.search(QUERIES, 5), theirs.search(queries, 5), convert)

    chosen = faiss.SearchParameters(sel=faiss.IDSelectorBatch(IDS[:99]))
    assert_alike(
        ours.search(QUERIES, 5, mask=np.isin(ours.ids, IDS[:99])), theirs.search(queries, 5, params=chosen), convert
    )

    limits, _, their_ids = theirs.range_search(queries, float(convert(radius)))
    offsets, _, our_ids = ours.radius_search(QUERIES, radius)
    assert np.array_equal(offsets, limits) and len(our_ids) > 30
    assert list(map(set, np.split(our_ids, offsets))) == list(map(set, np.split(their_ids, offsets)))


def test_one_search():
    assert_alike(ak.search(DATA, QUERIES, 5), faiss.knn(QUERIES, DATA, 5), np.square)


def test_binary_codes():
    codes, queries = (np.packbits(rows > 0, axis=1) for rows in (DATA, QUERIES))
    theirs, ours = faiss.IndexBinaryFlat(16), ak.Index.empty(16 // 8, metric="hamming")
    theirs.add(codes)
    ours.add(codes)
    assert np.array_equal(ours.search(queries, 5).distances, theirs.search(queries, 5)[0])
    assert ak.recall(theirs.search(queries, 5), ours.search(queries, 500)) == 1


@pytest.mark.parametrize(("quantiser", "dtype"), [("QT_fp16", "f2"), ("QT_bf16", bfloat16()), ("QT_8bit_direct", "u1")])
def test_narrow_rows(quantiser, dtype):
    rows, queries = (np.abs(each * 50).astype(dtype) for each in (DATA, QUERIES))
    theirs, ours = faiss.IndexScalarQuantizer(16, getattr(faiss.ScalarQuantizer, quantiser)), ak.Index.empty(16)
    theirs.add(rows.astype(np.float32))
    ours.add(rows)
    assert ours.dtype == dtype
    assert_alike(ours.search(queries, 5), theirs.search(queries.astype(np.float32), 5), np.square)


def test_rescoring_an_approximate_search():
    approximate = faiss.index_factory(16, "SQ4")
    refined = faiss.IndexRefineFlat(approximate)
    refined.k_factor = 2
    refined.train(DATA)
    refined.add(DATA)
    ours = ak.Index(DATA).search(QUERIES, 5, candidates=approximate.search(QUERIES, 10)[1])
    assert_alike(ours, refined.search(QUERIES, 5), np.square)


def test_the_differences_are_as_listed():
    rows = np.array([[0], [1], [2]], np.float32)
    theirs, ours = faiss.IndexFlatL2(1), ak.Index(rows)
    theirs.add(rows)
    assert theirs.range_search(rows[:1], 1)[2].tolist() == [0]
    assert ours.radius_search(rows[:1], 1).indices.tolist() == [0, 1]

    theirs.remove_ids(np.array([0]))
    ours.remove(0)
    assert theirs.search(rows[:1], 3)[1].tolist() == [[0, 1, -1]]
    assert ours.radius_search(rows[:1], np.inf, k=3).indices.tolist() == [1, 2]

    mapped = faiss.IndexIDMap2(faiss.IndexFlatL2(1))
    mapped.add_with_ids(np.array([[0], [np.nan]], np.float32), np.array([5, 5]))
    assert (mapped.remove_ids(np.array([9])), mapped.ntotal) == (0, 2)
