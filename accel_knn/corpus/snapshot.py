"""All that an index holds at one moment. `add` and `remove` make a new snapshot, so no search sees half a change."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..inputs import Rows, as_mask, as_rows
from ..inputs.columns import ColumnNames
from ..runtime.gpu_arrays import card_of, to_host
from ..runtime.memory import BATCH_BYTES, spans
from . import Corpus, places
from .ids import IdKind, Ids

MAX_REMOVED_SHARE = 0.2  # removed rows are only masked until they are more than this share of all


@dataclass(frozen=True, eq=False)
class Snapshot:
    corpus: Corpus  # It still holds the rows that were removed since it was last compacted.
    ids: Ids
    columns: ColumnNames = None

    def rows_from(self, given: ArrayLike, name: str, dimensions: tuple[int, ...] = (1, 2)) -> Rows:
        """What the user gave, with the corpus's order of columns."""
        rows = as_rows(given, name, dimensions=dimensions, may_be_empty=True, column_order=self._column_order)
        return rows if rows.shape[1] else self.corpus.rows.part(slice(0, 0))

    def _column_order(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.columns or self.corpus.metric.column_order(names)

    def allowed(self, mask: ArrayLike | None) -> np.ndarray | None:
        """The positions that a search may return, or None for all. `mask` has an entry for each live row."""
        live = self.ids.live
        if mask is None:
            return live
        chosen = as_mask(mask, len(self.ids))
        if live is None:
            return chosen
        allowed = live.copy()
        allowed[live] = chosen
        return allowed

    def ids_at(self, positions: np.ndarray) -> np.ndarray:
        """Translate a search's result. Integer ids overwrite the positions, since a second result might not fit."""
        if self.ids.values is None:
            return positions
        if self.ids.kind == IdKind.STRINGS:
            return self.ids.at(to_host(positions))
        if (card := card_of(positions)) is not None:
            return places.moved_to(card, self.ids.at(to_host(positions)), "Search fewer queries at a time.")
        flat = positions.reshape(-1)
        for span in spans(len(flat), BATCH_BYTES // 8):
            flat[span] = self.ids.at(flat[span])
        return flat.reshape(positions.shape)

    def with_added(self, given: ArrayLike, given_ids: Any) -> "Snapshot":
        rows = self.rows_from(given, "rows")
        ids = self.ids.extended(len(rows), given_ids)
        columns = rows.column_names if self.ids.kind == IdKind.UNDECIDED and len(rows) else self.columns
        return Snapshot(self.corpus.extended(rows, "rows"), ids, columns)

    def with_removed(self, given_ids: Any) -> "Snapshot":
        """Removed rows are only masked at first. Once they are many, dropping them repays copying the others."""
        marked = replace(self, ids=self.ids.without(given_ids))
        many = len(marked.ids.removed) > MAX_REMOVED_SHARE * marked.ids.count
        return marked.compacted() if many else marked

    def compacted(self) -> "Snapshot":
        """Without the removed rows, ready to be searched."""
        if self.ids.live is None:
            return self
        return Snapshot(self.corpus.selected(np.flatnonzero(self.ids.live)), self.ids.compacted(), self.columns)

    def live_rows(self) -> Rows:
        """The live rows on the host, to be read in slices. None of them is copied yet."""
        return self.corpus.view_of(None if self.ids.live is None else np.flatnonzero(self.ids.live))
