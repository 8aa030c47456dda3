"""Searches and predictions on a real scheduler with two worker processes, which all these tests share."""

import os
import re
import signal
import socket
import subprocess
import sys
import weakref
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import accel_knn as ak
from accel_knn.distributed import searching
from accel_knn.distributed.cluster import connect

from ..helpers import EXACT_METRICS, assert_same, by_full_sort, normal, run_python
from ..metrics.cases import sample
from ..sample_files import ROOT, plants, printed, refusal, saved
from . import spies

DATA, QUERIES = np.tile(normal(60, 8), (4, 1)), normal(30, 8)  # every distance ties across shards
LABELS = np.array(["ash", "elm", "oak"])[np.arange(240) % 7 % 3]


@pytest.fixture(scope="module", autouse=True)
def client():
    with connect("local", 2) as client:
        yield client


@pytest.fixture
def events(client):
    """Gives what each worker has done since the test began."""
    client.run(spies.start)
    yield lambda: list(client.run(spies.events).values())
    client.run(spies.stop)


@contextmanager
def spying_here():
    spies.start()
    try:
        yield
    finally:
        spies.stop()


def search(data, queries, k, **options):
    return dask.compute(*ak.distributed.search(data, queries, k, **options))


def test_nothing_listens_beyond_loopback_and_there_is_no_dashboard(client):
    processes = [psutil.Process(pid) for pid in [os.getpid(), *client.run(os.getpid).values()]]
    listening = {c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"}
    assert len({process.pid for process in processes}) == 3 and listening == {"127.0.0.1"}
    with closing(HTTPConnection("127.0.0.1", client.scheduler_info()["services"]["dashboard"])) as connection:
        connection.request("GET", "/status")
        assert connection.getresponse().status == 404


@pytest.mark.parametrize(
    ("data_chunks", "query_chunks"),
    [
        (-1, -1),
        (-1, (7, 8)),
        ((60, 8), (4, 8)),
        ((5, 8), (16, 3)),
        (((0, 1, 2, 0, 200, 37), (3, 5)), ((0, 29, 0, 1), 8)),
    ],
)
def test_every_layout_gives_the_same_bits(data_chunks, query_chunks):
    queries = da.from_array(QUERIES, query_chunks)
    found = ak.distributed.search(da.from_array(DATA, data_chunks), queries, 7)
    assert isinstance(found, ak.Neighbors) and found.indices.chunks == found.distances.chunks == (
        queries.chunks[0],
        (7,),
    )
    assert_same(dask.compute(*found), by_full_sort(DATA, QUERIES, 7))


@pytest.mark.parametrize("metric", EXACT_METRICS)
def test_every_metric_and_every_row(metric):
    found = ak.distributed.search(da.from_array(DATA, (50, 8)), QUERIES, 240, metric=metric)
    expected = by_full_sort(DATA, QUERIES, 240, metric)
    assert [field.dtype for field in found] == [field.dtype for field in expected]
    assert_same(dask.compute(*found), expected)


@pytest.mark.parametrize(
    "case", ["inner_product", "haversine", "nan_euclidean", "jaccard", "weighted l1", "mahalanobis"]
)
def test_metrics_that_transform_rows_or_take_parameters(case):
    data, queries, options = sample(case, 90, 8, 20)
    found = search(da.from_array(data, (25, -1)), queries, 4, backend="numpy", **options)
    assert_same(found, ak.search(data, queries, 4, backend="numpy", **options))


def test_searches_that_differ_only_in_their_weights_stay_apart():
    lazy = [ak.distributed.search(DATA, QUERIES, 3, metric="minkowski", metric_params={"w": [w] * 8}) for w in (1, 4)]
    once, twice = dask.compute(*(found.distances for found in lazy))
    np.testing.assert_array_equal(twice, 2 * once)


def test_searches_that_differ_in_one_option_stay_apart():
    data = da.from_array(DATA, (50, 8))
    settings = [(2, 1), (2, np.inf), (3, np.inf)]
    results = dask.compute(*(ak.distributed.search(data, QUERIES, k, metric="minkowski", p=p) for k, p in settings))
    for found, (k, p) in zip(results, settings, strict=True):
        assert_same(found, ak.search(DATA, QUERIES, k, metric="minkowski", p=p))


def test_zero_queries():
    assert_same(search(da.from_array(DATA, 50), QUERIES[:0], 3), ak.search(DATA, [], 3))


def test_row_numbers_past_32_bits():
    """The long chunk claims its length. Its rows are not needed to number those that follow."""
    long = da.from_delayed(dask.delayed(DATA[:9] + 100), (2**31, 8), DATA.dtype)
    distances, indices = by_full_sort(DATA, QUERIES, 3)
    assert_same(search(da.concatenate([long, da.from_array(DATA)]), QUERIES, 3), (distances, indices + 2**31))


@pytest.mark.parametrize(("shards", "most"), [(12, 12), (2, 4)])
def test_a_shard_is_not_prepared_for_each_chunk_of_queries(events, shards, most):
    """Few shards are copied to both workers. The rows are made there, so the client has none to send."""
    data = da.map_blocks(spies.rows_made_on_a_worker, chunks=((20,) * shards, (8,)), meta=DATA[:0])
    found = search(data, da.from_array(QUERIES, (1, 8)), 3)
    assert shards <= sum(done.count("prepare") for done in events()) <= most
    assert_same(found, by_full_sort(np.vstack([normal(20, 8, seed=n) for n in range(shards)]), QUERIES, 3))


def test_the_threads_of_a_worker_share_one_preparation():
    found = ak.distributed.search(da.from_array(DATA), da.from_array(QUERIES, (1, 8)), 3)
    with spying_here():
        found.indices.compute(scheduler="threads", num_workers=4)
    done = Counter(spies.events())
    assert done["prepare"] == 1 and done["scan on 1"] >= 4


def test_shards_are_dropped_when_the_queries_come_in_several_batches(monkeypatch):
    held, most, create = weakref.WeakSet(), [], searching.WorkerShard.__init__
    monkeypatch.setattr(
        searching.WorkerShard, "__init__", lambda s, *a: (create(s, *a), held.add(s), most.append(len(held)))[0]
    )
    data, queries = da.from_array(DATA, (4, 8)), da.from_array(QUERIES, (10, 8))
    with dask.config.set({"array.chunk-size": "1kB"}):
        found = ak.distributed.search(data, queries, 3)
    assert_same(dask.compute(*found, scheduler="sync"), by_full_sort(DATA, QUERIES, 3))
    assert len(most) == 60 and max(most) < 10


def test_each_worker_picks_its_back_end_and_keeps_to_its_threads(client, events):
    for worker, backend in zip(client.nthreads(), ["numpy", "numba"], strict=True):
        client.run(spies.set_variable, "ACCEL_KNN_BACKEND", backend, workers=[worker])
        client.run(spies.set_variable, "OMP_NUM_THREADS", "8", workers=[worker])
    assert_same(search(da.from_array(DATA, (10, 8)), QUERIES, 7), by_full_sort(DATA, QUERIES, 7))
    assert sorted(sorted({*done} - {"prepare"}) for done in events()) == [
        ["numba", "scan on 1"],
        ["numpy", "scan on 1"],
    ]


def test_a_killed_worker_changes_nothing(client, events, tmp_path):
    before = set(client.run(os.getpid).values())
    client.run(spies.die_in_third_scan, tmp_path / "died")
    assert_same(search(da.from_array(DATA, (10, 8)), da.from_array(QUERIES, 8), 15), by_full_sort(DATA, QUERIES, 15))
    client.wait_for_workers(2)
    assert (tmp_path / "died").exists() and len(before - set(client.run(os.getpid).values())) == 1


@pytest.mark.parametrize(
    ("data", "queries", "k", "words"),
    [
        (DATA, QUERIES, 241, "more than the 240 rows"),
        (DATA, QUERIES[:, :7], 1, "Unequal widths"),
        (DATA[:0], QUERIES, 1, "no rows"),
        (da.ones(8), QUERIES, 1, "2-D"),
        (da.ones((8, 8), dtype=complex), QUERIES, 1, "Complex"),
        (da.ones((8, 8))[da.arange(8) > 2], QUERIES, 1, "compute_chunk_sizes"),
        (dd.from_array(DATA), QUERIES, 1, "to_dask_array"),
        (DATA, None, 1, "queries must be an array of rows"),
    ],
    ids=range(8),
)
def test_a_mistake_is_raised_before_anything_runs(data, queries, k, words):
    with pytest.raises((TypeError, ValueError), match=words):
        ak.distributed.search(data, queries, k)


def test_a_bad_row_has_its_number_in_the_whole():
    bad = da.from_array(np.where(np.arange(240)[:, None] == 207, np.nan, DATA), (50, 8))
    with pytest.raises(ValueError, match="Row 207 of data"):
        search(bad, QUERIES, 1)
    with pytest.raises(ValueError, match="Row 207 of queries"):
        search(DATA, bad, 1)
    fitted = ak.KNeighborsClassifier().fit(DATA, LABELS)
    with pytest.raises(ValueError, match="Row 207 of X"):
        ak.distributed.predict(fitted, bad).compute()
    with pytest.raises(ValueError, match="Row 7 of partition 4 of X"):
        ak.distributed.predict(fitted, dd.from_dask_array(bad)).compute()


@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (ak.KNeighborsClassifier(4), LABELS),
        (ak.KNeighborsClassifier(4), np.stack([LABELS, LABELS[::-1]], 1).astype(object)),
        (ak.KNeighborsRegressor(weights="distance"), normal(240, 1)[:, 0]),
        (make_pipeline(StandardScaler(), ak.KNeighborsRegressor()), normal(240, 3)),
    ],
    ids=range(4),
)
def test_predictions_for_arrays_and_frames(estimator, targets):
    expected = estimator.fit(DATA, targets).predict(QUERIES)
    lazy = ak.distributed.predict(estimator, da.from_array(QUERIES, ((11, 0, 19), (5, 3))))
    frame = dd.from_pandas(pd.DataFrame(QUERIES, range(100, 130)), 3)
    labelled = ak.distributed.predict(estimator, frame.loc[frame.index >= 110])
    estimator.fit(DATA, targets[::-1])  # too late to matter
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(lazy.compute(), expected, strict=True)
    assert labelled.compute().index.tolist() == list(range(110, 130))
    np.testing.assert_array_equal(labelled.compute(), expected[10:])


def test_an_estimator_reaches_each_worker_once(events):
    fitted = make_pipeline(spies.SpyingScaler(), ak.KNeighborsClassifier(n_jobs=8)).fit(DATA, LABELS)
    predicted = ak.distributed.predict(fitted, da.from_array(QUERIES, (1, 8))).compute()
    np.testing.assert_array_equal(predicted, fitted.predict(QUERIES))
    done = [Counter(each) for each in events()]
    assert max(each["estimator"] for each in done) == max(each["prepare"] for each in done) == 1
    assert sum(each["scan on 1"] for each in done) == 30 and fitted[-1].n_jobs == 8


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (ak.KNeighborsClassifier(), "not fitted"),
        (ak.NearestNeighbors().fit(DATA), "not NearestNeighbors"),
        (ak.KNeighborsClassifier().fit(DATA[:, :3], LABELS), "Unequal widths"),
    ],
    ids=range(3),
)
def test_an_unfit_estimator_is_refused_at_once(estimator, words):
    with pytest.raises((TypeError, ValueError), match=words):
        ak.distributed.predict(estimator, da.from_array(QUERIES))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir(), np.save("queries.npy", QUERIES)
    for number, rows in enumerate(np.split(DATA, [2, 100])):
        np.save(f"data/{number}.npy", rows)
    printed("fit", saved(plants(), tmp_path / "plants.csv"), "-k", 5, "-o", "model")
    saved(plants(65, seed=1), tmp_path / "new.csv")


@pytest.mark.parametrize("labels", [LABELS, LABELS.astype(object)])
def test_text_predictions_go_to_parquet(labels, tmp_path):
    fitted = ak.KNeighborsClassifier(4).fit(DATA, labels)
    frame = dd.from_pandas(pd.DataFrame(QUERIES), 3)
    ak.distributed.predict(fitted, frame).to_frame().to_parquet(tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["prediction"].tolist() == fitted.predict(QUERIES).tolist()


def test_a_model_predicts_a_frame(files):
    model, new = ak.Model.load("model"), plants(65, seed=1).dropna()
    predicted = ak.distributed.predict(model, dd.from_pandas(new, 4)).compute()
    expected = pd.Series(model.predict(new), new.index, object, "prediction")
    pd.testing.assert_series_equal(predicted.astype(object), expected)
    with pytest.raises(TypeError, match="named columns"):
        ak.distributed.predict(model, da.from_array(QUERIES))


@pytest.mark.parametrize(
    "command", [["search", "data", "queries.npy"], ["predict", "model", "new.csv", "--neighbors"]], ids=lambda c: c[0]
)
def test_the_command_writes_the_same_on_a_cluster(client, events, files, command):
    printed(*command, "-o", "here.parquet")
    on_cluster = [*command, "--scheduler", client.scheduler.address, "--batch-size", 7, "-o", "out", "--resume"]
    with spying_here(), dask.config.set({"array.chunk-size": "1kB"}):
        printed(*on_cluster), Path("out/part-00000002.parquet").unlink(), printed(*on_cluster)
    pd.testing.assert_frame_equal(pd.read_parquet("out"), pd.read_parquet("here.parquet"), check_exact=True)
    assert set(spies.events()) <= {"read queries.npy"} and any("scan on 1" in done for done in events())


def test_a_failure_on_the_cluster_is_one_line(client, files):
    command = ["search", "data", "queries.npy", "-o", "out.csv", "--scheduler", client.scheduler.address]
    assert "--jobs cannot change" in refusal(*command, "--jobs", 2)
    assert "Unknown backend" in refusal(*command, "--backend", "abacus")
    np.save("data/3.npy", np.full((1, 8), np.nan))
    assert "Row 240 of data" in refusal(*command)


def test_a_scheduler_that_is_not_there_is_one_line(files):
    with socket.socket() as unheard, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert "Could not reach" in refusal("search", "data", "queries.npy", "-o", "out.csv", "--scheduler", address)


def test_the_command_starts_a_cluster_of_its_own(files):
    arguments = ["search", "data", "queries.npy", "-o", "out.npy", "--scheduler", "local", "--jobs", "1"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-m", "accel_knn", *arguments], capture_output=True, env=environment)
    assert (done.returncode, done.stderr) == (0, b"")
    np.testing.assert_array_equal(np.load("out.npy"), by_full_sort(DATA, QUERIES, 10).indices)


def test_local_workers_leave_ctrl_c_to_the_command(client):
    assert set(client.run(signal.getsignal, signal.SIGINT).values()) == {signal.SIG_IGN}


def test_without_dask_the_cure_is_named(files):
    code = f"""
        import os, sys
        sys.modules["distributed"], sys.stderr = None, sys.stdout
        from accel_knn.cli import run
        os.chdir({os.fspath(Path.cwd())!r})
        print(run(["search", "data", "queries.npy", "-o", "out.npy", "--scheduler", "local"]))
    """
    assert run_python(code).endswith("pip install '.[dask]'\n1")


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scale.md").read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(examples), names)
    assert_same(
        (names["distances"], names["indices"]), ak.search(names["data"].compute(), names["queries"].compute(), 10)
    )
