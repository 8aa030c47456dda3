"""A metric that nobody wrote a kernel for runs on the card from its declaration, or is refused by name."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.metrics import METRICS, Metric

from ...helpers import assert_same, normal


class Lopsided(Metric):
    """Its second sum reads the first, its terms are not 0 for zeros, and it can be negative."""

    can_be_negative = True

    def total(self, pairs):
        widest = pairs.largest(lambda q, x: abs(q) + abs(x))
        terms = pairs.sum(lambda q, x, scale: np.where((q < x) & ~(x > 1), (q - x) / scale, 0.125), widest + 1)
        return terms / pairs.width - 0.05


class Hyperbolic(Metric):
    def total(self, pairs):
        return pairs.sum(lambda q, x: np.cosh(q - x))


@pytest.mark.parametrize("columns", [3, 37, 4100])
def test_a_new_metric_has_the_references_bits(cupy, monkeypatch, columns):
    monkeypatch.setitem(METRICS, "lopsided", Lopsided("lopsided"))
    data, queries = normal(40, columns), normal(3, columns)
    on_card, reference = (ak.Index(data, metric="lopsided", backend=name) for name in ("cupy", "numpy"))
    for filters in ({}, {"candidates": np.arange(30).reshape(3, 10)}):
        assert_same(on_card.search(queries, 5, **filters), reference.search(queries, 5, **filters))


def test_a_formula_with_no_translation_is_refused_or_goes_to_the_host(emulator, monkeypatch):
    monkeypatch.setitem(METRICS, "hyperbolic", Hyperbolic("hyperbolic"))
    data = normal(40, 5)
    with pytest.raises(ValueError, match=r"'cupy' lacks the metric 'hyperbolic', whose formula uses np\.cosh"):
        ak.search(data, None, 2, metric="hyperbolic", backend="cupy")
    monkeypatch.setattr(ak.backends.PROVIDERS["numba"], "refusal", lambda request: "lacks it too")
    found = ak.search(emulator.asarray(data), None, 2, metric="hyperbolic")
    assert_same([part.get() for part in found], ak.search(data, None, 2, metric="hyperbolic", backend="numpy"))
