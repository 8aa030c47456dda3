"""What a saved index holds, in the container of storage.py. docs/file-format.md describes every version."""

import json
import os

import numpy as np

from ..inputs.rows import wrap
from ..metrics import Metric, metric_named
from ..runtime.atomic import PathLike
from ..runtime.job import Job
from . import Corpus, storage
from .ids import IdKind, Ids
from .snapshot import Snapshot
from .sparse_file import as_entries, rows_in

FILE_KIND = storage.Kind("index", 2)
_PARAMETER_PREFIX = "metric."  # of the tensors that hold `metric_params`


def save_index(path: PathLike, snapshot: Snapshot) -> None:
    corpus = snapshot.corpus
    contents = storage.Contents({}, snapshot.live_rows(), {})
    _write_metric(contents, corpus.metric)
    _write_ids(contents, snapshot.ids)
    if snapshot.columns is not None:
        contents.header["column_names"] = json.dumps(snapshot.columns)
    dtype = corpus.metric.stored_dtype(corpus.rows.dtype)
    if corpus.rows.starts is None:
        storage.save(path, FILE_KIND, contents, dtype)
    else:
        storage.save(path, FILE_KIND, as_entries(contents, dtype))


def load_index(path: PathLike, mmap: bool, backend: str, job: Job) -> Snapshot:
    name = os.fspath(path)
    if mmap:
        contents = storage.open_mapped(path, FILE_KIND)
        corpus = Corpus.streamed(rows_in(contents, name), name, _read_metric(contents), backend)
    else:
        contents = storage.load(path, FILE_KIND, way_out="Load it with mmap=True.")
        rows = wrap(rows_in(contents, name)[:])
        corpus = Corpus.index(rows, name, _read_metric(contents), backend, False, job, is_saved=True)
    names = contents.header.get("column_names")
    return Snapshot(corpus, _read_ids(contents, len(corpus.rows)), None if names is None else tuple(json.loads(names)))


def _write_metric(contents: storage.Contents, metric: Metric) -> None:
    contents.header["metric"] = metric.name
    if metric.p is not None:
        contents.header["p"] = repr(metric.p)
    contents.extras.update({_PARAMETER_PREFIX + key: array for key, array in metric.params.items()})


def _read_metric(contents: storage.Contents) -> Metric:
    header = contents.header
    params = {
        name.removeprefix(_PARAMETER_PREFIX): array
        for name, array in contents.extras.items()
        if name.startswith(_PARAMETER_PREFIX)
    }
    return metric_named(header["metric"], float(header["p"]) if "p" in header else None, params)


def _write_ids(contents: storage.Contents, ids: Ids) -> None:
    contents.header["id_kind"] = ids.kind.value
    if ids.kind == IdKind.ROW_NUMBERS:
        contents.header["next_number"] = str(ids.next_number)
    if ids.kind == IdKind.STRINGS:
        # A safetensors file holds no text but its header, which is limited to 100 MB.
        contents.extras["ids"] = np.frombuffer(
            json.dumps(ids.listed().tolist(), separators=(",", ":")).encode(), np.uint8
        )
    elif ids.values is not None or ids.live is not None:
        contents.extras["ids"] = ids.listed()


def _read_ids(contents: storage.Contents, count: int) -> Ids:
    kind = IdKind(contents.header.get("id_kind", IdKind.ROW_NUMBERS))  # Version 1 has only row numbers.
    values = contents.extras.get("ids")
    if kind == IdKind.STRINGS:
        values = np.array(json.loads(contents.extras["ids"].tobytes()), object)
    return Ids(kind, count, values, int(contents.header.get("next_number", count)))
