"""The data file: for each CPU and each row, every contender's figures."""

import json
import platform
import subprocess
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from accel_knn import __version__
from accel_knn.backends.cpu.codegen import isa
from accel_knn.bench.comparison import Comparison, Result
from accel_knn.runtime.atomic import replacing
from accel_knn.runtime.cores import usable_cores

from .rows import GROUPS, Row, Solo

ROOT = Path(__file__).parent.parent
DATA_FILE = ROOT / "docs" / "speed.json"
_PACKAGES = [
    *("numpy", "numba", "faiss-cpu", "scikit-learn", "scikit-learn-intelex", "scipy", "pykdtree", "usearch"),
    *("pynndescent", "sparse-dot-topn", "FPSim2", "polars", "torch"),
]
_FAR_BEHIND = 1.5  # times the fastest peer's time


def cpu_name() -> str:
    """Cloud machines give only the maker's brand, so the name includes LLVM's word for the core's design."""
    brand = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        brand = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{brand} ({get_host_cpu_name()}, {isa.current().name}), {usable_cores()} cores"


def figures_of(row: Row, own: Comparison, baseline: Comparison | None) -> dict:
    """`baseline` is the comparison on the workload that the row is set against, if it has one."""
    ours = _our_result(own, row.setting)
    if row.against and baseline:
        peer_name = row.against[0]
        peer = _our_result(baseline, None)
    else:
        peers = [result for result in own.results if not result.ours]
        if not peers:
            raise ModuleNotFoundError(f"No peer is installed, or none finished. {' '.join(own.failures)}")
        peer = min(peers, key=lambda result: getattr(result, row.phase))
        peer_name = peer.library
    *_, rows, columns = own.shape
    return {
        "rows": rows,
        "columns": columns,
        "queries": own.queries,
        "seconds": getattr(ours, row.phase),
        "peer": peer_name,
        "peer_seconds": getattr(peer, row.phase),
        "peer_share": peer.share,
        "peer_wrong": peer.wrong,
        "peer_recall": peer.recall,
        "bytes_over_input": ours.held_bytes / own.input_bytes,
        "contenders": [asdict(result) for result in own.results],
        "left_out": own.left_out,
        "failures": own.failures,
    }


def _our_result(comparison: Comparison, setting: str | None) -> Result:
    return next(result for result in comparison.results if result.ours and result.name.endswith(setting or ""))


def load(path: Path) -> dict:
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def _rows_here(everything: dict) -> dict:
    return everything.get(cpu_name(), {}).get("rows", {})


def up_to_date(path: Path) -> set[str]:
    """The names of the rows that this version has measured on this CPU."""
    return {name for name, figures in _rows_here(load(path)).items() if figures["version"] == __version__}


def far_behind(everything: dict, rows: list[Row]) -> frozenset[str]:
    """The peers that had no chance in any of these rows, when this CPU last measured them."""

    def in_row(row: Row) -> frozenset[str]:
        figures = _rows_here(everything).get(row.name, {})
        seconds = {each["name"]: each[row.phase] for each in figures.get("contenders", []) if not each["ours"]}
        slow = [name for name in seconds if seconds[name] > _FAR_BEHIND * min(seconds.values())]
        return frozenset([*slow, *figures.get("left_out", [])])

    return frozenset.intersection(*map(in_row, rows)) if rows else frozenset()


def save(path: Path, row: Row | Solo, figures: dict | None) -> None:
    """Replace this CPU's figures for one row. A row that failed has none, and loses its old ones."""
    everything = load(path)
    new = _rows_here(everything) | {row.name: figures and figures | {"version": __version__, "commit": _commit()}}
    rows = {each.name: new[each.name] for group in GROUPS.values() for each in group if new.get(each.name)}
    packages = everything.get(cpu_name(), {}).get("packages", {}) | {__version__: _versions()}
    in_use = {figures["version"] for figures in rows.values()}
    everything[cpu_name()] = {"packages": {key: packages[key] for key in sorted(in_use)}, "rows": rows}
    write(path, everything)


def write(path: Path, everything: dict) -> None:
    with replacing(path) as draft:
        draft.write_text(_as_json(everything) + "\n", "utf-8")


def _as_json(value: object, indent: str = "") -> str:
    """One line for each contender, and four digits for each figure, so that the file can be read and compared."""
    inner = indent + " "
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list) and not any(isinstance(entry, dict) for entry in value):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _as_json(entry, inner) for entry in value) + f"\n{indent}]"
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    entries = [f"{_as_json(key)}: {_as_json(entry, inner)}" for key, entry in value.items()]
    if any(isinstance(entry, dict) for entry in value.values()):
        return "{\n" + ",\n".join(inner + entry for entry in entries) + f"\n{indent}}}"
    return "{" + ", ".join(entries) + "}"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def _commit() -> str:
    return subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True
    ).stdout.strip()
