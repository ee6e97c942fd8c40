"""What a column's values have been so far, and so which type it can have."""

import re
from collections.abc import Sequence
from typing import Any

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.files.numbers import Number, parse, parse_all

_EXACT_IN_A_DOUBLE = 2**53
_REMEMBERED_NUMBERS = 200_000  # by all columns together
_PHONE_NAME = re.compile(
    r"(phone|\btel|mobile|\bfax|전화|휴대폰|연락처|電話|电话)[ _.]?(no\.?|number|번호|番号)?$", re.I
)
VERSION_NAME = re.compile(r"(version|release|firmware|\bver|버전)$", re.I)
_NEARLY_A_NUMBER = re.compile(r"[^\w\s]{0,2} ?\d[\d.,\s]*[^\d]{0,4}")


class Column:
    """Values that come with their types, from JSON or a workbook."""

    def __init__(self, name: str, keeps_types: bool = False) -> None:
        self.name = name
        self.kinds: set[type] = set()
        self.odd: tuple[int, str] | None = None  # the line and value that kept it from being a number
        self.has_huge_integer = False
        self._keeps_types = keeps_types

    def see(self, cells: Sequence[Any], lines: Sequence[int]) -> None:
        kinds = set(map(type, cells)) - {type(None)}
        self.kinds |= kinds
        if int in kinds:
            self._see_magnitude(cells if len(kinds) == 1 else [cell for cell in cells if type(cell) is int])
        if str in kinds and not self.odd:
            at = next(at for at, cell in enumerate(cells) if type(cell) is str)
            if self.kinds & {int, float} or _NEARLY_A_NUMBER.fullmatch(cells[at]):
                self.odd = lines[at], cells[at]

    def type(self) -> str:
        """An empty type lets SQLite keep each value as it is."""
        if self.kinds == {int}:
            return "INTEGER"
        if self.kinds == {float}:
            return "REAL"
        if self.kinds == {int, float} and not (self.has_huge_integer or self._keeps_types):
            return "REAL"
        if self.kinds == {bytes}:
            return "BLOB"
        return "" if self._keeps_types and not all(issubclass(kind, str) for kind in self.kinds) else "TEXT"

    def _see_magnitude(self, numbers: Sequence[Any]) -> None:
        self.has_huge_integer |= max(map(abs, filter(None, numbers)), default=0) > _EXACT_IN_A_DOUBLE


class Spellings:
    """Finds two texts that are one number, such as 65000.1 and 65000.10."""

    def __init__(self, room: int) -> None:
        self.merged: tuple[str, str] | None = None
        self._room = room
        self._known: dict[Number, str] = {}

    def see(self, cells: Sequence[str], numbers: Sequence[Number]) -> None:
        if self.merged:
            return
        recent = self._known if len(self._known) < self._room else {}
        firsts = list(map(self._known.get, numbers, map(recent.setdefault, numbers, cells)))
        if firsts != list(cells):
            self.merged = next((first, cell) for first, cell in zip(firsts, cells, strict=True) if first != cell)


class TextColumn(Column):
    """Values that are all text, from a delimited file. They are tried under both decimal marks at once."""

    def __init__(self, name: str, marks: str, width: int) -> None:
        super().__init__(name)
        self.readings = {mark: Column(name) for mark in marks}  # those under which every value so far is a number
        self.latest: dict[str, list[Number]] = {}  # the last batch's numbers under each, without its empty cells
        self.marked: tuple[int, str] | None = None  # the first value with a point or a comma
        self.has_comma = False
        self.spellings = {mark: Spellings(_REMEMBERED_NUMBERS // width) for mark in marks}

    def see(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        if not self.readings:
            return
        present = cells if all(cells) else list(filter(None, cells))
        if not present:
            self.latest = {mark: [] for mark in self.readings}
            return
        joined = "".join(present)
        has_mark = "." in joined or "," in joined
        if self._is_named_as_code(present):
            self.latest = {}
        elif has_mark:
            self.latest = {mark: found for mark in self.readings if (found := parse_all(present, mark))}
        else:
            self.latest = dict.fromkeys(self.readings, found) if (found := parse_all(present, ".")) else {}
        if not self.latest:
            self._give_up(cells, lines)
        self.kinds = {str}
        self.readings = {mark: self.readings[mark] for mark in self.latest}
        for mark, reading in self.readings.items():
            reading.see(self.latest[mark], lines)
        self.has_comma |= "," in joined
        if has_mark and not self.marked:
            self.marked = next((line, c) for line, c in zip(lines, cells, strict=True) if "." in c or "," in c)
        for mark, numbers in self.latest.items() if self.marked else ():
            self.spellings[mark].see(present, numbers)

    def _is_named_as_code(self, present: Sequence[str]) -> bool:
        """4155550123 and 1.10 look like numbers; only the column's name tells otherwise."""
        if _PHONE_NAME.search(self.name):
            return any(len(cell) >= 7 for cell in present)
        return bool(VERSION_NAME.search(self.name)) and any("." in cell and cell[-1] == "0" for cell in present)

    def _give_up(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        if self.kinds or any(map(_NEARLY_A_NUMBER.fullmatch, cells[:20])):
            filled = [(line, cell) for line, cell in zip(lines, cells, strict=True) if cell]
            odd_under = [next((each for each in filled if parse(each[1], m) is None), filled[0]) for m in self.readings]
            self.odd = max(odd_under)


class DecimalMarks:
    """Settles 1.234 and 1,234, from the file's other numbers or else from its separator."""

    def __init__(self, columns: Sequence[Column], separator: str | None, given: str | None) -> None:
        self._separator = separator
        self._given = given
        sure = [c for c in columns if isinstance(c, TextColumn) and c.marked and len(c.readings) == 1]
        # 1.234.567 could be an id, so it says nothing about the rest.
        self._seen = {mark for column in sure for mark in column.readings if mark == "." or column.has_comma}

    @property
    def of_file(self) -> str | None:
        if self._given or len(self._seen) == 1:
            return self._given or next(iter(self._seen))
        return "." if self._separator == "," else None

    def of(self, column: TextColumn) -> str | None:
        """The mark under which the column is a number, or None for text. A doubtful one gets a point, for now."""
        if len(column.readings) == 2:
            return (self.of_file or ".") if column.marked else "."
        if "," in column.readings and not self._given:
            # Among decimal points and separating commas, "1,5" is a list.
            is_list = self._separator == "," and "." in self._seen
            is_id = "," not in self._seen and self._separator != ";"
            return None if is_list or is_id else ","
        return next(iter(column.readings), None)

    def require_clear(self, column: TextColumn) -> None:
        doubtful = len(column.readings) == 2 and not self.of_file and (column.has_comma or self._separator == ";")
        if doubtful and column.marked:
            raise two_readings(column.name, *column.marked)


def two_readings(name: str, line: int, cell: str) -> ToolError:
    return ToolError(
        "bad_file",
        f'line {line}: "{cell}" in column "{name}" could be {parse(cell, ".", True)} or {parse(cell, ",", True)}; '
        'give decimal "." or "," to say which mark is the decimal one',
    )
