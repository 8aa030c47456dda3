import csv
import shlex
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from . import app_for

_COMMANDS = [
    "evaluate digits.csv --target digit --mistakes 5 --backend numba",
    "fit digits.csv --target digit -o digits.model --backend numba",
    "predict digits.model new.csv -o predictions.csv --backend numba",
]


def demo() -> None:
    """Evaluate, fit and predict on scikit-learn's handwritten digits, on the Numba back end."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    names = ["id", *digits.feature_names, "digit"]
    rows = [[f"image-{n}", *image.astype(int), digits.target[n]] for n, image in enumerate(digits.data)]
    known, new = train_test_split(rows, stratify=digits.target, random_state=0)
    with TemporaryDirectory() as folder, chdir(folder):
        _write("digits.csv", [names, *known])
        _write("new.csv", [row[:-1] for row in [names, *new]])
        start = time.perf_counter()
        for command in _COMMANDS:
            print(f"$ accel-knn {command}", flush=True)
            app_for(command.split()[0])(shlex.split(command), "accel-knn", standalone_mode=False)
            print()
        seconds = time.perf_counter() - start
        lines = Path("predictions.csv").read_text("utf-8").splitlines()
    print("$ head -4 predictions.csv", *lines[:4], "", sep="\n")
    right = sum(int(row["prediction"]) == truth[-1] for row, truth in zip(csv.DictReader(lines), new, strict=True))
    print(f"Accuracy on the {len(new)} new images: {right / len(new):.2%}")
    print(f"Time for all three commands: {seconds:.1f} s (the first run also compiles the kernels)")


def _write(name: str, rows: list[list]) -> None:
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
