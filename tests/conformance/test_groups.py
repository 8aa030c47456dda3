"""Groups and clouds give the bits that a search of each alone gives."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import accel_knn as ak
from accel_knn.engine import groups as engine

from ..helpers import EXACT_METRICS, HARD_DATA, METRICS, assert_agrees, assert_same, hard_data, normal, options, usable
from ..metrics.cases import CASES, sample

SIZES = [6, 17, 5, 70, 33, 150]
LABELS = np.repeat(np.arange(len(SIZES)) * 3, SIZES)
SHUFFLED = np.random.default_rng(0).permutation(LABELS)


def one_by_one(data, queries, k, groups, query_groups=None, **keywords):
    asked = groups if queries is None else query_groups
    parts, order = [], []
    for label in np.unique(asked):
        rows, own = np.flatnonzero(groups == label), np.flatnonzero(asked == label)
        found = ak.search(data[rows], None if queries is None else queries[own], k, backend="numpy", **keywords)
        parts.append((found.distances, rows[found.indices]))
        order.append(own)
    back = np.argsort(np.concatenate(order))
    return ak.Neighbors(*(np.concatenate(field)[back] for field in zip(*parts, strict=True)))


def assert_as_one_by_one(backend, data, queries, k, groups, query_groups=None, name="", **keywords):
    found = ak.search(data, queries, k, groups=groups, query_groups=query_groups, backend=backend, **keywords)
    assert_agrees(found, one_by_one(data, queries, k, groups, query_groups, **keywords), name)


@pytest.mark.parametrize("metric", METRICS)
def test_the_usual_metrics(backend, metric):
    for columns, labels in [(3, LABELS), (21, SHUFFLED)]:
        data = normal(len(labels), columns)
        assert_as_one_by_one(backend, data, None, 4, labels, name=metric, **options(metric))
        assert_as_one_by_one(backend, data, data[::7].astype(float), 5, labels, labels[::7], metric, **options(metric))


@pytest.mark.parametrize("backend", ["numpy", "numba", "cupy-emulated"], indirect=True)
@pytest.mark.parametrize("case", CASES)
def test_every_other_metric(backend, case):
    for columns in (5, 70):
        data, queries, keywords = sample(case, len(LABELS), columns, 30)
        data[-60:] = data[-1]
        name = 3.0 if case == "weighted l3" else case
        assert_as_one_by_one(backend, data, queries, 5, SHUFFLED, SHUFFLED[:30], name, **keywords)
        assert_as_one_by_one(backend, data, None, 4, LABELS, name=name, **keywords)


@pytest.mark.parametrize("backend", ["numba", "cupy-emulated"], indirect=True)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_hard_data(backend, metric):
    for name in HARD_DATA:
        data = usable(hard_data(name, len(LABELS), 3, 0)[0], metric)
        data = data[:: -1 if data[0, 0] == 2e-150 else 1]  # The last group is the one to be compared.
        found = ak.search(data, None, 4, groups=LABELS, metric=metric, backend=backend).of(slice(-150, None))
        distances, indices = ak.search(data[-150:], None, 4, metric=metric, backend="numpy")
        assert_same(found, (distances, indices + len(data) - 150))


@given(st.data())
def test_any_sizes_widths_and_ties(data):
    sizes = data.draw(st.lists(st.integers(2, 200), min_size=2, max_size=4))
    columns, levels = data.draw(st.sampled_from([1, 2, 5, 8, 9])), data.draw(st.sampled_from([1, 2, 9, 10**6]))
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = random.integers(levels, size=(len(labels), columns)) / 10
    assert_as_one_by_one("numba", rows, None, data.draw(st.integers(1, min(sizes) - 1)), labels)


def test_totals_that_differ_but_round_to_one_distance_go_by_row(backend):
    rows = np.c_[np.ones(100), np.arange(100)[::-1] % 2 * 2.0**-26]
    found = ak.search(np.stack([rows, rows]), np.zeros((2, 1, 2)), 3, backend=backend)
    assert found.indices.tolist() == [[[0, 1, 2]]] * 2


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("labels", [LABELS, SHUFFLED], ids=["sorted", "shuffled"])
def test_large_groups_among_small_ones_in_many_runs(backend, metric, labels, tiny_pieces, tune, monkeypatch):
    tune(terms_per_group_search=20_000, terms_per_group_query=0)
    large, search_large = [], engine._nearest_in_large
    monkeypatch.setattr(engine, "_nearest_in_large", lambda *given: large.append(given[2]) or search_large(*given))
    assert_as_one_by_one(backend, normal(len(labels), 4), None, 3, labels, metric=metric)
    assert [group.start for group in large] == [3, 5]


@pytest.mark.parametrize("metric", EXACT_METRICS)
@pytest.mark.parametrize("is_small", [True, False])
def test_clouds(backend, metric, is_small, tune):
    if not is_small:
        tune(terms_per_group_search=-1e9, small_matrix_terms=0)
    clouds, queries = normal(120, 3).reshape(4, 30, 3), normal(28, 3).reshape(4, 7, 3)
    for asked in (queries, None):
        pairs = [(cloud, None if asked is None else asked[i]) for i, cloud in enumerate(clouds)]
        expected = [ak.search(*pair, 5, metric=metric, backend="numpy") for pair in pairs]
        assert_same(
            ak.search(clouds, asked, 5, metric=metric, backend=backend), map(np.stack, zip(*expected, strict=True))
        )
        matrices = np.stack([ak.pairwise_distances(*pair, metric=metric, backend="numpy") for pair in pairs])
        found = ak.pairwise_distances(clouds, asked, metric=metric, backend=backend)
        np.testing.assert_allclose(found, matrices, rtol=1e-5, atol=1e-5 * (metric == "cosine"), strict=True)


def test_small_clouds_on_a_card_take_one_launch_and_stay_there(emulator):
    clouds = normal(3000, 3).reshape(100, 30, 3)
    on_card = emulator.asarray(clouds)
    emulator.reset_counts()
    found = ak.search(on_card, None, 4, backend="cupy")
    assert emulator.launches["nearest_in_groups"] == 1 and emulator.launches.total() <= 2
    assert emulator.bytes_downloaded < 100 and not emulator.is_busy
    assert_same([each.get() for each in found], ak.search(clouds, None, 4, backend="numpy"))
    assert_same([ak.pairwise_distances(on_card).get()], [ak.pairwise_distances(clouds, backend="numpy")])


@pytest.mark.parametrize("labels", [LABELS, SHUFFLED], ids=["sorted", "shuffled"])
@pytest.mark.parametrize("metric", ["euclidean", "hamming", "seuclidean"])
def test_labelled_rows_on_a_card(cupy, labels, metric, tune):
    tune(terms_per_group_search=20_000, terms_per_group_query=0)
    data = normal(len(labels), 4)
    keywords = {"metric": metric, "metric_params": {"V": [1, 2, 3, 4]} if metric == "seuclidean" else None}
    found = ak.search(cupy.asarray(data), None, 3, groups=cupy.asarray(labels), **keywords)
    assert_same([each.get() for each in found], one_by_one(data, None, 3, labels, **keywords))


def test_any_kind_of_labels_and_rows(tmp_path):
    data = normal(len(LABELS), 4)
    expected = one_by_one(data, data[:9], 3, SHUFFLED, SHUFFLED[:9])
    np.save(tmp_path / "rows.npy", data)
    pd = pytest.importorskip("pandas")  # scripts/check-gpu runs this file without it.
    wide = scipy.sparse.csr_array(np.pad(data, [(0, 0), (0, 200)]))
    for rows, labels in [
        (np.load(tmp_path / "rows.npy", mmap_mode="r"), SHUFFLED / 2),
        (pd.DataFrame(data), pd.Series(SHUFFLED.astype(str))),
        (scipy.sparse.csr_array(data), SHUFFLED.astype(str).tolist()),
        (data, SHUFFLED - 7),
        (data, SHUFFLED * 2**58),
        (wide, pd.Categorical(SHUFFLED)),
    ]:
        assert_same(ak.search(rows, rows[:9], 3, groups=labels, query_groups=labels[:9]), expected)
    assert_same(ak.search(data, data[0], 3, groups=SHUFFLED, query_groups=SHUFFLED[0]), expected.of(0))
    assert_same(ak.search(data, data[:0], 3, groups=SHUFFLED, query_groups=[]), expected.of(slice(0)))
    assert_same(ak.search(data, None, 3, groups=["all"] * len(data)), ak.search(data, None, 3))


ROWS, CLOUDS = normal(6, 2), normal(12, 2).reshape(3, 4, 2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ak.search(CLOUDS, ROWS, 1), r"data has shape \(3, 4, 2\) and queries has \(6, 2\)"),
        (lambda: ak.search(ROWS, CLOUDS, 1), "both must be"),
        (lambda: ak.pairwise_distances(CLOUDS, CLOUDS[:2]), "equally many clouds"),
        (lambda: ak.search(CLOUDS[None], None, 1), r"or 3-D .* shape \(1, 3, 4, 2\)"),
        (lambda: ak.search(CLOUDS, CLOUDS[..., :1], 1), "Unequal widths"),
        (lambda: ak.search(CLOUDS, None, 4), "k is 4, more than the 3 other rows of cloud 0"),
        (lambda: ak.search(np.where(CLOUDS[2, 1, 0] == CLOUDS, np.nan, CLOUDS), None, 1), "Row 1 of cloud 2 of data"),
        (lambda: ak.search(CLOUDS, None, 1, groups=[0, 1, 2]), "grouped by their first axis"),
        (lambda: ak.search(CLOUDS, None, 1, mask=np.ones(12, bool)), "takes no mask"),
        (lambda: ak.search(ROWS, None, 1, groups=list("aabbac")), "more than the 0 other rows of group 'c'"),
        (lambda: ak.search(ROWS, ROWS[:2], 1, groups=[0] * 6, query_groups=[0, 7]), "label 7, which no row has"),
        (lambda: ak.search(ROWS, ROWS[:1], 1, groups=[0] * 6, query_groups=["0"]), "both hold numbers"),
        (lambda: ak.search(ROWS, ROWS, 1, groups=[0] * 6), "query_groups with one for each query"),
        (lambda: ak.search(ROWS, None, 1, groups=np.ma.zeros(6)), "masked array"),
        (lambda: ak.search(ROWS, None, 1, groups=[0] * 5), "one label for each of the 6 rows"),
        (lambda: ak.search(ROWS, None, 1, groups=[0, 0, 0, np.nan, 1, 1]), "Row 3 of groups has no label"),
        (lambda: ak.search(ROWS, None, 1, groups=[1, 1, 1, "1", "1", "1"]), "only numbers or only text"),
        (lambda: ak.pairwise_distances(np.float32([[[3e38], [-3e38]]] * 2)), "too large for float32"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
