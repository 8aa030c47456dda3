"""The Numba back end: prove most rows too far, and measure the rest.

    block.py     takes a search, and hands it to the sources that planner.py chooses
    sources/     which pairs to look at: all of them, or only those that cells, a tree or an inverted index leave
    screens/     cheap arithmetic that proves a pair too far
    kernels/     exact distances, the collectors that keep the nearest, matrices and top-k
    codegen/     the notation that vector code is written in, for each instruction set, and the compile cache

Only exact distances reach a result, so sources and screens can change the time but not the answer.
"""

import numpy as np

from ...inputs.sparse_rows import SparseRows
from ...metrics import Metric
from ...neighbors import Neighbors
from ...runtime.job import Job
from ...runtime.loading import load
from ..protocol import QueryGroups
from .block import CpuBlock
from .codegen import isa
from .codegen.machine_code import host_cpu
from .kernels import pairwise, selection
from .kernels.groups import nearest_in_groups
from .kernels.pair_sorter import CompiledPairSorter
from .kernels.space import Space
from .kernels.sparse_exact import SparseSpace
from .planner import Planner
from .sources import SHORTCUTS
from .sources.inverted.matrix import sparse_pairwise
from .sources.inverted.scan import SparseScan
from .sources.inverted.source import InvertedSource
from .sources.scan.source import Scan


class NumbaBackend:
    name = "numba"
    pair_sorter = CompiledPairSorter()

    def __init__(self) -> None:
        self.isa = isa.current()

    def describe(self) -> str:
        return f"Numba {load('numba').__version__}, {self.isa.name} on {host_cpu()[0]}"

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> CpuBlock:
        if isinstance(rows, SparseRows):
            sparse = SparseSpace.of(rows, metric, self.isa, job)
            inverted = InvertedSource(sparse)
            return CpuBlock(sparse, Planner([inverted, SparseScan(inverted)], expected_queries, job))
        scan = Scan(Space.of(rows, metric, self.isa, job), expected_queries, job)
        shortcuts = [source for kind in SHORTCUTS if (source := kind(scan)).fits()]
        return CpuBlock(scan.space, Planner([scan, *shortcuts], expected_queries, job))

    def nearest_in_groups(
        self, rows: np.ndarray, queries: np.ndarray, groups: QueryGroups, metric: Metric, best: Neighbors, job: Job
    ) -> None:
        nearest_in_groups(rows, queries, groups, metric, best, self.isa, job)

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        fill = sparse_pairwise if isinstance(x, SparseRows) else pairwise.pairwise
        fill(x, y, metric, out, self.isa, job)

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        selection.top_k(matrix, columns, job)
