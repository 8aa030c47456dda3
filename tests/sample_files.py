"""Tables for the tests of the file commands, and ways to run those in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from accel_knn.cli import run
from accel_knn.features.dataset import Dataset
from accel_knn.features.options import ColumnOptions
from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_table
from accel_knn.files.table import ReadOptions

ROOT = Path(__file__).parent.parent
# These leave only k to choose, which is much quicker.
PLAIN = "--metric euclidean --scale minmax --weights uniform --column-weights equal --no-balance".split()  # noqa: SIM905


def real_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip("The real data files are not beside the repository.")
    return path


def plants(rows=90, seed=0):
    """An identifier, two measurements, a category and three overlapping classes, with some gaps."""
    random = np.random.default_rng(seed)
    kind = random.integers(3, size=rows)
    frame = pd.DataFrame(
        {
            "id": [f"p{seed}-{row}" for row in range(rows)],
            "height": (random.normal(size=rows) + 2 * kind).round(4),
            "mass": (random.uniform(1000, 3000, rows) + 900 * kind).round(2),
            "soil": np.array(["clay", "loam", "sand"])[(kind + (random.random(rows) < 0.4)) % 3],
            "kind": np.array(["fern", "moss", "reed"])[kind],
        }
    )
    frame.loc[5::17, "height"] = np.nan
    frame.loc[7::19, "soil"] = np.nan
    return frame


def saved(content, path):
    text = content if isinstance(content, str) else content.to_csv(index=False, lineterminator="\n")
    path.write_bytes(text.encode())
    return path


def read_dataset(path, options=None, **choices):
    notes = Notes()
    return Dataset.of(read_table(path, options or ReadOptions(), notes), notes, ColumnOptions(**choices)), "\n".join(
        notes
    )


class Done(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True)
    with redirect_stdout(out), redirect_stderr(io.StringIO()) as err:
        status = run(list(map(str, arguments)))
    return Done(status, out.buffer.getvalue().decode(), err.getvalue())


def printed(*arguments):
    done = command(*arguments)
    assert (done.status, done.err) == (0, "")
    return done.out


def refusal(*arguments):
    done = command(*arguments)
    assert done.status != 0 and done.out == "" and done.err.count("\n") == 1
    return done.err


def evaluated(*arguments):
    return json.loads(printed("evaluate", *arguments, "--json"))
