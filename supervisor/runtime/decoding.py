"""From plain data to a struct, for tools' arguments and the config file alike, with errors that name the culprit."""

import contextlib
import functools
import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from keepline.protocol.errors import suggest
from keepline.supervisor.runtime.tasks import let_others_in

T = TypeVar("T")

_LOCATED = re.compile(r"(.*) - at `\$\.?(.*)`", re.DOTALL)
_IN_WORDS = {"`int`": "an integer", "`float`": "a number", "`str`": "text", "`bool`": "true or false"}
MOST_MENDED = 1000  # items of a list. Mending is slow, and a longer list is a program's, so it is taken as it is.
STEP_ITEMS = 2 * MOST_MENDED
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}

type_info: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)


def decode(data: object, struct: type[T], noun: str, path: str = "") -> T:
    """Raises `ValueError`. `noun` is what a field is called, such as `argument`; `path` is where `data` stands."""
    try:
        return msgspec.convert(_lists_last(data), struct)
    except msgspec.ValidationError:
        return _converted(_mended(data, type_info(struct), noun, path), struct, path)


async def decode_in_steps(data: dict[str, Any], struct: type[T], noun: str, name: str, item_type: Any) -> T:
    """As `decode`, where the field `name` is a long list. The struct's own rules see only its first items."""
    items = data[name]
    decoded = decode(data | {name: items[:STEP_ITEMS]}, struct, noun)
    done = getattr(decoded, name)
    for start in range(STEP_ITEMS, len(items), STEP_ITEMS):
        step = items[start : start + STEP_ITEMS]
        try:
            done += msgspec.convert(step, list[item_type])
        except msgspec.ValidationError:  # which counts from the start of the step
            done += [_converted(item, item_type, f"{name}[{index}]") for index, item in enumerate(step, start)]
        await let_others_in()
    return decoded


def _converted(data: object, wanted: type[T], path: str) -> T:
    try:
        return msgspec.convert(data, wanted)
    except msgspec.ValidationError as error:
        problem, at = located.groups() if (located := _LOCATED.fullmatch(str(error))) else (str(error), "")
        problem = re.sub(r"`[^`]*`", lambda m: _IN_WORDS.get(m[0].replace(" | null", ""), m[0]), problem)
        at = _joined(path, at)
        raise ValueError(f"{at}: {problem.replace('Expected', 'expected', 1)}" if at else problem) from None


def bare(info: inspect.Type) -> inspect.Type:
    """The type without its description, and without None."""
    if isinstance(info, inspect.Metadata):
        return bare(info.type)
    if isinstance(info, inspect.UnionType):
        others = [member for member in info.types if not isinstance(member, inspect.NoneType)]
        return bare(others[0]) if len(others) == 1 else info
    return info


def _lists_last(data: object) -> object:
    """So that a field that needs mending is found before a long list has been converted in vain."""
    if not isinstance(data, dict) or list not in map(type, data.values()):
        return data
    return {name: value for name, value in data.items() if type(value) is not list} | data


def _is_any(info: inspect.Type) -> bool:
    return isinstance(bare(info), inspect.AnyType)


def _mended(value: Any, info: inspect.Type, noun: str, path: str) -> Any:
    """Reads what models and people really write, wherever the type leaves one reading."""
    info = bare(info)
    if isinstance(value, str):
        value = _from_text(value, info)
    match info, value:
        case inspect.StructType(), dict():
            return _mended_fields(value, info, noun, path)
        case inspect.ListType(), list() if len(value) <= MOST_MENDED and not _is_any(info.item_type):
            return [_mended(item, info.item_type, noun, f"{path}[{index}]") for index, item in enumerate(value)]
        case inspect.ListType(), dict() if isinstance(bare(info.item_type), inspect.StructType | inspect.DictType):
            return _mended([value], info, noun, path)
        case inspect.DictType(), dict() if not _is_any(info.value_type):
            # msgspec would not say which key was at fault.
            if isinstance(item := bare(info.value_type), inspect.StructType):
                return {key: decode(entry, item.cls, noun, _joined(path, key)) for key, entry in value.items()}
        case inspect.LiteralType(), _:
            choice = value.lower() if isinstance(value, str) else value
            if choice not in info.values:
                raise ValueError(f"{path} must be one of {', '.join(map(str, info.values))}")
            return choice
        case inspect.StrType(), int() if not isinstance(value, bool):
            return str(value)
        case inspect.IntType(), float() if value.is_integer():
            return int(value)
        case inspect.BoolType(), 0 | 1:
            return bool(value)
    return value


def _from_text(text: str, info: inspect.Type) -> Any:
    match info:
        case inspect.BoolType():
            return _BOOLEANS.get(text.strip().lower(), text)
        case inspect.IntType() | inspect.FloatType():
            with contextlib.suppress(ValueError):
                return number if math.isfinite(number := float(text)) else text
        case inspect.ListType() | inspect.DictType() | inspect.StructType():
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                if isinstance(parsed := msgspec.json.decode(text), list | dict):
                    return parsed
            is_list_of_text = isinstance(info, inspect.ListType) and isinstance(bare(info.item_type), inspect.StrType)
            if is_list_of_text and not text.lstrip().startswith("["):
                return [text]
        case inspect.UnionType(types=(inspect.ListType() as items, inspect.LiteralType(values=words), *_)):
            return text if text in words else _from_text(text, items)
    return text


def _mended_fields(given: dict[str, Any], info: inspect.StructType, noun: str, path: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in info.fields}
    for name in given.keys() - fields.keys():
        hint = suggest(name, fields) or f"; the known ones are {', '.join(fields) or 'none'}"
        raise ValueError(f'unknown {noun} "{_joined(path, name[:100])}"{hint}')
    for name, field in fields.items():
        if field.required and given.get(name) is None:
            raise ValueError(f'the {noun} "{_joined(path, name)}" is required')
    return {
        name: _mended(value, fields[name].type, noun, _joined(path, name))
        for name, value in given.items()
        if value is not None
    }


def _joined(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))
