"""The caller's memory maps are read from their files, and large tables are converted a piece at a time."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import accel_knn as ak
from accel_knn.inputs import as_rows
from accel_knn.inputs import mapped as mapping
from accel_knn.inputs.mapped_rows import MappedRows

from ..helpers import assert_same, by_full_sort, normal, run_python

DATA = normal(300, 6)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which file a map shows")


@pytest.fixture(autouse=True)
def _small_pieces(tune, monkeypatch):
    tune(copied_bytes=1000, max_copied_map_bytes=0)
    monkeypatch.setattr(mapping, "_MAX_STRIDED_READ_BYTES", 200)


def mapped(rows, path):
    np.save(path, rows)
    return np.load(path, mmap_mode="r")


@on_linux
@pytest.mark.parametrize("stored", [DATA, np.asfortranarray(DATA), DATA.astype(">f8")])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[7:290], np.s_[::-3], np.s_[:, 4:1:-1], np.s_[5::40, 2:3]])
def test_any_view_of_a_map_is_read_from_its_file(stored, view, tmp_path):
    rows = as_rows(mapped(stored, tmp_path / "rows.npy")[view], "data", may_be_empty=True)
    assert isinstance(rows, MappedRows)
    np.testing.assert_array_equal(rows[:], DATA[view])
    np.testing.assert_array_equal(rows[np.array([5, 0, 5, 2])], DATA[view][[5, 0, 5, 2]])


@on_linux
def test_a_map_whose_name_now_belongs_to_another_file_keeps_its_own_rows(tmp_path):
    old = mapped(DATA, tmp_path / "rows.npy")
    np.save(tmp_path / "new.npy", -DATA)
    (tmp_path / "new.npy").replace(tmp_path / "rows.npy")
    assert_same(ak.search(old, old, 3, backend="numpy"), by_full_sort(DATA, DATA, 3))


def test_the_matrix_may_be_written_beside_its_input_in_one_file(tmp_path):
    whole = np.lib.format.open_memmap(tmp_path / "both.npy", "w+", np.float32, (600, 300))
    whole[:300, :6] = DATA
    rows = np.load(tmp_path / "both.npy", mmap_mode="r")[:300, :6]
    ak.pairwise_distances(rows, out=whole[300:], backend="numpy")
    np.testing.assert_array_equal(whole[300:], ak.pairwise_distances(DATA, backend="numpy"))


@on_linux
def test_a_file_that_shrinks_during_a_call_raises_and_kills_nothing(tmp_path):
    """In a process of its own, since SIGBUS would end this one."""
    printed = run_python(
        f"""
        import os, numpy as np, accel_knn as ak
        from accel_knn.backends import reference
        from tests.thresholds import tuning
        os.chdir({str(tmp_path)!r})
        tuning.copied_bytes = tuning.batch_bytes = tuning.matrix_piece_bytes = 20_000
        tuning.max_copied_map_bytes, tuning.reference_terms = 1000, 10_000
        rows = np.random.default_rng(0).standard_normal((2000, 16))

        def truncating(spans):
            return lambda *arguments: os.truncate("file.npy", 0) or spans(*arguments)

        def mapped():
            np.save("file.npy", rows)
            return np.load("file.npy", mmap_mode="r")

        def saved():
            ak.Index(rows).save("file.npy")
            return ak.Index.load("file.npy", mmap=True)

        def truncated():
            return (mapped(), os.truncate("file.npy", 0))[0]

        reference.spans = truncating(reference.spans)  # The reference calls it once its work has begun.
        for call in [
            lambda: ak.search(mapped(), rows[:3], 1),
            lambda: ak.search(rows[:3], mapped(), 1),
            lambda: ak.Index(mapped()).radius_search(None, 1),
            lambda: saved().search(rows[:3], 1),
            lambda: ak.pairwise_distances(mapped(), rows[:3]),
            lambda: ak.top_k(mapped(), 1),
            lambda: ak.KNeighborsRegressor().fit(mapped(), rows[:, 0]).predict(rows[:3]),
            lambda: ak.Index(truncated(), copy=True),
            lambda: ak.search(rows, truncated()[:2], 1),
        ]:
            try:
                call()
            except RuntimeError as error:
                print("file.npy has changed" in str(error))
    """,
        ACCEL_KNN_BACKEND="numpy",
    )
    assert printed.split() == ["True"] * 9


def mixed(rows):
    return pd.DataFrame(rows).astype({0: "float64", 1: "Float32"})


def test_a_large_table_gives_the_plain_array_s_answers():
    table, options = mixed(DATA), {"backend": "numpy"}
    expected = by_full_sort(DATA, DATA, 3)
    assert_same(ak.search(table, table, 3, **options), expected)
    for copy in (None, False):
        assert_same(ak.Index(table, copy=copy, **options).search(table, 3), expected)
    grown = ak.Index(table[:1], **options)
    grown.add(table[1:])
    assert_same(grown.search(DATA, 3), expected)
    assert_same(ak.top_k(ak.pairwise_distances(table, **options), 3, **options), expected)
    assert_same(ak.top_k(table, 2, **options), ak.top_k(DATA.astype(float), 2, **options))


def test_a_bad_row_of_a_large_table_has_its_number():
    table = mixed(DATA)
    table.iloc[271, 1] = None
    for call in (ak.Index, lambda rows: ak.search(rows, DATA, 1), lambda rows: ak.search(DATA, rows, 1)):
        with pytest.raises(ValueError, match=r"Row 271 of .*column 1.*NaN"):
            call(table)


@pytest.mark.parametrize(
    "call",
    [
        lambda table, few: ak.search(table, few, 1, backend="numpy"),
        lambda table, few: ak.search(few, table, 1, backend="numpy"),
        lambda table, few: ak.Index(table, backend="numpy"),
        lambda table, few: ak.pairwise_distances(few, table, backend="numpy"),
    ],
)
def test_a_large_table_is_never_converted_whole(call, tune):
    tune(copied_bytes=2**19, matrix_piece_bytes=2**19, batch_bytes=2**19, reference_terms=2**16)
    table = mixed(normal(40_000, 64))
    tracemalloc.start()
    result = call(table, normal(1, 64))
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(result) and peak - kept < 8 * table.size / 4
