"""What was mended, skipped or assumed while reading, so that none of it happens in silence."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

_LISTED = 8
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class Notes:
    """Each kind of event with its count and its first few places. It does not grow with the file."""

    def __init__(self) -> None:
        self._events: dict[str, tuple[int, str, list[int]]] = {}

    def say(self, sentence: str) -> None:
        self._events.setdefault(sentence, (0, "", []))

    def count(self, event: str, places: Sequence[int] | np.ndarray, unit: str = "line") -> None:
        if len(places):
            total, _, listed = self._events.get(event, (0, unit, []))
            self._events[event] = total + len(places), unit, [*listed, *map(int, places[:_LISTED])][:_LISTED]

    def __iter__(self) -> Iterator[str]:
        for event, (total, unit, listed) in self._events.items():
            places = ", ".join(map(str, listed)) + ", ..." * (total > len(listed))
            yield f"{event}: {total:,} ({unit}{'s' * (total > 1)} {places})." if total else event


def plain(text: str) -> str:
    """The text with escapes for the characters that would control a terminal, or reverse the text around them."""

    def acts(character: str) -> bool:
        category = unicodedata.category(character)
        return category in ("Cc", "Cs", "Zl", "Zp") or unicodedata.bidirectional(character) in _REORDERING

    if text.isprintable():
        return text
    return "".join(repr(character)[1:-1] if acts(character) else character for character in text)


def shown(text: str, most: int = 48) -> str:
    """A cell or a name, fit for a table. A long one keeps its end, which is often where two labels differ."""
    if len(text) > most:
        text = f"{text[: most - most // 4 - 3]}...{text[-(most // 4) :]}"
    return plain(text)


def quoted(text: object) -> str:
    """A cell or a name, short enough for a message."""
    whole = str(text)
    return repr(whole if len(whole) <= 60 else whole[:57] + "...")


def listing(names: Sequence[str], most: int = 30) -> str:
    return ", ".join(map(quoted, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)
