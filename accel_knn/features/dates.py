"""Dates and times of day as quantities: days since the start of 1970, or since midnight."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..files.cells import NO_NUMBER, Numbers, folded, spellings
from ..files.notes import Notes, quoted
from ..files.table import Table
from .options import DateOrder

POSIX_FIRST_YEAR = 1969
_MAX_MIDDLE_YEAR = 2040  # Two-digit years that would centre on a later one are of the century before.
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
_SHORT_TIME = re.compile(r"(\d{1,3}):([0-5]\d([.,]\d+)?)")
_SECONDS_ALONE = re.compile(r"[0-5]?\d[.,]\d+")
_LONG_TIME = re.compile(r"\d{1,3}:[0-5]\d:[0-6]\d([.,]\d+)?")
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


class Clock(StrEnum):
    """What a column's times with one colon, such as 19:30, are."""

    HOURS = "hours and minutes"
    MINUTES = "minutes and seconds"
    # Durations that were all written in one form do not show how the other form compares with it.
    ONLY_SHORT = "one colon"
    ONLY_LONG = "two colons"


class DateStyle(NamedTuple):
    """What a cell leaves open, and its column settles."""

    order: DateOrder | None = None
    first_year: int = POSIX_FIRST_YEAR  # of the hundred that two digits can mean
    clock: str = Clock.HOURS


def is_date(text: str) -> bool:
    """Whether the cell is a date or a time under some order of day and month."""
    return any(read_date(text, order) is not None for order in (DateOrder.DAY_FIRST, DateOrder.MONTH_FIRST))


def is_lap_time(text: str) -> bool:
    """Whether the cell is like 1:23.4, which can only be minutes and seconds."""
    return bool((found := _SHORT_TIME.fullmatch(text.strip())) and found[3])


def is_minutes_and_seconds(text: str) -> bool:
    """Whether the cell can stand among such times. A stopwatch shows 59.9 for 0:59.9."""
    return bool(_SHORT_TIME.fullmatch(text.strip()) or _SECONDS_ALONE.fullmatch(text.strip()))


def learn_style(table: Table, name: str, order: DateOrder | None, notes: Notes) -> DateStyle:
    """`order` is the user's, if given."""
    date_format = table.declared_dates.get(name)
    if declared := "".join(re.findall("%([dmyY])", date_format or "")).lower():
        order = order or {"dmy": DateOrder.DAY_FIRST, "mdy": DateOrder.MONTH_FIRST}.get(declared)
    table = as_declared(table, name, date_format)
    if order is None and (order := _settle_order(table, name)):
        notes.say(f"The dates in {quoted(name)} are read {order} (--dates overrules this).")
    if (days := _read_iso_dates(table[name])) is not None:
        years = days[~np.isnan(days)].astype(np.int64).astype("M8[D]").astype("M8[Y]").astype(int) + 1970
        return DateStyle(order, _century_around(years))
    texts = [folded(text) for text in spellings(table[name])[0]]
    first_year = _settle_century(texts, order or DateOrder.DAY_FIRST, table, name, notes)
    return DateStyle(order, first_year, _settle_clock(texts, table, name, notes))


def as_declared(table: Table, name: str, declared: str | None) -> Table:
    """The column alone. Dates in the `declared` format are respelt in a form that has one reading."""
    if not declared:
        return table
    day = "%d %b %y" if "%y" in declared else "%Y-%m-%d" if re.search("%[Ymbd]", declared) else ""

    def respelt(text: str) -> str:
        with suppress(ValueError, re.error):
            return datetime.strptime(text.strip(), declared).strftime(f"{day} %H:%M:%S.%f%z")
        return text

    texts, places = spellings(table[name])
    return replace(table, names=[name], columns=[pa.array(map(respelt, texts), pa.string()).take(places)])


def _century_around(years: np.ndarray) -> int:
    if not len(years):
        return POSIX_FIRST_YEAR
    middle = (years.min() + years.max() + 1) // 2 if np.ptp(years) < 100 else np.median(years)
    return int(middle) - 50


def _settle_century(texts: list[str], order: DateOrder, table: Table, name: str, notes: Notes) -> int:
    """The first of the hundred years that keep the column's dates together."""
    written = {year for text in texts for year, _, _ in _readings(_day_and_time(text)[0], order)}
    if whole := [int(year) for year in written if len(year) == 4]:
        return _century_around(np.array(whole))
    if not written:
        return POSIX_FIRST_YEAR
    # On a circle of 100 years, the column starts after the widest gap.
    short = np.unique([(int(year) - POSIX_FIRST_YEAR) % 100 for year in written])
    gaps = np.diff(short, prepend=short[-1] - 100)
    start = int(gaps.argmax())
    if np.delete(gaps, start).max(initial=0) * (2 if start else 1) >= gaps[start]:
        raise ValueError(
            f"The two-digit years in {quoted(name)} of {table.source} do not show their century. Write them in full."
        )
    years = POSIX_FIRST_YEAR + short[start] + (short - short[start]) % 100
    years -= 100 * (years.mean() > _MAX_MIDDLE_YEAR)
    notes.say(f"The two-digit years in {quoted(name)} are read as {years.min()} to {years.max()}.")
    return _century_around(years)


def _settle_clock(texts: list[str], table: Table, name: str, notes: Notes) -> Clock:
    """A stopwatch leaves out an hour of 0, so that 59:50 is just short of 1:02:10. Some clocks leave out 0 seconds."""
    short, long = ([text for text in texts if form.fullmatch(text)] for form in (_SHORT_TIME, _LONG_TIME))
    if not short and not long:
        return Clock.HOURS
    if not any(map(is_lap_time, short)):
        days = np.array([read_date(text, DateOrder.DAY_FIRST) for text in short + long])
        if not short or not long:
            are_times_of_day = 1 / 3 <= days.max() <= 1 or not all(map(_is_bare_or_no_time, texts))
            return Clock.HOURS if are_times_of_day else Clock.ONLY_SHORT if short else Clock.ONLY_LONG
        if 2 * np.ptp([*days[: len(short)] / 60, *days[len(short) :]]) >= np.ptp(days):
            if days.max() <= 1:
                return Clock.HOURS
            fault = f"{quoted(short[0])} in {quoted(name)} of {table.source} may start with hours or with minutes"
            raise ValueError(f"{fault}. Write every time with hours, minutes and seconds.")
    notes.say(f"{quoted(short[0])} and its like in {quoted(name)} are read as {Clock.MINUTES}.")
    return Clock.MINUTES


def _is_bare_or_no_time(text: str) -> bool:
    return bool(_SHORT_TIME.fullmatch(text) or _LONG_TIME.fullmatch(text)) or not _TIME.search(text)


def _settle_order(table: Table, name: str) -> DateOrder | None:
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


def read_dates(table: Table, name: str, style: DateStyle) -> Numbers:
    """Each cell in days. Without an order in `style`, the column's own dates must settle it."""
    if (days := _read_iso_dates(table[name])) is not None:
        return Numbers(days, np.zeros(len(days), bool))
    order = style.order or _settle_order(table, name) or DateOrder.DAY_FIRST
    texts, places = spellings(table[name])
    unknown_form = {Clock.ONLY_SHORT: _LONG_TIME, Clock.ONLY_LONG: _SHORT_TIME}.get(Clock(style.clock))
    read: list[float | None] = []
    for place, text in enumerate(map(folded, texts)):
        if unknown_form and unknown_form.fullmatch(text):
            raise ValueError(
                f"{table.place(int(np.argmax(places == place)))}: {quoted(text)} in {quoted(name)} is not written as "
                f"the training file's times are, with {style.clock}. Write both files alike."
            )
        if style.clock == Clock.MINUTES and is_minutes_and_seconds(text):
            minutes, _, seconds = text.rpartition(":")
            hours, rest = divmod(int(minutes or 0), 60)
            text = f"{hours}:{rest:02}:{'' if seconds[1].isdigit() else '0'}{seconds}"
        read.append(np.nan if text in NO_NUMBER else read_date(text, order, style.first_year))
    return Numbers(np.array(read, np.float64)[places], np.array([days is None for days in read], bool)[places])


def read_date(text: str, order: DateOrder, first_year: int = POSIX_FIRST_YEAR) -> float | None:
    """A date, a time or both, in days. A time with a zone is moved to UTC. None for any other text."""
    day, time = _day_and_time(folded(text))
    days = _days(day, order, first_year) if day or not time else 0
    return None if days is None else (days * _SECONDS_A_DAY + (_seconds(time) if time else 0)) / _SECONDS_A_DAY


def _day_and_time(text: str) -> tuple[str, re.Match[str] | None]:
    rest = _WEEKDAY.sub("", text)
    time = _TIME.search(rest)
    return rest[: time.start()] if time else rest, time


def _read_iso_dates(column: pa.Array) -> np.ndarray | None:
    """Arrow reads a column of whole seconds in ISO's form many times faster than `read_date`, to the same values."""
    if not pa.types.is_string(column.type):
        return None
    try:
        seconds = column.cast(pa.timestamp("s")).cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return seconds.to_numpy(zero_copy_only=False) / _SECONDS_A_DAY


def _days(text: str, order: DateOrder, first_year: int) -> int | None:
    if duration := _DURATION_DAYS.fullmatch(text):
        return int(duration[1])
    for year, month, day in _readings(text, order):
        whole_year = int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100
        try:
            return (date(whole_year, _MONTH_NUMBERS.get(month) or int(month), int(day)) - _FIRST_DAY).days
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
