"""Which columns are features, and how a table's cells become their values."""

from dataclasses import dataclass, replace
from itertools import accumulate, combinations, pairwise

import numpy as np

from ..files.cells import folded
from ..files.notes import Notes, listing, quoted
from ..files.table import Table, column_names, refuse_lacking, unnamed
from ..runtime.memory import allocate_result
from .columns import Feature, examine, without_marks
from .leftovers import refuse_leftovers
from .options import ColumnOptions, DateOrder
from .roles import IDENTIFYING, Role, name_may_identify
from .stray_rows import refuse_repeated_header, refuse_rows_of_text


@dataclass(frozen=True)
class Schema:
    columns: list[str]  # all of the training file's, in order
    target: str
    features: list[Feature]
    ignored: dict[str, Role]
    missing: list[str] | None = None  # the user's marks of a missing cell
    id: str | None = None  # the column that the user gave as the rows' names

    @classmethod
    def infer(cls, table: Table, target: str, options: ColumnOptions, notes: Notes) -> "Schema":
        options = _with_full_names(options, table, target)
        features: list[Feature] = []
        ignored: dict[str, Role] = {}
        for position, name in enumerate(table.names):
            if name == target:
                continue
            if name == options.id:
                ignored[name] = Role.IDENTIFIER
                continue
            leads_unnamed = not features and name == unnamed(position)
            found = Role.DROPPED if name in options.drop else examine(table, name, options, leads_unnamed, notes)
            if isinstance(found, Feature):
                features.append(found)
            else:
                ignored[name] = found
        refuse_leftovers(table, features, ignored)
        if not features:
            reasons = "".join(f" {quoted(name)}: {role}." for name, role in list(ignored.items())[:10])
            fault = f"{table.source} has no feature beside the target {quoted(target)}"
            raise ValueError(f"{fault}.{reasons} --keep overrules this.")
        return cls(table.names, target, features, ignored, options.missing, options.id)

    @property
    def identifiers(self) -> list[str]:
        """The user's comes first, then those whose name says that they identify a row, and plain row counters last."""
        names = [name for name, role in self.ignored.items() if role in IDENTIFYING]
        return sorted(names, key=lambda n: (n != self.id, not name_may_identify(n), self.ignored[n] == Role.COUNTER))

    @property
    def spans(self) -> list[slice]:
        """For each feature, its columns in the array that `values` gives."""
        ends = accumulate((feature.width for feature in self.features), initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def with_date_order(self, order: DateOrder) -> "Schema":
        """For a file that writes its dates in another order than the training file did."""
        features = [
            replace(each, date_order=order, date_format=None) if each.role == Role.DATES else each
            for each in self.features
        ]
        return replace(self, features=features)

    def named(self, table: Table) -> Table:
        """`table`, checked to have every feature. One without a header takes its names by position."""
        features = [feature.name for feature in self.features]
        if not table.has_header:
            return replace(table, names=self._names_by_position(table))
        if any(name.endswith(")") and name not in table for name in features):
            # Models of format versions 1 and 2 know the columns t and T as "t" and "T (2)".
            table = replace(table, names=column_names(table.names, table.source, folded))
        refuse_lacking(table.lacking(features, self.columns), table.source)
        return table

    def values(self, table: Table, notes: Notes) -> np.ndarray:
        """The features side by side, as `Feature.read` gives them."""
        refuse_repeated_header(table)
        table = without_marks(table, self.missing)
        spans = self.spans
        # Each column is contiguous, since the columns are filled one at a time.
        values = allocate_result((spans[-1].stop, len(table)), np.float64, way_out="Use a sample of the rows.")[0].T
        is_word: dict[str, np.ndarray] = {}
        for feature, span in zip(self.features, spans, strict=True):
            values[:, span], unreadable = feature.read(table, notes)
            if feature.role == Role.NUMBERS:
                is_word[feature.name] = unreadable
        refuse_rows_of_text(table, is_word)
        return values

    def _names_by_position(self, table: Table) -> list[str]:
        features = [feature.name for feature in self.features]
        keys = [name for name in table.names if name in table.index_names]
        if keys and len(table.names) == len(keys) + len(features):  # A word2vec file has a key and a vector.
            return [*keys, *features]
        for names in (self.columns, [name for name in self.columns if name != self.target], features):
            if len(names) == len(table.names):
                return names
        raise ValueError(
            f"{table.source} has no header and {len(table.names)} columns, where the training file has "
            f"{len(self.columns)} with its target. Add a header that names {listing(features)}."
        )


def _with_full_names(options: ColumnOptions, table: Table, target: str) -> ColumnOptions:
    """The options with each column under its name in `table`, checked not to contradict each other."""
    drop, keep, categorical, numeric = map(
        table.resolve_all, [options.drop, options.keep, options.categorical, options.numeric]
    )
    identifier = [] if options.id is None else [table.resolve(options.id)]
    for first, second in combinations([[target], identifier, drop, keep + categorical + numeric], 2):
        for name in {*first} & {*second}:
            raise ValueError(f"{quoted(name)} can be only one of the target, the id, dropped and kept as a feature.")
    for name in {*categorical} & {*numeric}:
        raise ValueError(f"{quoted(name)} can be only one of categorical and numeric.")
    return replace(
        options, id=next(iter(identifier), None), drop=drop, keep=keep, categorical=categorical, numeric=numeric
    )
