"""One workload, with every contender side by side.

In the heats, each peer's settings are timed on a share of the queries. In the final, we and the peers that came near
the fastest take equal turns on all of them. Taking turns lets a busy spell of the machine hit everybody alike.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from .judge import Judge
from .worker import ContenderError, Order, Turn, Workers
from .workloads import Arrays, Contender, Score, Workload

Phase = Literal["search", "with_build"]

_NEAR_THE_FASTEST = 1.2
# A finalist whose call would outlast the first of these stays on a share, which takes about the second.
_LONGEST_CALL_SECONDS = 3
_CUT_CALL_SECONDS = 1.5


@dataclass(frozen=True)
class Result:
    """A contender's best seconds in each phase."""

    name: str
    library: str
    ours: bool
    search: float  # any call
    with_build: float  # a new index and its first call
    turns: int
    share: float  # of the queries. If it is below 1, the seconds are scaled up from it.
    wrong: float
    recall: float | None
    held_bytes: int


@dataclass(frozen=True)
class Comparison:
    results: list[Result]
    failures: list[str]  # of peers
    left_out: list[str]  # the peers that were not timed
    shape: tuple[int, ...]  # of the data
    queries: int  # in one call
    input_bytes: int
    reference_seconds: float  # for one call, scaled up from its sample


def compare(
    workload: Workload,
    workers: Workers,
    phases: Sequence[Phase] = ("search",),
    announce: Callable[[str], None] = lambda step: None,
) -> Comparison:
    """Raises if we fail or answer wrongly. A peer reaches the final if it is near the fastest in any of `phases`."""
    arrays = workload.make(workload.problem)
    announce("Running the reference")
    judge = Judge(workload.task, workload.problem, arrays)
    with TemporaryDirectory() as folder:
        race = _Race(workload, arrays, judge, workers, Path(folder), announce)
        race.run_heats()
        race.run_final(phases)
    data = arrays["data"]
    sizes = data.shape, workload.problem.batch or arrays["queries"].shape[0], data.size * data.dtype.itemsize
    return Comparison(race.results(), race.failures, race.left_out, *sizes, judge.reference_seconds)


class _Race:
    def __init__(
        self,
        workload: Workload,
        arrays: Arrays,
        judge: Judge,
        workers: Workers,
        folder: Path,
        announce: Callable[[str], None],
    ) -> None:
        self._workload = workload
        self._judge = judge
        self._workers = workers
        self._announce = announce
        self._total = arrays["queries"].shape[0]
        self._file = _saved(arrays, folder / "arrays")
        self._small_arrays = workload.make(workload.problem.shrunk())  # kept, since they may own temporary files
        self._small_file = _saved(self._small_arrays, folder / "small")
        entrants = workload.task.contenders(workload.problem)
        self._turns: dict[Contender, list[Turn]] = {each: [] for each in entrants if find_spec(each.module)}
        self._warm: set[Contender] = set()
        self.failures: list[str] = []
        self.left_out: list[str] = []

    def run_heats(self) -> None:
        problem = self._workload.problem
        for contender in list(self._turns):
            if contender.name in self._workload.left_out or self._is_hopeless(contender.family):
                self.left_out.append(contender.name)
                del self._turns[contender]
            elif contender.queries_per_core is None:
                self._take_turn(contender, self._total)
            else:
                self._take_turn(contender, problem.batch or problem.threads * contender.queries_per_core)

    def run_final(self, phases: Sequence[Phase]) -> None:
        shares = {each: self._final_share(each) for each in self._turns if self._is_finalist(each, phases)}
        for contender, queries in shares.items():
            if self._turns[contender][0].queries != queries:  # Only a heat on the final's queries counts as a turn.
                self._turns[contender] = []
        for turn in range(self._workload.turns):
            for contender, queries in shares.items():
                if contender in self._turns and len(self._turns[contender]) <= turn:
                    self._take_turn(contender, queries)

    def results(self) -> list[Result]:
        results = []
        for contender, turns in self._turns.items():
            fastest = min(turns, key=lambda turn: min(turn.call_seconds))
            answer = fastest.answers[int(np.argmin(fastest.call_seconds))]
            score = Score(0.0) if contender.ours else self._judge.score(answer)
            who = contender.name, contender.library, contender.ours
            seconds = self._seconds(contender, "search"), self._seconds(contender, "with_build")
            share = turns[-1].queries / self._total
            results.append(Result(*who, *seconds, len(turns), share, *score, turns[-1].held_bytes))
        return results

    def _take_turn(self, contender: Contender, queries: int) -> None:
        self._announce(f"Timing {contender.name}")
        workload = self._workload
        repeats = not workload.task.changes_the_index
        order = Order(
            contender, workload.problem, self._file, self._judge.judged, queries, repeats, workload.shortest_seconds
        )
        try:
            if contender not in self._warm:
                self._warm_up(order)
            turn = self._workers.take_turn(order)
        except ContenderError as error:
            if contender.ours:
                raise
            self.failures.append(str(error))
            del self._turns[contender]
            return
        if contender.ours:
            for answer in turn.answers:
                self._judge.accept_ours(answer)
        self._turns[contender].append(turn)

    def _warm_up(self, order: Order) -> None:
        """Solve a small problem, so that no time is counted for importing the library or compiling its code."""
        self._warm.add(order.contender)
        small = order.problem.shrunk()
        self._workers.take_turn(
            replace(order, problem=small, arrays_file=self._small_file, queries=self._total, repeats=False)
        )

    def _seconds(self, contender: Contender, phase: Phase) -> float:
        turns = self._turns[contender]
        if phase == "search":
            return min(min(turn.call_seconds) for turn in turns)
        return min(turn.call_seconds[0] + turn.build_seconds for turn in turns)

    def _is_hopeless(self, family: str) -> bool:
        seconds = {
            peer: self._seconds(peer, "search") for peer, turns in self._turns.items() if turns and not peer.ours
        }
        kin = [seconds[peer] for peer in seconds if family and peer.family == family]
        return bool(kin) and min(kin) > self._workload.hopeless * min(seconds.values())

    def _is_finalist(self, contender: Contender, phases: Sequence[Phase]) -> bool:
        """We are. Of the peers, so is each library's best setting, if no other library's is much faster."""
        if contender.ours:
            return True
        for phase in phases:
            seconds = {peer: self._seconds(peer, phase) for peer in self._turns if not peer.ours}
            best_of_library = min(seconds[peer] for peer in seconds if peer.library == contender.library)
            if seconds[contender] <= min(best_of_library, _NEAR_THE_FASTEST * min(seconds.values())):
                return True
        return False

    def _final_share(self, contender: Contender) -> int:
        seconds = self._seconds(contender, "search")
        if contender.queries_per_core is None or seconds <= _LONGEST_CALL_SECONDS:
            return self._total
        return max(self._turns[contender][0].queries, int(self._total * _CUT_CALL_SECONDS / seconds))


def _saved(arrays: Arrays, path: Path) -> Path:
    with path.open("wb") as file:
        pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)
    return path
