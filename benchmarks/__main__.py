"""Time us beside the peers, save each row's figures as it ends, and rewrite the tables of the docs and the README."""

import argparse
import math
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from accel_knn.bench.comparison import Comparison
from accel_knn.bench.worker import Workers
from accel_knn.bench.workloads import Workload

from . import report, results
from .rows import GROUPS, HEADLINE, PUBLISHED, Row, Solo

_LONGEST_TURN_SECONDS = 300  # Compiling PyNNDescent takes a minute or more.
_CAPS_ON_THE_CPU = ("ACCEL_KNN_ISA",)


def parse(arguments: list[str]) -> argparse.Namespace:
    groups = {"headline": HEADLINE} | GROUPS
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(groups)}; by default, all but the last two")
    parser.add_argument("--row", action="append", metavar="TEXT", help="only rows with this in their name; may repeat")
    parser.add_argument("--outdated", action="store_true", help="only rows that this version has not measured here")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no row after this time")
    parser.add_argument("--all-peers", action="store_true", help="also time the peers that were far behind before")
    parser.add_argument("--turns", type=int, default=0, help="give the finalists at least this many turns")
    parser.add_argument("--results", type=Path, help="save to this file, and leave the docs as they are")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that rows run; the docs stay too")
    parser.add_argument("--report", action="store_true", help="time nothing, and only rewrite the tables")
    options = parser.parse_args(arguments)
    if unknown := set(options.groups) - set(groups):
        parser.error(f"There is no group {unknown.pop()}. The groups are {', '.join(groups)}.")
    rows = [row for group in options.groups or ["headline", *PUBLISHED] for row in groups[group]]
    rows = [row for row in rows if any(text.lower() in row.name.lower() for text in options.row or [""])]
    if not rows:
        parser.error("No row has that in its name.")
    options.publish = not (options.results or options.smoke)
    if options.publish and (caps := [name for name in _CAPS_ON_THE_CPU if os.environ.get(name)]):
        parser.error(f"{caps[0]} is set. A capped CPU is not an older one, so save its figures apart with --results.")
    options.results = results.DATA_FILE if options.publish else options.results
    done = results.up_to_date(options.results) if options.outdated and options.results else set()
    options.rows = [row for row in dict.fromkeys(_with_siblings(rows)) if row.name not in done]
    return options


def _with_siblings(rows: list[Row | Solo]) -> Iterator[Row | Solo]:
    """Each row, and the others that the same measurement gives."""
    free = [row for group in GROUPS.values() for row in group if isinstance(row, Row) and not row.against]
    for row in rows:
        yield row
        yield from (other for other in free if isinstance(row, Row) and other.workload is row.workload)


def measure(rows: list[Row | Solo], options: argparse.Namespace) -> list[str]:
    """Returns the names of the rows that failed."""
    done: dict[Workload, Comparison | Exception] = {}
    earlier = results.load(results.DATA_FILE)
    failed = []

    def sized(workload: Workload, sharing: list[Row]) -> Workload:
        if options.smoke:
            return replace(workload, problem=workload.problem.shrunk(), turns=1, shortest_seconds=0.01)
        workload = replace(workload, turns=max(options.turns, workload.turns))
        if options.all_peers:
            return replace(workload, hopeless=math.inf)
        return replace(workload, left_out=results.far_behind(earlier, sharing))

    def compared(workload: Workload) -> Comparison:
        if workload not in done:
            sharing = [row for row in rows if isinstance(row, Row) and row.workload is workload]
            try:
                done[workload] = Comparison(
                    sized(workload, sharing), workers, [row.phase for row in sharing] or ["search"]
                )
            except Exception as error:
                traceback.print_exc()
                done[workload] = error.with_traceback(None)  # Its frames would keep the arrays in memory.
        if isinstance(outcome := done[workload], Exception):
            raise outcome
        return outcome

    def figures_of(row: Row | Solo) -> dict:
        if isinstance(row, Row):
            return results.figures_of(row, compared(row.workload), row.against and compared(row.against[1]))
        problem = row.problem.shrunk() if options.smoke and row.problem else row.problem
        shape = {"rows": problem.rows, "columns": problem.columns, "queries": problem.queries} if problem else {}
        return shape | {"values": row.measure(problem)}

    start = time.perf_counter()
    with closing(Workers(_LONGEST_TURN_SECONDS)) as workers:
        for row in rows:
            if time.perf_counter() - start > 60 * options.minutes and getattr(row, "workload", None) not in done:
                break
            try:
                figures = figures_of(row)
                line = "; ".join([*filter(None, report.cells(row, figures)), *figures.get("failures", [])])
            except Exception as error:
                figures = None
                line = f"{row.name}: FAILED. {error}"
                failed.append(row.name)
            print(f"[{time.perf_counter() - start:4.0f} s] {line}", flush=True)
            if options.results:
                results.save(options.results, row, figures)
    return failed


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    failed = []
    if not options.report:
        print(results.cpu_name(), flush=True)
        failed = measure(options.rows, options)
    if options.publish:
        report.write_pages(results.load(results.DATA_FILE), results.ROOT)
    if failed:
        print(f"These rows failed: {'; '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
