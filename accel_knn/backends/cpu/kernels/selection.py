"""`top_k`: the smallest entries of each row of a matrix, kept in a heap whose first entry is the worst."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ...protocol import FoundNaNError
from ..codegen.compiler import kernel, read_only
from .sorting import sink, sort_heap

_RUN = 64  # entries tested at once


@intrinsic
def _not_at_least(typing: Any, address: Any, worst: Any) -> Any:
    """A mask of the `_RUN` entries at `address` that are below `worst`, or NaN."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vector = ir.VectorType(operands[1].type, _RUN)
        entries = builder.load(builder.inttoptr(operands[0], vector.as_pointer()), align=1)
        first = builder.insert_element(vector(None), operands[1], ir.IntType(32)(0))
        limit = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _RUN)(None))
        if isinstance(worst, types.Float):
            below = builder.fcmp_unordered("<", entries, limit)
        else:
            below = (builder.icmp_signed if worst.signed else builder.icmp_unsigned)("<", entries, limit)
        return builder.bitcast(below, ir.IntType(_RUN))

    return types.int64(types.intp, worst), emit


@kernel
def _select(matrix: np.ndarray, values: np.ndarray, columns: np.ndarray) -> bool:
    """Fill `columns`. Returns False at the first NaN."""
    k, width = len(values), matrix.shape[1]
    for i in range(len(matrix)):
        entries, best = matrix[i], columns[i]
        for column in range(k - 1, -1, -1):
            if entries[column] != entries[column]:
                return False
            sink(values, best, k, column, entries[column], column)
        for start in range(k, width, _RUN):
            if start + _RUN <= width:
                candidates = _not_at_least(entries[start:].ctypes.data, values[0])
            else:
                candidates = ~(-1 << (width - start))
            while candidates:
                column = start + trailing_zeros(candidates)
                candidates &= candidates - 1
                if entries[column] != entries[column]:
                    return False
                if entries[column] < values[0]:
                    sink(values, best, k, np.int64(0), entries[column], column)
        sort_heap(values, best)
    return True


def top_k(matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
    def select(span: slice) -> None:
        if not _select(read_only(matrix[span]), np.empty(columns.shape[1], matrix.dtype), columns[span]):
            raise FoundNaNError
        job.advance(matrix[span].size)

    run_all(
        select,
        spans(len(matrix), tuning.entries_per_task // matrix.shape[1]),
        job,
        32 * matrix.size + 4096 * columns.size,
    )
