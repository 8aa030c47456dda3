"""Data that break other libraries, and ways to compare results."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import accel_knn as ak
from accel_knn.corpus import Corpus
from accel_knn.engine.driver import Search
from accel_knn.inputs.rows import wrap
from accel_knn.metrics import metric_named
from accel_knn.runtime import background
from accel_knn.runtime.job import Job

ROOT = Path(__file__).parent.parent

# A number stands for Minkowski distance with that p.
EXACT_METRICS = ["euclidean", "hamming", "manhattan", "chebyshev", "cosine"]
METRICS = [*EXACT_METRICS, 3.0]


def normal(rows, columns, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, rows, columns]).standard_normal((rows, columns)).astype(dtype)


def _with(values, where, replacement):
    values = values.copy()
    values[where] = replacement
    return values


def _alternate(values, gap):
    return values + gap * (np.arange(len(values)) % 2)[:, None]


# Each turns float64 standard normal values into something hard.
HARD_DATA = {
    "normal": lambda x: x.astype("f4"),
    "float64": lambda x: x,
    "timestamps": lambda x: 1.7e9 + np.rint(x * 100),
    "timestamps in float32": lambda x: (1.7e9 + x * 1000).astype("f4"),
    "integer timestamps": lambda x: 1_700_000_000_000_000 + (x * 50).astype("i8"),
    "map coordinates": lambda x: (np.resize([48.8566, 2.3522], x.shape[1]) + x * 1e-4).astype("f4"),
    "near duplicates": lambda x: (x[np.arange(len(x)) % 7] + x * 1e-6).astype("f4"),
    "duplicates": lambda x: x[np.arange(len(x)) % 7].astype("f4"),
    "far clusters": lambda x: _alternate(x, 1e4).astype("f4"),
    "far clusters in float64": lambda x: _alternate(x, 1e11),
    "one huge column": lambda x: _with(x, np.s_[:, 0], np.rint(x[:, 0]) * 1e8).astype("f4"),
    "constant columns": lambda x: _with(x, np.s_[:, ::2], 12345.678).astype("f4"),
    "all rows equal": lambda x: np.full(x.shape, 0.1, "f4"),
    "all zero": lambda x: np.zeros(x.shape, "f4"),
    "binary": lambda x: x > 0,
    "bytes": lambda x: (x * 40 + 128).clip(0, 255).astype("u1"),
    "outliers": lambda x: _with(x, np.s_[::37], x[::37] * 1e30).astype("f4"),
    "outliers in float64": lambda x: _with(x, np.s_[::37], x[::37] * 1e149),
    "scale 1e20": lambda x: (x * 1e20).astype("f4"),
    "scale 1e-25": lambda x: (x * 1e-25).astype("f4"),
    "scale 1e149": lambda x: x * 1e149,
    "scale 1e-140": lambda x: x * 1e-140,
    "squares that underflow": lambda x: _with(x * 1e-161, (0, 0), 2e-150),  # With no larger difference, it is refused.
    "subnormal float32": lambda x: (x * 1e-43).astype("f4"),
    "subnormal float64": lambda x: _with(x * 1e-321, (0, 0), 2e-150),
    "every scale": lambda x: (x * 10.0 ** np.resize(np.arange(-40, 35, 3), len(x))[:, None]).astype("f4"),
    "far to near": lambda x: (x * np.linspace(50, 0.1, len(x))[:, None]).astype("f4"),
}


def hard_data(name, rows, columns, queries):
    values = HARD_DATA[name](normal(rows + queries, columns, np.float64))
    return values[:rows], values[rows:]


def assert_same(found, expected):
    """The same types and the same bits."""
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_agrees(found, expected, metric):
    """The same bits, but for general Minkowski distance, which may swap near-ties."""
    if not isinstance(metric, float):
        return assert_same(found, expected)
    np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-12, atol=1e-150)
    gaps = np.diff(expected.distances, axis=1, prepend=-np.inf) > 1e-11 * expected.distances + 1e-149
    clear = gaps[:, :-1] & gaps[:, 1:]
    np.testing.assert_array_equal(found.indices[:, :-1][clear], expected.indices[:, :-1][clear])


def options(metric):
    """The keywords for an entry of METRICS."""
    return {"metric": "minkowski", "p": metric} if isinstance(metric, float) else {"metric": metric}


def usable(rows, metric):
    """`rows`, with a first column of ones where a row would be a zero vector under cosine distance."""
    return _with(rows, (~rows.any(axis=1), 0), 1) if metric == "cosine" else rows


def full_matrix(data, queries, metric="euclidean", mask=None):
    """The reference's distances in float64, infinite for the pairs that a search leaves out."""
    if metric != "hamming":
        data, queries = (None if rows is None else np.asarray(rows, np.float64) for rows in (data, queries))
    matrix = ak.pairwise_distances(data if queries is None else queries, data, backend="numpy", **options(metric))
    matrix = matrix.astype(np.float64)
    if queries is None:
        np.fill_diagonal(matrix, np.inf)
    return matrix if mask is None else np.where(mask, matrix, np.inf)


def by_full_sort(data, queries, k, metric="euclidean", mask=None):
    """The reference's neighbours, selected with none of the batching or merging of a search."""
    matrix = full_matrix(data, queries, metric, mask)
    indices = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    distances = np.take_along_axis(matrix, indices, axis=1)
    return ak.Neighbors(distances.astype(np.int64 if metric == "hamming" else np.float64), indices)


def search_with_tally(data, queries, k, metric="euclidean", backend="numba", resident=True, mask=None):
    """The neighbours, and the job that tells which screens ran."""
    job, corpus = Job(), Corpus(wrap(data), metric_named(*options(metric).values()), backend, resident=resident)
    return Search.checked(corpus, None if queries is None else wrap(queries), "queries", mask).nearest(k, job), job


def run_python(code, **environment):
    """Run `code` in a fresh interpreter, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, cwd=ROOT, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def wait_for_the_compiler(cache_folder):
    """Until the process that compiles for that cache has ended."""
    while background._is_busy(cache_folder):
        time.sleep(0.05)
