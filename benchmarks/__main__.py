"""Time us beside the peers, save each row's figures as it ends, and rewrite the tables of the docs and the README."""

import argparse
import os
import sys
import time
import traceback
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from accel_knn.bench.comparison import Comparison, compare
from accel_knn.bench.worker import Workers
from accel_knn.bench.workloads import Workload

from . import report, results
from .rows import GROUPS, PUBLISHED, Row

_LONGEST_TURN_SECONDS = 300  # Compiling PyNNDescent takes a minute or more.
_CAPS_ON_THE_CPU = ("ACCEL_KNN_ISA", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default, all but the grid")
    parser.add_argument("--row", action="append", metavar="TEXT", help="only rows with this in their name; may repeat")
    parser.add_argument("--turns", type=int, default=0, help="give the finalists at least this many turns")
    parser.add_argument("--results", type=Path, help="save to this file, and leave the docs as they are")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that rows run; the docs stay too")
    parser.add_argument("--report", action="store_true", help="time nothing, and only rewrite the tables")
    options = parser.parse_args(arguments)
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"There is no group {unknown.pop()}. The groups are {', '.join(GROUPS)}.")
    rows = [row for group in options.groups or PUBLISHED for row in GROUPS[group]]
    options.rows = [row for row in rows if any(text.lower() in row.name.lower() for text in options.row or [""])]
    if not options.rows:
        parser.error("No row has that in its name.")
    options.publish = not (options.results or options.smoke)
    if options.publish and (caps := [name for name in _CAPS_ON_THE_CPU if os.environ.get(name)]):
        parser.error(f"{caps[0]} is set. A capped CPU is not an older one, so save its figures apart with --results.")
    return options


def measure(rows: list[Row], path: Path | None, turns: int, smoke: bool) -> list[str]:
    """Returns the names of the rows that failed."""
    done: dict[Workload, Comparison | Exception] = {}
    failed = []

    def compared(workload: Workload) -> Comparison:
        if workload not in done:
            phases = [row.phase for row in rows if row.workload is workload] or ["search"]
            sized = replace(workload, turns=max(turns, workload.turns))
            if smoke:
                sized = replace(workload, problem=workload.problem.shrunk(), turns=1, shortest_seconds=0.01, seconds=0)
            try:
                done[workload] = compare(sized, workers, phases)
            except Exception as error:
                traceback.print_exc()
                done[workload] = error.with_traceback(None)  # Its frames would keep the arrays in memory.
        if isinstance(outcome := done[workload], Exception):
            raise outcome
        return outcome

    start = time.perf_counter()
    with closing(Workers(_LONGEST_TURN_SECONDS)) as workers:
        for row in rows:
            try:
                figures = results.figures_of(row, compared(row.workload), row.against and compared(row.against[1]))
                line = "; ".join([report.summary(row, figures), *figures["failures"]])
            except Exception as error:
                figures = None
                line = f"{row.name}: FAILED. {error}"
                failed.append(row.name)
            print(f"[{time.perf_counter() - start:4.0f} s] {line}", flush=True)
            if path:
                results.save(path, row, figures)
    return failed


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    failed = []
    if not options.report:
        print(results.cpu_name(), flush=True)
        path = results.DATA_FILE if options.publish else options.results
        failed = measure(options.rows, path, options.turns, options.smoke)
    if options.publish:
        report.write_pages(results.load(results.DATA_FILE), results.ROOT)
    if failed:
        print(f"These rows failed: {'; '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
