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
_TIME = (
    r"(?:(?:,? |T)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d{1,9})?)?"
    r"(?: ?(?P<half>[ap])m)?(?: ?(?P<zone>Z|[-+][01]\d:?[0-5]\d))?)?"
)
# Each spelling, and what its first three groups are under each order. A month's name or a leading year suits them all.
_SPELLINGS = [
    (re.compile(pattern + _TIME, re.ASCII | re.IGNORECASE), layouts)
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
        texts = [cell if isinstance(cell, str) else "" if cell is None else repr(cell) for cell in cells]
        first_lines = dict(zip(reversed(texts), reversed(lines), strict=True))
        first_lines.pop("", None)
        spelled = sorted((first_lines[text], text) for text in filterfalse(ISO.fullmatch, first_lines))
        for cell in spelled:
            self._see(cell)
        if len(spelled) < len(first_lines) and not self._among_others and not self.first_iso:
            self.first_iso = min((line, text) for text, line in first_lines.items() if ISO.fullmatch(text))
        if self.first:
            self.second_spelling = self.second_spelling or self.first_iso

    def _see(self, cell: Cell) -> None:
        spelling, has_short_year, readings = _read(cell[1]) if len(cell[1]) <= _LONGEST else ("", False, {})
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
        for order in ORDERS.keys() - readings.keys():
            self.unfit.setdefault(order, cell)


def to_iso(cell: Any, order: str, before_time: str = "T") -> Any:
    """What is no date comes back as it is."""
    if not isinstance(cell, str) or len(cell) > _LONGEST or ISO.fullmatch(cell):
        return cell
    iso = _read(cell)[2].get(order)
    return iso.replace("T", before_time) if iso else cell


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
                    iso = _date(*(parts[layout.index(part)] for part in "ymd")) + _time(match)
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
    if not match["hour"]:
        return ""
    hour, zone = int(match["hour"]), (match["zone"] or "").upper().replace(":", "")
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] in "pP")
    time = datetime.time(hour, int(match["minute"]), int(match["second"] or 0))
    return f"T{time}{match['fraction'] or ''}{zone[:3]}{':' * (len(zone) > 1)}{zone[3:]}"
