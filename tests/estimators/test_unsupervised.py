import pickle

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline

import accel_knn as ak

from ..helpers import normal

DATA, QUERIES = normal(120, 3, np.float64), normal(30, 3, np.float64)
METRIC_OPTIONS = [
    {},
    {"p": 1},
    {"p": 3},
    {"metric": "chebyshev"},
    {"metric": "cosine"},
    {"metric": "l2", "p": 7, "algorithm": "kd_tree", "leaf_size": 3},
]


def assert_same_graph(ours, theirs):
    assert type(ours) is type(theirs) and ours.shape == theirs.shape
    assert np.array_equal(ours.indptr, theirs.indptr) and np.array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, atol=1e-7)


@pytest.mark.parametrize("options", METRIC_OPTIONS)
@pytest.mark.parametrize("queries", [QUERIES, None])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs_equal_scikit_learns(options, queries, mode):
    ours, theirs = (module.NearestNeighbors(radius=0.6, **options).fit(DATA) for module in (ak, neighbors))
    assert_same_graph(ours.kneighbors_graph(queries, mode=mode), theirs.kneighbors_graph(queries, mode=mode))
    expected = theirs.radius_neighbors_graph(queries, mode="distance", sort_results=True)
    expected.data[:] = expected.data if mode == "distance" else 1
    assert_same_graph(ours.radius_neighbors_graph(queries, mode=mode, sort_results=True), expected)
    expected.sort_indices()
    assert_same_graph(ours.radius_neighbors_graph(queries, mode=mode), expected)


@pytest.mark.parametrize("radius", [0, 0.7, 100, np.linspace(0, 2, 30)])
def test_radius_neighbors_gives_an_array_for_each_query(radius):
    ours, theirs = (
        m.NearestNeighbors().fit(DATA).radius_neighbors(QUERIES, radius, sort_results=True) for m in (ak, neighbors)
    )
    for got, wanted in zip(ours, theirs, strict=True):
        assert got.dtype == object and got.shape == (30,)
        for one, other in zip(got, wanted, strict=True):
            np.testing.assert_allclose(one, other)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_the_transformer_equals_scikit_learns(mode):
    assert_same_graph(*(module.KNeighborsTransformer(mode=mode).fit_transform(DATA) for module in (ak, neighbors)))


@pytest.mark.parametrize(
    "consumer",
    [
        TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0),
        DBSCAN(eps=0.7, metric="precomputed"),
        Isomap(n_neighbors=10, metric="precomputed"),
    ],
)
def test_the_transformer_feeds_graph_methods(consumer):
    method = "fit_predict" if isinstance(consumer, DBSCAN) else "fit_transform"
    pipelines = (make_pipeline(module.KNeighborsTransformer(n_neighbors=30), consumer) for module in (ak, neighbors))
    np.testing.assert_allclose(*(getattr(pipeline, method)(DATA) for pipeline in pipelines), atol=1e-6)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_the_radius_transformer_equals_scikit_learns(mode):
    graphs = [module.RadiusNeighborsTransformer(mode=mode).fit(DATA).transform(QUERIES) for module in (ak, neighbors)]
    assert_same_graph(*(graph if mode == "distance" else graph.sorted_indices() for graph in graphs))


@pytest.mark.parametrize("include_self", [True, False, "auto"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize(("function", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 0.8)])
def test_the_graph_functions_equal_scikit_learns(function, size, mode, include_self):
    options = {"mode": mode, "include_self": include_self, "p": 1}
    expected = getattr(neighbors, function)(DATA, size, **options).sorted_indices()
    for rows in (DATA, ak.NearestNeighbors(p=1).fit(DATA)):
        assert_same_graph(getattr(ak, function)(rows, size, **options).sorted_indices(), expected)


def test_a_graph_function_refuses_an_estimator_with_another_metric():
    with pytest.raises(ValueError, match="Got 2 for p, while the estimator has 1"):
        ak.kneighbors_graph(ak.NearestNeighbors(p=1).fit(DATA), 3)


def test_p_may_come_in_metric_params():
    assert ak.NearestNeighbors(metric_params={"p": 1}).fit(DATA).effective_metric_ == "manhattan"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "taxi"}, "Unknown metric"),
        ({"metric_params": {"V": np.ones(3)}}, "'V'"),
        ({"algorithm": "guess"}, "algorithm"),
        ({"leaf_size": 0}, "leaf_size"),
        ({"radius": -1}, "radius"),
    ],
)
def test_what_is_not_supported_says_so(options, message):
    with pytest.raises(ValueError, match=message):
        ak.NearestNeighbors(**options).fit(DATA)


VARIED = np.column_stack([DATA, DATA[:, 0] + normal(120, 1, np.float64)[:, 0]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize(
    ("metric", "params", "rows"),
    [
        ("minkowski", {"w": [1, 2, 0, 0.5]}, VARIED),
        ("seuclidean", {"V": VARIED.var(axis=0)}, VARIED),
        ("mahalanobis", {"VI": np.linalg.inv(np.cov(VARIED.T))}, VARIED),
        ("correlation", None, VARIED),
        ("sqeuclidean", None, VARIED),
        ("haversine", None, DATA[:, :2] / 3),
        ("nan_euclidean", None, np.where([0, 1, 1, 1] * (VARIED > 1), np.nan, VARIED)),
        ("jaccard", None, normal(50, 30).clip(0)),
        ("dice", None, (normal(50, 30).clip(0) * 3).astype(np.uint8)),
        ("dice", None, normal(50, 30) > 0),
    ],
)
def test_a_metric_s_name_means_what_it_means_in_scikit_learn(metric, params, rows):
    ours, theirs = (m.NearestNeighbors(metric=metric, metric_params=params).fit(rows[9:]) for m in (ak, neighbors))
    ours = pickle.loads(pickle.dumps(ours))
    assert ours.effective_metric_ == theirs.effective_metric_
    assert ours.effective_metric_params_.keys() == theirs.effective_metric_params_.keys()
    np.testing.assert_allclose(ours.kneighbors(rows[:9])[0], theirs.kneighbors(rows[:9])[0], atol=1e-7)


def test_inner_products_take_a_negative_radius_and_give_no_weights_or_densities():
    rows = [[1.0], [2.0], [3.0]]
    assert ak.NearestNeighbors(metric="ip", radius=-2).fit(rows).radius_neighbors([[1]])[1][0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="inner products"):
        ak.KNeighborsRegressor(2, metric="ip", weights="distance").fit(rows, [1, 2, 3]).predict(rows)
    with pytest.raises(ValueError, match="Inner products"):
        ak.LocalOutlierFactor(2, metric="ip").fit(rows)
