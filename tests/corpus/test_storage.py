import hashlib
import json
import os
import pickle
import stat
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from safetensors import safe_open

import accel_knn as ak
from accel_knn.corpus import storage
from accel_knn.runtime.dtypes import bfloat16

from ..helpers import METRICS, assert_same, normal, options, run_python
from ..inputs.test_validation import FORMS

FORMATS = Path(__file__).parents[1] / "formats"
DATA = normal(40, 5, np.float16).astype(np.float32)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CHECKED_BLOCK_BYTES", 150)
    return tmp_path / "index"


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_survives(path, form):
    ak.Index(FORMS[form](DATA), copy=False).save(path)
    assert np.array_equal(ak.Index.load(path)._snapshot.corpus.rows, DATA)


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_loads_on_another_backend(path, metric):
    index = ak.Index(DATA[:30], backend="numpy", **options(metric))
    index.add(DATA[30:])
    index.save(str(path))
    expected = ak.Index(DATA, backend="numba", **options(metric)).search(None, 4)
    assert_same(ak.Index.load(str(path), backend="numba").search(None, 4), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">u2", "u4", "u8"])
def test_packed_bits_keep_their_kind(path, dtype):
    rows = np.abs(DATA * 3).astype(int).astype(dtype)
    ak.Index(rows, metric="hamming", copy=False).save(path)
    assert_same(ak.Index.load(path).search(rows, 4), ak.search(rows, rows, 4, metric="hamming"))


def test_a_file_of_version_1_opens():
    index = ak.Index.load(FORMATS / "index-v1.safetensors")
    assert repr(index) == "Index(3 × 2, metric='minkowski', p=3.0, backend='auto')"
    assert index._snapshot.corpus.rows[:].tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("mmap", [False, True])
def test_files_of_version_2_open(mmap):
    named = ak.Index.load(FORMATS / "index-v2-strings.safetensors", mmap=mmap)
    assert repr(named) == "Index(2 × 2, metric='cosine', backend='auto')"
    assert named.ids.tolist() == ["é", "c"]
    assert_same([named.get(["é", "c"])], [np.array([[0, 1], [4, 5]], np.float16)])
    assert named.search(pd.DataFrame({"y": [1], "x": [0]}), 1).distances.tolist() == [[0]]

    numbered = ak.Index.load(FORMATS / "index-v2-numbers.safetensors", mmap=mmap)
    numbered.add([6, 7])
    assert numbered.ids.tolist() == [1, 3]
    assert_same([numbered.get([1, 3])], [np.array([[2, 3], [6, 7]], bfloat16())])


def test_a_pickle_with_ids_opens():
    index = pickle.loads((FORMATS / "index-with-ids.pickle").read_bytes())
    assert (index.ids.tolist(), index.get([30, 10]).tolist(), index.metric) == ([30, 10], [[0, 1], [4, 5]], "manhattan")


def test_ids_are_stored_and_checked_as_documented(path):
    ak.Index(DATA[:2], ids=["é", "b"]).save(path)
    with safe_open(path, "numpy") as file:
        header, ids, checksums = file.metadata(), file.get_tensor("ids"), file.get_tensor("checksums").tolist()
    assert json.loads(ids.tobytes().decode("ascii")) == ["é", "b"]
    checksum = header.pop("checksum")
    described = [header, "float32", [2, 5], checksums, ["ids", "uint8", [len(ids)], zlib.crc32(ids.tobytes())]]
    assert checksum == hashlib.sha256(json.dumps(described, sort_keys=True).replace(" ", "").encode()).hexdigest()
    path.write_bytes(path.read_bytes().replace(b'"b"]', b'"c"]'))
    with pytest.raises(ValueError, match="damaged"):
        ak.Index.load(path)


def test_the_file_is_as_documented(path):
    ak.Index(DATA).save(path)
    with safe_open(path, "numpy") as file:
        header, rows, checksums = file.metadata(), file.get_tensor("rows"), file.get_tensor("checksums").tolist()
    checksum = header.pop("checksum")
    expected = {"format": "accel_knn.index", "version": "2", "metric": "euclidean", "block_rows": "7"}
    assert header == expected | {"id_kind": "row_numbers", "next_number": "40"}
    assert checksums == [zlib.crc32(rows[start : start + 7].tobytes()) for start in range(0, 40, 7)]
    text = json.dumps([header, "float32", [40, 5], checksums], sort_keys=True).replace(" ", "")
    assert checksum == hashlib.sha256(text.encode()).hexdigest()


def test_any_truncation_or_flipped_bit_is_refused(path):
    ak.Index(DATA[:9]).save(path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|format version"):
                ak.Index.load(path)


def test_other_and_newer_files_are_named_as_such(path):
    path.write_bytes(pickle.dumps(ak.Index(DATA)))
    with pytest.raises(ValueError, match="not a saved index"):
        ak.Index.load(path)
    safetensors.numpy.save_file({"rows": DATA}, path)
    with pytest.raises(ValueError, match="not a saved index"):
        ak.Index.load(path)
    safetensors.numpy.save_file({"other": DATA}, path, {"format": "accel_knn.index", "version": "3"})
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        ak.Index.load(path)


def test_a_missing_file_or_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match="index"):
        ak.Index.load(path)
    with pytest.raises(FileNotFoundError, match=r"index.inner"):
        ak.Index(DATA).save(path / "inner")


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_full_disk_leaves_the_old_file_whole(path):
    ak.Index(DATA).save(path)
    before = path.read_bytes()
    printed = run_python(f"""
        import resource, numpy as np, accel_knn as ak
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            ak.Index(np.ones((1000, 10))).save({str(path)!r})
        except OSError as error:
            print(error)
    """)
    assert "too large" in printed
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs permissions and links")
def test_saving_over_a_file_keeps_its_permissions_and_links(path):
    path.touch()
    path.chmod(0o640)
    path.with_name("link").symlink_to(path)
    ak.Index(DATA).save(path.with_name("link"))
    assert len(ak.Index.load(path)) == 40 and stat.S_IMODE(path.stat().st_mode) == 0o640
