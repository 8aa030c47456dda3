"""A model's answers for files of any length, as result tables."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..features.levels import Matching
from ..features.roles import has_identifier_name
from ..files.cells import folded
from ..files.notes import Notes, quoted
from ..files.table import Table
from ..model import Model
from ..predictor import Answers
from ..runtime.memory import spans

BATCH_ROWS = 32_768
BATCH_CELLS = 2**22  # of the values and of the results; reading and writing hold a few batches each


class Extras(NamedTuple):
    """What the output holds beside the predictions, and in what form."""

    probabilities: bool = False
    neighbors: bool = False
    columns: Sequence[str] = ()  # to copy, beside the identifiers
    as_text: bool = True  # whether the output is a text file, where True and true are different labels


class InputBatch(NamedTuple):
    """Rows that have been read, and wait for their answers."""

    values: np.ndarray
    copied: dict[str, pa.Array]
    extras: Extras

    def digest(self) -> str:
        """Of all that the input adds to the batch's results."""
        digest = hashlib.sha256(self.values.tobytes("F"))
        digest.update(ascii({name: cells.to_pylist() for name, cells in self.copied.items()}).encode())
        return digest.hexdigest()

    def part(self, span: slice) -> "InputBatch":
        # The cells are copied with `take`. A slice would drag its whole column along to a Dask worker.
        rows = np.arange(span.start, span.stop)
        return InputBatch(
            self.values[span], {name: cells.take(rows) for name, cells in self.copied.items()}, self.extras
        )


def batch_rows(model: Model, extras: Extras, most: int) -> int:
    results = 2 + len(model.target.names) * extras.probabilities + 4 * model.settings.k * extras.neighbors
    return max(1, min(most, BATCH_CELLS // (model.rows.shape[1] + results)))


def batches_of(model: Model, tables: Iterable[Table], extras: Extras, size: int, notes: Notes) -> Iterator[InputBatch]:
    """The rows of `tables` in order, at most `size` at a time."""
    if extras.probabilities and not model.target.levels:
        raise ValueError("This model predicts quantities, which have no probabilities.")
    for table in map(model.schema.named, tables):
        if model.schema.id is not None and model.schema.id not in table:
            notes.say(f"{table.source} lacks the model's id column {quoted(model.schema.id)}, so the output does too.")
        copied = {name: table[name] for name in _copied_names(model, table, extras)}
        whole = InputBatch(model.schema.values(table, notes), copied, extras)
        table.report(notes, "Rows with missing cells, treated as in training", np.isnan(whole.values).any(axis=1))
        yield from map(whole.part, spans(len(table), size) or [slice(0, 0)])


def rebatched(batches: Iterable[InputBatch], size: int) -> Iterator[InputBatch]:
    """The same rows, `size` at a time. How the input was cut then has no say in which rows share a part."""
    held: list[InputBatch] = []
    is_first = True
    for batch in batches:
        if held and _types(batch) != _types(held[0]):
            yield _joined(held)
            held = []
        if len(batch.values) or (is_first and not held):  # An input with no rows still gets a part.
            held.append(batch)
        if (count := sum(len(each.values) for each in held)) >= size:
            whole = _joined(held)
            yield whole.part(slice(0, size))
            held = [whole.part(slice(size, count))] * (count > size)
            is_first = False
    if held:
        yield _joined(held)


def predict_batch(model: Model, batch: InputBatch) -> pa.Table:
    values, copied, extras = batch
    answers = model.answer(values, probabilities=extras.probabilities, neighbors=extras.neighbors)
    results = dict(_result_columns(model, answers, extras))
    names = [_free_name(name, [*results, *copied]) if folded(name) in results else name for name in copied]
    return pa.table([*copied.values(), *results.values()], [*names, *results])


def _types(batch: InputBatch) -> list[pa.DataType]:
    return [cells.type for cells in batch.copied.values()]


def _joined(batches: list[InputBatch]) -> InputBatch:
    copied = {name: pa.concat_arrays([each.copied[name] for each in batches]) for name in batches[0].copied}
    return InputBatch(np.concatenate([each.values for each in batches]), copied, batches[0].extras)


def _copied_names(model: Model, table: Table, extras: Extras) -> list[str]:
    asked = {*table.resolve_all(extras.columns), *table.index_names}
    identifiers = set(map(folded, model.schema.identifiers))
    known = set(map(folded, model.schema.columns))
    features = {feature.name for feature in model.schema.features}

    def identifies(name: str) -> bool:
        return folded(name) in identifiers or (folded(name) not in known and has_identifier_name(name))

    return [name for name in table.names if name in asked or (identifies(name) and name not in features)]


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


def _result_columns(model: Model, answers: Answers, extras: Extras) -> Iterator[tuple[str, pa.Array]]:
    classes = _written_classes(model, extras.as_text)

    def labels(codes: np.ndarray) -> pa.Array:
        return classes.take(codes) if model.target.levels else pa.array(codes)

    yield "prediction", labels(answers.predicted)
    if model.target.levels:
        yield "confidence", pa.array(answers.confidence)
    if extras.probabilities:
        for name, shares in zip(model.target.names, answers.probabilities.T, strict=True):
            yield f"probability_{name}", pa.array(shares)
    origins = model.origins
    for rank, (distances, rows) in enumerate(zip(*(part.T for part in answers.neighbors), strict=True), 1):
        if origins.columns:
            yield f"neighbor_{rank}_id", origins.columns[0].take(rows)
        else:
            if origins.file_of_row is not None:
                yield f"neighbor_{rank}_file", pa.array(origins.files).take(origins.file_of_row[rows])
            yield f"neighbor_{rank}_line", pa.array(origins.lines[rows])
        yield f"neighbor_{rank}_distance", pa.array(distances)
        yield f"neighbor_{rank}_label", labels(model.labels[rows])
