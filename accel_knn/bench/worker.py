"""A contender in a process of its own, so that no library's threads or memory disturb another's."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from .contenders import Contender, contenders_for, fair_environment
from .workloads import Problem

_WARM_UP_ROWS = 1024
_SECONDS_TO_SETTLE = 0.25  # OpenMP and TBB threads spin for a while after their work


class Worker:
    """`take_up` builds the contender's index and runs it once. Then each `run` repeats the timed work."""

    def __init__(self, contender: Contender, avx2_only: bool) -> None:
        self.contender = contender
        command = [sys.executable, "-m", __name__]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=fair_environment(avx2_only)
        )

    def take_up(self, problem: Problem, folder: Path) -> None:
        pid = self._ask((self.contender.name, problem, folder))  # on Windows, our child only launches Python
        self.peak_bytes = self._peak_growth_during("prepare", psutil.Process(pid))
        self.answer = self._ask("answer")

    def run(self) -> float:
        """The seconds of one call."""
        return self._ask("run")

    @staticmethod
    def settle() -> None:
        time.sleep(_SECONDS_TO_SETTLE)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _peak_growth_during(self, command: str, process: psutil.Process) -> int:
        before = peak = process.memory_info().rss
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(self._ask, command)
            while not reply.done():
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.001)
        reply.result()
        return peak - before

    def _ask(self, message: object) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise ChildProcessError(f"{self.contender.name} stopped with status {self._process.wait()}.") from None


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies

    def reply(message: object) -> Any:
        pickle.dump(message, replies)
        replies.flush()
        return pickle.load(sys.stdin.buffer)

    order = pickle.load(sys.stdin.buffer)
    while True:
        order = _serve_problem(reply, *order)


def _serve_problem(reply: Callable[[object], Any], name: str, problem: Problem, folder: Path) -> Any:
    """Returns the order for the next."""
    contender = next(contender for contender in contenders_for(problem) if contender.name == name)
    arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    # A small job first, so that loading code does not count as the job's memory.
    contender.prepare(problem, {name: array[: max(_WARM_UP_ROWS, problem.k + 1)] for name, array in arrays.items()})()
    reply(os.getpid())
    run = contender.prepare(problem, arrays)
    answer = run()
    reply(None)
    order = reply(answer)
    while order == "run":
        start = time.perf_counter()
        run()
        order = reply((time.perf_counter() - start) / problem.calls)
    return order


if __name__ == "__main__":
    _serve()
