"""Counts the instructions that NVRTC really makes of the scan."""

import re
import subprocess
from importlib.util import find_spec

import pytest

from accel_knn.backends.cuda.source import CudaModule
from accel_knn.backends.cuda.tensor_screen import hopper_loop

from .test_real_cupy import build

pytestmark = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy and NVRTC are absent: install the extra test-cuda.")


def disassembled(cubin, kernel, folder):
    from cuda.pathfinder import find_nvidia_binary_utility

    if not (nvdisasm := find_nvidia_binary_utility("nvdisasm")):
        pytest.skip("nvdisasm is absent: install the extra test-cuda.")
    (folder / "scan.cubin").write_bytes(cubin)
    text = subprocess.run([nvdisasm, "-c", folder / "scan.cubin"], capture_output=True, text=True, check=True).stdout
    code = text.partition(f".text.{kernel}:")[2].partition(".section")[0]
    return ["".join(found) for found in re.findall(r"^(\.L\w+:)|/\*\w{4}\*/\s+(.*?)\s*;", code, re.MULTILINE)]


def one_turn(lines):
    """What a warp executes for a tile in which no pair passes, with each inner loop taken once."""
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    jumps = {at: labels[to[1]] for at, line in enumerate(lines) if (to := re.search(r"\bBRA\b.*\((\.L\w+)\)", line))}
    votes = [at for at, line in enumerate(lines) if re.match(r"VOTE\.ANY P", line)]
    last_product = max(at for at, line in enumerate(lines) if "MMA" in line)
    end = min(at for at, target in jumps.items() if target < last_product < votes[1] < at)
    executed, at = [], jumps[end]
    while at <= end:
        executed += [lines[at]] * (at not in labels.values())
        skips_the_log = at in jumps and any("STG" in line for line in lines[at : jumps[at]])
        at = jumps[at] if skips_the_log and any(0 < at - vote < 8 for vote in votes) else at + 1
    return executed


@pytest.mark.parametrize("bound", ["EuclideanBound", "ProductBound", "HammingBound", "OverlapBound"])
@pytest.mark.parametrize("capability", [80, 90])
def test_64_pairs_are_tested_in_at_most_120_instructions(tmp_path, capability, bound):
    macros = f"BOUND={bound}", f"BITS={bound in ('HammingBound', 'OverlapBound'):d}"
    common = CudaModule("scan", macros=(*macros, "HOPPER=0", "HAS_BIT_PRODUCT=1"))
    module = hopper_loop(128, macros).module if capability == 90 else common
    turn = one_turn(disassembled(build(module, capability)[0], "scan", tmp_path))
    last_product = max(at for at, line in enumerate(turn) if "MMA" in line)
    # The threshold needs no product, so the compiler may work it out earlier.
    testing = [
        line for at, line in enumerate(turn) if at > last_product or re.search(r"\b(F[A-Z2]+|MUFU|SHFL)\b", line)
    ]
    assert sum("MNMX" in line for line in testing) >= 32 and not any("STG" in line for line in testing)
    assert len(testing) <= 120
