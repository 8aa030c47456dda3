import math

import pytest
from hypothesis import HealthCheck, settings

from accel_knn.backends import cpu
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.sources.scan.source import Scan
from tests.thresholds import tuning

from .gpus import GPUS, TINY_GPU_PIECES, use_gpu

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=3000, derandomize=False)
settings.load_profile("quick")

INSTRUCTION_SETS = [each.name for each in isa.runnable()]
# What --quick runs: the contract on the CPU, the index, and the layout.
QUICK = (
    "tests/conformance/test_filters.py",
    "tests/conformance/test_matrix.py",
    "tests/conformance/test_metrics.py",
    "tests/conformance/test_search.py",
    "tests/inputs/",
    "tests/metrics/",
    "tests/test_index.py",
    "tests/test_layout.py",
    "tests/test_old_pickles.py",
)


def pytest_addoption(parser):
    parser.addoption("--one-case-each", action="store_true", help="run each test with one of its parameter sets")
    parser.addoption("--quick", action="store_true", help="run one case of each core test, on the Numba back end")


def _is_quick(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return item.nodeid.startswith(QUICK) and parameters.get("backend", "numba") == "numba"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = filter(_is_quick, items)
    if config.getoption("--one-case-each") or config.getoption("--quick"):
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
        monkeypatch.setattr(tuning, "tree_max_columns", 0)
        monkeypatch.setattr(tuning, "few_rows_max_rows", 0)
        monkeypatch.setattr(tuning, "fast_path_work", 0)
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
def tune(monkeypatch):
    """Sets fields of the tuning for one test."""

    def set_fields(**fields):
        for name, value in fields.items():
            monkeypatch.setattr(tuning, name, value)

    return set_fields


@pytest.fixture
def force(monkeypatch, tune):
    """`force(kind)` makes the planner take that source whenever it fits and can serve. With None, it takes the scan."""

    def force_source(kind):
        monkeypatch.setattr(cpu, "SHORTCUTS", [kind] if kind else [])
        if kind:
            tune(build_min_queries=0)
            monkeypatch.setattr(kind, "query_work", _zero_if_finite(kind.query_work))
            monkeypatch.setattr(kind, "work_at_once", _zero_if_finite(kind.work_at_once))
            monkeypatch.setattr(Scan, "query_work", lambda *_: 1e18)

    return force_source


def _zero_if_finite(cost):
    return lambda *given: 0 if cost(*given) < math.inf else math.inf


@pytest.fixture
def tiny_pieces(tune, monkeypatch):
    """Makes small inputs cross every boundary between blocks, batches, tasks and chunks."""
    tune(
        block_bytes=20_000,
        batch_bytes=12_000,
        matrix_piece_bytes=9_000,
        reference_terms=20_000,
        chunk_bytes=600,
        first_budget_per_query=2,
        finer_screen_min_rows=7,
        values_per_task=500,
        matrix_work_per_task=200_000,
        radius_room=40,
        mask_rows_at_once=90,
        held_pair_bytes=3000,
        pairs_sorted_at_once=40,
        codes_min_queries=1,
        rows_per_neighbour_in_a_part=1,
        tree_min_rows=1,
        trial_queries=2,
        tree_sorted_min_queries=12,
        tree_sorted_min_bytes=0,
        tree_rows_per_task=64,
        leaves_per_join_task=3,
        pair_batch_min_queries=30,
        listed_ids_at_once=200,
        guess_min_rows=16,
        guess_min_neighbours=12,
        guess_strides=(2, 4),
        guess_deviations=0,  # so that many guesses are wrong
        unbuffered_max_k=6,
        largest_buffer=50,
        entries_per_task=500,
        few_rows_max_rows=0,  # so that small inputs reach the scan and the tree
        checked_bytes_per_task=2000,
        work_per_thread=1,
        brief_work=2e6,
    )
    tune(**TINY_GPU_PIECES)
