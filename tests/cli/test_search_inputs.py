"""Places, sparse rows, rows of zeros, and the names that benchmarks give their files."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import accel_knn as ak

from ..sample_files import printed
from .searches import pairs, refused, written

# At 60° north, three degrees to the east are nearer than two to the north.
LATITUDES, LONGITUDES = [60.0, 60.0, 62.0], [10.0, 13.0, 10.0]
NEAREST = ak.search(np.radians([LATITUDES, LONGITUDES]).T, None, 1, metric="haversine", backend="numpy")
ROWS = np.random.default_rng(0).integers(1, 100, (30, 4))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_finds(expected, *arguments):
    found = pairs(*arguments, "-k", expected.indices.shape[1])
    assert found["index"].tolist() == expected.indices.ravel().tolist()
    np.testing.assert_allclose(found["distance"], expected.distances.ravel(), rtol=1e-14)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize(
    ("names", "options"),
    [(["lng", "lat"], []), (["Longitude", "Latitude"], ["--keep", "1,2"]), (["x", "y"], ["--keep", "y,x"])],
)
def test_the_latitude_is_known_by_its_name_or_by_keep(name, names, options):
    written(name, dict(zip(names, np.radians([LONGITUDES, LATITUDES]), strict=True)))
    assert NEAREST.indices[0, 0] == 1
    assert_finds(NEAREST, name, "--metric", "haversine", *options)


def test_places_in_degrees():
    path = written("t.csv", {"lon": LONGITUDES, "lat": LATITUDES})
    assert "pass --degrees" in refused(path, "--metric", "haversine")
    assert_finds(NEAREST, path, "--metric", "haversine", "--degrees")
    query = written("q.npy", np.array([[62, 10]]))
    assert pairs(path, query, "--metric", "haversine", "--degrees", "-k", 1)["distance"].tolist() == [0]
    assert "Row 0 of queries holds a latitude beyond ±90°" in refused(
        path, written("q.npy", np.array([[120, 10]])), "--metric", "haversine", "--degrees"
    )
    assert "for --metric haversine" in refused(path, "--degrees")


@pytest.mark.parametrize(
    ("name", "dtype", "asks"),
    [
        ("base.1B.fbin.crop_nb_30", "float32", False),
        ("base.f16bin", "float16", False),
        ("wiki_base.bin", "float32", True),
        ("base.1B", "int8", True),
    ],
)
def test_the_names_of_big_ann_s_files(name, dtype, asks):
    Path(name).write_bytes(np.array(ROWS.shape, "<u4").tobytes() + ROWS.astype(dtype).tobytes())
    if asks:
        assert f"--dtype {dtype}" in refused(name)
    queries = written("q.csv", dict(zip("abcd", ROWS[:3].T, strict=True)))
    assert_finds(ak.search(ROWS, ROWS[:3], 3, backend="numpy"), name, queries, *["--dtype", dtype] * asks)


@pytest.mark.parametrize("name", ["t.npy", "t.npz"])
def test_zero_rows_are_left_out_on_request(name):
    rows = ROWS * ~np.isin(np.arange(30), [0, 17])[:, None]
    written(name, rows) if name == "t.npy" else sparse.save_npz(name, sparse.csr_array(rows))
    assert "--skip-zero-rows" in refused(name, "--metric", "cosine")
    assert "--skip-zero-rows" in refused(name, written("q.npy", ROWS), "--metric", "cosine")
    said = printed("search", name, "--metric", "cosine", "--skip-zero-rows", "--backend", "numpy", "-o", "out.npz")
    assert "left out: 2 (rows 0, 17)" in said
    kept = np.flatnonzero(rows.any(axis=1))
    with np.load("out.npz") as found:
        assert found["queries"].tolist() == kept.tolist()
        expected = ak.search(rows[kept], None, 10, metric="cosine", backend="numpy")
        assert found["indices"].tolist() == kept[expected.indices].tolist()


def test_the_sets_of_ann_benchmarks():
    h5py = pytest.importorskip("h5py")
    sets = {"train": [[1, 5, 9], [5], [900, 1, 2], []], "test": [[5, 1], [2, 900, 4000]]}
    with h5py.File("sets.hdf5", "w") as file:
        for name, rows in sets.items():
            file[name] = [member for row in rows for member in row]
            file[f"size_{name}"] = list(map(len, rows))
    found = pairs("sets.hdf5:train", "sets.hdf5:test", "--metric", "jaccard", "-k", 1)
    assert found["index"].tolist() == [0, 2]
    assert found["distance"].tolist() == pytest.approx([1 / 3, 1 / 2])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("widths", [(50_000, 40_000), (9, 50_000), (9, 12)])
@pytest.mark.parametrize("label", ["1 ", " "])
def test_libsvm_of_any_width_with_or_without_labels(metric, widths, label):
    matrices = []
    for name, width, rows in zip(["d.svm", "q.svm"], widths, [ROWS[:20], ROWS[20:]], strict=True):
        places = [1, 3, 7, width]
        written(name, "".join(label + " ".join(map("{}:{}".format, places, row)) + "\n" for row in rows))
        matrices.append(np.zeros((len(rows), max(widths))))
        matrices[-1][:, np.subtract(places, 1)] = rows
    assert_finds(ak.search(*matrices, 3, metric=metric, backend="numpy"), "d.svm", "q.svm", "--metric", metric)
