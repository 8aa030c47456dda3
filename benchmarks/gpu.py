"""Races the GPU back end against PyTorch, FlashLib and cupy-knn, where they import. scripts/check-gpu runs it.

Every contender finds the data on the card and prepared: an index for us, lengths or unit vectors for PyTorch. A time is
the median of repeated calls. Answers are judged against the CPU's.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import accel_knn as ak

JUDGED_QUERIES = 64
PEER_TILE_ENTRIES = 10**9  # PyTorch is timed on as many queries as give it a matrix of this size, and scaled.


class Shape(NamedTuple):
    title: str
    rows: int = 1_000_000
    columns: int = 128
    queries: int = 10_000  # 0 for the rows themselves
    k: int = 10  # 0 for the whole matrix
    metric: str | None = "euclidean"  # None for `top_k`
    kind: str = "normal"

    def shrunk(self):
        return self._replace(rows=300, columns=min(self.columns, 40), queries=min(self.queries, 3), k=min(self.k, 20))


SHAPES = {
    "32": Shape("32 columns", columns=32),
    "128": Shape("128 columns"),
    "384-cosine": Shape("384 columns, cosine", columns=384, metric="cosine"),
    "768": Shape("768 columns", columns=768),
    "128-k1000": Shape("128 columns, k = 1,000", k=1000),
    "bits-1024": Shape("Hamming, 1,024 bits", metric="hamming", kind="bits"),
    "fashion": Shape("Fashion-MNIST, 50,000 × 784", 50_000, kind="fashion_mnist"),
    "flights": Shape("Flights, 15 columns", kind="flights"),
    "colours": Shape("Colour patches", kind="colours"),
    "predict": Shape("100,000 × 32, 500,000 queries, k = 5", 100_000, 32, 500_000, 5),
    "graph": Shape("200,000 × 128 against itself, k = 15", 200_000, queries=0, k=15),
    "assign": Shape("1,024 × 128, 1,000,000 queries, k = 1", 1024, queries=1_000_000, k=1),
    "one-768": Shape("One query, 768 columns", columns=768, queries=1),
    "small": Shape("10,000 × 128, 100 queries", 10_000, queries=100),
    "clusters": Shape("100 far clusters", kind="clusters"),
    "points": Shape("3 columns, 100,000 queries, k = 16", columns=3, queries=100_000, k=16, kind="uniform"),
    "matrix-128": Shape("Matrix, 20,000 × 20,000, 128 columns", 20_000, 128, 20_000, 0),
    "matrix-768": Shape("The same, 768 columns", 20_000, 768, 20_000, 0),
    "matrix-bits": Shape("The same, 1,024 bits", 20_000, 128, 20_000, 0, "hamming", "bits"),
    "topk-10": Shape("top_k of 10,000 × 100,000", 10_000, 100_000, 0, 10, None),
    "topk-1000": Shape("The same, k = 1,000", 10_000, 100_000, 0, 1000, None),
}


class NoDataError(Exception):
    """This machine lacks a set of real rows."""


def make_rows(shape):
    """The data and the queries, as NumPy arrays."""
    count, chance = shape.rows + shape.queries, np.random.default_rng(0)
    try:
        if shape.kind in ("fashion_mnist", "flights"):
            from accel_knn.bench.workloads import Problem

            from . import real_rows

            arrays = getattr(real_rows, shape.kind)(Problem(shape.rows, shape.columns, shape.queries))
            return arrays["data"], arrays["queries"]
        if shape.kind == "colours":
            from sklearn.datasets import load_sample_images

            windows = [np.lib.stride_tricks.sliding_window_view(it, (3, 3, 3)) for it in load_sample_images().images]
            rows = chance.permutation(np.concatenate(windows).reshape(-1, 27))[:count].astype(np.float32)
    except (ImportError, OSError) as error:
        raise NoDataError(error) from error
    if shape.kind == "bits":
        rows = chance.integers(256, size=(count, shape.columns), dtype=np.uint8)
    elif shape.kind == "uniform":
        rows = chance.random((count, shape.columns), np.float32)
    elif shape.kind != "colours":
        rows = np.empty((count, shape.columns), np.float32)
        with ThreadPoolExecutor() as pool:
            for generator, part in zip(chance.spawn(16), np.array_split(rows, 16), strict=True):
                pool.submit(generator.standard_normal, dtype=np.float32, out=part)
    if shape.kind == "clusters":
        rows += 30 * chance.standard_normal((100, shape.columns), np.float32)[chance.integers(100, size=count)]
    return (rows[: -shape.queries], rows[-shape.queries :]) if shape.queries else (rows, rows)


def peers(data, queries, shape, place):
    """For each peer, a call that returns its indices or its matrix, and the share of the queries that it answers."""
    if not find_spec("torch"):
        return {}
    import torch

    def prepared(rows):
        rows = torch.from_numpy(rows).to(place)
        if shape.metric == "hamming":  # The product of ±1 orders rows as Hamming distance does.
            bits = rows[..., None] >> torch.arange(8, dtype=torch.uint8, device=place) & 1
            return bits.reshape(len(rows), -1).half() * 2 - 1
        return torch.nn.functional.normalize(rows) if shape.metric == "cosine" else rows

    x = prepared(data)
    if shape.metric is None:
        return {"torch.topk": (lambda: x.topk(shape.k, largest=False).indices, 1)}
    q, k = prepared(queries) if shape.queries else x, shape.k + (not shape.queries)
    tile, lengths = q[: PEER_TILE_ENTRIES // len(x)] if shape.k else q, (x * x).sum(1)

    def by_product(precision):
        torch.set_float32_matmul_precision(precision)
        if shape.metric == "hamming":
            return (tile @ x.T).topk(k).indices if shape.k else tile @ x.T
        return torch.addmm(lengths, tile, x.T, beta=-1, alpha=2).topk(k).indices if shape.k else torch.cdist(q, x)

    precisions = {"float16": "high"} if shape.metric == "hamming" else {"float32": "highest", "TF32": "high"}
    found = {f"PyTorch {name}": (lambda it=it: by_product(it), len(tile) / len(q)) for name, it in precisions.items()}
    if place == "cuda" and find_spec("flashlib") and 0 < shape.k <= 128 and x.shape[1] <= 1024:
        for name in ["bfloat16"] if shape.metric == "hamming" else ["float32", "bfloat16"]:
            rows = x.to(getattr(torch, name))
            asked = q.to(rows.dtype) if shape.queries else rows
            found[f"FlashLib {name}"] = (lambda q=asked, x=rows: __import__("flashlib").flash_knn(q, x, k)[1], 1)
    if place == "cuda" and find_spec("cupy_knn") and shape.k and x.shape[1] == 3:
        found["cupy-knn"] = (_tree_of_cupy_knn(x, q, k), 1)
    return found


def _tree_of_cupy_knn(x, q, k):
    import cupy
    import torch
    from cupy_knn import LBVHIndex

    tree = LBVHIndex(leaf_size=32, compact=True, shrink_to_fit=True, sort_queries=True)
    tree.build(cupy.from_dlpack(x))
    tree.prepare_knn_default(k)
    return lambda: torch.from_dlpack(tree.query_knn(cupy.from_dlpack(q))[0].astype(np.int64))


def timed(call, wait, seconds):
    """The median of up to 25 calls within about that time, in milliseconds, and the answer. The first call compiles."""
    answer, times = call(), []
    while not times or (len(times) < 25 and sum(times) < seconds):
        del answer
        wait()
        start = time.perf_counter()
        answer = call()
        wait()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times), answer


def solve(data, queries, shape, backend):
    """Our answer with no index, as a list of arrays."""
    if shape.metric is None:
        return ak.top_k(data, shape.k, backend=backend)
    if not shape.k:
        return [ak.pairwise_distances(queries, data, metric=shape.metric, backend=backend)]
    return ak.search(data, queries, shape.k, metric=shape.metric, backend=backend)


def true_answer(data, queries, shape, backend):
    """For the judged queries. A matrix is in float64."""
    asked = queries[:JUDGED_QUERIES]
    if shape.metric is None:
        return solve(asked, None, shape, backend)
    if not shape.queries:  # Among these rows, each is its own nearest.
        return [part[:, 1:] for part in solve(data, asked, shape._replace(k=shape.k + 1), backend)]
    return solve(data, asked if shape.k or shape.kind == "bits" else asked.astype(np.float64), shape, backend)


def is_exact(answer, truth, shape):
    """The same bits, or for a matrix the contract's error."""
    tolerance = 0 if shape.k else 1e-5
    return all(np.allclose(found, true, rtol=tolerance, atol=0) for found, true in zip(answer, truth, strict=True))


def wrong_share(found, data, queries, truth, shape):
    """The share of queries with a row beyond their k-th neighbour, or of entries beyond the contract's error."""
    if not shape.k:
        distances = (8 * shape.columns - found.astype(float)) / 2 if shape.kind == "bits" else found
        return float(np.mean(~np.isclose(distances, truth[0], rtol=1e-5, atol=0)))
    if shape.metric is None:
        farthest = np.take_along_axis(data[: len(found)], found, axis=1).max(axis=1)
    else:
        farthest = [
            solve(data[rows], query[None], shape._replace(k=len(rows)), "numpy").distances[0, -1]
            for query, rows in zip(queries, found, strict=False)
        ]
    return float(np.mean(farthest > truth[0][:, -1] * (1 + 1e-9 * np.sign(truth[0][:, -1]))))


def measure(shape, on_gpu):
    """One shape's figures. Without `on_gpu` the peers run on the CPU, only to exercise their code."""
    import cupy

    wait, seconds = (cupy.cuda.runtime.deviceSynchronize, 0.5) if on_gpu else (lambda: None, 0)
    data, queries = make_rows(shape)
    truth = true_answer(data, queries, shape, "numba" if on_gpu else "numpy")
    figures = {"title": shape.title, "peers": {}}

    rows, asked = cupy.asarray(data), cupy.asarray(queries) if shape.queries else None
    if shape.metric and shape.k:
        index = ak.Index(rows, metric=shape.metric, backend="cupy", copy=False)
        index.prepare()
        figures["ms"], answer = timed(lambda index=index, asked=asked: index.search(asked, shape.k), wait, seconds)
        del index
    else:
        figures["ms"], answer = timed(lambda rows=rows, asked=asked: solve(rows, asked, shape, "cupy"), wait, seconds)
    figures["exact"] = is_exact([part[:JUDGED_QUERIES].get() for part in answer], truth, shape)
    figures["ms_from_numpy"], answer = timed(
        lambda: solve(data, queries if shape.queries else None, shape, "cupy"), wait, 0
    )
    figures["exact"] &= is_exact([part[:JUDGED_QUERIES] for part in answer], truth, shape)
    del rows, asked, answer
    cupy.get_default_memory_pool().free_all_blocks()

    for name, (call, share) in peers(data, queries, shape, "cuda" if on_gpu else "cpu").items():
        try:
            ms, found = timed(call, wait, seconds / 2)
            wrong = wrong_share(found[:JUDGED_QUERIES].cpu().numpy(), data, queries, truth, shape)
            figures["peers"][name] = {"ms": ms / share, "wrong": wrong}
        except Exception as error:  # A peer may lack the memory, or a kernel for this shape.
            figures["peers"][name] = {"error": repr(error)[:200]}
    return figures


def table(rows):
    """Markdown. The peer is the quickest that gets at least half of its answers right."""
    lines = [
        "| Job | Exact | Ours, ms | From NumPy, no index | Peer | Its ms | Its wrong answers | Its time over ours |",
        "| --- " * 8 + "|",
    ]
    for row in rows:
        cells = [row["title"], "yes" if row["exact"] else "NO", *(_figure(row[it]) for it in ("ms", "ms_from_numpy"))]
        fair = {name: peer for name, peer in row["peers"].items() if peer.get("wrong", 1) <= 0.5}
        if name := min(fair, key=lambda name: fair[name]["ms"], default=None):
            peer = fair[name]
            cells += [name, _figure(peer["ms"]), f"{peer['wrong']:.0%}", _figure(peer["ms"] / row["ms"])]
        lines.append("| " + " | ".join(cells + [""] * (8 - len(cells))) + " |")
    return "\n".join(lines)


def _figure(number):
    return "" if np.isnan(number) else f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
