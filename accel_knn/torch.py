"""Exact neighbours as a PyTorch operator, with gradients, for autograd, `torch.compile` and DataLoader workers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .engine.calls import open_rows, search_groups
from .index import search
from .inputs.validation import check_k
from .metrics import metric_named
from .runtime.floats import default_float_flags
from .runtime.job import Job

__all__ = ["knn", "knn_graph"]


def knn(
    data: Tensor,
    queries: Tensor | None,
    k: int,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    groups: Tensor | None = None,
    query_groups: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Find the `k` rows of `data` nearest to each query, as `accel_knn.search` does.

    Parameters
    ----------
    data, queries : Tensor of shape (rows, columns) or (clouds, rows, columns)
        With None for `queries` every row is a query, and leaves itself out.
    k, metric, p, groups, query_groups
        As for `accel_knn.search`. The labels are tensors.

    Returns
    -------
    distances : Tensor of shape (queries, k) or (clouds, queries, k)
        On the queries' device, in the floating type of the two inputs, or float64 if neither has one. Hamming
        distances are int64. Under Euclidean, squared Euclidean, cosine and Manhattan distance and the inner product,
        gradients flow to both inputs. Between equal rows they are 0, except under the inner product.
    indices : Tensor of int64, of the same shape

    Examples
    --------
    >>> import torch
    >>> from accel_knn.torch import knn
    >>> knn(torch.tensor([[0.0, 0.0], [3.0, 4.0]]), None, 1)
    (tensor([[5.], [5.]]), tensor([[1], [0]]))
    """
    return _knn(data, queries, k, metric, p, groups, query_groups)


def knn_graph(
    points: Tensor, k: int, *, metric: str = "euclidean", p: float | None = None, groups: Tensor | None = None
) -> Tensor:
    """Connect each point to its `k` nearest others, or to all others if its group has too few.

    Parameters
    ----------
    points : Tensor of shape (points, columns)
    k, metric, p, groups
        As for `knn`. PyTorch Geometric's `batch` vector serves as `groups`.

    Returns
    -------
    Tensor of int64, of shape (2, edges)
        PyTorch Geometric's `edge_index`: the neighbours, and below them the points, in order and nearest first.

    Examples
    --------
    >>> import torch
    >>> from accel_knn.torch import knn_graph
    >>> knn_graph(torch.tensor([[0.0], [1.0], [5.0]]), 2, groups=torch.tensor([0, 0, 1]))
    tensor([[1, 0], [0, 1]])
    """
    if points.dim() != 2:
        raise ValueError(f"points must be 2-D (points × columns), but has shape {tuple(points.shape)}.")
    return _knn_graph(points.detach(), k, metric, p, groups)


@torch.library.custom_op("accel_knn::knn", mutates_args=())
def _knn(
    data: Tensor,
    queries: Tensor | None,
    k: int,
    metric: str,
    p: float | None,
    groups: Tensor | None,
    query_groups: Tensor | None,
) -> tuple[Tensor, Tensor]:
    # PyTorch gives each of a DataLoader's workers one thread, and so must we.
    keywords: dict[str, Any] = {"groups": groups, "query_groups": query_groups, "n_jobs": torch.get_num_threads()}
    distances, indices = map(torch.from_dlpack, search(data, queries, k, metric=metric, p=p, **keywords))
    device = (data if queries is None else queries).device
    return distances.to(device, _distance_dtype(data, queries, metric, p)), indices.to(device)


@_knn.register_fake
def _(data: Tensor, queries: Tensor | None, k: int, metric: str, p: float | None, *labels: Any) -> tuple[Tensor, ...]:
    asked = data if queries is None else queries
    dtypes = _distance_dtype(data, queries, metric, p), torch.int64
    return tuple(asked.new_empty((*asked.shape[:-1], k), dtype=dtype) for dtype in dtypes)


@torch.library.custom_op("accel_knn::knn_graph", mutates_args=())
@default_float_flags
def _knn_graph(points: Tensor, k: int, metric: str, p: float | None, groups: Tensor | None) -> Tensor:
    k = min(check_k(k, None), len(points) - 1)
    if k < 1:
        return points.new_empty((2, 0), dtype=torch.int64)
    job = Job(torch.get_num_threads())
    labels = torch.zeros(len(points), dtype=torch.int8) if groups is None else groups
    snapshot, _, grouped = open_rows(points, None, labels, None, metric_named(metric, p), "auto", job)
    assert grouped is not None
    found = search_groups(snapshot.corpus, None, grouped, k, job, may_fall_short=True)
    neighbours = torch.from_dlpack(found.indices).to(points.device).reshape(-1)
    edges = torch.stack([neighbours, torch.arange(len(points), device=points.device).repeat_interleave(k)])
    return edges if grouped.rows.sizes.min() > k else edges[:, neighbours >= 0].contiguous()


@_knn_graph.register_fake
def _(points: Tensor, *others: Any) -> Tensor:
    return points.new_empty((2, torch.library.get_ctx().new_dynamic_size()), dtype=torch.int64)


def _distance_dtype(data: Tensor, queries: Tensor | None, metric: str, p: float | None) -> torch.dtype:
    if metric_named(metric, p).distance_dtype.kind != "f":
        return torch.int64
    dtype = data.dtype if queries is None else torch.promote_types(data.dtype, queries.dtype)
    return dtype if dtype.is_floating_point else torch.float64


def _length(rows: Tensor) -> Tensor:
    """Each row's length, or 1 for a row of zeros. It is scaled first, so that no square overflows or vanishes."""
    largest = rows.detach().abs().amax(-1, keepdim=True)
    scale = torch.where(largest > 0, largest, 1)
    return scale * (rows / scale).square().sum(-1, keepdim=True).clamp(min=1).sqrt()


def _opposite(slope: Tensor) -> tuple[Tensor, Tensor]:
    return slope, -slope


def _cosine_slopes(q: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    q_length, x_length = _length(q), _length(x)
    a, b = q / q_length, x / x_length
    gap = a - b  # It is exactly 0 for equal rows, where 1 - a·b need not be.
    return (gap - a * (a * gap).sum(-1, True)) / q_length, (b * (b * gap).sum(-1, True) - gap) / x_length


# For each metric, the gradients of a distance with respect to its query and its row.
_SLOPES: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "euclidean": lambda q, x: _opposite((q - x) / _length(q - x)),
    "sqeuclidean": lambda q, x: _opposite(2 * (q - x)),
    "manhattan": lambda q, x: _opposite(torch.sign(q - x)),
    "cosine": _cosine_slopes,
    "inner_product": lambda q, x: (-x, -q),
}


def _keep_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    data, queries, _, metric, p, *_ = inputs
    ctx.metric = metric_named(metric, p).name
    ctx.save_for_backward(data, queries, output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    """It takes one neighbour of every query at a time, so it never holds queries × k × columns values."""
    if ctx.metric not in _SLOPES:
        raise NotImplementedError(
            f"{ctx.metric!r} has no gradient here. Detach the inputs, or use {', '.join(_SLOPES)}."
        )
    data, queries, indices = ctx.saved_tensors
    asked = data if queries is None else queries
    if data.dim() == 3:
        indices = indices + torch.arange(data.shape[0], device=indices.device)[:, None, None] * data.shape[1]
    dtype = torch.promote_types(grad.dtype, torch.float32)
    x, q = (side.reshape(-1, side.shape[-1]).to(grad.device, dtype) for side in (data, asked))
    indices, grad = (each.reshape(-1, each.shape[-1]) for each in (indices, grad))
    x_grad, q_grad = torch.zeros_like(x), torch.zeros_like(q)
    for rows, weights in zip(indices.unbind(1), grad.unbind(1), strict=True):
        q_slope, x_slope = _SLOPES[ctx.metric](q, x.index_select(0, rows))
        q_grad += weights[:, None] * q_slope
        x_grad.index_add_(0, rows, weights[:, None] * x_slope)
    if queries is None:
        return (x_grad + q_grad).reshape(data.shape).to(data), *[None] * 6
    return x_grad.reshape(data.shape).to(data), q_grad.reshape(queries.shape).to(queries), *[None] * 5


_knn.register_autograd(_backward, setup_context=_keep_for_backward)
