"""Writes the tables of docs/speed.md and the README from the data file. Each goes between two marks in its page."""

import re
from itertools import compress
from pathlib import Path

from accel_knn import __version__

from .rows import HEADLINE, PUBLISHED, Row, Solo

_SHAPE = "Rows × columns, queries"


def lead(figures: dict) -> float:
    return figures["peer_seconds"] / figures["seconds"]


def cells(row: Row | Solo, figures: dict) -> list[str]:
    """The row's line in a table."""
    start = [row.name + _mark([figures]), _shape(figures) if "rows" in figures else ""]
    if isinstance(row, Solo):
        return [*start, row.wording.format(*figures["values"]), "", ""]
    return [*start, _duration(figures["seconds"]), _peer(figures), _rounded(lead(figures))]


def write_pages(results: dict, root: Path) -> None:
    _fill(root / "docs" / "speed.md", {group: _tables_of_group(group, results) for group in PUBLISHED})
    _fill(root / "README.md", {"speed": _readme_table(results)})


def _fill(page: Path, parts: dict[str, str]) -> None:
    text = page.read_text("utf-8")
    for name, part in parts.items():
        before, opening, _, closing, after = re.split(f"(<!-- /?figures: {name} -->)", text)
        text = f"{before}{opening}\n{part}\n{closing}{after}"
    page.write_text(text, "utf-8")


def _tables_of_group(group: str, results: dict) -> str:
    tables = []
    for cpu, measured in results.items():
        rows = {row: measured["rows"][row.name] for row in PUBLISHED[group] if row.name in measured["rows"]}
        if group == "more":
            rows = {row: figures for row, figures in rows.items() if lead(figures) < 1 and not row.against}
        if rows:
            lines = [cells(*entry) for entry in rows.items()]
            table = _table(["Workload", _SHAPE, "Ours", "Fastest peer", "Lead"], lines)
            tables.append(f"{table}\n\n{cpu}; {_versions(list(rows.values()))}.")
    return "\n\n".join(tables) or "Not measured yet."


def _readme_table(results: dict) -> str:
    lines = []
    shown = []
    cpus = {}
    for row in HEADLINE:
        by_cpu = {cpu: measured["rows"][row.name] for cpu, measured in results.items() if row.name in measured["rows"]}
        if by_cpu:
            ordered = sorted(by_cpu.values(), key=lead)
            ends = dict.fromkeys(_rounded(lead(figures)) for figures in (ordered[0], ordered[-1]))
            peers = dict.fromkeys(figures["peer"] for figures in ordered)
            lines.append([row.name + _mark(ordered), _shape(ordered[0]), ", ".join(peers), f"{' to '.join(ends)}×"])
            shown += ordered
            cpus |= by_cpu
    if not lines:
        return ""
    where = "Measured on one CPU" if len(cpus) == 1 else f"The range over {len(cpus)} CPUs"
    table = _table(["Workload", _SHAPE, "Fastest peer", "Lead"], lines)
    return f"{table}\n\n{where}: {'; '.join(cpus)}; {_versions(shown)}."


def _mark(measurements: list[dict]) -> str:
    """A dagger if another version than this one took any of them."""
    return "†" if any(figures.get("version", __version__) != __version__ for figures in measurements) else ""


def _versions(measurements: list[dict]) -> str:
    found = {figures["version"] for figures in measurements}
    others = " or ".join(sorted(found - {__version__}))
    return ", ".join([*[f"version {__version__}"] * (__version__ in found), *[f"† version {others}"] * bool(others)])


def _table(headings: list[str], lines: list[list[str]]) -> str:
    """Without its empty columns."""
    used = [any(column) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(compress(line, used))} |" for line in [headings, ["---"] * len(used), *lines])


def _shape(figures: dict) -> str:
    return f"{figures['rows']:,} × {figures['columns']:,}, {figures['queries']:,}"


def _peer(figures: dict) -> str:
    name = figures["peer"] + ("\\*" if figures["peer_share"] < 1 else "")
    return f"{name} ({figures['peer_wrong']:.1%} wrong)" if figures["peer_wrong"] else name


def _rounded(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1}f}"


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"
