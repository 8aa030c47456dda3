"""`accel_knn.torch`, on PyTorch's CPU build."""

import numpy as np
import pytest

import accel_knn as ak

from .helpers import assert_same, normal

torch = pytest.importorskip("torch")
from accel_knn.torch import knn, knn_graph  # noqa: E402

DATA, QUERIES = (torch.from_numpy(normal(count, 3, np.float64)) for count in (12, 6))
GROUPS, QUERY_GROUPS = torch.arange(12) % 3, torch.tensor([2, 0, 0, 1, 2, 2])
WITH_GRADIENTS = ["l2", "sqeuclidean", "cosine", "manhattan", "inner_product"]


def leaves(*tensors):
    return tuple(tensor.clone().requires_grad_() for tensor in tensors)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int32])
def test_results_are_the_search_s_in_the_input_s_floating_type(dtype):
    data, queries = (DATA * 9).to(dtype), (QUERIES * 9).to(dtype)
    distances, indices = knn(data, queries, 3, groups=GROUPS, query_groups=QUERY_GROUPS)
    expected = ak.search(data, queries, 3, groups=GROUPS, query_groups=QUERY_GROUPS, backend="numpy")
    assert_same([indices.numpy()], [expected.indices])
    assert distances.dtype == (dtype if dtype.is_floating_point else torch.float64)
    assert torch.equal(distances, torch.from_numpy(expected.distances).to(distances.dtype))


@pytest.mark.parametrize("metric", WITH_GRADIENTS)
def test_gradients_equal_finite_differences(metric):
    for function, inputs in [
        (lambda x, q: knn(x, q, 2, metric=metric, groups=GROUPS, query_groups=QUERY_GROUPS)[0], (DATA, QUERIES)),
        (lambda x, q: knn(x, q, 2, metric=metric)[0], (DATA.view(3, 4, 3), QUERIES.view(3, 2, 3))),
        (lambda x: knn(x, None, 2, metric=metric)[0], (DATA,)),
        (lambda q: knn(DATA, q, 2, metric=metric)[0], (QUERIES[0],)),
    ]:
        assert torch.autograd.gradcheck(function, leaves(*inputs), fast_mode=True)


@pytest.mark.parametrize("metric", WITH_GRADIENTS[:4])
def test_the_gradient_at_distance_0_is_0(metric):
    data, queries = leaves(DATA.float(), DATA[:5].float())
    knn(data, queries, 1, metric=metric)[0].sum().backward()
    assert not data.grad.any() and not queries.grad.any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_gradient_holds_where_float32_squares_would_not(scale):
    (query,) = leaves(torch.tensor([[3.0, 4.0]]) * scale)
    knn(torch.zeros(1, 2), query, 1)[0].sum().backward()
    torch.testing.assert_close(query.grad, torch.tensor([[0.6, 0.8]]))


def test_a_metric_with_no_gradient_says_so():
    distances, _ = knn(*leaves(DATA, QUERIES), 2, metric="chebyshev")
    with pytest.raises(NotImplementedError, match="'chebyshev' has no gradient"):
        distances.sum().backward()


def test_the_backward_pass_holds_nothing_larger_than_the_inputs_or_the_result():
    data, queries = leaves(*(torch.from_numpy(normal(count, 40)) for count in (300, 200)))
    loss = knn(data, queries, 30)[0].sum()
    with torch.profiler.profile(profile_memory=True) as profile:
        loss.backward()
    assert queries.nbytes <= max(event.self_cpu_memory_usage for event in profile.events()) <= 2 * data.nbytes


def test_the_operators_pass_opcheck():
    operators = torch.ops.accel_knn
    torch.library.opcheck(operators.knn, (*leaves(DATA, QUERIES), 2, "cosine", None, GROUPS, QUERY_GROUPS))
    torch.library.opcheck(operators.knn, (*leaves(DATA.view(3, 4, 3)), None, 2, "euclidean", None, None, None))
    torch.library.opcheck(operators.knn_graph, (DATA, 5, "euclidean", None, GROUPS))


def test_one_compiled_graph_holds_both_operators():
    def loss(points):
        neighbours, centres = knn_graph(points, 5, groups=GROUPS)
        return knn(points, None, 2, groups=GROUPS)[0].sum() + (points[neighbours] * points[centres]).sum()

    eager, compiled = leaves(DATA, DATA)
    loss(eager).backward()
    torch.compile(loss, fullgraph=True, backend="aot_eager")(compiled).backward()
    torch.testing.assert_close(compiled.grad, eager.grad)


def test_autocast_changes_no_distance_and_no_gradient():
    plain, cast = leaves(DATA.float(), DATA.float())
    expected, _ = knn(plain, None, 2, metric="cosine")
    expected.sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        distances, _ = knn(cast, None, 2, metric="cosine")
        distances.sum().backward()
    assert torch.equal(distances, expected) and torch.equal(cast.grad, plain.grad)


def graph_of(batch):
    return knn_graph(batch[0], 3)


def test_a_data_loader_s_workers_build_graphs():
    expected = graph_of([DATA])
    loader = torch.utils.data.DataLoader([DATA] * 3, num_workers=2, collate_fn=graph_of, timeout=120)
    assert [torch.equal(edges, expected) for edges in loader] == [True] * 3


@pytest.mark.parametrize("backend_name", ["numpy", "numba"])
@pytest.mark.parametrize("is_small", [True, False])
@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_a_group_of_too_few_points_gets_fewer_edges(is_small, metric, backend_name, tune, monkeypatch):
    monkeypatch.setenv("ACCEL_KNN_BACKEND", backend_name)
    tune(terms_per_group_search=1e9 if is_small else -1e9)
    points = torch.tensor([[0], [7], [1], [9], [3], [8], [15]], dtype=torch.uint8)
    edges = knn_graph(points, 2, metric=metric, groups=torch.tensor([0, 1, 0, 2, 0, 1, 0]))
    assert edges.tolist() == [[2, 4, 5, 0, 4, 2, 0, 1, 4, 2], [0, 0, 1, 2, 2, 4, 4, 5, 6, 6]]
    assert knn_graph(points[:2], 5).tolist() == [[1, 0], [0, 1]]
    assert knn_graph(points[:1], 5).shape == (2, 0)
