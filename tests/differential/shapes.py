"""Rows that lead the default tuning to each source and screen, and which of those each metric can reach."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from accel_knn.backends.cpu.codegen import isa
from accel_knn.metrics import Bound, metric_named

from ..helpers import HARD_DATA
from ..metrics.cases import BIT_METRICS, CASES, WEIGHTED, fit_for, keywords

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "hamming", "minkowski", *CASES]
DISTINCT_QUERIES = 12


class Shape(NamedTuple):
    rows: tuple[int, int]  # the fewest and the most
    columns: tuple[int, int]
    queries: int
    values: Callable = lambda random, shape: random.standard_normal(shape)
    needs: Bound | None = None  # Metrics with none of these bounds would only be scanned, and slowly.


def in_directions(count):
    def values(random, shape):
        mixed = random.standard_normal((shape[0], count)) @ random.standard_normal((count, shape[1]))
        return mixed + random.standard_normal(shape) / 100

    return values


def far_clusters(gap):
    return lambda random, shape: random.standard_normal(shape) + gap * (np.arange(shape[0]) % 2)[:, None]


def mostly_zeros(random, shape):
    """Each row has a value in one of the first columns, so that none is empty and many share a column."""
    values = random.standard_normal(shape) * (random.random(shape) < 8 / shape[1])
    values[np.arange(shape[0]), random.integers(5, size=shape[0])] = 1
    return values


def few_distinct(random, shape):
    return random.standard_normal((9, shape[1]))[random.integers(9, size=shape[0])]


def tight_copies(originals):
    """Only float64 tells these rows apart, in their direction as in their place."""

    def values(random, shape):
        copies = random.standard_normal((originals, shape[1]))[np.arange(shape[0]) % originals]
        return copies + 1e-11 * random.standard_normal(shape)

    return values


SHAPES = {
    "few rows": Shape((40, 250), (13, 40), 300),
    "wide rows": Shape((60, 120), (4096, 4200), 12, needs=Bound.L2),
    "few columns": Shape((300, 2500), (2, 5), 70),
    "a table": Shape((50_000, 60_000), (13, 18), 70, in_directions(3), needs=Bound.BOX),
    "embeddings": Shape((7000, 8000), (120, 136), 70, in_directions(20), needs=Bound.L2 | Bound.PRODUCT),
    "evenly spread": Shape((2700, 4000), (100, 110), 70),
    "far clusters": Shape((2500, 4000), (13, 30), 70, far_clusters(1e4)),
    "tight copies": Shape((2500, 4000), (13, 30), 70, tight_copies(3)),
    "a few tight copies": Shape((250, 255), (13, 30), 70, tight_copies(1)),
    "duplicates": Shape((4200, 5000), (2, 20), 70, few_distinct),
    "mostly zeros": Shape((500, 900), (900, 1200), 70, mostly_zeros),
}


def options_for(case, columns):
    return {"metric": case, "p": 3} if case == "minkowski" else keywords(case, columns)


def plain_metric(case):
    """The metric that the sources see. A weighted one runs as a plain norm on transformed rows."""
    options = options_for(case, 3)
    metric = metric_named(options["metric"], options.get("p"), options.get("metric_params"))
    return getattr(metric, "plain", metric)


def suits(case, shape):
    # The factor of a Mahalanobis matrix, and the reference's distances, take seconds on wide rows.
    if case == "mahalanobis" and shape.columns[0] > 200:
        return False
    if case == "haversine" and shape.needs:  # It has two columns, whatever the shape.
        return False
    return shape.needs is None or bool(plain_metric(case).bounds & shape.needs)


def rows_for(case, name, random, hardened):
    """Data and a few queries. `hardened` also moves and scales them in one of the ways that break other libraries."""
    shape = SHAPES[name]
    rows, columns = (int(random.integers(low, high + 1)) for low, high in (shape.rows, shape.columns))
    columns = min(columns, 20) if case == "mahalanobis" and not shape.needs else columns
    values = shape.values(random, (rows + DISTINCT_QUERIES, columns)).astype(np.float64)
    if hardened and name != "mostly zeros":
        values = HARD_DATA[random.choice(list(HARD_DATA))](values / max(1, np.abs(values).max() / 5))
    elif "tight" not in name and random.random() < 0.7:
        values = values.astype(np.float32)
    if case == "haversine" and "tight" not in name:
        values = values * 3.0  # all over the globe
    values = values != 0 if case in BIT_METRICS and name == "mostly zeros" else fit_for(case, values)
    if case == "cosine":
        values[~values.any(axis=1), 0] = 1
    values[-2:] = values[:2]  # Some queries are among the rows.
    if name == "mostly zeros" and case not in ("hamming", "haversine"):
        return sparse.csr_array(values[:rows]), values[rows:]
    return values[:rows], values[rows:]


def reachable(case):
    """The methods that `explain` must have shown for that metric, worked out from what it declares."""
    metric, cpu = plain_metric(case), isa.current()
    bounds = metric.bounds
    has_codes = bounds & (Bound.L2 | Bound.PRODUCT) and cpu.int8_dot
    has_float32 = bounds & (Bound.NORM | Bound.PRODUCT | Bound.PARTIAL_L2)
    is_wide = case != "haversine"
    has_tiny_path = case not in WEIGHTED
    conditions = {
        "listed": True,
        "tied images": case in WEIGHTED,
        "none": has_tiny_path and is_wide,  # It takes more than 256 rows, and those of two columns get a tree.
        "few rows": Bound.L2 in bounds,
        "wide rows": Bound.L2 in bounds and case not in ("haversine", "mahalanobis"),
        "tree": Bound.BOX in bounds,
        "cells": bounds & (Bound.NORM | Bound.POWER_NORM) and is_wide,
        "pca": has_codes and is_wide,
        "int8": has_codes and is_wide,
        "one-query int8": Bound.L2 in bounds and cpu.int8_dot and is_wide and has_tiny_path,
        "uint8": Bound.L1 in bounds and cpu.byte_differences,
        "float32": has_float32,
        "one-query float32": has_float32 and has_tiny_path,
        "float64": not metric.compares_bits,
        "popcount": Bound.BIT_COUNT in bounds,
        "overlap": Bound.OVERLAP in bounds,
        "bit-list": Bound.OVERLAP in bounds,
        "sparse scan": bool(metric.overlap) and metric.name == case,
        "inverted index": metric.overlap is not None and metric.name == case,
    }
    return {method for method, holds in conditions.items() if holds}
