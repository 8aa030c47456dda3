"""The Numba back end: prove most rows too far, and measure the rest.

    block.py       takes a search, by the ways that planner.py chooses
    collectors.py  keep what is near enough (sorting.py)

The scan, for any rows:
    scan_tasks.py  hands it out to threads (threads.py), each task starting from a guessed bound (guess.py)
    group.py       one task: changes screen when one is defeated
    scan.py        in Numba: sweep, refine the survivors (exact.py), offer them to the collector
    sweep.py       runs a screen's tile (tiles.py, which pairwise.py uses too) down the rows
    screens.py     the bounds: int8 (codes.py), float32, float64, popcount; also levels.py and nibbles.py
    rotation.py    a sieve before the int8 screen, on the leading components (components.py)

The walk, for narrow rows: walk_tasks.py, walk.py and tree.py. For tiny jobs: direct.py.

Beneath them:
    formulas.py    each metric's arithmetic, written once
    vectors.py     the notation that vector code is written in, for any instruction set of isa.py
    compiler.py    turns both kinds of code into machine code

Only exact distances reach a result, so all else here can change the time but not the answer.
"""

import llvmlite.binding as llvm
import numba
import numpy as np

from ...metrics import COSINE, Metric
from ...runtime.job import Job
from . import planner
from .block import CpuBlock
from .codegen import isa
from .kernels import pairwise, selection
from .kernels.exact import unit_factors
from .screens.base import Rows


class NumbaBackend:
    name = "numba"

    def __init__(self) -> None:
        self.isa = isa.current()

    def describe(self) -> str:
        return f"Numba {numba.__version__}, {self.isa.name} on {llvm.get_host_cpu_name()}"

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> CpuBlock:
        ready = Rows(rows, metric, unit_factors(rows, self.isa, job) if metric == COSINE else np.empty(0))
        walker = planner.walker_for(ready, expected_queries, self.isa, job)
        return CpuBlock(ready, planner.Screens(ready, expected_queries, self.isa, job), walker, self.isa)

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        pairwise.pairwise(x, y, metric, out, self.isa, job)

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        selection.top_k(matrix, columns, job)
