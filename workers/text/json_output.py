"""Output that is JSON already, as the list of objects that `parsed` always is."""

import json
import math
import re
import sys
from decimal import Decimal
from typing import Any

_DEEPEST = 100  # what carries a result on has limits of its own, and would lose the output with it
_DOUBLE_DIGITS = 17
_SPACE = re.compile(r"\s*")


class UnfitJson(Exception):
    """It is JSON, but could not be passed on as it is."""


def json_rows(output: str) -> list[dict[str, Any]] | None:
    """None unless the output is one or more JSON objects or arrays, and nothing else."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer, parse_float=_float, parse_constant=str)
    text, at, items = output.strip(), 0, []
    try:
        while text.startswith(("{", "["), at):
            value, at = decoder.raw_decode(text, at)
            items += value if isinstance(value, list) else [value]
            at = space.end() if (space := _SPACE.match(text, at)) else at
    except json.JSONDecodeError:
        return None
    except RecursionError:
        raise UnfitJson(f"it is nested over {_DEEPEST} deep") from None
    if not text or at < len(text):
        return None
    _check(items, 0)
    return [item if isinstance(item, dict) else {"value": item} for item in items]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs if len(members) < len(pairs) else ():
        if members[key] != value:
            raise UnfitJson(f'an object has several values for the key "{key[:100]}"')
    return members


def _integer(text: str) -> int | str:
    return int(text) if len(text) <= sys.int_info.str_digits_check_threshold else text


def _float(text: str) -> float | str:
    """A number that a double would round or overflow stays as its text."""
    number, digits = float(text), text.lower().partition("e")[0].replace(".", "").lstrip("-0").rstrip("0")
    if digits and not sys.float_info.min <= abs(number) < math.inf:
        return text
    return number if len(digits) <= _DOUBLE_DIGITS or Decimal(text) == Decimal(number) else text


def _check(value: Any, depth: int) -> None:
    if depth > _DEEPEST:
        raise UnfitJson(f"it is nested over {_DEEPEST} deep")
    if isinstance(value, str) and not value.isascii() and value.encode(errors="ignore").decode() != value:
        raise UnfitJson("a string holds half of a surrogate pair")
    if isinstance(value, list | dict):
        for member in value if isinstance(value, list) else (*value, *value.values()):
            _check(member, depth + 1)
