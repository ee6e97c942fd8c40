"""Where each of a file's columns goes, and its values as they are to be bound."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.files.batches import EMPTY_TEXT
from keepline.workers.sqlite.files.columns import Column, TextColumn, two_readings
from keepline.workers.sqlite.files.dates import to_iso
from keepline.workers.sqlite.files.numbers import parse
from keepline.workers.sqlite.values import affinity

_SQLITE_NUMBER = re.compile(r"\s*+[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?\s*+", re.ASCII)


class Storage(Struct, frozen=True):
    place: int  # in the file
    name: str  # in the table
    type: str  # as declared
    numeric: bool  # text is turned into numbers, where it is one
    mark: str | None  # the decimal mark, where it is known
    insist: bool = False  # the caller named the type
    dates: tuple[str, str] | None = None  # to make them ISO 8601: their order, and what stands before a time


def bound(storage: Storage, column: Column, cells: Sequence[Any], lines: Sequence[int]) -> Sequence[Any]:
    """`column` has just seen these cells."""
    values, seen = cells, column
    kind = affinity(storage.type)
    if isinstance(column, TextColumn):
        empty = None if storage.numeric and kind != "BLOB" else ""  # a column of numbers has no use for empty text
        if storage.numeric and storage.mark in column.latest:
            values, seen = column.latest[storage.mark], column.readings[storage.mark]
            if len(values) < len(cells):
                numbers = iter(values)
                values = [next(numbers) if cell else empty if cell is EMPTY_TEXT else None for cell in cells]
        elif not all(cells):
            values = [cell or (empty if cell is EMPTY_TEXT else None) for cell in cells]
    if storage.dates:
        values = [to_iso(value, *storage.dates) for value in values]
    if kind == "TEXT":
        return [repr(v) if type(v) is float else v for v in values] if float in seen.kinds else values
    would_round = kind == "REAL" and seen.has_huge_integer
    if storage.numeric and (str in seen.kinds or would_round or (storage.insist and seen.type() != storage.type)):
        return [_into_numeric(storage, value, line) for value, line in zip(values, lines, strict=True)]
    return values


def _into_numeric(storage: Storage, value: Any, line: int) -> Any:
    """A numeric column holds other text unharmed, but would quietly turn 01234 into 1234."""
    stored = value
    if isinstance(value, str):
        numbers = {parse(value, mark, storage.insist) for mark in storage.mark or ".,"} - {None}
        if len(numbers) > 1:
            raise two_readings(storage.name, line, value)
        stored = numbers.pop() if numbers else value
    if storage.insist:
        fraction_lost = storage.type == "INTEGER" and isinstance(stored, float) and not stored.is_integer()
        if isinstance(stored, str | bytes) or fraction_lost:
            way_out = "list it in null_values, leave its line out with skip_lines, or choose another type"
            message = f'line {line}: {value!r:.60} in column "{storage.name}" is not {storage.type}; {way_out}'
            raise ToolError("bad_file", message)
    elif _would_change(stored, storage.type):
        way_out = f'import into a TEXT column, or accept it with types {{"{storage.name}": "INTEGER"}} or "REAL"'
        message = f'line {line}: the {storage.type} column "{storage.name}" would alter {value!r:.60}; {way_out}'
        raise ToolError("bad_file", message)
    return stored


def _would_change(value: object, declared: str) -> bool:
    if isinstance(value, str):
        return bool(_SQLITE_NUMBER.fullmatch(value))
    return isinstance(value, int) and float(value) != value and affinity(declared) == "REAL"
