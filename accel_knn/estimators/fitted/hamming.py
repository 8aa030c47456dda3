"""scikit-learn's "hamming": the share of the columns in which two rows are unequal.

Each value is replaced by a code, its rank among its column's values. The engine then counts unequal codes:

- as differing bits, one to a column, where no column has more than two values;
- as differing bits of one-hot codes, of which an unequal column has two;
- one by one, where the columns have so many values that one-hot codes would be slower.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from ...corpus import Corpus, places
from ...engine.driver import Search
from ...inputs import as_rows
from ...inputs.bad_rows import counting_from, refuse_rows
from ...inputs.rows import Rows, wrap
from ...inputs.validation import MAX_COLUMNS
from ...metrics import HAMMING, METRICS
from ...neighbors import Neighbors, RadiusNeighbors
from ...runtime.dtypes import is_float
from ...runtime.gpu_arrays import to_host
from ...runtime.job import Job
from ...runtime.memory import COPIED_BYTES, allocate_result, spans
from ...voting.neighborhoods import NEIGHBOURS_PER_VOTE
from .base import FittedRows, Lookup

ONE_HOT_BITS_PER_COLUMN = 128  # under "hamming", comparing codes is quicker than counting more bits

Encoding = Literal["bit", "one-hot", "code"]

_SAMPLED_ROWS = 8192


def holds_codes(rows: Rows) -> bool:
    """Whether "hamming" has scikit-learn's meaning for these rows. If not it counts bits, and if unsure it raises."""
    _refuse_sparse(rows)
    if not is_float(rows.dtype):
        return True
    with np.errstate(invalid="ignore"):
        if not any((np.abs(piece - np.rint(piece)) > 0).any() for _, piece in _pieces(rows)):
            return True
    if (column := _column_that_repeats(rows)) is not None:
        raise ValueError(
            f"metric='hamming' is ambiguous here: X has fractions, yet column {column} repeats its values, as scaled "
            "category codes do. For scikit-learn's meaning, the share of unequal elements, pass whole numbers: leave "
            "out the scaler, or use OrdinalEncoder. To count differing bits, pass metric='bit_hamming'."
        )
    return False


def _column_that_repeats(rows: Rows) -> int | None:
    """A column, not constant, in which more than one value in a hundred is a repeat.

    It is judged on a sample, since among millions of rows even float32 measurements repeat by chance.
    """
    count = min(len(rows), _SAMPLED_ROWS, max(256, COPIED_BYTES // (8 * rows.shape[1])))
    chosen = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
    sample = np.sort(to_host(places.take_rows(rows, chosen)).astype(np.float64), axis=0)
    repeats = np.count_nonzero(sample[1:] == sample[:-1], axis=0)
    return next(iter(np.flatnonzero((repeats > count / 100) & (repeats < count - 1)).tolist()), None)


@dataclass(frozen=True, eq=False)
class CodeRows(FittedRows):
    codes: np.ndarray
    levels: list[np.ndarray] | None  # Each column's values, ascending. None where all are 0 or 1, and their own codes.
    backend: str
    corpora: dict[Encoding, Corpus] = field(default_factory=dict)  # Each is made when a search first needs it.

    @classmethod
    def fit(cls, rows: Rows, backend: str, job: Job) -> Self:
        _check_values(rows)
        levels = None
        if rows.dtype != bool and not all(((piece == 0) | (piece == 1)).all() for _, piece in _pieces(rows)):
            by_piece = [[np.unique(column) for column in piece.T] for _, piece in _pieces(rows)]
            levels = [np.unique(np.concatenate(values)) for values in zip(*by_piece, strict=True)]
        most_levels = 2 if levels is None else max(map(len, levels))
        (codes,) = allocate_result(rows.shape, np.min_scalar_type(most_levels), way_out="Fit fewer rows.")
        fitted = cls(codes, levels, backend)
        for span, piece in _pieces(rows):
            codes[span] = fitted._coded(piece)
        fitted._corpus(fitted._encoding_for(codes[:0]), job)
        return fitted

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def effective_metric(self) -> tuple[Any, dict[str, Any]]:
        return "hamming", {}

    def on(self, backend: str) -> Self:
        return replace(self, backend=backend)

    def convert(self, X: Any) -> Rows:
        return as_rows(X, "X", may_be_empty=True).on_host()

    def checked(self, queries: Rows) -> Rows:
        _refuse_sparse(queries)
        _check_values(queries)
        return queries

    def take(self, numbers: np.ndarray) -> np.ndarray:
        codes = self.codes[numbers]
        if self.levels is None:
            return codes
        return np.column_stack([levels[column] for levels, column in zip(self.levels, codes.T, strict=True)])

    def subset(self, numbers: np.ndarray, job: Job) -> Self:
        return replace(self, codes=self.codes[numbers], corpora={})

    def batch_length(self, lookup: Lookup, k: int) -> int:
        return min(NEIGHBOURS_PER_VOTE // k, COPIED_BYTES // (8 * self.shape[1]))

    def nearest(self, lookup: Lookup, k: int, job: Job) -> Neighbors:
        search, farthest = self._search(lookup, job)
        distances, indices = search.nearest(k, job)
        return Neighbors(distances / farthest, indices)

    def within(self, lookup: Lookup, radius: float, job: Job, most: float) -> RadiusNeighbors:
        search, farthest = self._search(lookup, job)
        if farthest > 1:
            # The most bits whose share is within the radius. Multiplying the radius could round across a whole bit.
            radius = int(np.count_nonzero(np.arange(farthest + 1) / farthest <= radius)) - 1
        offsets, distances, indices = search.within(radius, job, most_pairs=most)
        return RadiusNeighbors(offsets, distances / farthest, indices)

    def _search(self, lookup: Lookup, job: Job) -> tuple[Search, int]:
        """The engine's search, and the distance that it gives to rows that differ in every column."""
        is_own = isinstance(lookup.queries, range)
        codes = lookup.queries_from(self.codes) if is_own else self._coded(lookup.queries[:])
        encoding = self._encoding_for(codes)
        corpus = replace(self._corpus(encoding, job), backend=self.backend)
        farthest = {"bit": self.shape[1], "one-hot": 2 * self.shape[1], "code": 1}[encoding]
        return Search(corpus, wrap(self._encoded(codes, encoding)), lookup.own_row), farthest

    @property
    def _level_counts(self) -> np.ndarray:
        return np.full(self.shape[1], 2) if self.levels is None else np.array(list(map(len, self.levels)))

    def _coded(self, values: np.ndarray) -> np.ndarray:
        """A value that its column did not have when it was fitted gets the code after the last."""
        if self.levels is None:
            return values.astype(np.uint8) if values.dtype == bool else np.uint8(2) * (values != 0) - (values == 1)
        codes = np.empty(values.shape, self.codes.dtype)
        for column, levels in enumerate(self.levels):
            ranks = np.searchsorted(levels, values[:, column]).clip(max=len(levels) - 1)
            codes[:, column] = np.where(levels[ranks] == values[:, column], ranks, len(levels))
        return codes

    def _encoding_for(self, query_codes: np.ndarray) -> Encoding:
        counts = self._level_counts
        if counts.max() <= 2 and query_codes.max(initial=0) <= 1:
            return "bit"
        return "one-hot" if (counts + 1).mean() <= ONE_HOT_BITS_PER_COLUMN else "code"

    def _encoded(self, codes: np.ndarray, encoding: Encoding) -> np.ndarray:
        if encoding == "code":
            return codes
        if encoding == "bit":
            return np.packbits(codes, axis=1)
        ends = np.cumsum(self._level_counts + 1)
        starts = np.concatenate([[0], ends[:-1]])
        (packed,) = allocate_result((len(codes), -(-ends[-1] // 8)), np.uint8, way_out="Pass fewer rows.")
        for span in spans(len(codes), COPIED_BYTES // (8 * ends[-1])):
            bits = np.zeros((len(codes[span]), ends[-1]), bool)
            np.put_along_axis(bits, starts + codes[span], True, axis=1)
            packed[span] = np.packbits(bits, axis=1)
        return packed

    def _corpus(self, encoding: Encoding, job: Job) -> Corpus:
        if encoding not in self.corpora:  # No lock: threads that race here make equal ones.
            metric = METRICS["unequal_share"] if encoding == "code" else HAMMING
            rows = wrap(self._encoded(self.codes, encoding))
            self.corpora[encoding] = Corpus.index(rows, "X", metric, self.backend, None, job)
        return self.corpora[encoding]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"corpora": {}}


def _refuse_sparse(rows: Rows) -> None:
    if rows.starts is not None:
        raise TypeError(
            "X is sparse, which metric='hamming' does not take, here or in scikit-learn. Pass X.toarray(). For rows of "
            "0 and 1, metric='manhattan' gives the same neighbours."
        )


def _check_values(rows: Rows) -> None:
    if rows.shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {rows.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    for span, piece in _pieces(rows) if is_float(rows.dtype) else []:
        with counting_from(span.start):
            refuse_rows(piece, "X", "NaN or infinity. Give such values a code of their own", lambda x: ~np.isfinite(x))


def _pieces(rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
    for span in spans(len(rows), COPIED_BYTES // (8 * rows.shape[1])):
        yield span, to_host(rows[span])
