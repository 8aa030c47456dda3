"""Times one contender's turn in its library's own process, so that no library's threads disturb another's."""

import ctypes
import gc
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from ..runtime.memory import spans
from .workloads import Answer, Arrays, Contender, Problem, Run

_MAX_CALLS = 20
_IDLE_CHECK_SECONDS = 0.02
_MAX_IDLE_CHECKS = 25


class ContenderError(ChildProcessError):
    """A contender raised, crashed or ran out of time."""


@dataclass(frozen=True)
class Order:
    contender: Contender
    problem: Problem
    arrays_file: Path
    judged: np.ndarray  # the queries whose answers are sent back, in ascending order
    queries: int  # how many of the first queries to start with
    repeats: bool  # whether a short call may be made again
    shortest_seconds: float  # A share of the queries grows, and a whole call is repeated, until this has passed.


@dataclass(frozen=True)
class Turn:
    """A new index and its calls. Their seconds are scaled up to all the queries, if only a share was timed."""

    build_seconds: float
    call_seconds: list[float]
    answers: list[Answer]  # of each call
    queries: int
    held_bytes: int  # the growth of the resident set, with the index alive and the results dropped


class Workers:
    """One process for each library. It serves every workload, since loading a library takes seconds."""

    def __init__(self, longest_turn_seconds: float | None = None) -> None:
        self._longest_turn_seconds = longest_turn_seconds
        self._processes: dict[str, subprocess.Popen] = {}

    def take_turn(self, order: Order) -> Turn:
        module = order.contender.module
        if module not in self._processes:
            self._processes[module] = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=fair_environment(order.problem.jobs and order.problem.threads),
            )
        process = self._processes[module]
        assert process.stdin and process.stdout
        timer = threading.Timer(self._longest_turn_seconds or threading.TIMEOUT_MAX, process.kill)
        timer.start()
        try:
            pickle.dump(order, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            self._processes.pop(module).communicate()
            reply = "ran out of time" if timer.finished.is_set() else f"stopped with status {process.returncode}"
        finally:
            timer.cancel()
        if isinstance(reply, str):
            raise ContenderError(f"{order.contender.name} {reply}")
        return reply

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.communicate()


def fair_environment(threads: int | None = None) -> dict[str, str]:
    """FAISS's OpenBLAS misreads newer CPUs, and runs several times slower, unless it is told their family."""
    from llvmlite.binding import get_host_cpu_features

    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    for feature, family in (("avx2", "Haswell"), ("avx512bw", "SkylakeX")):
        if get_host_cpu_features().get(feature):
            environment["OPENBLAS_CORETYPE"] = family
    if threads:
        environment |= {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
    # A worker must find the modules that define its contenders.
    return environment | {"PYTHONPATH": os.pathsep.join(str(Path(folder).resolve()) for folder in sys.path)}


def serve() -> None:
    """The worker's side: answers each order with a turn, or with the words for what went wrong."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the replies.
    orders = os.fdopen(os.dup(0), "rb")
    while orders.peek(1):
        order = pickle.load(orders)
        reply: Turn | str
        try:
            with order.arrays_file.open("rb") as file:
                reply = _take_turn(order, pickle.load(file))
        except Exception as error:
            reply = f"raised {traceback.format_exception_only(error)[0].strip()}"
        _wait_until_idle()
        pickle.dump(reply, replies)
        replies.flush()


def _take_turn(order: Order, arrays: Arrays) -> Turn:
    total = arrays["queries"].shape[0]
    resident_before = _resident_bytes()
    start = time.perf_counter()
    run = order.contender.build(order.problem, arrays)
    build_seconds = time.perf_counter() - start

    queries = min(order.queries, total)
    calls = [_timed_call(order, run, queries)]
    while queries < total and calls[0][0] < order.shortest_seconds:
        nearly_enough = 2 * calls[0][0] >= order.shortest_seconds
        queries = min(total, queries * (2 if nearly_enough else 4))
        calls = [_timed_call(order, run, queries)]
    while order.repeats and len(calls) < _MAX_CALLS and sum(call[0] for call in calls) < order.shortest_seconds:
        calls.append(_timed_call(order, run, queries))

    scale = (order.problem.batch or total) / queries
    call_seconds = [seconds * scale for seconds, _ in calls]
    answers = [answer for _, answer in calls]
    return Turn(build_seconds, call_seconds, answers, queries, _resident_bytes() - resident_before)


def _timed_call(order: Order, run: Run, queries: int) -> tuple[float, Answer]:
    batches = list(spans(queries, order.problem.batch or queries))
    start = time.perf_counter()
    results = [run(batch) for batch in batches]
    seconds = time.perf_counter() - start
    judged = order.judged[order.judged < queries]
    return seconds, tuple(part[judged] for part in joined([order.contender.read(result) for result in results]))


def joined(answers: list[Answer]) -> Answer:
    return answers[0] if len(answers) == 1 else tuple(map(np.concatenate, zip(*answers, strict=True)))


def _resident_bytes() -> int:
    gc.collect(1)
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc keeps freed memory, which a later index would then seem to get for nothing.
    return psutil.Process().memory_info().rss


def _wait_until_idle() -> None:
    """OpenMP's and TBB's threads spin for a while after their work, which would slow the next contender."""
    for _ in range(_MAX_IDLE_CHECKS):
        before = time.process_time()
        time.sleep(_IDLE_CHECK_SECONDS)
        if time.process_time() - before < _IDLE_CHECK_SECONDS / 10:
            return
