"""Dates and times of day as quantities: days since the start of 1970, or since midnight."""

import re
from collections.abc import Iterable
from datetime import date

import numpy as np
import pyarrow as pa

from ..files.cells import NO_NUMBER, Numbers, folded, spellings
from ..files.notes import quoted
from ..files.table import Table
from .options import DateOrder

_SECONDS_A_DAY = 86_400
_FIRST_DAY = date(1970, 1, 1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: n for n, name in enumerate(_MONTHS.split(), 1) for end in (3, None)} | {"sept": 9}

# All patterns see text in lower case.
_TIME = re.compile(
    r"(?:^|,? |(?<=\d)t)(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?$"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_DURATION_DAYS = re.compile(r"(-?\d{1,6}) days?")
_IN_ANY_ORDER = re.compile(r"(\d\d?)([/-]|\. ?)(\d\d?)\2(\d{4}|\d\d)")
_IN_KNOWN_ORDER = [
    re.compile(r"(?P<year>\d{4})([./-])(?P<month>\d\d?|[a-z]{3,9})\2(?P<day>\d\d?)"),
    re.compile(r"(?P<year>(19|20)\d\d)[/-](?P<month>\d\d)"),
    re.compile(r"(?P<day>\d\d?)(st|nd|rd|th|\.)?[ /-]?(?P<month>[a-z]{3,9})\.?,?[ /-]?(?P<year>\d{4}|\d\d)"),
    re.compile(r"(?P<month>[a-z]{3,9})\.?[ /-](?P<day>\d\d?)(st|nd|rd|th)?,?[ /-](?P<year>\d{4}|\d\d)"),
    re.compile(r"(?P<month>[a-z]{3,9}|\d\d)\.?[ /-](?P<year>(19|20)\d\d)"),
]


def is_date(text: str) -> bool:
    """Whether the cell is a date or a time under some order of day and month."""
    return any(read_date(text, order) is not None for order in (DateOrder.DAY_FIRST, DateOrder.MONTH_FIRST))


def settle_order(table: Table, name: str) -> DateOrder | None:
    """The order of day and month that the column's dates prove, or None if they have no need of one."""
    texts, places = spellings(table[name])
    proofs: dict[DateOrder, int] = {}
    in_doubt = []
    for place, text in enumerate(texts):
        if not _IN_ANY_ORDER.search(text):
            continue
        day_first = read_date(text, DateOrder.DAY_FIRST)
        month_first = read_date(text, DateOrder.MONTH_FIRST)
        if (day_first is None) != (month_first is None):
            proofs.setdefault(DateOrder.MONTH_FIRST if day_first is None else DateOrder.DAY_FIRST, place)
        elif day_first != month_first:
            in_doubt.append(place)
    if len(proofs) == 1 or not (proofs or in_doubt):
        return next(iter(proofs), None)
    examples = [*proofs.values()] or in_doubt[:1]
    cells = " and ".join(quoted(texts[place]) for place in examples)
    fault = "put day and month in different orders" if proofs else "may start with the day or with the month"
    raise ValueError(
        f"{table.place(int(np.argmax(places == examples[-1])))}: {cells} in {quoted(name)} {fault}. "
        + ("Correct the column." if proofs else "Pass --dates day-first or --dates month-first.")
    )


def read_dates(table: Table, name: str, order: DateOrder | None) -> Numbers:
    """Each cell in days. Without an `order`, the column's own dates must settle it."""
    column = table[name]
    if pa.types.is_string(column.type) and (days := _read_iso_dates(column)) is not None:
        return Numbers(days, np.zeros(len(days), bool))
    order = order or settle_order(table, name) or DateOrder.DAY_FIRST
    texts, places = spellings(column)
    read = [np.nan if folded(text) in NO_NUMBER else read_date(text, order) for text in texts]
    return Numbers(np.array(read, np.float64)[places], np.array([days is None for days in read], bool)[places])


def read_date(text: str, order: DateOrder) -> float | None:
    """A date, a time or both, in days. A time with a zone is moved to UTC. None for any other text."""
    rest = _WEEKDAY.sub("", folded(text))
    time = _TIME.search(rest)
    rest = rest[: time.start()] if time else rest
    days = _days(rest, order) if rest or not time else 0
    return None if days is None else (days * _SECONDS_A_DAY + (_seconds(time) if time else 0)) / _SECONDS_A_DAY


def _read_iso_dates(column: pa.Array) -> np.ndarray | None:
    """Arrow reads a column of whole seconds in ISO's form many times faster than `read_date`, to the same values."""
    try:
        seconds = column.cast(pa.timestamp("s")).cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return seconds.to_numpy(zero_copy_only=False) / _SECONDS_A_DAY


def _days(text: str, order: DateOrder) -> int | None:
    if duration := _DURATION_DAYS.fullmatch(text):
        return int(duration[1])
    for year, month, day in _readings(text, order):
        # As in POSIX, the years 69 to 99 are in the twentieth century.
        century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
        try:
            return (date(century + int(year), _MONTH_NUMBERS.get(month) or int(month), int(day)) - _FIRST_DAY).days
        except ValueError:
            continue
    return None


def _readings(text: str, order: DateOrder) -> Iterable[tuple[str, str, str]]:
    """The year, month and day that each fitting pattern finds."""
    if found := _IN_ANY_ORDER.fullmatch(text):
        first, mark, second, third = found.groups()
        if mark == "." and len(first + second + third) < 6:  # 1.2.10 is a version number.
            return
        if order == DateOrder.YEAR_FIRST:
            yield first, second, third
        else:
            yield (third, second, first) if order == DateOrder.DAY_FIRST else (third, first, second)
    for pattern in _IN_KNOWN_ORDER:
        if found := pattern.fullmatch(text):
            yield found["year"], found["month"], found.groupdict().get("day", "1")


def _seconds(time: re.Match[str]) -> float:
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"] == "p")
    minutes = 60 * hour + int(time["minute"])
    if time["sign"]:
        minutes -= int(f"{time['sign']}1") * (60 * int(time["zone_hour"]) + int(time["zone_minute"] or 0))
    return 60 * minutes + float((time["second"] or "0").replace(",", "."))
