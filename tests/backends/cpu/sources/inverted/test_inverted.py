"""Attacks the inverted index's bounds alone, and checks that a search really skips what they allow it to."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.codegen.compiler import inlined
from accel_knn.backends.cpu.kernels.sparse_exact import SparseSpace
from accel_knn.backends.cpu.sources.inverted import bounds
from accel_knn.backends.cpu.sources.inverted.build import invert, terms_of
from accel_knn.backends.cpu.sources.inverted.kernel import Stage, could_enter
from accel_knn.inputs.sparse_rows import SparseRows
from accel_knn.metrics import metric_named
from accel_knn.metrics.sparse import sparse_operand
from accel_knn.runtime.job import Job
from tests.thresholds import tuning

from .....helpers import assert_same
from .....sparse_data import BOUNDED_METRICS, SET_METRICS, TINY_SPARSE_PIECES, data_and_queries, documents
from ...calling import from_python

# Each makes 24 rows of 40 columns hard for the bounds in its own way.
HARDENINGS = {
    "plain": lambda x, random: x,
    "equal rows": lambda x, random: x[np.arange(len(x)) % 3],
    "nearly equal rows": lambda x, random: x[np.arange(len(x)) % 2] * (1 + 2.0**-51 * random.integers(-4, 5, x.shape)),
    "parallel rows": lambda x, random: x[:1] * random.random((len(x), 1)),
    "one huge column": lambda x, random: x + (np.arange(x.shape[1]) == 3) * 1.7e9,
    "cancelling products": lambda x, random: np.sign(x) * 1e8 + x,
    "a scale for each row": lambda x, random: x * 10.0 ** random.integers(-200, 148, (len(x), 1)),
    "a scale for each value": lambda x, random: x * 10.0 ** random.integers(-200, 148, x.shape),
    "squares that underflow": lambda x, random: x * 1e-161,
    "subnormal": lambda x, random: np.sign(x) * random.integers(1, 9, x.shape) * 5e-324,
    "huge": lambda x, random: np.sign(x) * 1e150,
}


def hard_rows(seed, hardening, metric):
    random = np.random.default_rng(seed)
    present = random.random((24, 40)) < np.geomspace(1, 0.02, 40)
    values = random.standard_normal((24, 40))
    rows = HARDENINGS[hardening](present * (values if seed % 2 else abs(values)), random)
    rows[0, 0] += 2e-150 * (abs(rows).max() < 1e-150)  # With no larger difference, a search refuses them.
    return sparse.csr_array(rows != 0 if metric in SET_METRICS else rows)


def misses(matrix, name):
    """How many (pair, stage) tests fail although the bound is the pair's own distance, which is the tightest case."""
    metric = metric_named(name)
    kind = int(metric.overlap)
    space = SparseSpace.of(sparse_operand(SparseRows.from_scipy(matrix, "rows"), metric), metric, isa.current(), Job(1))
    points = space.points(slice(None))
    index = invert(points, kind, 0)
    terms = terms_of(points, index)
    distances = space.distances(space, np.arange(len(points))[:, None], np.arange(len(points)))
    allowance = from_python(bounds.rounding_allowance)(index.most_values + terms.most_values)
    count = 0
    for query in range(4):
        own = slice(terms.starts[query], terms.starts[query + 1])
        lists, values, peaks = terms.lists[own], terms.values[own], terms.peaks[own]
        most_overlap, _ = from_python(bounds.bound_overlap)(kind, values, peaks)
        lengths = np.diff(index.starts)[lists]
        for tier, cutoff in [*enumerate(index.cutoffs), (0, np.inf)]:
            short = np.count_nonzero(lengths <= cutoff)
            overlaps = np.zeros(len(points))
            for number, value in zip(lists[:short], values[:short], strict=True):
                for entry in range(index.starts[number], index.starts[number + 1]):
                    overlaps[index.rows[entry]] += from_python(bounds.overlap_term)(kind, value, index.values[entry])
            stage = Stage(
                query, most_overlap, tier, *from_python(bounds.bound_overlap)(kind, values[short:], peaks[short:])
            )
            for row, distance in enumerate(distances[query]):
                line = from_python(bounds.threshold)(kind, distance, terms.sizes[query], most_overlap, allowance)
                count += not from_python(could_enter)(
                    overlaps[row], index.partial_norms[tier, row], index.sizes[row], stage, *line
                )
    return count


@pytest.mark.parametrize("metric", BOUNDED_METRICS)
@settings(max_examples=max(22, settings().max_examples // 3))
@given(seed=st.integers(0, 2**32), hardening=st.sampled_from(sorted(HARDENINGS)))
def test_no_bound_rules_out_a_row_at_its_own_distance(metric, seed, hardening):
    assert misses(hard_rows(seed, hardening, metric), metric) == 0


@pytest.mark.parametrize("metric", BOUNDED_METRICS)
def test_the_attack_finds_a_bound_without_its_allowance(metric, monkeypatch):
    monkeypatch.setattr(bounds, "rounding_allowance", inlined(lambda values: 0.0))
    assert any(misses(hard_rows(seed, "plain", metric), metric) for seed in range(5))


@given(
    seed=st.integers(0, 2**32),
    metric=st.sampled_from(BOUNDED_METRICS),
    hardening=st.sampled_from(sorted(HARDENINGS)),
    k=st.integers(1, 23),
    price=st.sampled_from([0, 0.01, 1e9]),
)
def test_hard_rows_get_the_references_answer_whether_lists_are_skipped_or_not(seed, metric, hardening, k, price):
    rows = hard_rows(seed, hardening, metric)
    with pytest.MonkeyPatch.context() as patch:
        changes = {"dense_max_columns_per_value": 0, "list_entries_per_merged_value": price}
        for name, value in (TINY_SPARSE_PIECES | changes | {"rows_per_inverted_index": 8 + seed % 20}).items():
            patch.setattr(tuning, name, value)
        found = ak.search(rows, None, k, metric=metric, backend="numba")
    assert_same(found, ak.search(rows.toarray(), None, k, metric=metric, backend="numpy"))


@pytest.mark.parametrize("metric", BOUNDED_METRICS)
def test_few_rows_are_measured(metric):
    data, queries = data_and_queries(6000, 20_000, 30, metric, values=12)
    explanation = ak.Index(data, metric=metric, backend="numba").explain(queries[np.diff(queries.indptr) > 3], 5)
    assert explanation.methods == {"inverted index": 1}
    assert explanation.exact_per_query < 400


def test_long_lists_are_not_read():
    """Once the longest lists are spoilt, reading them would lose every neighbour."""
    groups = sparse.csr_array((np.full(4000, 3.0), np.arange(4000) // 20 + 4, np.arange(4001)), (4000, 900))
    frequent = np.zeros((4000, 900))
    frequent[:, :4] = np.random.default_rng(0).random((4000, 4))
    rows = groups + sparse.csr_array(frequent)
    index = ak.Index(rows, metric="cosine", backend="numba")
    expected = ak.search(rows, rows[:9], 5, metric="cosine", backend="numpy")
    ((_, block),) = index._snapshot.corpus.prepared["numba"]
    (inverted,) = block.planner.sources[0].indexes
    inverted.values[: inverted.starts[4]] = np.nan
    assert_same(index.search(rows[:9], 5), expected)


@pytest.mark.parametrize("metric", ["inner_product", "jaccard"])
def test_rows_that_share_no_column_tie_and_only_the_first_are_measured(metric):
    data = sparse.eye_array(5000, 6000, format="csr")
    index = ak.Index(data, metric=metric, backend="numba")
    assert index.search(data[[4000]], 4).indices.tolist() == [[4000, 0, 1, 2]]
    assert index.explain(data[[4000]], 4).exact_per_query < 100


def test_rows_that_share_no_column_wait_until_every_index_has_given_the_others(tune):
    tune(rows_per_inverted_index=500)
    data = sparse.csr_array((np.ones(5000), np.arange(5000) // 5, np.arange(5001)), (5000, 6000))
    assert ak.Index(data, metric="cosine", backend="numba").explain(data[[4999]], 4).exact_per_query == 5


@pytest.mark.parametrize(("columns", "inverted"), [(40, False), (4000, True)])
def test_narrow_rows_go_to_the_dense_kernels(columns, inverted):
    rows = documents(300, columns, "euclidean")
    index = ak.Index(rows, backend="numba")
    assert ("inverted index" in index.explain(rows[:3], 4).methods) == inverted
    assert_same(index.search(rows[:3], 4), ak.search(rows.toarray(), rows[:3].toarray(), 4, backend="numpy"))
