"""Writes the neighbours that a search found, a batch of queries at a time."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..neighbors import Neighbors, RadiusNeighbors
from ..runtime.atomic import replacing
from ..runtime.memory import MB, check_fits, spans
from .writing import TABLE_SUFFIXES, write_tables

BIG_ANN_SUFFIXES = (".ibin", ".bin")
NEIGHBOR_SUFFIXES = (*TABLE_SUFFIXES, ".npz", ".npy", ".ivecs", *BIG_ANN_SUFFIXES)

# big-ann's ground truth has the scores that FAISS gives: squares for Euclidean distance, and similarities.
_BIG_ANN_SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "euclidean": np.square,
    "inner_product": lambda distances: 0.0 - distances,
    "cosine": lambda distances: 1.0 - distances,
}


class Answer(NamedTuple):
    queries: slice  # their numbers
    found: Neighbors | RadiusNeighbors


@dataclass(frozen=True)
class NeighborWriter:
    """Refuses at once what the format cannot hold, since the search may take hours."""

    suffix: str
    metric: str
    rows: int  # in the data
    by_radius: bool = False
    ids: pa.Array | None = None  # these take the place of row numbers
    query_ids: pa.Array | None = None

    def __post_init__(self) -> None:
        if self.by_radius and self.suffix in (".npy", ".ivecs"):
            raise ValueError(
                f"A {self.suffix} file needs as many neighbours for each query, which --radius does not give. "
                "Write a table or .npz."
            )
        if self.suffix in (".ivecs", *BIG_ANN_SUFFIXES):
            names = np.array([self.rows - 1]) if self.ids is None else self.ids.to_numpy(zero_copy_only=False)
            unfit = names if names.dtype.kind not in "iu" else names[(names < 0) | (names >= 2**31)]
            for name in unfit[:1]:
                what = f"the row number {name:,}" if self.ids is None else f"the id {str(name)[:60]!r}"
                raise ValueError(f"A {self.suffix} file cannot hold {what}. Write another format.")

    def write(self, path: Path, answers: Iterable[Answer], queries: int) -> None:
        """Write one or more answers, which have `queries` in all."""
        if self.suffix in TABLE_SUFFIXES:
            write_tables(path, (table for answer in answers for table in self._pairs(answer)))
            return
        batches = (answer.found for answer in answers)
        with replacing(path) as draft, draft.open("wb") as file:
            if self.suffix == ".npz":
                self._write_npz(file, answers)
            elif self.suffix in BIG_ANN_SUFFIXES:
                self._write_big_ann(file, batches, queries, draft.parent)
            else:
                self._write_indices(file, batches, queries)

    def _pairs(self, answer: Answer) -> Iterator[pa.Table]:
        """Tables with a row for each query and neighbour."""
        offsets = _offsets(answer.found)
        distances = answer.found.distances.ravel()
        indices = answer.found.indices.ravel()
        for span in spans(len(indices), MB) or [slice(0, 0)]:
            pair = np.arange(span.start, span.stop)
            query = np.searchsorted(offsets, pair, "right") - 1
            numbers = answer.queries.start + query
            columns = {
                "query": numbers if self.query_ids is None else self.query_ids.take(numbers),
                "rank": pair - offsets[query] + 1,
                "index": indices[span] if self.ids is None else self.ids.take(indices[span]),
                "distance": distances[span],
            }
            yield pa.table(columns)

    def _write_npz(self, file: IO[bytes], answers: Iterable[Answer]) -> None:
        queries, distances, indices, counts = [], [], [], []
        for span, found in answers:
            queries.append(np.arange(span.start, span.stop))
            distances.append(found.distances)
            indices.append(_named(found.indices, self.ids))
            counts.append(np.diff(_offsets(found)))
            held = sum(part.nbytes for part in distances + indices)
            check_fits(held, "Joining the neighbours", "Write a table or a folder, not .npz.")
        arrays = {"distances": np.concatenate(distances), "indices": np.concatenate(indices)}
        if self.query_ids is not None:
            arrays["queries"] = _named(np.concatenate(queries), self.query_ids)
        if self.by_radius:
            arrays["offsets"] = np.cumsum(np.concatenate([[0], *counts]))
        np.savez(file, **arrays)  # type: ignore[arg-type]

    def _write_indices(self, file: IO[bytes], batches: Iterable[Neighbors | RadiusNeighbors], queries: int) -> None:
        for number, found in enumerate(batches):
            indices = _named(found.indices, self.ids)
            k = indices.shape[1]
            if self.suffix == ".ivecs":
                indices = np.insert(indices.astype("<i4"), 0, k, axis=1)
            elif number == 0:
                header = np.lib.format.header_data_from_array_1_0(indices[:0]) | {"shape": (queries, k)}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(indices.tobytes())

    def _write_big_ann(
        self, file: IO[bytes], batches: Iterable[Neighbors | RadiusNeighbors], queries: int, folder: Path
    ) -> None:
        """The count of queries, k, all the ids, and all the scores. By radius, k gives way to counts of neighbours."""
        score = _BIG_ANN_SCORES.get(self.metric, np.asarray)
        counts = []
        file.seek(8 + 4 * queries * self.by_radius)
        with tempfile.TemporaryFile(dir=folder) as scores:  # they follow the last id
            for found in batches:
                counts.append(np.diff(_offsets(found)))
                file.write(_named(found.indices, self.ids).astype("<u4").tobytes())
                scores.write(_as_float32(score(found.distances), self.suffix).tobytes())
            scores.seek(0)
            shutil.copyfileobj(scores, file)
        each = np.concatenate(counts)
        header = np.array([queries, each.sum(), *each] if self.by_radius else [queries, found.indices.shape[1]])
        if header.max() >= 2**31:
            raise ValueError(f"A {self.suffix} file cannot count to {header.max():,}. Write another format.")
        file.seek(0)
        file.write(header.astype("<u4").tobytes())


def _named(rows: np.ndarray, ids: pa.Array | None) -> np.ndarray:
    if ids is None:
        return rows
    named = ids.take(rows.ravel()).to_numpy(zero_copy_only=False).reshape(rows.shape)
    if named.dtype != object:
        return named
    text = np.dtype((str, pc.max(pc.utf8_length(ids)).as_py()))  # NumPy would pickle Python's strings.
    check_fits(named.size * text.itemsize, "An array of these ids", "Write a table.")
    return named.astype(text)


def _offsets(found: Neighbors | RadiusNeighbors) -> np.ndarray:
    """Where each query's neighbours start, when those of all the queries stand end to end."""
    if isinstance(found, RadiusNeighbors):
        return found.offsets
    queries, k = found.indices.shape
    return k * np.arange(queries + 1)


def _as_float32(scores: np.ndarray, suffix: str) -> np.ndarray:
    if np.abs(scores).max(initial=0) > np.finfo(np.float32).max:
        raise ValueError(f"A {suffix} file holds float32, and a distance is too large for it. Write another format.")
    return scores.astype("<f4")
