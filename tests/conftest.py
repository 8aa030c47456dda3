import pytest
from hypothesis import HealthCheck, settings

from accel_knn import corpus, matrix
from accel_knn.backends import reference
from accel_knn.backends.cpu import planner
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.kernels import collectors, exact, pairwise, selection
from accel_knn.backends.cpu.screens import codes
from accel_knn.backends.cpu.screens import pca as rotation
from accel_knn.backends.cpu.screens import uint8 as levels
from accel_knn.backends.cpu.sources import guess
from accel_knn.backends.cpu.sources import scan_group as group
from accel_knn.backends.cpu.sources import tree_build as tree
from accel_knn.engine import driver
from accel_knn.engine import radius as ragged
from accel_knn.runtime import threads

from .gpus import GPUS, TINY_GPU_PIECES, use_gpu

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=3000, derandomize=False)
settings.load_profile("quick")

INSTRUCTION_SETS = [each.name for each in isa.runnable()]


def pytest_addoption(parser):
    parser.addoption("--one-case-each", action="store_true", help="run each test with one of its parameter sets")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--one-case-each"):
        items[:] = {item.nodeid.partition("[")[0]: item for item in reversed(items)}.values()


@pytest.fixture(autouse=True)
def _no_inherited_choices(monkeypatch):
    for name in ("ACCEL_KNN_BACKEND", "ACCEL_KNN_ISA"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("ACCEL_KNN_ISA", request.param)
    assert isa.current().name == request.param
    return isa.current()


@pytest.fixture(
    params=["numpy", "numba", *(f"numba-{name}" for name in INSTRUCTION_SETS), *(f"cupy-{name}" for name in GPUS)]
)
def backend(request, monkeypatch):
    """Every back end by name, Numba's scan on every instruction set that this CPU can run, and CuPy on every GPU."""
    name, _, forced = request.param.partition("-")
    if name == "cupy":
        use_gpu(forced, request.node.nodeid, monkeypatch)
    elif forced:
        monkeypatch.setenv("ACCEL_KNN_ISA", forced)
        monkeypatch.setattr(planner, "WIDEST_FOR_A_TREE", 0)
        monkeypatch.setattr(planner, "MOST_WORK_AT_ONCE", 0)
    return name


@pytest.fixture(params=GPUS)
def cupy(request, monkeypatch):
    """CuPy on the emulator, and on a real card if there is one."""
    return use_gpu(request.param, request.node.nodeid, monkeypatch)


@pytest.fixture
def emulator(request, monkeypatch):
    """The stand-in for CuPy, for tests that look inside the card or change it."""
    return use_gpu("emulated", request.node.nodeid, monkeypatch)


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Makes small inputs cross every boundary between blocks, batches, tasks and chunks."""
    for module, name, value in [
        (corpus, "BLOCK_BYTES", 20_000),
        (driver, "BATCH_BYTES", 12_000),
        (matrix, "PIECE_BYTES", 9_000),
        (reference, "PIECE_TERMS", 20_000),
        (group, "CHUNK_BYTES", 600),
        (group, "FUTILE_PER_QUERY_AT_FIRST", 2),
        (group, "SHORTEST_DETOUR", 7),
        (codes, "_ITEMS_PER_TASK", 500),
        (pairwise, "CHUNK_BYTES", 600),
        (pairwise, "TASK_WORK", 200_000),
        (planner, "BALL_ROWS", 1),
        (exact, "_ROWS_PER_TASK", 50),
        (group, "MASK_ROWS_AT_ONCE", 90),
        (ragged, "HELD_PAIRS", 300),
        (ragged, "SORTED_AT_ONCE", 40),
        (planner, "QUERIES_THAT_REPAY_CODES", 1),
        (planner, "_ROWS_PER_NEIGHBOUR_IN_A_PART", 1),
        (planner, "FEWEST_ROWS_FOR_A_TREE", 1),
        (planner, "QUERIES_THAT_REPAY_A_TREE", 1),
        (planner, "QUERIES_THAT_REPAY_A_WIDE_TREE", 1),
        (planner, "TRIAL_QUERIES", 2),
        (tree, "ROWS_PER_TASK", 64),
        (guess, "FEWEST_ROWS", 16),
        (guess, "FEWEST_NEIGHBOURS", 12),
        (guess, "STRIDES", (2, 4)),
        (guess, "DEVIATIONS", 0),  # so that many guesses are wrong
        (collectors, "LONGEST_WITHOUT_INBOX", 6),
        (collectors, "LARGEST_INBOX", 50),
        (levels, "_ITEMS_PER_TASK", 500),
        (rotation, "_BYTES_PER_TASK", 20_000),
        (selection, "_ENTRIES_PER_TASK", 500),
        (threads, "WORK_PER_THREAD", 1),
        (threads, "BRIEF_WORK", 2e6),
        *TINY_GPU_PIECES,
    ]:
        monkeypatch.setattr(module, name, value)
