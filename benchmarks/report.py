"""Writes the tables of docs/speed.md and the README from the data file. Each goes between two marks in its page."""

import re
from pathlib import Path

from .rows import PUBLISHED, Row


def lead(figures: dict) -> float:
    return figures["peer_seconds"] / figures["seconds"]


def summary(row: Row, figures: dict) -> str:
    """One line for the terminal."""
    return (
        f"{row.name}: {_verdict(row, figures).replace('*', '')}, target {_target(row)}; "
        f"ours {_duration(figures['seconds'])}, {_peer(figures)} {_duration(figures['peer_seconds'])}"
    )


def write_pages(results: dict, root: Path) -> None:
    tables = {name: _tables_of_group(rows, results) for name, rows in PUBLISHED.items()}
    _fill(root / "docs" / "speed.md", tables)
    _fill(root / "README.md", {"speed": _readme_table(results)})


def _fill(page: Path, parts: dict[str, str]) -> None:
    text = page.read_text("utf-8")
    for name, part in parts.items():
        before, opening, _, closing, after = re.split(f"(<!-- /?figures: {name} -->)", text)
        text = f"{before}{opening}\n{part}\n{closing}{after}"
    page.write_text(text, "utf-8")


def _tables_of_group(rows: list[Row], results: dict) -> str:
    headings = ["Workload", "Rows × columns, queries", "Ours", "Fastest peer", "Its time", "Lead", "Target"]
    tables = []
    for cpu, measured in results.items():
        lines = [_line(row, measured["rows"][row.name]) for row in rows if row.name in measured["rows"]]
        if lines:
            tables.append(f"{cpu}:\n\n{_table(headings, lines)}")
    return "\n\n".join(tables)


def _line(row: Row, figures: dict) -> list[str]:
    times = _duration(figures["seconds"]), _peer(figures), _duration(figures["peer_seconds"])
    return [row.name, _shape(figures), *times, _verdict(row, figures), _target(row)]


def _readme_table(results: dict) -> str:
    lines = []
    cpus = {}
    for row in (row for rows in PUBLISHED.values() for row in rows if row.in_readme):
        by_cpu = {cpu: measured["rows"][row.name] for cpu, measured in results.items() if row.name in measured["rows"]}
        if by_cpu:
            ordered = sorted(by_cpu.values(), key=lead)
            ends = dict.fromkeys(_rounded(lead(figures)) for figures in (ordered[0], ordered[-1]))
            peers = dict.fromkeys(figures["peer"] for figures in ordered)
            lines.append([row.name, _shape(ordered[0]), ", ".join(peers), f"{' to '.join(ends)}×"])
            cpus |= by_cpu
    if not lines:
        return ""
    where = "Measured on one CPU" if len(cpus) == 1 else f"The range over {len(cpus)} CPUs"
    headings = ["Workload", "Rows × columns, queries", "Fastest peer", "Lead"]
    return f"{_table(headings, lines)}\n\n{where}: {'; '.join(cpus)}."


def _table(headings: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *lines])


def _shape(figures: dict) -> str:
    return f"{figures['rows']:,} × {figures['columns']:,}, {figures['queries']:,}"


def _peer(figures: dict) -> str:
    remarks = []
    if figures["peer_wrong"]:
        remarks.append(f"{figures['peer_wrong']:.1%} wrong")
        if figures["peer_recall"] is not None:
            remarks.append(f"recall {figures['peer_recall']:.2%}")
    if figures["peer_share"] < 1:
        remarks.append(f"scaled from {figures['peer_share']:.1%} of the queries")
    return f"{figures['peer']} ({', '.join(remarks)})" if remarks else figures["peer"]


def _verdict(row: Row, figures: dict) -> str:
    text = f"**{_rounded(lead(figures))}**{'' if lead(figures) >= row.target else ', missed'}"
    if row.most_bytes:
        size = figures["bytes_over_input"]
        text += f"; {size:.2f}× the input's bytes{'' if size <= row.most_bytes else ', missed'}"
    return text


def _target(row: Row) -> str:
    return f"{row.target:.3g}" + (f"; at most {row.most_bytes}×" if row.most_bytes else "")


def _rounded(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1}f}"


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"
