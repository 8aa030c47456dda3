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
from .workloads import Contender, Score, Workload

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


class Comparison:
    """Making one runs it, and raises if we fail or answer wrongly. A finalist is fast in one of `phases`."""

    def __init__(
        self,
        workload: Workload,
        workers: Workers,
        phases: Sequence[Phase] = ("search",),
        announce: Callable[[str], None] = lambda step: None,
    ) -> None:
        self._workload, self._workers, self._announce = workload, workers, announce
        arrays, small_arrays = workload.make(workload.problem), workload.make(workload.problem.shrunk())
        data, self._total = arrays["data"], arrays["queries"].shape[0]
        self.shape, self.input_bytes = data.shape, data.size * data.dtype.itemsize
        self.queries = workload.problem.batch or self._total  # in one call
        self.failures: list[str] = []  # of peers
        self.left_out: list[str] = []  # the peers that were not timed
        entrants = workload.task.contenders(workload.problem)
        self._turns: dict[Contender, list[Turn]] = {each: [] for each in entrants if find_spec(each.module)}
        announce("Running the reference")
        self._judge = Judge(workload.task, workload.problem, arrays)
        self.reference_seconds = self._judge.reference_seconds  # for one call, scaled up from its sample
        with TemporaryDirectory() as folder:
            self._file, self._small_file = Path(folder, "arrays"), Path(folder, "small")
            for path, content in (self._file, arrays), (self._small_file, small_arrays):
                with path.open("wb") as file:
                    pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
            self._run_heats()
            self._run_final(phases)
        self.results = [self._result(contender, turns) for contender, turns in self._turns.items()]
        del self._judge  # and with it the arrays

    def _run_heats(self) -> None:
        problem = self._workload.problem
        for contender in list(self._turns):
            if contender.name in self._workload.left_out or self._is_hopeless(contender.family):
                self.left_out.append(contender.name)
                del self._turns[contender]
            else:
                share = contender.queries_per_core and (problem.batch or problem.threads * contender.queries_per_core)
                self._take_turn(contender, share or self._total, is_heat=True)

    def _run_final(self, phases: Sequence[Phase]) -> None:
        shares = {each: self._final_share(each) for each in self._turns if self._is_finalist(each, phases)}
        for contender, queries in shares.items():
            if self._turns[contender][0].queries != queries:  # Only a heat on the final's queries counts as a turn.
                self._turns[contender] = []
        for turn in range(self._workload.turns):
            for contender, queries in shares.items():
                if contender in self._turns and len(self._turns[contender]) <= turn:
                    self._take_turn(contender, queries)

    def _result(self, contender: Contender, turns: list[Turn]) -> Result:
        fastest = min(turns, key=lambda turn: min(turn.call_seconds))
        answer = fastest.answers[int(np.argmin(fastest.call_seconds))]
        score = Score(0.0) if contender.ours else self._judge.score(answer)
        who = contender.name, contender.library, contender.ours
        seconds = self._seconds(contender, "search"), self._seconds(contender, "with_build")
        return Result(*who, *seconds, len(turns), turns[-1].queries / self._total, *score, turns[-1].held_bytes)

    def _take_turn(self, contender: Contender, queries: int, is_heat: bool = False) -> None:
        self._announce(f"Timing {contender.name}")
        workload = self._workload
        repeats = not workload.task.changes_the_index
        order = Order(
            contender, workload.problem, self._file, self._judge.judged, queries, repeats, workload.shortest_seconds
        )
        try:
            if is_heat:  # A small problem first, so that no time is counted for importing or compiling.
                small = replace(order, problem=workload.problem.shrunk(), arrays_file=self._small_file)
                self._workers.take_turn(replace(small, queries=self._total, repeats=False))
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

    def _seconds(self, contender: Contender, phase: Phase) -> float:
        turns = self._turns[contender]
        if phase == "search":
            return min(min(turn.call_seconds) for turn in turns)
        return min(turn.call_seconds[0] + turn.build_seconds for turn in turns)

    def _peers_seconds(self, phase: Phase) -> dict[Contender, float]:
        return {peer: self._seconds(peer, phase) for peer, turns in self._turns.items() if turns and not peer.ours}

    def _is_hopeless(self, family: str) -> bool:
        seconds = self._peers_seconds("search")
        kin = [seconds[peer] for peer in seconds if family and peer.family == family]
        return bool(kin) and min(kin) > self._workload.hopeless * min(seconds.values())

    def _is_finalist(self, contender: Contender, phases: Sequence[Phase]) -> bool:
        """We are. Of the peers, so is each library's best setting, if no other library's is much faster."""
        if contender.ours:
            return True
        for phase in phases:
            seconds = self._peers_seconds(phase)
            best_of_library = min(seconds[peer] for peer in seconds if peer.library == contender.library)
            if seconds[contender] <= min(best_of_library, _NEAR_THE_FASTEST * min(seconds.values())):
                return True
        return False

    def _final_share(self, contender: Contender) -> int:
        seconds = self._seconds(contender, "search")
        if contender.queries_per_core is None or seconds <= _LONGEST_CALL_SECONDS:
            return self._total
        return max(self._turns[contender][0].queries, int(self._total * _CUT_CALL_SECONDS / seconds))
