"""Dates in text, and what a column's dates say about the order of day, month and year."""

import contextlib
import datetime
import functools
import re
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

Cell = tuple[int, str]  # its line, and its text

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?: ?Z| ?[-+][\d:]+)?)?", re.ASCII)

_LONGEST = 60
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, None)}
_YEAR = r"[12]\d{3}|9999"  # 9999 is how many systems write "never"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_TIME = re.compile(
    r"(?:,? |T)([01]?\d|2[0-3])(:[0-5]\d)(:[0-5]\d(?:\.\d{1,9})?)?"
    r"(?:\s?([AaPp])[Mm])?(?: ?(Z|[-+][01]\d:?[0-5]\d))?\s*\Z"
)
# Each spelling, and what its first three groups are under each order. A month's name or a leading year suits them all.
_SPELLINGS = [
    (re.compile(pattern, re.ASCII | re.IGNORECASE), layouts)
    for pattern, layouts in {
        rf"(\d\d?)(?:[-/]|\. ?)(\d\d?)(?:[-/]|\. ?)({_YEAR})\.?": {"dmy": "dmy", "mdy": "mdy"},
        rf"({_YEAR})(?:[-/年]|[.년] ?)(\d\d?)(?:[-/月]|[.월] ?)(\d\d?)[.일日]?": dict.fromkeys(ORDERS, "ymd"),
        rf"{_WEEKDAY}{_DAY}\.?[-/ ]?([a-z]{{3,9}})\.?,?[-/ ]?({_YEAR}|\d\d)": dict.fromkeys(ORDERS, "dmy"),
        rf"{_WEEKDAY}([a-z]{{3,9}})\.?[- ]{_DAY},?[- ]({_YEAR})": dict.fromkeys(ORDERS, "mdy"),
        r"(?=.{8}|\d+/)(\d\d?)[-/.](\d\d?)[-/.](\d\d)": {order: order for order in ORDERS},  # not 1.2.10
    }.items()
]


class Dates:
    """What the values of one column have been so far."""

    def __init__(self, among_others: bool) -> None:
        """With `among_others`, dates are sought even once the column is known to hold something else."""
        self.first: Cell | None = None  # the first date that is not ISO 8601
        self.other: Cell | None = None  # the first value that is no date
        self.second_spelling: Cell | None = None
        self.two_readings: Cell | None = None
        self.short_year: Cell | None = None
        self.unfit: dict[str, Cell] = {}  # the first date that rules out each order
        self.lead = 0  # of dates over other values
        self._spelling: str | None = None
        self.first_iso: Cell | None = None
        self._among_others = among_others

    @property
    def order(self) -> str | None:
        """The one that the dates themselves show."""
        fitting = [order for order in ORDERS if order not in self.unfit]
        if not fitting or self.short_year or self.second_spelling or (self.two_readings and len(fitting) > 1):
            return None
        return fitting[0]

    def see(self, cells: Sequence[Any], lines: Sequence[int]) -> None:
        if self.other and not self._among_others:
            return
        if self.first_iso and _are_iso(cells):
            return
        texts = [cell if isinstance(cell, str) else "" if cell is None else repr(cell) for cell in cells]
        first_lines = dict(zip(reversed(texts), reversed(lines), strict=True))
        first_lines.pop("", None)
        for text in filterfalse(ISO.fullmatch, dict.fromkeys(filter(None, texts))):
            self._see((first_lines[text], text))
        if not self.first_iso and (iso := next(filter(ISO.fullmatch, texts), None)):
            self.first_iso = first_lines[iso], iso
        if self.first and not self._among_others:
            self.second_spelling = self.second_spelling or self.first_iso

    def _see(self, cell: Cell) -> None:
        spelling, has_short_year, readings = _read(_split(cell[1])[0])
        self.lead += 1 if readings else -1
        if not readings:
            self.other = self.other or cell
            return
        self.first, self._spelling = self.first or cell, self._spelling or spelling
        if spelling != self._spelling:
            self.second_spelling = self.second_spelling or cell
        if has_short_year:
            self.short_year = self.short_year or cell
        if not self.two_readings and len(set(readings.values())) > 1:
            self.two_readings = cell
        for order in ORDERS:
            if order not in readings and order not in self.unfit:
                self.unfit[order] = cell


def to_iso(cell: Any, order: str, before_time: str = "T") -> Any:
    """What is no date, or is ISO 8601 already, comes back as it is."""
    if not isinstance(cell, str) or ISO.fullmatch(cell):
        return cell
    date, time = _split(cell)
    if not (iso := _read(date)[2].get(order)):
        return cell
    return iso + before_time + _time(time) if time else iso


def _are_iso(cells: Sequence[Any]) -> bool:
    return all(map(ISO.fullmatch, map(str, set(cells) - {None, ""})))


def _split(text: str) -> tuple[str, re.Match[str] | None]:
    """The date apart from its time, since a file has few distinct dates to read."""
    if len(text) > _LONGEST:
        return "", None
    time = _TIME.search(text, max(0, text.find(":") - 4)) if ":" in text else None
    return text[: time.start()] if time else text, time


@functools.lru_cache(maxsize=1 << 14)
def _read(text: str) -> tuple[str, bool, dict[str, str]]:
    """Its spelling, whether its year lacks the century, and its ISO form under each order that fits."""
    tidy = " ".join(text.split())
    for number, (pattern, layouts) in enumerate(_SPELLINGS):
        if match := pattern.fullmatch(tidy):
            parts = match.group(1, 2, 3)
            readings: dict[str, str] = {}
            for layout in set(layouts.values()):
                with contextlib.suppress(ValueError):
                    iso = _date(*(parts[layout.index(part)] for part in "ymd"))
                    readings |= {order: iso for order in layouts if layouts[order] == layout}
            has_short_year = not any(len(part) == 4 and part.isdigit() for part in parts)
            # Someone who writes 1/31/2024 says nothing about another's 02.11.2024.
            mark = tidy[match.end(1)] if layouts["dmy"] != layouts["mdy"] else ""
            return f"{number}{mark}", has_short_year, readings
    return "", False, {}


def _date(year: str, month: str, day: str) -> str:
    if len(year) < 2:
        raise ValueError(year)
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX has it
    return datetime.date(century + int(year), _MONTHS.get(month.lower()) or int(month), int(day)).isoformat()


def _time(match: re.Match[str]) -> str:
    hours, minutes, seconds, half, zone = match.groups("")
    hour = int(hours)
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half in "pP")
    return f"{hour:02}{minutes}{seconds or ':00'}{f'{zone[:3]}:{zone[-2:]}' if zone[1:] else zone}"
