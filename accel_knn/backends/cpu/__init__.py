"""The Numba back end: screen, then refine.

    block.py      hands out tasks (planner.py, threads.py)
    group.py      one task: changes screen when one is defeated
    scan.py       in Numba: sweep, refine the survivors (exact.py), offer them to a collector (collectors.py)
    sweep.py      runs a screen's tile down the rows
    screens.py    the bounds: int8 (codes.py), float32, float64, popcount (and nibbles.py)
    tiles.py      the register tiles, which pairwise.py uses too
    formulas.py   each metric's arithmetic, for the tiles and the refinement alike
    vectors.py    the notation that vector code is written in, for any instruction set of isa.py
    compiler.py   turns both kinds of code into machine code

Only exact.py's distances reach a search's result, so all else here can change the time but not the answer.
"""

import llvmlite.binding as llvm
import numba
import numpy as np

from ...job import Job
from ...metrics import COSINE, Metric
from . import isa, pairwise, planner, selection
from .block import CpuBlock
from .exact import unit_factors
from .screens import Rows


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
