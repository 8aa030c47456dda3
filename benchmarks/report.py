"""Turns pytest-benchmark's JSON into the tables of docs/speed.md and the charts beside it."""

import json
import re
import sys
from collections import defaultdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from core import COLD_START, FILES, GRID, GRID_COLUMNS, GRID_K, GRID_QUERIES, ROWS, WARM_START, Row
from matplotlib.colors import LogNorm

from accel_knn.backends import load_backend
from accel_knn.bench.limits import measure_limits
from accel_knn.runtime.cores import usable_cores

DOCS = Path(__file__).parent.parent / "docs"
TABLED = [*ROWS, WARM_START, COLD_START, FILES]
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
    wrong: float = 0.0
    peak_bytes: int | None = None


class Outcome(NamedTuple):
    row: Row
    timings: list[Timing]  # each contender's best, fastest first

    @property
    def ours(self) -> Timing:
        return next(timing for timing in self.timings if timing.ours and "cupy" not in timing.contender)

    @property
    def peer(self) -> Timing:
        return next(timing for timing in self.timings if not timing.ours)

    @property
    def ratio(self) -> float:
        return self.peer.seconds / self.ours.seconds


def read_groups(runs: list[dict]) -> dict[str, list[dict]]:
    """Each workload's figures, all from the last run that has it."""
    groups = {}
    for run in runs:
        own = defaultdict(list)
        for benchmark in run["benchmarks"]:
            own[benchmark["group"]].append({"seconds": benchmark["stats"]["min"]} | benchmark["extra_info"])
        groups |= own
    return groups


def read_outcomes(rows: list[Row], groups: dict[str, list[dict]]) -> list[Outcome]:
    outcomes = []
    for row in rows:
        turns = [Timing(**figures) for figures in groups.get(row.workload.name, [])]
        best = {timing.contender: timing for timing in sorted(turns, reverse=True)}
        if {timing.ours for timing in turns} == {True, False}:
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


def markdown(run: dict, outcomes: list[Outcome], growth: list[dict]) -> str:
    limits, machine = measure_limits(), run["machine_info"]
    summary, details = [], []
    for outcome in outcomes:
        name, problem, target = outcome.row.workload.name, outcome.row.workload.problem, outcome.row.target
        shape = f"{problem.rows:,} × {problem.columns}, {problem.queries:,}"
        verdict = f"{target:.3g}" if outcome.ratio >= target else f"{target:.3g}, missed"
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
                f"{timing.seconds * 1e3:,.{1 if timing.seconds > 0.01 else 3}f}",
                f"{timing.wrong:.2%}",
                "" if timing.peak_bytes is None else f"{timing.peak_bytes / 1e6:,.0f}",
            ]
            details.append(["" if place else name, timing.contender, *figures])
    return "\n\n".join(
        [
            f"{machine['cpu']['brand_raw']}, {usable_cores()} cores; {load_backend('numba').describe()}; "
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
            table(["Medium, scaled", "Measured", "Target"], [figures["cells"] for figures in growth]),
            table(["Workload", "Contender", "Time (ms)", "Wrong answers", "Peak memory (MB)"], details),
        ]
    )


def draw_chart(outcomes: list[Outcome], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.27 * len(outcomes)), layout="constrained")
    names, ratios = (
        [outcome.row.workload.name for outcome in outcomes],
        [outcome.ratio for outcome in outcomes],
    )
    targets = [outcome.row.target for outcome in outcomes]
    axes.barh(names, np.array(ratios) - 1, left=1, color=["#2a7ab0" if ratio >= 1 else "#c8553d" for ratio in ratios])
    axes.scatter(targets, names, marker="|", s=160, color="black", label="target", zorder=3)
    for name, outcome, target in zip(names, outcomes, targets, strict=True):
        label = f"{outcome.ratio:.{2 if outcome.ratio < 1.1 else 1}f}× {outcome.peer.contender}"
        axes.text(1.08 * max(outcome.ratio, target, 1), name, label, va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xlabel="Fastest peer's time over ours (below 1 is a loss)", xscale="log", xlim=(0.25, 900))
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], list(map(str, ticks)))
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False, markerscale=0.6)
    figure.savefig(path, metadata={"Date": None})


def draw_grid(outcomes: list[Outcome], path: Path) -> None:
    ratios = np.reshape([outcome.ratio for outcome in outcomes], (len(GRID_COLUMNS), len(GRID_K), len(GRID_QUERIES)))
    figure, panels = plt.subplots(1, len(GRID_QUERIES), figsize=(8, 3), layout="constrained", sharey=True)
    for axes, queries, cells in zip(panels, GRID_QUERIES, ratios.transpose(2, 0, 1), strict=True):
        axes.pcolormesh(cells, cmap="RdBu", norm=LogNorm(1 / 30, 30), edgecolors="white")
        for (line, place), ratio in np.ndenumerate(cells):
            colour = "white" if ratio > 8 else "black"
            axes.text(
                place + 0.5, line + 0.5, f"{ratio:.{2 if ratio < 1.1 else 1}f}", ha="center", va="center", c=colour
            )
        axes.set_title(f"{queries:,} {'query' if queries == 1 else 'queries'}")
        axes.set_xticks(np.arange(len(GRID_K)) + 0.5, [f"k = {k:,}" for k in GRID_K])
        axes.set_yticks(np.arange(len(GRID_COLUMNS)) + 0.5, [f"{columns:,} columns" for columns in GRID_COLUMNS])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel("Fastest peer's time over ours (below 1 is a loss)", fontsize="medium")
    figure.savefig(path, metadata={"Date": None})


def main(results: list[str]) -> None:
    runs = [json.loads(Path(path).read_text()) for path in results]
    groups = read_groups(runs)
    outcomes, grid = read_outcomes(TABLED, groups), read_outcomes(GRID, groups)
    text = markdown(runs[-1], outcomes, groups.get("Growth", []))
    print(text)
    for cell in grid:
        print(f"{cell.row.workload.name}: {cell.ratio:.2f} × {cell.peer.contender}, {cell.ours.seconds * 1e3:.3f} ms")
    if len(outcomes) < len(TABLED) or len(grid) < len(GRID) or "Growth" not in groups:
        print("\nSome workloads did not run, so docs/ is unchanged.")
        return
    page = DOCS / "speed.md"
    before, opening, _, closing, after = re.split("(<!-- /?generated -->)", page.read_text(encoding="utf-8"))
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", encoding="utf-8")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "accel_knn"})
    draw_chart(outcomes, DOCS / "speed.svg")
    draw_grid(grid, DOCS / "grid.svg")


if __name__ == "__main__":
    main(sys.argv[1:])
