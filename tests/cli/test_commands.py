import os
import re
import subprocess
import sys

from accel_knn.backends.cpu.codegen import isa

from ..helpers import ROOT, run_python


def accel_knn(*arguments, **environment):
    command = [sys.executable, "-m", "accel_knn", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "200"} | environment)


def test_info():
    printed = accel_knn("info", OMP_NUM_THREADS="1").stdout
    assert "Threads: 1" in printed
    assert re.search(f"numba +yes .*{isa.current().name}", printed)


def test_info_says_why_a_backend_is_unavailable():
    assert re.search("numba +no .*Unset NUMBA_DISABLE_JIT", accel_knn("info", NUMBA_DISABLE_JIT="1").stdout)


def test_demo():
    printed = accel_knn("demo").stdout
    assert re.findall(r"^\$ accel-knn (\w+) .* --backend numba$", printed, re.M) == ["evaluate", "fit", "predict"]
    assert float(re.search(r"Accuracy on the 450 new images: (.*)%\nTime", printed)[1]) > 97


def test_bench():
    printed = accel_knn("bench", "--rows", "2000", "--columns", "20", "--queries", "50", "--rounds=1", "--all").stdout
    for name in ("accel_knn numba", "accel_knn numpy", "scikit-learn"):
        assert re.search(f"{name}.* ms.* 0.0%", printed)


def test_a_mistake_is_one_line():
    done = accel_knn("bench", "--metric", "[red]taxi")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Unknown metric '[red]taxi'") and done.stderr.count("\n") == 1


def test_after_warm_up_nothing_is_left_to_compile(tmp_path):
    assert str(tmp_path) in accel_knn("warm-up", ACCEL_KNN_CACHE_DIR=str(tmp_path)).stdout
    source = "".join(path.read_text("utf-8") for path in (ROOT / "accel_knn/backends/cpu").rglob("*.py"))
    assert {file.name.partition("-")[0] for file in tmp_path.iterdir()} > set(re.findall(r"@kernel\ndef (\w+)", source))
    program = "import sys; from accel_knn.cli import run; run(['demo']); print('numba' in sys.modules)"
    assert run_python(program, ACCEL_KNN_CACHE_DIR=str(tmp_path)).endswith("False")


def test_a_command_imports_no_other_and_no_gpu_code():
    program = """
        import sys
        from accel_knn.cli import run
        run(["predict", "--help"])
        names = "cli.bench", "cli.search", "cli.predict", "backends.cuda"
        print([name for name in names if f"accel_knn.{name}" in sys.modules])
    """
    assert run_python(program).endswith("['cli.predict']")
