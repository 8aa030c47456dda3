"""What was mended, skipped or assumed while reading, so that none of it happens in silence."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

_MAX_LISTED_PLACES = 8
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class Notes:
    """Each kind of event with its count and its first few places. It does not grow with the file."""

    def __init__(self) -> None:
        self._events: dict[str, tuple[int, str, list[tuple[str, int]]]] = {}
        self._has_part = False

    def say(self, sentence: str) -> None:
        self._events.setdefault(sentence, (0, "", []))

    def count(
        self, event: str, lines: Sequence[int] | np.ndarray, unit: str = "line", files: Iterator[str] | None = None
    ) -> None:
        """`files` gives the file of each line, where there are several."""
        self._add(
            event, len(lines), unit, [(next(files) if files else "", int(line)) for line in lines[:_MAX_LISTED_PLACES]]
        )

    def add_part(self, part: "Notes", locate: Callable[[int], tuple[str, int]]) -> None:
        """Take over a part's counts. Only the first part's sentences are kept, since the others would repeat them."""
        for event, (total, unit, places) in part._events.items():
            self._add(event, total, unit, [locate(line) for _, line in places])
            if not total and not self._has_part:
                self.say(event)
        self._has_part = True

    def __iter__(self) -> Iterator[str]:
        for event, (total, unit, places) in self._events.items():
            if places and places[0][0]:
                listed = "; ".join(f"{file}, {unit} {line}" for file, line in places[:3]) + "; ..." * (total > 3)
            else:
                lines = ", ".join(str(line) for _, line in places) + ", ..." * (total > len(places))
                listed = f"{unit}{'s' * (total > 1)} {lines}"
            yield f"{event}: {total:,} ({listed})." if total else event

    def _add(self, event: str, count: int, unit: str, places: list[tuple[str, int]]) -> None:
        if count:
            total, _, listed = self._events.get(event, (0, unit, []))
            self._events[event] = total + count, unit, [*listed, *places][:_MAX_LISTED_PLACES]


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
    return some_of(map(quoted, names), most)


def some_of(phrases: Iterable[str], most: int) -> str:
    listed = list(phrases)
    return ", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most)
