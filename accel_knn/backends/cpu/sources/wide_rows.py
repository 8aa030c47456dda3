"""Queries against a moderate number of very wide rows, such as spectra or gene expression profiles.

An exact distance is slow here, and a scan would need one for most of the first few hundred rows, while its bounds are
still loose. So every pair first gets an estimate, and only about k pairs a query are measured. Threads share out the
columns, so that each value is read from memory once.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from ....metrics import Bound
from ....runtime.job import Job
from ....runtime.memory import MB, SCRATCH_BYTES, spans
from ....runtime.threads import run_all
from ...shortlists import Estimates
from ..codegen.compiler import call, kernel
from ..codegen.matrix_loop import LoopCall
from ..codegen.rows import BlockRows
from ..kernels import products
from ..kernels.products import CentringCall, ProductCall
from .base import Demand, Shortcut
from .batch import QUERIES_PER_TASK, Batch, Task, as_members
from .few_rows import PRODUCT_WORK_PER_TASK

# This source gains 2 times at 2,048 columns and 3.6 at 16,000. At 1,024 it can lose 2.7 times (Zen 3).
WIDE_MIN_COLUMNS = 2048
WIDE_MAX_ROWS = 2048  # With more, a scan measures too small a share of them for this to pay.
WIDE_MIN_QUERIES = 8
WIDE_SECTION_COLUMNS = 512

_FLOAT32 = np.dtype(np.float32)
_SAMPLED_ROWS = 4
_ROWS_AT_ONCE = 12  # This many are centred, and then multiplied while they are still in the cache.
_WORK_PER_ESTIMATED_COLUMN = 2  # in units of work
_QUERIES_WORTH_A_READ = 16  # reading and centring a row takes as long as multiplying it with this many
_MIN_SECTIONS_PER_TASK = 2


class WideRows(Shortcut):
    name = "wide rows"
    may_give_up = False

    def fits(self) -> bool:
        rows = self.space.rows
        return Bound.L2 in self.space.metric.bounds and rows.columns >= WIDE_MIN_COLUMNS and len(rows) <= WIDE_MAX_ROWS

    def query_work(self, demand: Demand) -> float:
        # A radius gives the scan its bound from the first row on, so there is nothing to gain.
        if demand.k == 0 or demand.queries < WIDE_MIN_QUERIES:
            return math.inf
        return self.space.rows.values.size + min(demand.k, len(self.space.rows)) * self.space.exact_work

    def search(self, batch: Batch, work_limit: float) -> None:
        # The shortlist knows only of the mask, so it must be long enough to lose the other rows that are left out.
        rank = batch.collector.k + batch.scope.most_left_out(len(batch.queries))
        pending = batch.pending
        for span in spans(len(pending), QUERIES_PER_TASK):
            self._search_some(batch, pending[span], rank)

    def _search_some(self, batch: Batch, numbers: np.ndarray, rank: int) -> None:
        estimates = self._estimates(BlockRows(batch.comparable(as_members(numbers))), batch.job)
        if batch.scope.mask is not None:
            estimates.squares[:, ~batch.scope.mask] = np.inf
        query, row = estimates.shortlist(estimates.kth_smallest(rank))
        query = numbers[query]

        def serve(task: Task) -> None:
            mine = task.row_filter.numbers
            pairs = slice(*np.searchsorted(query, [mine[0], mine[-1] + 1]))
            task.measure(np.searchsorted(mine, query[pairs]), row[pairs])

        batch.run(serve, len(row) / len(numbers) * self.space.exact_work, numbers)
        batch.job.tally(self.name, estimates.squares.size, len(row))

    def _estimates(self, queries: BlockRows, job: Job) -> Estimates:
        """The sum, in float64, of a float32 estimate for each section of the columns."""
        rows = self.space.rows
        isa = self.space.isa
        sample = rows.spaced_sample(_SAMPLED_ROWS)
        with np.errstate(under="ignore"):
            centre = (sample / len(sample)).sum(axis=0).astype(np.result_type(sample, queries.values))
        shape = products.panel_shape(len(queries), _FLOAT32, isa)
        section = min(rows.columns, WIDE_SECTION_COLUMNS)
        sides = [
            Side(products.centring_function(side.layout, centre.dtype, _FLOAT32, isa).address, side.address, len(side))
            for side in (queries, rows)
        ]
        multiply = products.product_function(_FLOAT32, shape, isa).address
        total = np.zeros((len(rows) + 1, len(queries)))  # the last row is for the queries' lengths
        lock = threading.Lock()

        def add_columns(columns: slice) -> None:
            panels = shape.empty(len(queries), section, _FLOAT32)
            width = len(panels) * shape.queries
            scratch = Scratch(
                centred=np.empty(max(_ROWS_AT_ONCE, shape.queries) * section, _FLOAT32),
                lengths=np.empty(_ROWS_AT_ONCE, _FLOAT32),
                panels=panels.reshape(-1),
                query_lengths=np.zeros(width, _FLOAT32),
                estimates=np.empty((_ROWS_AT_ONCE, width), _FLOAT32),
            )
            part = np.zeros_like(total)
            _add_sections(*sides, multiply, centre, columns.start, columns.stop, section, shape.queries, scratch, part)
            with lock:
                np.add(total, part, out=total)

        work_per_section = _WORK_PER_ESTIMATED_COLUMN * section * len(rows) * (len(queries) + _QUERIES_WORTH_A_READ)
        tasks = spans(rows.columns, section * max(_MIN_SECTIONS_PER_TASK, PRODUCT_WORK_PER_TASK // work_per_section))
        max_threads = max(1, SCRATCH_BYTES // (total.nbytes + 2 * MB))
        run_all(add_columns, tasks, job, work_per_section * rows.columns / section, max_threads=max_threads)
        return Estimates(total[:-1].T, total[-1], products.error_factor(section, _FLOAT32))


class Side(NamedTuple):
    """The queries, or the rows."""

    centre: int  # the address of their `centring_function`
    address: int  # `BlockRows.address`
    size: int


class Scratch(NamedTuple):
    """Room for one section of the columns."""

    centred: np.ndarray  # of some rows, or of one panel's queries
    lengths: np.ndarray  # of those rows
    panels: np.ndarray  # of all queries
    query_lengths: np.ndarray
    estimates: np.ndarray  # (row, query)


@kernel
def _add_sections(
    queries: Side,
    rows: Side,
    multiply: int,
    centre: np.ndarray,
    start: int,
    stop: int,
    section: int,
    lanes: int,
    scratch: Scratch,
    total: np.ndarray,
) -> None:
    """Add the estimates for range(start, stop) of the columns to `total`, and the queries' lengths to its last row."""
    centred = scratch.centred
    panels = scratch.panels
    estimates = scratch.estimates
    width = len(scratch.query_lengths)
    for first_column in range(start, stop, section):
        columns = min(section, stop - first_column)
        its_centre = centre[first_column:]
        for first in range(0, queries.size, lanes):
            count = min(lanes, queries.size - first)
            lengths = scratch.query_lengths[first:]
            call(
                queries.centre,
                CentringCall(first, count, queries.address, first_column, columns, its_centre, centred, lengths),
            )
            for lane in range(count):
                values = centred[lane * columns :]
                packed = panels[first * columns + lane :: lanes]
                for column in range(columns):
                    packed[column] = values[column]
        for query in range(queries.size):
            total[-1, query] += scratch.query_lengths[query]
        for first in range(0, rows.size, len(estimates)):
            count = min(len(estimates), rows.size - first)
            lengths = scratch.lengths
            call(
                rows.centre,
                CentringCall(first, count, rows.address, first_column, columns, its_centre, centred, lengths),
            )
            loop = LoopCall(centred, panels, estimates, count, width, width, columns, chunk=width)
            call(multiply, ProductCall(loop, lengths, scratch.query_lengths))
            for row in range(count):
                sums = total[first + row]
                for query in range(queries.size):
                    sums[query] += estimates[row, query]
