"""Walks JSON text a value at a time, so that an array of any length needs the memory of one element."""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, TextIO

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.files.numbers import is_exact

_CHUNK_CHARACTERS = 1 << 18
_MAX_VALUE_CHARACTERS = 64 << 20
# Between values: white space, comments, a chat's code fence, and the marks of joined files and of RFC 7464.
_FILLER = re.compile(r"(?:[\s\ufeff\x1e\x1a]++|(?://|#|```)[^\n]*+|/\*.*?\*/)*+", re.DOTALL)


def _real(spelled: str) -> float | Decimal:
    return number if is_exact(spelled, number := float(spelled)) else Decimal(spelled)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f'an object has the key "{key[:60]}" twice')
            seen.add(key)
    return members


_decode = json.JSONDecoder(parse_float=_real, object_pairs_hook=_object).raw_decode


class Scanner:
    def __init__(self, text: TextIO, check: Callable[[], None]) -> None:
        self.characters_read = 0
        self._text = text
        self._check = check
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._line_at = 0  # the place in the buffer that `_line` is true for

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._line_at, self._at)
        self._line_at = self._at
        return self._line

    def peek(self) -> str:
        """The next character that matters, or nothing at the end."""
        while True:
            end = filler.end() if (filler := _FILLER.match(self._buffer, self._at)) else self._at
            if end + 3 < len(self._buffer) or not self._fill():
                self._at = end
                return self._buffer[end : end + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        """Call `peek` first."""
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.pos + 16 > len(self._buffer) or error.msg.startswith("Unterminated")
                if is_cut and self._fill():
                    continue
                start = self.line
                self._at = min(error.pos, max(self._at, len(self._buffer.rstrip())))
                within = f", in the value that starts on line {start}" if self.line != start else ""
                raise self.broken(error.msg.removesuffix(" at").removesuffix(" starting") + within) from None
            except (ValueError, InvalidOperation) as error:
                raise self.broken(str(error)[:100]) from None
            except RecursionError:
                raise self.broken("a value is nested too deeply") from None
            if end + 3 < len(self._buffer) or not self._fill():  # or a number might go on
                self._at = end
                return value

    def items(self, closer: str) -> Iterator[None]:
        """Enters the array or object that is next, and stops before each item, for the caller to read it."""
        self._at += 1
        while (following := self.peek()) != closer:
            if not following:
                raise self.broken(f'the file ends before the closing "{closer}"')
            yield None
            if not self.take(",") and self.peek() not in (closer, ""):
                raise self.broken(f'expected "," or "{closer}"')
        self._at += 1

    def members(self) -> Iterator[str]:
        """Gives each key of an object, and stops before its value."""
        for _ in self.items("}"):
            if self.peek() != '"':
                raise self.broken("expected a key in double quotes")
            key = self.value()
            if not self.take(":"):
                raise self.broken('expected ":"')
            self.peek()
            yield key

    def broken(self, cause: str) -> ToolError:
        return ToolError("bad_file", f"line {self.line} is not valid JSON: {cause}; mend it, or check the format")

    def _fill(self) -> bool:
        self._check()
        pending = len(self._buffer) - self._at
        if pending > _MAX_VALUE_CHARACTERS:
            message = f"line {self.line}: one value is over {_MAX_VALUE_CHARACTERS:,} characters"
            raise ToolError("bad_file", f"{message}; save a large table as an array of rows, or as JSON Lines")
        if not (more := self._text.read(max(_CHUNK_CHARACTERS, pending))):
            return False
        if more.endswith("\r"):
            more += self._text.read(1)
        self.characters_read += len(more)
        self._line = self.line
        self._buffer = self._buffer[self._at :] + more.replace("\r\n", "\n").replace("\r", "\n")
        self._at = self._line_at = 0
        return True
