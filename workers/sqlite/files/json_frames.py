"""A JSON object that is a whole table, as pandas saves one: by columns, or by the rows' labels."""

import re
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from itertools import chain
from typing import Any

from keepline.protocol.errors import ToolError

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_READ_AS = {"columns": "a column", "index": "a row"}


def rows_of(frame: dict[str, Any], orient: str | None, notes: list[str]) -> Iterable[dict[str, Any]]:
    """Any other object is one row."""
    parts = {key: _by_label(part) for key, part in frame.items() if isinstance(part, dict | list)}
    is_nested = bool(parts) and len(parts) == len(frame)
    if orient and not is_nested:
        raise ToolError("invalid_argument", "orient is for one object whose values are all objects or arrays; drop it")
    first = next(iter(parts.values()), {})
    is_grid = is_nested and bool(first) and all(part.keys() == first.keys() for part in parts.values())
    if not (orient := orient or (_orient(parts) if is_grid else None)):
        way_out = '; if it is a table, give orient "columns" or "index" to say what its keys name' * is_grid
        notes.append(f"the file is one object, so it is one row{way_out}")
        return [frame]
    notes.append(f'each key of the object is read as {_READ_AS[orient]}; give orient, or key "" for one row, if not')
    inner = dict.fromkeys(chain.from_iterable(parts.values()))
    if orient == "index":
        return _labelled(parts, inner, parts.values())
    return _labelled(inner, parts, ({name: part.get(label) for name, part in parts.items()} for label in inner))


def _by_label(part: dict[str, Any] | list[Any]) -> dict[str, Any]:
    return part if isinstance(part, dict) else {str(at): value for at, value in enumerate(part)}


def _orient(parts: dict[str, dict[str, Any]]) -> str | None:
    """Rows are numbered, or else it is the columns that hold one type each."""
    inner = next(iter(parts.values()))
    if _are_integers(inner):
        return "columns"
    if _are_integers(parts):
        return "index"
    down = all(_is_of_one_type(part.values()) for part in parts.values())
    across = all(_is_of_one_type(part[label] for part in parts.values()) for label in inner)
    if down == across or len(parts) < 2 or len(inner) < 2:
        return None
    return "columns" if down else "index"


def _labelled(
    labels: Collection[str], names: Collection[str], rows: Iterable[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Labels that do more than count from 0 are data, and become the first column."""
    if all(label == str(at) for at, label in enumerate(labels)):
        return iter(rows)
    name = "index"
    while name in names:
        name += "_"
    values = map(int, labels) if _are_integers(labels) else labels
    return ({name: value} | row for value, row in zip(values, rows, strict=True))


def _are_integers(labels: Iterable[str]) -> bool:
    return all(map(_INTEGER.fullmatch, labels))


def _is_of_one_type(values: Iterable[Any]) -> bool:
    kinds = set(map(type, values)) - {type(None)}
    return len(kinds) < 2 or kinds <= {int, float, Decimal}
