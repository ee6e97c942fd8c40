"""The SQL functions that Keepline adds."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.fields import MAX_PATTERN_CHARACTERS
from keepline.workers.patterns import bounded, compile_pattern
from keepline.workers.sqlite.rawtext import RawText

_DIFF_LIMIT_S = 10


def add_functions(connection: apsw.Connection) -> None:
    added: list[tuple[str, Callable[..., Any], int]] = [("regexp", _regexp, 2), ("regexp_replace", _regexp_replace, 3)]
    # Under new names: an index on upper(x) holds what the built-in function gave.
    for name, change in (("unicode_upper", str.upper), ("unicode_lower", str.lower), ("casefold", _folded)):
        added.append((name, functools.partial(_changed, change), 1))
    for count in (2, 3):
        added += [("text_diff", _text_diff, count), ("config_diff", _config_diff, count)]
    for name, function, count in added:
        connection.create_scalar_function(name, function, count, deterministic=True)
    for count in (1, 2):  # it hands out, and calls, addresses in this process
        connection.create_scalar_function("fts3_tokenizer", _refuse_native_code, count)
        connection.create_scalar_function("load_extension", _refuse_native_code, count)


def _refuse_native_code(*_: object) -> None:
    raise ToolError("denied", "extensions and native tokenizers cannot be loaded; use SQLite's built-in functions")


@functools.lru_cache(maxsize=32)
def _compiled(pattern: str, argument: str) -> re.Pattern[str]:
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise ToolError("invalid_argument", f"the pattern in {argument} is over {MAX_PATTERN_CHARACTERS} characters")
    compile_pattern(pattern, argument)
    return re.compile(pattern)  # in SQL, ^ and $ mean the ends of the value, not of each line


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def _regexp(pattern: object, value: object) -> bool | None:
    if pattern is None or value is None:
        return None
    search = _compiled(_as_text(pattern), "REGEXP").search
    with bounded("REGEXP"):
        return search(_as_text(value)) is not None


def _regexp_replace(value: object, pattern: object, replacement: object) -> str | None:
    if pattern is None or replacement is None:
        return None
    compiled = _compiled(_as_text(pattern), "regexp_replace")
    try:
        with bounded("regexp_replace"):
            return _changed(functools.partial(compiled.sub, _as_text(replacement)), value)
    except (re.error, IndexError) as error:
        way_out = r"write \1 or \g<name> for a group of the pattern, and \\ for a backslash"
        raise ToolError("invalid_argument", f"regexp_replace has a bad replacement ({error}); {way_out}") from None


def _changed(change: Callable[[str], str], value: object) -> str | None:
    """Bytes that are no UTF-8 pass through, since the result may be written back."""
    if value is None:
        return None
    return RawText(change(RawText.of(value) if isinstance(value, bytes) else str(value)))


def _folded(text: str) -> str:
    """Equal for texts that differ only in case, or in whether accents and Hangul are composed (Unicode 3.13, D145)."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def _text_diff(old: object, new: object, ignore_pattern: object = None) -> str:
    """The lines that went, each after `-`, and that came, each after `+`. Empty where nothing changed."""
    from keepline.workers.sqlite.line_diff import changed_lines

    before, after = _lines(old, ignore_pattern), _lines(new, ignore_pattern)
    return "" if before == after else _joined("text_diff", changed_lines(before, after))


def _config_diff(old: object, new: object, ignore_pattern: object = None) -> str:
    """As `_text_diff`, with the lines that open the sections around each change, each after a space."""
    from keepline.workers.sqlite.config_diff import changes, sections

    before, after = (sections(_as_text(each).splitlines(), set(_lines(each, ignore_pattern))) for each in (old, new))
    return _joined("config_diff", changes(before, after))


def _joined(function: str, lines: Iterator[str]) -> str:
    try:
        with bounded(function, _DIFF_LIMIT_S):
            return "\n".join(lines).encode(errors="replace").decode()
    except ToolError:
        raise ToolError("timeout", f"{function} took over {_DIFF_LIMIT_S} s on one pair; compare less text") from None


def _lines(value: object, ignore_pattern: object) -> list[str]:
    lines = _as_text(value).splitlines()
    if not ignore_pattern:
        return lines
    search = _compiled(_as_text(ignore_pattern), "ignore_pattern").search
    with bounded("ignore_pattern"):
        return [line for line in lines if not search(line)]
