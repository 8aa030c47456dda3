"""Sieves: kernels that append to each query's buffer the rows that may beat its bound, with their exact keys."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...metrics import HAMMING, Metric
from ...runtime.gpu_arrays import GpuArray
from .device import Device, groups
from .operands import Operand
from .source import STRIPE, TILE, Module
from .structs import Chosen, Collector, Matrix, Stripes

SELECT = Module("select")

# (query, row, column) terms in one launch: few enough for Ctrl-C and a display's watchdog on a slow card.
EXACT_TERMS_PER_LAUNCH = 2**34
SCREENED_TERMS_PER_LAUNCH = 2**40
_COST_OF_A_POWER = 64

_LIMIT_BYTES = 16


class Sieve(NamedTuple):
    name: str
    pairs_per_launch: int
    run: Callable[[Stripes, Chosen, Collector], None]


def exact_pairs_per_launch(columns: int, metric: Metric) -> int:
    return EXACT_TERMS_PER_LAUNCH // max(columns, TILE) // (1 if metric.p is None else _COST_OF_A_POWER)


def exact(queries: Operand, rows: Operand, metric: Metric, device: Device) -> Sieve:
    def run(stripes: Stripes, chosen: Chosen, collector: Collector) -> None:
        blocks = stripes.length * (STRIPE // TILE) * groups(chosen.length, TILE)
        arguments = queries.rows, rows.rows, metric.p or 0.0, stripes, chosen, collector
        device.launch(Module("exact", metric.name), "scan_exactly", blocks, *arguments)

    return Sieve("gpu exact", exact_pairs_per_launch(rows.rows.values.columns, metric), run)


def screen(queries: Operand, rows: Operand, metric: Metric, device: Device) -> Sieve:
    """It serves every query, whichever are chosen."""
    assert rows.codes
    module, limits = Module("screen", metric.name), device.empty((len(queries), _LIMIT_BYTES), np.int8)

    def run(stripes: Stripes, chosen: Chosen, collector: Collector) -> None:
        blocks = stripes.length * groups(len(queries), STRIPE)
        device.launch(module, "set_limits", groups(len(queries)), queries.codes, rows.frame.scale, collector, limits)
        device.launch(module, "screen", blocks, queries.codes, rows.codes, limits, stripes, collector)
        device.launch(module, "refine", len(queries), queries.rows, rows.rows, collector.found)

    return Sieve("gpu bits" if metric == HAMMING else "gpu int8", SCREENED_TERMS_PER_LAUNCH // rows.codes.width, run)


def entries(matrix: GpuArray, found_nan: GpuArray, device: Device) -> Sieve:
    def run(stripes: Stripes, chosen: Chosen, collector: Collector) -> None:
        blocks = groups(chosen.length * stripes.length * STRIPE)
        device.launch(SELECT, "scan_entries", blocks, Matrix.of(matrix), found_nan, stripes, chosen, collector)

    return Sieve("gpu entries", EXACT_TERMS_PER_LAUNCH // TILE, run)
