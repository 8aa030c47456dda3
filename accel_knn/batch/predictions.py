"""A model's answers for a file of any length, as result tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..features.levels import Matching
from ..features.roles import has_identifier_name
from ..files.cells import folded
from ..files.notes import Notes
from ..files.table import Table
from ..model import Model
from ..predictor import Answers
from ..runtime.memory import spans

BATCH_ROWS = 32_768
BATCH_CELLS = 2**23  # of the results


class Extras(NamedTuple):
    """What the output holds beside the predictions, and in what form."""

    probabilities: bool = False
    neighbors: bool = False
    columns: Sequence[str] = ()  # to copy, beside the identifiers
    as_text: bool = True  # whether the output is a text file, where True and true are different labels


class Batch(NamedTuple):
    """Rows that have been read, and wait for their answers."""

    values: np.ndarray
    copied: dict[str, pa.Array]
    extras: Extras


def batches_of(model: Model, tables: Iterable[Table], extras: Extras, size: int, notes: Notes) -> Iterator[Batch]:
    """The rows of `tables` in order, at most `size` at a time."""
    if extras.probabilities and not model.target.levels:
        raise ValueError("This model predicts quantities, which have no probabilities.")
    size = min(size, BATCH_CELLS // (2 + len(model.target.names) * extras.probabilities + 3 * model.settings.k))
    for table in map(model.schema.named, tables):
        copied = _copied_names(model, table, extras)
        values = model.schema.values(table, notes)
        gaps = table.lines[np.isnan(values).any(axis=1)]
        notes.count("Rows with missing cells, treated as in training", gaps, table.unit)
        for span in spans(len(table), size) or [slice(0, 0)]:
            # These cells are copied with `take`. A slice would drag its whole column along to a Dask worker.
            rows = np.arange(span.start, span.stop)
            yield Batch(values[span], {name: table[name].take(rows) for name in copied}, extras)


def predict_batch(model: Model, batch: Batch) -> list[pa.Table]:
    """One row for each row of the batch, in at least one table."""
    values, copied, extras = batch
    classes = _written_classes(model, extras.as_text)
    answers = model.answer(values, probabilities=extras.probabilities, neighbors=extras.neighbors)
    results = dict(_result_columns(model, answers, classes, extras))
    names = [_free_name(name, [*results, *copied]) if folded(name) in results else name for name in copied]
    return [pa.table([*copied.values(), *results.values()], [*names, *results])]


def _copied_names(model: Model, table: Table, extras: Extras) -> list[str]:
    asked = {*table.resolve_all(extras.columns), *table.index_names}
    identifiers = set(map(folded, model.schema.identifiers))
    known = set(map(folded, model.schema.columns))
    return [
        name
        for name in table.names
        if name in asked or folded(name) in identifiers or (folded(name) not in known and has_identifier_name(name))
    ]


def _free_name(name: str, taken: list[str]) -> str:
    return _free_name(f"input_{name}", taken) if name in taken else name


def _written_classes(model: Model, as_text: bool) -> pa.Array:
    """The classes as numbers or booleans where the output would then still show them as the training file did."""
    typed = pa.array(model.classes)
    levels = model.target.levels
    if levels is None or levels.matching == Matching.VERSION_1:
        return typed
    if as_text:
        is_faithful = typed.cast(pa.string()).to_pylist() == levels.names
    else:
        is_faithful = not any(name.startswith("+") for name in levels.names)
    return typed if is_faithful else pa.array(levels.names)


def _result_columns(
    model: Model, answers: Answers, classes: pa.Array, extras: Extras
) -> Iterator[tuple[str, pa.Array]]:
    def labels(codes: np.ndarray) -> pa.Array:
        return classes.take(codes) if model.target.levels else pa.array(codes)

    yield "prediction", labels(answers.predicted)
    if model.target.levels:
        yield "confidence", pa.array(answers.confidence)
    if extras.probabilities:
        for name, shares in zip(model.target.names, answers.probabilities.T, strict=True):
            yield f"probability_{name}", pa.array(shares)
    if extras.neighbors:
        found = answers.neighbors
        for rank, (distances, rows) in enumerate(zip(found.distances.T, found.indices.T, strict=True), 1):
            yield f"neighbor_{rank}_line", pa.array(model.lines[rows])
            yield f"neighbor_{rank}_distance", pa.array(distances)
            yield f"neighbor_{rank}_label", labels(model.labels[rows])
