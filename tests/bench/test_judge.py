from dataclasses import replace

import numpy as np
import pytest

from accel_knn.bench.contenders import our_contender
from accel_knn.bench.judge import Judge
from accel_knn.bench.workloads import Problem, distance_matrix, standard_normal

OURS = our_contender("numba")
PEER = replace(OURS, name="peer", module="peer")


@pytest.mark.parametrize("task", ["search", "build", "classify", "matrix", "top_k"])
def test_a_wrong_answer_is_counted_for_a_peer_and_fatal_for_us(task):
    problem = Problem(task, 200, 6, 20, k=3)
    arrays = distance_matrix(problem) if task == "top_k" else standard_normal(problem) | {"labels": np.arange(200) % 90}
    judge, answer = Judge(problem, arrays), OURS.prepare(problem, arrays)()
    assert judge.wrong_share(OURS, answer) == 0
    spoiled = answer[0].indices if isinstance(answer, list) else answer
    spoiled[7] = spoiled[8]
    assert judge.wrong_share(PEER, answer) == pytest.approx(1 / 20)
    with pytest.raises(AssertionError):
        judge.wrong_share(OURS, answer)


def test_a_peer_may_break_ties_otherwise():
    judge = Judge(Problem("search", 5, 2, 1, k=2), {"data": np.ones((5, 2)), "queries": np.zeros((1, 2))})
    assert judge.wrong_share(PEER, [(np.zeros((1, 2)), np.array([[4, 3]]))]) == 0
