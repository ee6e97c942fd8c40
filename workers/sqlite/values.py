"""SQL values to JSON and back, without loss. What JSON cannot carry safely is tagged."""

import math
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.rawtext import RawText, is_raw

SqlValue = int | float | str | bytes | None  # the str may be a RawText
Row = tuple[SqlValue, ...]

_SAFE_INTEGER = 2**53 - 1
_LARGEST_REAL = 1.7976931348623157e308


def affinity(declared: str) -> str:
    """SQLite's rules, from sqlite.org/datatype3.html, 3.1. ANY converts nothing in a STRICT table."""
    rules = (("INT", "INTEGER"), ("CHAR|CLOB|TEXT", "TEXT"), ("BLOB|^$|^ANY$", "BLOB"), ("REAL|FLOA|DOUB", "REAL"))
    return next((name for pattern, name in rules if re.search(pattern, declared, re.IGNORECASE)), "NUMERIC")


def to_json(value: SqlValue) -> Any:
    if isinstance(value, str):
        return {"$text": _base64(RawText(value).data)} if is_raw(value) else value
    if isinstance(value, int):
        return value if abs(value) <= _SAFE_INTEGER else {"$int": str(value)}
    if isinstance(value, float):
        return {"$real": str(value)} if math.isinf(value) else value
    return None if value is None else {"$blob": _base64(value)}


def from_json(value: Any) -> SqlValue:
    if value is None or isinstance(value, str | float):
        return value
    if isinstance(value, int):
        return _integer(value)
    if isinstance(value, dict) and len(value) == 1:
        [(tag, text)] = value.items()
        if tag in _TAGS:
            return _untag(tag, text)
    return msgspec.json.encode(value).decode()


class _Plain(msgspec.Struct, array_like=True):
    rows: list[
        tuple[
            Annotated[int, msgspec.Meta(ge=-_SAFE_INTEGER, le=_SAFE_INTEGER)]
            | Annotated[float, msgspec.Meta(ge=-_LARGEST_REAL, le=_LARGEST_REAL)]
            | str
            | None,
            ...,
        ]
    ]


def are_plain(rows: Sequence[Row]) -> bool:
    """Whether no number or BLOB among the rows needs a tag, found at the speed of C. Raw text is not looked for."""
    try:
        msgspec.convert((rows,), _Plain)
    except msgspec.ValidationError:
        return False
    return True


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _bytes(text: str) -> bytes:
    return b64decode("".join(text.split()), validate=True)


def _integer(number: int) -> int:
    if -(2**63) <= number < 2**63:
        return int(number)
    raise ToolError("invalid_argument", "an integer is beyond SQLite's 64 bits; send it as a string, to store as text")


def _real(text: str) -> float:
    if math.isnan(number := float(text)):
        raise ValueError("SQLite would store NULL")
    return number


def _text(text: str) -> str:
    raw = RawText.of(_bytes(text))
    return raw if is_raw(raw) else str(raw)


_TAGS: dict[str, tuple[Callable[[str], SqlValue], str]] = {
    "$blob": (_bytes, "base64"),
    "$text": (_text, "base64"),
    "$int": (lambda text: _integer(int(text)), "decimal digits"),
    "$real": (_real, '"inf" or "-inf"'),
}


def _untag(tag: str, text: object) -> SqlValue:
    parse, form = _TAGS[tag]
    try:
        if not isinstance(text, str):
            raise ValueError("not a string")
        return parse(text)
    except ValueError:
        raise ToolError("invalid_argument", f"{tag} takes a string of {form}, not {text!r:.60}") from None
