"""The tasks that are timed as a whole process, from its start to its exit."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv

from accel_knn.bench.contenders import REFERENCE_SEARCH
from accel_knn.bench.judge import WrongAnswerError, score_neighbors
from accel_knn.bench.worker import fair_environment
from accel_knn.bench.workloads import Answer, Arrays, Contender, Problem, Run, TimedTask, standard_normal

from .search_tasks import Build, score_values

# For each library: its module, and code that sets `found` to (distances, indices) from `data`, `queries` and `k`.
_SEARCHES = {
    "FAISS": (
        "faiss",
        "import faiss\nfaiss.cvar.distance_compute_blas_threshold = 0\nfound = faiss.knn(queries, data, k)",
    ),
    "intelex": (
        "sklearnex",
        "from sklearnex.neighbors import NearestNeighbors\n"
        "found = NearestNeighbors(algorithm='brute').fit(data).kneighbors(queries, k)",
    ),
}
_OUR_SEARCH = "import accel_knn\nfound = accel_knn.search(data, queries, k)"


class _Folder:
    """A temporary folder that lasts as long as the arrays that hold it. A worker gets just its path."""

    def __init__(self) -> None:
        self._directory = TemporaryDirectory()
        self.path = Path(self._directory.name)

    def __reduce__(self) -> tuple:
        return Path, (str(self.path),)


def _python(folder: Path, *arguments: str, **variables: str) -> Path:
    # Without its cached bytecode, which pip writes when it installs, a package would be slow to import.
    environment = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        raise ChildProcessError(done.stderr.decode(errors="replace")[-300:])
    return folder


# From the start of Python to the answer of one search.

_SEARCH_SCRIPT = """
import numpy as np
data, queries, k = np.load("data.npy"), np.load("queries.npy"), {k}
{search}
np.savez("found.npz", distances=found[0], indices=found[1])
"""


def saved_arrays(problem: Problem) -> Arrays:
    arrays = standard_normal(problem)
    folder = _Folder()
    for name, values in arrays.items():
        np.save(folder.path / name, values)
    _script(_OUR_SEARCH, problem, {"folder": folder.path}, ACCEL_KNN_BACKEND="numba")(slice(None))  # fills the cache
    (folder.path / "found.npz").unlink()
    return arrays | {"folder": folder}


def _script(search: str, problem: Problem, arrays: Arrays, **variables: str) -> Run:
    program = _SEARCH_SCRIPT.format(search=search, k=problem.k)
    return lambda _: _python(arrays["folder"], "-c", program, **variables)


def _with_an_empty_cache(problem: Problem, arrays: Arrays) -> Run:
    def run(every_query: slice) -> Path:
        with TemporaryDirectory() as empty:
            return _script(_OUR_SEARCH, problem, arrays, ACCEL_KNN_CACHE_DIR=empty)(every_query)

    return run


def _saved_answer(names: list[str], folder: Path) -> Answer:
    """The file is removed, so that it cannot pass for the next contender's."""
    with np.load(folder / "found.npz") as saved:
        answer = tuple(saved[name] for name in names)
    (folder / "found.npz").unlink()
    return answer


def _fresh_process(*ours: tuple[str, Build]) -> TimedTask:
    contenders = [
        Contender("accel_knn", "accel_knn", build, partial(_saved_answer, ["indices", "distances"]), setting)
        for setting, build in ours
    ]
    contenders += [
        Contender(library, module, partial(_script, search), partial(_saved_answer, ["indices"]))
        for library, (module, search) in _SEARCHES.items()
    ]
    return TimedTask(lambda problem: contenders, REFERENCE_SEARCH, score_neighbors)


_WARM = "warm cache", partial(_script, _OUR_SEARCH)
WARM_PROCESS = _fresh_process(_WARM)
WARM_AND_COLD_PROCESS = _fresh_process(_WARM, ("empty cache", _with_an_empty_cache))


# From a CSV file to a CSV file of predictions. Each side starts from a saved model.

_CLASSES = np.array(["no", "yes"])
_AS_THE_PEERS = ["--metric=euclidean", "--scale=minmax", "--weights=uniform", "--column-weights=equal", "--no-balance"]
# Polars loads, reads and writes CSV faster than pandas or Arrow, and the peers scan faster in float32.
_PREDICT_SCRIPT = """
import numpy as np, polars as pl
model, new, k = np.load("peer.npz"), pl.read_csv("new.csv"), {k}
data = model["scaled"]
queries = np.ascontiguousarray((new.drop("id").to_numpy() - model["lowest"]) / model["spread"], "float32")
{search}
yes = model["labels"][found[1]].mean(axis=1)
answers = dict(id=new["id"], prediction=np.where(yes > 0.5, "yes", "no"), confidence=np.maximum(yes, 1 - yes))
pl.DataFrame(answers).write_csv("predictions.csv")
"""
_PREDICT = ["-m", "accel_knn", "predict", "ours.model", "new.csv", "-o", "predictions.csv"]


def _fit(folder: Path, k: int) -> None:
    options = ["-k", str(k), *_AS_THE_PEERS, "-o", "ours.model"]
    _python(folder, "-m", "accel_knn", "fit", "train.csv", *options, **fair_environment())
    _python(folder, *_PREDICT, "--backend=numba")  # fills the cache
    (folder / "predictions.csv").unlink()


def saved_tables_and_models(problem: Problem) -> Arrays:
    """Two overlapping classes. With an odd k no vote ties, so every side should give the same answers."""
    random = np.random.default_rng(0)
    labels = random.integers(2, size=problem.rows + problem.queries)
    values = (random.normal(size=(len(labels), problem.columns)) + 0.3 * labels[:, None]).round(5)
    rows, new = np.split(values, [problem.rows])
    labels = labels[: problem.rows]
    folder = _Folder()

    def write_table(name: str, numbers: np.ndarray, **others: np.ndarray) -> None:
        columns = {f"x{place}": column for place, column in enumerate(numbers.T)}
        pa.csv.write_csv(pa.table(columns | others), folder.path / name)

    write_table("train.csv", rows, label=_CLASSES[labels])
    write_table("new.csv", new, id=np.arange(len(new)))
    _fit(folder.path, problem.k)
    lowest = rows.min(axis=0)
    spread = np.ptp(rows, axis=0)
    scaled = (rows - lowest) / spread
    np.savez(folder.path / "peer.npz", scaled=scaled.astype(np.float32), labels=labels, lowest=lowest, spread=spread)
    return {"data": scaled, "queries": (new - lowest) / spread, "labels": labels, "folder": folder}


def _our_predictions(problem: Problem, arrays: Arrays) -> Run:
    return lambda _: _python(arrays["folder"], *_PREDICT)


def _peer_predictions(search: str, problem: Problem, arrays: Arrays) -> Run:
    return lambda _: _python(arrays["folder"], "-c", _PREDICT_SCRIPT.format(search=search, k=problem.k))


def _saved_shares_of_yes(folder: Path) -> Answer:
    table = pa.csv.read_csv(folder / "predictions.csv")
    (folder / "predictions.csv").unlink()
    confidence = table["confidence"].to_numpy()
    return (np.where(table["prediction"].to_numpy() == "yes", confidence, 1 - confidence),)


def _reference_shares_of_yes(problem: Problem, arrays: Arrays) -> Run:
    search = REFERENCE_SEARCH.build(problem, arrays)
    return lambda chosen: arrays["labels"][search(chosen).indices].mean(axis=1)


def _prediction_contenders(problem: Problem) -> list[Contender]:
    return [
        Contender("accel_knn", "accel_knn", _our_predictions, _saved_shares_of_yes),
        *(
            Contender(library, module, partial(_peer_predictions, search), _saved_shares_of_yes)
            for library, (module, search) in _SEARCHES.items()
        ),
    ]


CSV_TO_CSV = TimedTask(
    _prediction_contenders,
    Contender("accel_knn", "accel_knn", _reference_shares_of_yes),
    partial(score_values, tolerance=1e-6),
    tolerance=1e-6,
)


# Figures that have no peer.

# A process inherits its parent's peak, so a small process of its own starts the one that is measured.
_PEAK_SCRIPT = """
import pathlib, resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
pathlib.Path("peak").write_text(str(peak))
"""
_LEVELS = (12, 300)
_CHECKED_ROWS = 16


def peak_megabytes_with_categories(problem: Problem) -> list[float]:
    """Of `accel-knn predict`, where two of the columns are categories."""
    random = np.random.default_rng(0)
    count = problem.rows + problem.queries
    columns = {f"x{place}": random.normal(size=count).round(4) for place in range(problem.columns - len(_LEVELS))}
    for levels in _LEVELS:
        columns[f"one of {levels}"] = np.char.add("level ", random.integers(levels, size=count).astype(str))
    table = pa.table(columns | {"label": _CLASSES[(columns["x0"] > random.normal(size=count)).astype(int)]})
    with TemporaryDirectory() as name:
        folder = Path(name)
        pa.csv.write_csv(table[: problem.rows], folder / "train.csv")
        pa.csv.write_csv(table[problem.rows :].drop_columns("label"), folder / "new.csv")
        _fit(folder, problem.k)
        (ours,) = _saved_shares_of_yes(_python(folder, "-c", _PEAK_SCRIPT, *_PREDICT))
        pa.csv.write_csv(table[problem.rows :][:_CHECKED_ROWS].drop_columns("label"), folder / "new.csv")
        (expected,) = _saved_shares_of_yes(_python(folder, *_PREDICT, "--backend=numpy"))
        if not np.array_equal(ours[:_CHECKED_ROWS], expected):
            raise WrongAnswerError("Our answer differs from the reference's.")
        return [int((folder / "peak").read_text()) / 1e6]


def warm_up_seconds(problem: None) -> list[float]:
    with TemporaryDirectory() as empty:
        start = time.perf_counter()
        _python(Path(empty), "-m", "accel_knn", "warm-up", ACCEL_KNN_CACHE_DIR=empty)
        return [time.perf_counter() - start]
