"""From starting Python to the first answer."""

import subprocess
import sys

import pytest
from core import COLD_START, WARM_START

from accel_knn.bench.contenders import fair_environment

TURNS = 7
DATA = """
import numpy as np
random = np.random.default_rng(0)
data, queries = (random.standard_normal((count, {0.columns}), np.float32) for count in ({0.rows}, {0.queries}))
"""
PROGRAMS = {
    "accel_knn auto": "import accel_knn; print(accel_knn.search(data, queries, {0.k}).indices.tolist())",
    "scikit-learn": "from sklearn.neighbors import NearestNeighbors\n"
    "print(NearestNeighbors().fit(data).kneighbors(queries, {0.k})[1].tolist())",
}


def python(*arguments, cache):
    environment = fair_environment() | {"ACCEL_KNN_CACHE_DIR": str(cache)}
    return subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True).stdout


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    python("-m", "accel_knn", "warm-up", cache=(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture(scope="module")
def answers():
    return {}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("turn", range(TURNS))
@pytest.mark.parametrize("row", [WARM_START, COLD_START], ids=lambda row: row.workload.name)
def test_start(benchmark, warm_cache, tmp_path, answers, row, turn, name):
    benchmark.group = row.workload.name
    benchmark.extra_info.update(contender=name, ours=name.startswith("accel_knn"))
    program, cache = (DATA + PROGRAMS[name]).format(row.workload.problem), warm_cache if row is WARM_START else tmp_path
    answer = benchmark.pedantic(python, ("-c", program), {"cache": cache})
    assert answer == answers.setdefault(row.workload.name, answer)
