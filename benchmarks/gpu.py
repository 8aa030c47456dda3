"""Times the GPU back end beside a tiled matrix product and top-k in PyTorch and CuPy. scripts/check-gpu runs it.

Each peer runs in float32 and again in TF32, which is faster and rounds its inputs to 11 bits.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import accel_knn as ak

JUDGED_QUERIES = 4  # The reference takes seconds for each on the widest rows.
PEER_QUERIES = 250  # of which a peer's wrong answers are counted, against ours
LONGEST_PEER_RUN = 5  # seconds
THREADS = 8


class GpuWorkload(NamedTuple):
    name: str
    columns: int
    k: int | None  # None asks for the whole matrix
    target: float | None  # the faster float32 peer's time over ours
    metric: str = "euclidean"
    rows: int = 1_000_000
    queries: int = 10_000


ROWS = [
    GpuWorkload("128 columns", 128, 10, 5),
    GpuWorkload("Matrix", 128, None, 0.5, rows=20_000, queries=20_000),
    GpuWorkload("One query", 128, 10, None, queries=1),
    GpuWorkload("128 columns, k = 1,000", 128, 1000, 2),
    GpuWorkload("Hamming, 1,024 bits", 32, 10, 10, "hamming"),
    GpuWorkload("768 columns", 768, 10, 5),
    GpuWorkload("768 columns, k = 1,000", 768, 1000, 2),
]


def generate(row, count, seed):
    if row.metric == "hamming":
        return np.random.default_rng(seed).integers(2**32, size=(count, row.columns), dtype=np.uint32)
    values = np.empty((count, row.columns), np.float32)
    with ThreadPoolExecutor(THREADS) as pool:
        for number, part in enumerate(np.array_split(values, THREADS)):
            pool.submit(np.random.default_rng([seed, number]).standard_normal, dtype=np.float32, out=part)
    return values


def for_peers(rows, row):
    """Bits become ±1 in float16, whose product orders rows as Hamming distance does."""
    if row.metric != "hamming":
        return rows
    signs = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float16) - 1
    return signs[rows.view(np.uint8)].reshape(len(rows), -1)


def torch_peer(data, queries, row, tf32, on_gpu):
    """A function that yields the answers of one tile of queries after another, and one that fetches such a tile."""
    import torch

    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    x, q = (torch.from_numpy(rows).to("cuda" if on_gpu else "cpu") for rows in (data, queries))
    lengths = (x * x).sum(axis=1)

    def tiles():
        if row.k is None:
            yield torch.cdist(q, x, compute_mode="use_mm_for_euclid_dist")
            return
        for tile in q.split(1000):
            scores = tile @ x.T if row.metric == "hamming" else torch.addmm(lengths, tile, x.T, beta=-1, alpha=2)
            yield scores.topk(row.k).indices

    return tiles, lambda tile: tile.cpu().numpy()


def cupy_peer(data, queries, row, tf32, on_gpu):
    xp = __import__("cupy") if on_gpu else np
    if on_gpu:  # what CUPY_TF32=1 sets, which is read only once
        linalg = xp._core._routines_linalg
        linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_TF32 if tf32 else linalg.COMPUTE_TYPE_DEFAULT)
    x, q = xp.asarray(data), xp.asarray(queries)
    lengths = (x * x).sum(axis=1)

    def tiles():
        if row.k is None:
            squares = (-2 * q) @ x.T
            squares += lengths
            squares += (q * q).sum(axis=1, keepdims=True)
            yield xp.sqrt(xp.maximum(squares, 0, out=squares), out=squares)
            return
        for start in range(0, len(q), PEER_QUERIES):
            scores = (-2 * q[start : start + PEER_QUERIES]) @ x.T
            if row.metric != "hamming":
                scores += lengths
            nearest = xp.argpartition(scores, row.k, axis=1)[:, : row.k]
            order = xp.argsort(xp.take_along_axis(scores, nearest, axis=1), axis=1)
            yield xp.take_along_axis(nearest, order, axis=1)

    return tiles, lambda tile: tile.get() if on_gpu else tile


def best_time(tiles, wait, repeats, limit=math.inf):
    """The quickest of several runs, and the first tile. A run that outlasts `limit` ends there, with no time."""
    first = next(tiles())  # This also compiles.
    times = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        for _ in tiles():
            wait()
            if time.perf_counter() - start > limit:
                return min(times, default=None), first
        times.append(time.perf_counter() - start)
    return min(times), first


def true_matrix(data, queries, row):
    """By the reference, whose threads share out the rows."""
    queries = queries if row.metric == "hamming" else queries.astype(np.float64)

    def measure(part):
        return ak.pairwise_distances(queries, part, metric=row.metric, backend="numpy")

    with ThreadPoolExecutor(THREADS) as pool:
        return np.hstack(list(pool.map(measure, np.array_split(data, THREADS))))


def is_exact(answer, truth, row):
    """The bits of the first queries' neighbours, or for the matrix the contract's error."""
    if row.k is None:
        return bool(np.allclose(answer[0], truth, rtol=1e-5, atol=0))
    nearest = np.argsort(truth, axis=1, kind="stable")[:, : row.k]
    return all(map(np.array_equal, answer, (np.take_along_axis(truth, nearest, axis=1), nearest)))


def wrong_share(found, index, queries, truth, row):
    """The share of queries with a row beyond their k-th neighbour, or of entries beyond the contract's error."""
    if row.k is None:
        return float(np.mean(~np.isclose(found[: len(truth)], truth, rtol=1e-5, atol=0)))
    asked = queries[: len(found)]
    theirs = index.search(asked, row.k, candidates=found).distances[:, -1]
    return float(np.mean(theirs > index.search(asked, row.k).distances[:, -1]))


def measure(row, on_gpu):
    """One row's figures, in seconds. Without `on_gpu` the peers run on the CPU, only to exercise their code."""
    import cupy

    def wait():
        if on_gpu:
            cupy.cuda.runtime.deviceSynchronize()

    def release_memory():
        cupy.get_default_memory_pool().free_all_blocks()
        if on_gpu and find_spec("torch"):
            __import__("torch").cuda.empty_cache()

    def ours(data, queries, index=None):
        if row.k is None:
            yield [ak.pairwise_distances(queries, data, backend="cupy")]
        elif index:
            yield index.search(queries, row.k)
        else:
            yield ak.search(data, queries, row.k, metric=row.metric, backend="cupy")

    repeats = 1 if not on_gpu else 20 if row.queries == 1 else 3
    data = generate(row, row.rows, 0)
    queries = generate(row, row.queries, 1)
    truth = true_matrix(data, queries[:JUDGED_QUERIES], row)
    on_card = cupy.asarray(data), cupy.asarray(queries)
    index = ak.Index(on_card[0], metric=row.metric, backend="cupy", copy=False)

    seconds, found = best_time(lambda: ours(*on_card, index), wait, repeats)
    with_transfers, from_host = best_time(lambda: ours(data, queries), wait, min(2, repeats))
    answers = [part[:JUDGED_QUERIES].get() for part in found], [part[:JUDGED_QUERIES] for part in from_host]
    figures = {**row._asdict(), "exact": all(is_exact(answer, truth, row) for answer in answers)}
    figures |= {"seconds": seconds, "seconds_with_transfers": with_transfers, "peers": {}}
    del found, from_host

    peers = {"torch": torch_peer, "cupy": cupy_peer} if find_spec("torch") else {"cupy": cupy_peer}
    peer_rows = [for_peers(each, row) for each in (data, queries)]
    for precision in ["float16"] if row.metric == "hamming" else ["float32", "TF32"]:
        fastest = math.inf
        for name, prepare in peers.items():
            release_memory()
            tiles, fetch = prepare(*peer_rows, row, precision == "TF32", on_gpu)
            limit = min(LONGEST_PEER_RUN, 2 * fastest)
            their_seconds, first = best_time(tiles, wait, repeats, limit)
            wrong = wrong_share(fetch(first[:PEER_QUERIES]), index, queries, truth, row)
            figures["peers"][f"{name} {precision}"] = {"seconds": their_seconds, "stopped_after": limit, "wrong": wrong}
            fastest = min(fastest, their_seconds or math.inf)
            del tiles, first
        figures[f"speed_up_over_{precision}"] = fastest / seconds if fastest < math.inf else None
    return figures
