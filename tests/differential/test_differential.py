"""Every metric meets every source and screen that it can reach, under the default tuning."""

import pytest

from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.screens.base import Screen
from accel_knn.backends.cpu.sources.base import Source
from accel_knn.metrics import METRICS as BY_NAME

from .shapes import METRICS, SHAPES, plain_metric, reachable, suits
from .trial import try_shape


@pytest.mark.parametrize("case", METRICS)
def test_a_metric_has_the_references_answer_on_every_path_that_it_can_reach(case):
    tried = {method for name, shape in SHAPES.items() if suits(case, shape) for method in try_shape(case, name, 0)}
    assert reachable(case) - tried == set()


def subclasses(kind):
    return [each for child in kind.__subclasses__() for each in (child, *subclasses(child))]


def test_no_metric_source_or_screen_is_left_out(monkeypatch):
    monkeypatch.setattr(isa, "current", lambda: isa.X86[-1])
    ours = [each for each in (*subclasses(Source), *subclasses(Screen)) if each.__module__.startswith("accel_knn")]
    known = {each.name for each in ours if hasattr(each, "name")} - {
        "scan",
        "prefiltered scan",
    }  # They show as screens.
    assert known <= set().union(*map(reachable, METRICS))
    assert set(BY_NAME.values()) <= set(map(plain_metric, METRICS))
