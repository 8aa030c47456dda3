"""Fills a matrix of distances on any back end, in pieces."""

from itertools import product

import numpy as np

from ..backends import PROVIDERS, choose_backend, leaves_card
from ..backends.choice.request import Request
from ..corpus import places
from ..corpus.forms import Form
from ..inputs import Rows
from ..metrics import Metric
from ..runtime.gpu_arrays import lies_on_gpu, to_host
from ..runtime.job import Job
from ..runtime.memory import MATRIX_PIECE_BYTES, allocate_result, spans
from ..runtime.threads import run_all

WAY_OUT = "Use search() for the nearest rows only, or pass a memory map as out=."
SMALL_MATRIX_TERMS = 2**19  # A cloud with more repays setting up a matrix of its own, which takes about 0.15 ms.
_TERMS_PER_LISTED_PAIR = 64  # beside one for each column
_LISTED_PAIRS = 2**18  # at once, so that their numbers stay in the cache
_OVERFLOW = "A distance is too large for float32. Pass float64 input."
_MIRRORED_SIDE = 256  # A square of this side and its transpose stay in the CPU's cache together.
_WORK_PER_MIRRORED_ENTRY = 100


def fill_matrix(x: Rows, y: Rows, metric: Metric, out: np.ndarray, backend: str, job: Job) -> None:
    """The rows have been checked. If `x` is `y`, the matrix is symmetric."""
    request = Request("matrix", metric, y.unwrapped, x.unwrapped, out=out, job=job)
    on_gpu = lies_on_gpu(out)
    if leaves_card(backend, request):
        on_host = allocate_result(out.shape, out.dtype, way_out=WAY_OUT)[0] if on_gpu else out
        host_x = x.on_host()
        fill_matrix(host_x, host_x if y is x else y.on_host(), metric, on_host, backend, job)
        if on_gpu:
            places.assign(out, on_host)
        return
    chosen = choose_backend(backend, request)
    if on_gpu and not PROVIDERS[chosen.name].reads_gpu_arrays:
        raise ValueError(f"out lies on a GPU, where the back end {chosen.name!r} cannot write.")
    entries = out if on_gpu else np.asarray(out)
    form = Form.of(metric, x, y)
    # Both sides are cut alike, so that mirrored pieces get the same arithmetic.
    x_spans, y_spans = (form.operand_cuts(rows, MATRIX_PIECE_BYTES) for rows in (x, y))
    for x_span in x_spans:
        some_x = form.operand(x[x_span])
        for y_span in y_spans:
            if y is x and y_span.start < x_span.start and not on_gpu:
                _copy_transposed(entries[y_span, x_span], entries[x_span, y_span], job)
                continue
            some_y = some_x if y is x and y_span == x_span else form.operand(y[y_span])
            try:
                chosen.pairwise(some_x, some_y, metric, entries[x_span, y_span], job)
            except OverflowError:
                raise ValueError(_OVERFLOW) from None


def fill_matrices(x: Rows, y: Rows, metric: Metric, out: np.ndarray, backend: str, job: Job) -> None:
    """`fill_matrix` for each cloud of 3-D arrays. The pairs of many small clouds are measured as one list."""
    clouds, height, width = out.shape
    is_small = height * width * (x.shape[1] + _TERMS_PER_LISTED_PAIR) <= SMALL_MATRIX_TERMS
    if not (is_small and out.size and (out.flags.c_contiguous or not lies_on_gpu(out))):
        for cloud in range(clouds if height else 0):
            some_x = x.part(slice(cloud * height, (cloud + 1) * height))
            some_y = some_x if y is x else y.part(slice(cloud * width, (cloud + 1) * width))
            fill_matrix(some_x, some_y, metric, out[cloud], backend, job)
        return
    form = Form.of(metric, x, y)
    row_bytes = metric.row_bytes(x.unwrapped) + metric.row_bytes(y.unwrapped)
    step = max(1, min(clouds, _LISTED_PAIRS // (height * width), MATRIX_PIECE_BYTES // ((height + width) * row_bytes)))
    query = np.repeat(np.arange(step * height), width)  # Every piece has the same pairs.
    rows = np.repeat(np.arange(step * width).reshape(-1, width), height, axis=0).ravel()
    for span in spans(clouds, step):
        queries = form.operand(to_host(x[span.start * height : span.stop * height]))
        operand = form.operand(to_host(y[span.start * width : span.stop * width]))
        request = Request("matrix", metric, operand, queries[: -(-out.size // len(operand))], job=job)
        pairs = slice(len(queries) * width)
        block = choose_backend(backend, request).prepare(operand, metric, 0, job)
        distances = block.measure(queries, query[pairs], rows[pairs], job)
        with np.errstate(over="ignore", under="ignore"):
            entries = distances.astype(out.dtype).reshape(-1, height, width)
        if np.isinf(entries).any():
            raise ValueError(_OVERFLOW)
        places.assign(out[span], entries)


def _copy_transposed(source: np.ndarray, target: np.ndarray, job: Job) -> None:
    def copy(square: tuple[slice, ...]) -> None:
        target[square] = source[square[::-1]].T

    squares = list(product(*(spans(length, _MIRRORED_SIDE) for length in target.shape)))
    run_all(copy, squares, job, _WORK_PER_MIRRORED_ENTRY * target.size)
    job.advance(target.size)
