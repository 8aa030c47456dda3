"""Times the GPU back end beside a tiled matrix product and top-k in PyTorch and CuPy. scripts/check-gpu runs it."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import accel_knn as ak

REPEATS = 3
CHECKED_QUERIES = 16


class Row(NamedTuple):
    name: str
    metric: str
    columns: int
    k: int
    target: float  # the faster peer's time over ours


ROWS = [
    Row("128 columns", "euclidean", 128, 10, 5),
    Row("768 columns", "euclidean", 768, 10, 5),
    Row("128 columns, k = 1,000", "euclidean", 128, 1000, 2),
    Row("Hamming, 1,024 bits", "hamming", 32, 10, 10),
]


def generate(row, count, seed):
    chance = np.random.default_rng(seed)
    if row.metric == "hamming":
        return chance.integers(2**32, size=(count, row.columns), dtype=np.uint32)
    return chance.standard_normal((count, row.columns), np.float32)


def for_peers(rows, row):
    """Bits become ±1 in float16, whose product orders rows as Hamming distance does."""
    if row.metric != "hamming":
        return rows
    signs = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float16) - 1
    return signs[rows.view(np.uint8)].reshape(len(rows), -1)


def torch_tiles(data, queries, row, on_gpu):
    """A function that yields the neighbours of one tile of queries after another."""
    import torch

    torch.set_float32_matmul_precision("highest")
    x, q = (torch.from_numpy(rows).to("cuda" if on_gpu else "cpu") for rows in (data, queries))
    lengths = (x * x).sum(axis=1)

    def tiles():
        for tile in q.split(1000):
            scores = tile @ x.T if row.metric == "hamming" else torch.addmm(lengths, tile, x.T, beta=-1, alpha=2)
            yield scores.topk(row.k).indices

    return tiles, lambda indices: indices.cpu().numpy()


def cupy_tiles(data, queries, row, on_gpu):
    xp = __import__("cupy") if on_gpu else np
    x, q = xp.asarray(data), xp.asarray(queries)
    lengths = (x * x).sum(axis=1)

    def tiles():
        for start in range(0, len(q), 250):
            scores = (-2 * q[start : start + 250]) @ x.T
            if row.metric != "hamming":
                scores += lengths
            nearest = xp.argpartition(scores, row.k, axis=1)[:, : row.k]
            order = xp.argsort(xp.take_along_axis(scores, nearest, axis=1), axis=1)
            yield xp.take_along_axis(nearest, order, axis=1)

    return tiles, lambda indices: indices.get() if on_gpu else indices


def best_time(tiles, wait, limit=math.inf):
    """The quickest of several runs, and the first tile. A run that outlasts `limit` ends there, with no time."""
    first, times = next(tiles()), []  # compiles, too
    for _ in range(REPEATS):
        wait()
        start = time.perf_counter()
        for _ in tiles():
            wait()
            if time.perf_counter() - start > limit:
                return min(times, default=None), first
        times.append(time.perf_counter() - start)
    return min(times), first


def by_the_reference(data, queries, row):
    index = ak.Index(data, metric=row.metric, backend="numpy", copy=False)
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(lambda start: index.search(queries[start : start + 2], row.k), range(0, len(queries), 2))
        return ak.Neighbors(*map(np.concatenate, zip(*parts, strict=True)))


def wrong_share(indices, data, queries, truth, row):
    """Of the checked queries, those with a row farther than their true k-th neighbour."""
    farthest = [
        ak.search(data[found], query, row.k, metric=row.metric, backend="numpy").distances[-1]
        for found, query in zip(indices, queries[: len(truth.distances)], strict=False)
    ]
    return float(np.mean(farthest > truth.distances[:, -1]))


def measure(row, rows, count, on_gpu):
    """One row's figures, in seconds. Without `on_gpu` the peers run on the CPU, to exercise their code."""
    import cupy

    def wait():
        if on_gpu:
            cupy.cuda.runtime.deviceSynchronize()

    def release_memory():
        if on_gpu:
            cupy.get_default_memory_pool().free_all_blocks()
            if find_spec("torch"):
                __import__("torch").cuda.empty_cache()

    data, queries = generate(row, rows, 0), generate(row, count, 1)
    truth = by_the_reference(data, queries[:CHECKED_QUERIES], row)
    index, on_card = ak.Index(cupy.asarray(data), metric=row.metric, backend="cupy", copy=False), cupy.asarray(queries)
    ours, found = best_time(lambda: iter([index.search(on_card, row.k)]), wait)
    with_transfers, from_host = best_time(
        lambda: (ak.search(data, queries, row.k, metric=row.metric, backend="cupy") for _ in range(1)), wait
    )
    answers = [ak.Neighbors(*(part.get() for part in found)), from_host]
    exact = all(all(map(np.array_equal, answer.of(slice(CHECKED_QUERIES)), truth)) for answer in answers)
    figures = {**row._asdict(), "rows": rows, "queries": count, "exact": exact}
    figures |= {"seconds": ours, "seconds_with_transfers": with_transfers, "peers": {}}

    fastest, peer_rows = 10.0, [for_peers(each, row) for each in (data, queries)]
    for name, prepare in [("torch", torch_tiles), ("cupy", cupy_tiles)]:
        if name == "torch" and not find_spec("torch"):
            continue
        release_memory()
        tiles, to_host = prepare(*peer_rows, row, on_gpu)
        seconds, first = best_time(tiles, wait, limit=2 * fastest)
        wrong = wrong_share(to_host(first), data, queries, truth, row)
        figures["peers"][name] = {"seconds": seconds, "stopped_after": 2 * fastest, "wrong": wrong}
        fastest = min(fastest, seconds or math.inf)
        del tiles, first
    release_memory()
    times = [peer["seconds"] for peer in figures["peers"].values() if peer["seconds"]]
    return figures | {"speed_up": min(times) / ours if times else None}
