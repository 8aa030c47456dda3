"""Runs `accel-knn search` in the current folder, on the reference."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..sample_files import command, refusal, saved


def written(name, content):
    """Text, an array, or a dict of columns in the format that the name ends in."""
    if isinstance(content, str):
        saved(content, Path(name))
    elif isinstance(content, np.ndarray):
        np.save(name, content)
    elif name.endswith(".parquet"):
        pq.write_table(pa.table(content), name)
    elif name.endswith(".xlsx"):
        pd.DataFrame(content).to_excel(name, index=False)
    else:
        saved(pd.DataFrame(content), Path(name))
    return name


def pairs(*arguments):
    """The table of neighbours."""
    done = command("search", *arguments, "--backend", "numpy", "-o", "-")
    assert done.status == 0, done.err
    return pd.read_csv(io.StringIO(done.out), keep_default_na=False, float_precision="round_trip")


def from_first_row(data, *options, queries=None):
    """The distance from the first query to every row, in the order of the rows."""
    found = pairs(data, queries or data, "--radius", "inf", *options)
    return found[found["query"] == 0].sort_values("index")["distance"].tolist()


def refused(*arguments):
    return refusal("search", *arguments, "--backend", "numpy", "-k", 1, "-o", "out.csv")
