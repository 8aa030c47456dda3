from dataclasses import replace

import numpy as np
import pytest

from accel_knn.bench.contenders import REFERENCE_SEARCH
from accel_knn.bench.judge import Judge, WrongAnswerError
from accel_knn.bench.searches import ON_EVERY_BACKEND
from accel_knn.bench.workloads import Problem, standard_normal

PROBLEM = Problem(200, 6, 100, k=4)


def judge_and_answer(problem=PROBLEM, arrays=None):
    arrays = arrays or standard_normal(problem)
    return Judge(ON_EVERY_BACKEND, problem, arrays), REFERENCE_SEARCH.read(
        REFERENCE_SEARCH.build(problem, arrays)(slice(None))
    )


def test_one_wrong_bit_of_ours_is_fatal():
    judge, (rows, distances) = judge_and_answer()
    distances[-1, 2] = np.nextafter(distances[-1, 2], 9)
    with pytest.raises(WrongAnswerError, match="reference"):
        judge.accept_ours((rows, distances))


def test_a_later_call_is_judged_too_and_beyond_the_reference_s_sample():
    judge, (rows, distances) = judge_and_answer()
    judge.accept_ours((rows.copy(), distances))
    rows[2] = rows[2, ::-1]
    with pytest.raises(WrongAnswerError, match="Two of our answers"):
        judge.accept_ours((rows, distances))


@pytest.mark.parametrize("spoil", [lambda rows: -1, lambda rows: rows[0], lambda rows: np.setdiff1d(range(5), rows)[0]])
def test_a_peer_s_padding_repeat_or_farther_row_is_counted(spoil):
    judge, ours = judge_and_answer()
    judge.accept_ours(ours)
    rows = ours[0][:20].copy()  # as from a peer that was timed on a share
    assert judge.score((rows[:, ::-1],)) == (0, 1)
    rows[7, -1] = spoil(rows[7])
    assert judge.score((rows,)) == pytest.approx((1 / 20, 79 / 80))


def test_a_peer_may_break_ties_otherwise_but_not_drop_a_nearer_row():
    arrays = {"data": np.array([[0.0], [1], [1], [1]]), "queries": np.zeros((1, 1))}
    judge, ours = judge_and_answer(Problem(4, 1, 1, k=2), arrays)
    judge.accept_ours(ours)
    assert judge.score((np.array([[3, 0]]),)) == (0, 1)
    assert judge.score((np.array([[3, 2]]),)) == (1, 0.5)


def test_a_peer_that_finds_a_nearer_row_exposes_us():
    judge, (rows, distances) = judge_and_answer(replace(PROBLEM, k=1))
    ours = rows.copy(), distances.copy()
    ours[0][2] += 1
    ours[1][2] += 1
    judge.accept_ours(ours)
    with pytest.raises(WrongAnswerError, match="nearer row"):
        judge.score((rows,))
