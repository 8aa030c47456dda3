"""Refuses to model a table from its leftovers, when most of its content is in columns that would be left out."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ..files.notes import listing
from ..files.table import Table, evenly_spaced
from .columns import Feature
from .roles import Role, name_may_identify

_SAMPLED_ROWS = 200
_MAX_UNUSED_SHARE = 0.9  # of a row's characters
_MIN_DOCUMENT_LENGTH = 80  # characters; a UUID or an address beside two numbers is no reason to stop
_SEPARATORS = r"""[\s,;:|()\[\]{}"'=]+"""
_MEASUREMENT = r"^[<>~]?[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?[^0-9@.]{0,5}$"  # 1.5, 12kg, <3


def refuse_leftovers(table: Table, features: Sequence[Feature], ignored: Mapping[str, Role]) -> None:
    """Only text that a guess left out counts, and not a column that was dropped or is named as an identifier."""
    unused = [
        name
        for name, role in ignored.items()
        if role in (Role.IDENTIFIER, Role.FREE_TEXT, Role.MANY_CATEGORIES)
        and pa.types.is_string(table.stored(name).type)
        and name not in table.index_names
        and not name_may_identify(name)
    ]
    if not unused:
        return
    sample = table.take(evenly_spaced(len(table), _SAMPLED_ROWS))

    measurements = {name: _measurements_in_a_row(sample[name]) for name in unused}
    if sum(measurements.values()) > max(1, sum(feature.width for feature in features)):
        names = [name for name in unused if measurements[name]]
        raise ValueError(
            f"Most of the numbers in {table.source} are inside the text of {listing(names)}, and would be left out. "
            "They seem to be vectors, or measurements with units. Write a vector as [0.1, 0.2] and a measurement as a "
            "plain number, or pass --drop to go on without them."
        )

    lengths = {name: _characters_in_a_row(sample[name]) for name in unused}
    documents = [name for name in unused if lengths[name] >= _MIN_DOCUMENT_LENGTH]
    in_documents = sum(lengths[name] for name in documents)
    if documents and in_documents > _MAX_UNUSED_SHARE * (
        in_documents + sum(_characters_in_a_row(sample[feature.name]) for feature in features)
    ):
        raise ValueError(
            f"{table.source} seems to be a table of texts: most of it is in {listing(documents)}, which would be left "
            "out. Turn the texts into vectors first, or pass --drop to go on without them."
        )


def _measurements_in_a_row(column: pa.Array) -> float:
    """0 for a column of prose or addresses, where numbers are the smaller part of the words."""
    words = pc.list_flatten(pc.split_pattern_regex(column, _SEPARATORS))
    words = words.filter(pc.not_equal(words, ""))
    measurements = len(words.filter(pc.match_substring_regex(words, _MEASUREMENT)))
    return measurements / len(column) if 2 * measurements >= len(words) else 0


def _characters_in_a_row(column: pa.Array) -> float:
    return (pc.sum(pc.utf8_length(column.cast(pa.string()))).as_py() or 0) / len(column)
