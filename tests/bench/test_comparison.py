import os
import pickle
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from accel_knn.bench.comparison import Comparison
from accel_knn.bench.contenders import REFERENCE_SEARCH, indices_alone
from accel_knn.bench.judge import WrongAnswerError, score_neighbors
from accel_knn.bench.searches import standings
from accel_knn.bench.worker import ContenderError, Order, Turn, Workers
from accel_knn.bench.workloads import Contender, Problem, TimedTask, Workload, standard_normal
from accel_knn.runtime.cores import usable_cores

PROBLEM = Problem(50, 3, 400 * usable_cores(), k=2)


def among(*contenders, **fields):
    task = TimedTask(lambda problem: contenders, REFERENCE_SEARCH, score_neighbors)
    return Workload(task, PROBLEM, standard_normal, **fields)


def peer(library, build=REFERENCE_SEARCH.build, setting="", family=""):
    return Contender(library, "numpy", build, indices_alone, setting, queries_per_core=4, family=family)


class ScriptedWorkers:
    """Gives right answers, in the seconds (to build, to search) that are set for each contender."""

    def __init__(self, seconds):
        self.seconds = seconds

    def take_turn(self, order):
        queries = min(order.queries, order.problem.queries)
        found = REFERENCE_SEARCH.build(order.problem, standard_normal(order.problem))(
            order.judged[order.judged < queries]
        )
        build, search = self.seconds[order.contender.name]
        return Turn(build, [search], [order.contender.read(found)], queries, 0)


SECONDS = {"accel_knn": (0, 1), "tree, a": (9, 2), "tree, b": (9, 2.1), "close": (9, 2.2), "scan": (0, 2.9)}
PEERS = [peer("tree", setting="a"), peer("tree", setting="b"), peer("close"), peer("scan")]


@pytest.mark.parametrize(("phase", "finalists"), [("search", [0, 1, 3]), ("with_build", [0, 4])])
def test_the_fastest_peers_take_as_many_whole_turns_as_we_do(phase, finalists):
    results = Comparison(among(REFERENCE_SEARCH, *PEERS, turns=3), ScriptedWorkers(SECONDS), [phase]).results
    assert [(result.turns, result.share) for result in results] == [
        (3, 1) if place in finalists else (1, 0.01) for place in range(5)
    ]


def test_a_very_slow_finalist_stays_on_a_share():
    _, slow = Comparison(among(REFERENCE_SEARCH, peer("scan")), ScriptedWorkers(SECONDS | {"scan": (0, 30)})).results
    assert (slow.turns, slow.share) == (2, 0.05)


@pytest.mark.parametrize(("seconds", "left_out"), [(57, ["close"]), (59, ["tree, b", "close"])])
def test_a_hopeless_peer_keeps_its_family_out(seconds, left_out):
    trees = [peer("tree", setting=setting, family="trees") for setting in "ab"]
    workload = among(REFERENCE_SEARCH, peer("scan"), *trees, peer("close"), left_out=frozenset(["close"]))
    comparison = Comparison(workload, ScriptedWorkers(SECONDS | {"tree, a": (0, seconds)}))
    assert comparison.left_out == left_out
    assert len(comparison.results) == 5 - len(left_out)


def test_the_command_shows_a_prepared_search_and_the_whole_cost_of_a_single_one():
    ours = [replace(REFERENCE_SEARCH, setting=setting) for setting in ("numba", "numba, once")]
    seconds = SECONDS | {"accel_knn, numba": (8, 1), "accel_knn, numba, once": (0, 1.5), "scan": (0, 50)}
    comparison = Comparison(among(*ours, *PEERS), ScriptedWorkers(seconds | {"tree, b": (3, 2.1)}))
    lines, left_out = standings(comparison, hopeless=20)
    assert [(line["name"], line["search_seconds"], line["with_build_seconds"]) for line in lines] == [
        ("accel_knn numba", 1, 1.5),
        ("tree, a", 2, 5.1),
        ("close", 2.2, 11.2),
    ]
    assert left_out == ["scan"]


def raising(problem, arrays):
    raise ValueError("too wide")


def crashing(problem, arrays):
    os._exit(3)


def hanging(problem, arrays):
    time.sleep(600)


def wrong_on_a_later_call(problem, arrays):
    search = REFERENCE_SEARCH.build(problem, arrays)
    shifts = iter(range(99))
    return lambda chosen: (found := search(chosen))._replace(indices=found.indices + next(shifts))


@pytest.fixture(scope="module")
def workers():
    with closing(Workers()) as workers:
        yield workers


def test_a_peer_that_fails_is_reported_and_the_others_go_on(workers):
    peers = [peer("one", raising), peer("two", crashing), peer("three")]
    comparison = Comparison(among(REFERENCE_SEARCH, *peers, turns=1), workers)
    assert comparison.failures == ["one raised ValueError: too wide", "two stopped with status 3"]
    assert [(result.library, result.wrong) for result in comparison.results] == [("accel_knn", 0), ("three", 0)]


def test_our_timed_answers_are_the_judged_ones(workers):
    with pytest.raises(WrongAnswerError):
        Comparison(among(replace(REFERENCE_SEARCH, build=wrong_on_a_later_call), shortest_seconds=1), workers)


def on_one_thread(problem, arrays):
    assert os.environ["OMP_NUM_THREADS"] == "1" and problem.threads == 1
    return REFERENCE_SEARCH.build(problem, arrays)


def test_the_number_of_threads_reaches_a_peer_s_process():
    workload = replace(among(REFERENCE_SEARCH, peer("one", on_one_thread), turns=1), problem=replace(PROBLEM, jobs=1))
    with closing(Workers()) as workers:
        assert Comparison(workload, workers).failures == []


def test_a_turn_that_never_ends_is_stopped(tmp_path):
    (tmp_path / "arrays").write_bytes(pickle.dumps(standard_normal(PROBLEM)))
    order = Order(peer("stuck", hanging), PROBLEM, tmp_path / "arrays", np.arange(1), 1, 1, 0)
    with closing(Workers(0.5)) as workers, pytest.raises(ContenderError, match="stuck ran out of time"):
        workers.take_turn(order)
