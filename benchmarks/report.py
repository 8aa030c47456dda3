"""Turns pytest-benchmark's JSON into the tables of docs/speed.md and the chart beside it."""

import json
import re
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from core import ROWS, Row

from accel_knn.backends import LOADERS
from accel_knn.bench.limits import measure_limits
from accel_knn.job import usable_cores

DOCS = Path(__file__).parent.parent / "docs"
PACKAGES = ["numpy", "faiss-cpu", "scikit-learn", "scikit-learn-intelex", "scipy", "usearch"]
LIMIT_UNITS = {
    "int8": "G multiply-adds/s",
    "float32": "G multiply-adds/s",
    "popcount": "Gbit/s",
    "memory": "GB/s",
}


class Timing(NamedTuple):
    seconds: float
    contender: str
    ours: bool
    wrong: float
    peak_bytes: int


class Outcome(NamedTuple):
    row: Row
    timings: list[Timing]  # each contender's best, fastest first

    @property
    def ours(self) -> Timing:
        return next(timing for timing in self.timings if timing.contender == "accel_knn numba")

    @property
    def peer(self) -> Timing:
        return next(timing for timing in self.timings if not timing.ours)

    @property
    def ratio(self) -> float:
        return self.peer.seconds / self.ours.seconds


def read_outcomes(benchmarks: list[dict]) -> list[Outcome]:
    outcomes = []
    for row in ROWS:
        turns = [Timing(b["stats"]["min"], **b["extra_info"]) for b in benchmarks if b["group"] == row.workload.name]
        best = {timing.contender: timing for timing in sorted(turns, reverse=True)}
        if any(not timing.ours for timing in turns):
            outcomes.append(Outcome(row, sorted(best.values())))
    return outcomes


def share_of_limit(outcome: Outcome, limits: dict[str, float]) -> str:
    problem, limit = outcome.row.workload.problem, outcome.row.limit
    per_pair = {"memory": 4, "popcount": 32 * problem.columns}.get(limit, problem.columns)
    rate = problem.rows * problem.queries * per_pair / outcome.ours.seconds
    return f"{rate / limits[limit]:.0%} of {limit}" if limit in limits else ""


def table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *rows])


def installed(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


def markdown(run: dict, outcomes: list[Outcome]) -> str:
    limits, machine = measure_limits(), run["machine_info"]
    summary, details = [], []
    for outcome in outcomes:
        name, problem, target = outcome.row.workload.name, outcome.row.workload.problem, outcome.row.target
        shape = f"{problem.rows:,} × {problem.columns}, {problem.queries:,}"
        verdict = f"{target:g}" if outcome.ratio >= target else f"{target:g}, missed"
        summary.append(
            [
                name,
                shape,
                outcome.peer.contender,
                f"**{outcome.ratio:.2f}**",
                verdict,
                share_of_limit(outcome, limits),
            ]
        )
        for place, timing in enumerate(outcome.timings):
            figures = [
                f"{timing.seconds * 1e3:,.1f}",
                f"{timing.wrong:.2%}",
                f"{timing.peak_bytes / 1e6:,.0f}",
            ]
            details.append(["" if place else name, timing.contender, *figures])
    return "\n\n".join(
        [
            f"{machine['cpu']['brand_raw']}, {usable_cores()} cores; {LOADERS['numba']().describe()}; "
            f"Python {machine['python_version']}, {', '.join(map(installed, PACKAGES))}.",
            "Measured limits: "
            + "; ".join(f"{name} {rate / 1e9:,.0f} {LIMIT_UNITS[name]}" for name, rate in limits.items())
            + ".",
            table(
                [
                    "Workload",
                    "Rows × columns, queries",
                    "Fastest peer",
                    "Its time over ours",
                    "Target",
                    "Share of the limit",
                ],
                summary,
            ),
            table(["Workload", "Contender", "Time (ms)", "Wrong answers", "Peak memory (MB)"], details),
        ]
    )


def draw_chart(outcomes: list[Outcome], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "accel_knn"})
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.34 * len(outcomes)), layout="constrained")
    names, ratios = (
        [outcome.row.workload.name for outcome in outcomes],
        [outcome.ratio for outcome in outcomes],
    )
    targets = [outcome.row.target for outcome in outcomes]
    axes.barh(names, ratios, color=["#2a7ab0" if ratio >= 1 else "#c8553d" for ratio in ratios])
    axes.scatter(targets, names, marker="|", s=220, color="black", label="target", zorder=3)
    for name, outcome, target in zip(names, outcomes, targets, strict=True):
        label = f"  {outcome.ratio:.1f}× {outcome.peer.contender}"
        axes.text(max(outcome.ratio, target, 1), name, label, va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xlabel="Fastest peer's time over ours (below 1 is a loss)", xlim=(0, 1.45 * max(ratios + targets)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, markerscale=0.6)
    figure.savefig(path, metadata={"Date": None})


def main(results: str) -> None:
    run = json.loads(Path(results).read_text())
    outcomes = read_outcomes(run["benchmarks"])
    text = markdown(run, outcomes)
    print(text)
    if len(outcomes) < len(ROWS):
        print("\nSome workloads did not run, so docs/ is unchanged.")
        return
    page = DOCS / "speed.md"
    before, opening, _, closing, after = re.split("(<!-- /?generated -->)", page.read_text(encoding="utf-8"))
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", encoding="utf-8")
    draw_chart(outcomes, DOCS / "speed.svg")


if __name__ == "__main__":
    main(sys.argv[1])
