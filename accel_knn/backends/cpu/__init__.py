"""The Numba back end: screen, then refine.

    block.py      hands out tasks (planner.py, threads.py), and changes screen when one is defeated
    scan.py       one task, in Numba: sweep, refine the survivors (exact.py), keep the nearest (selection.py)
    sweep.py      runs a screen's tile down the rows
    screens.py    the bounds: int8 (codes.py), float32, float64, popcount
    tiles.py      the register tiles, which pairwise.py uses too
    vectors.py    the notation that vector code is written in, for any instruction set of isa.py
    compiler.py   turns both kinds of code into machine code

Only exact.py's distances reach a search's result, so all else here can change the time but not the answer.
"""

import llvmlite.binding as llvm
import numba
import numpy as np

from ...job import Job
from ...metrics import Metric
from . import isa, pairwise, planner, selection
from .block import CpuBlock


class NumbaBackend:
    name = "numba"

    def __init__(self) -> None:
        self.isa = isa.current()

    def describe(self) -> str:
        return f"Numba {numba.__version__}, {self.isa.name} on {llvm.get_host_cpu_name()}"

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> CpuBlock:
        return CpuBlock(rows, metric, self.isa, planner.screens_for(rows, metric, expected_queries, self.isa, job))

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        pairwise.pairwise(x, y, metric, out, self.isa, job)

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        selection.top_k(matrix, columns, job)
