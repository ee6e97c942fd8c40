"""pyte's terminal, made fit for a window of a million cells and for whatever a device may send."""

import copy
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

import pyte
from pyte import charsets, modes
from pyte.screens import Char, Margins, StaticDefaultDict

from keepline.protocol.rendering import character_width
from keepline.protocol.text import Span
from keepline.workers.window import UNBOUNDED

# pyte would print the tails of these: control strings, and sequences with private, colon or intermediate bytes.
_UNKNOWN_TO_PYTE = re.compile(
    r"\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b\[(?!\??[0-9;]{0,200}[@-~])[0-?]*[ -/]*[@-~]?"
    r"|[\x00-\x07\x10-\x1a\x1c-\x1f\x7f-\x9f]"
)
_CONTROL_SEQUENCE = re.compile(r"(\x1b\[[0-?]*[@-~])")
_COLOUR_NAMES = {"default": None, "brown": "yellow", "brightbrown": "brightyellow", "bfightmagenta": "brightmagenta"}
_REVERSED_SCREEN = 5  # a mode that programs flash as a bell, and with which pyte wipes out each cell's reverse video
_LONGEST_CELL = 8  # characters, with accents
_HEXADECIMAL = re.compile(r"[0-9a-f]+")


class _Stream(pyte.Stream):
    escape = pyte.Stream.escape | {"E": "next_line"}
    csi = pyte.Stream.csi | {
        "I": "tab",
        "S": "scroll_up",
        "T": "scroll_down",
        "Z": "tab_back",
        "`": "cursor_to_column",
        "b": "repeat",
        "s": "save_cursor",
        "u": "restore_cursor",
    }


class _Cells(dict[str, Char]):
    """Each character in one look, made once."""

    def __init__(self, look: Char) -> None:
        self._look = look

    def __missing__(self, character: str) -> Char:
        return self.setdefault(character, self._look._replace(data=character))


_cells = lru_cache(maxsize=256)(_Cells)


class _Rows(list[StaticDefaultDict[int, Char]]):
    """In place of pyte's dictionary of rows, which it renumbers one by one to scroll."""

    def values(self) -> "_Rows":
        return self


class Terminal(pyte.Screen):
    """Its work grows with the cells in use, where pyte's grows with the window."""

    def __init__(self, columns: int, lines: int) -> None:
        super().__init__(columns, lines)
        self._last_drawn = ""
        self._stream = _Stream(self)
        self._stream.use_utf8 = False  # or it ignores the line-drawing set, which menus use

    def feed(self, text: str) -> None:
        for piece in _CONTROL_SEQUENCE.split(_UNKNOWN_TO_PYTE.sub("", text)):
            # pyte's answers to parameters that it did not expect. A real terminal skips such a sequence.
            with suppress(TypeError, ValueError, UnboundLocalError, AssertionError):
                self._stream.feed(piece)

    def rows(self) -> list[list[Char]]:
        """Without the blank cells at the end of each row, nor the blank rows at the end."""
        rows: list[list[Char]] = []
        for y, line in enumerate(self._rows):
            if width := 1 + max((x for x, cell in line.items() if x < self.columns and _shows(cell)), default=-1):
                rows += [[] for _ in range(y - len(rows))]
                rows.append([line[x] for x in range(width)])
        return rows

    def reset(self) -> None:
        super().reset()
        self._rows = _Rows(self._blank_rows(self.lines))
        self.buffer = self._rows  # type: ignore[assignment]
        self.g1_charset = charsets.LAT1_MAP  # so that line noise with a shift-out in it garbles nothing
        self.save_cursor()

    def set_mode(self, *numbers: int, **kwargs: Any) -> None:
        super().set_mode(*(number for number in numbers if number != _REVERSED_SCREEN), **kwargs)

    def reset_mode(self, *numbers: int, **kwargs: Any) -> None:
        super().reset_mode(*(number for number in numbers if number != _REVERSED_SCREEN), **kwargs)

    def draw(self, data: str) -> None:
        if (charset := self.g1_charset if self.charset else self.g0_charset) is not charsets.LAT1_MAP:
            data = data.translate(charset)
        if not data.isascii():
            for character in data:
                self._draw_one(character)
            return
        drawn, self._last_drawn = 0, data[-1:]
        while drawn < len(data):
            self._make_room(1)
            run = data[drawn : drawn + self.columns - self.cursor.x]
            self._put(run)
            drawn += len(run)

    def _draw_one(self, character: str) -> None:
        line, x = self._rows[self.cursor.y], self.cursor.x
        if width := min(character_width(character), self.columns):
            self._last_drawn = character
            self._make_room(width)
            self._put([character, ""][:width])
        elif x and unicodedata.category(character) != "Cf":  # an accent, or a vowel sign
            x -= 1 if line[x - 1].data else 2
            line[x] = line[x]._replace(data=(line[x].data + character)[:_LONGEST_CELL])

    def _make_room(self, width: int) -> None:
        if self.cursor.x + width > self.columns:
            if modes.DECAWM in self.mode:
                self.next_line()
            else:
                self.cursor.x = self.columns - width

    def _put(self, characters: Sequence[str]) -> None:
        cursor = self.cursor
        if modes.IRM in self.mode:
            self.insert_characters(len(characters))
        self._part(cursor.y, cursor.x, cursor.x + len(characters))
        self._rows[cursor.y].update(enumerate(map(_cells(cursor.attrs).__getitem__, characters), cursor.x))
        cursor.x += len(characters)

    def _part(self, y: int, *edges: int) -> None:
        """A wide character that an edge runs through becomes blank."""
        line = self._rows[y]
        for x in edges:
            if x in line and not line[x].data:
                line[x - 1] = line[x] = line[x]._replace(data=" ")

    def insert_characters(self, count: int | None = None) -> None:
        self.ensure_hbounds()
        self._part(self.cursor.y, self.cursor.x, max(self.cursor.x, self.columns - (count or 1)))
        self._slide(count or 1)

    def delete_characters(self, count: int | None = None) -> None:
        self.ensure_hbounds()
        self.erase_characters(count)
        self._slide(-(count or 1))

    def _slide(self, by: int) -> None:
        line, start = self._rows[self.cursor.y], self.cursor.x
        moved = {x + by: line.pop(x) for x in list(line) if x >= start}
        line.update({x: cell for x, cell in moved.items() if start <= x < self.columns})

    def next_line(self) -> None:
        self.carriage_return()
        self.index()

    def tab(self, count: int = 1) -> None:
        stops = sorted(stop for stop in self.tabstops if stop > self.cursor.x)[(count or 1) - 1 :]
        self.cursor_to_column(stops[0] + 1 if stops else self.columns)

    def tab_back(self, count: int = 1) -> None:
        self.ensure_hbounds()
        stops = sorted((stop for stop in self.tabstops if stop < self.cursor.x), reverse=True)[(count or 1) - 1 :]
        self.cursor.x = stops[0] if stops else 0

    def cursor_up(self, count: int | None = None) -> None:
        """A margin stops only a cursor that has yet to cross it."""
        top = self._region().top
        self.cursor.y = max(self.cursor.y - (count or 1), top if self.cursor.y >= top else 0)
        self.ensure_hbounds()

    def cursor_down(self, count: int | None = None) -> None:
        bottom = self._region().bottom
        self.cursor.y = min(self.cursor.y + (count or 1), bottom if self.cursor.y <= bottom else self.lines - 1)
        self.ensure_hbounds()

    def cursor_to_line(self, line: int | None = None) -> None:
        self.cursor_position(line, self.cursor.x + 1)

    def set_margins(self, top: int | None = None, bottom: int | None = None) -> None:
        top, bottom = top or 1, min(bottom or self.lines, self.lines)
        if top < bottom:
            super().set_margins(top, bottom)

    def save_cursor(self, *_: int) -> None:
        """A terminal holds one, to be restored any number of times, where pyte keeps a stack."""
        self._saved = copy.copy(self.cursor), self.g0_charset, self.g1_charset, self.charset

    def restore_cursor(self, *_: int) -> None:
        cursor, self.g0_charset, self.g1_charset, self.charset = self._saved
        self.cursor = copy.copy(cursor)
        self.ensure_hbounds()

    def repeat(self, count: int = 1) -> None:
        self.draw(self._last_drawn * min(count or 1, self.columns))

    def erase_characters(self, count: int | None = None) -> None:
        x = min(self.cursor.x, self.columns - 1)
        self._erase(self.cursor.y, range(x, min(x + (count or 1), self.columns)))

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        x, width = self.cursor.x, self.columns
        self._erase(self.cursor.y, {0: range(x, width), 1: range(x + 1), 2: range(width)}.get(how, range(0)))

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        y = self.cursor.y
        rows = {0: range(y + 1, self.lines), 1: range(y), 2: range(self.lines)}.get(how, range(0))
        for row in rows if self._erases_in_colour() else [row for row in rows if self._rows[row]]:
            self._erase(row, range(self.columns))
        if how in (0, 1):
            self.erase_in_line(how)

    def alignment_display(self) -> None:
        """A test pattern, which would fill every cell."""

    def index(self) -> None:
        if self.cursor.y == self._region().bottom:
            self.scroll_up()
            self.ensure_hbounds()
        else:
            self.cursor_down()

    def reverse_index(self) -> None:
        if self.cursor.y == self._region().top:
            self.scroll_down()
            self.ensure_hbounds()
        else:
            self.cursor_up()

    def scroll_up(self, count: int = 1) -> None:
        self._shift(self._region().top, -(count or 1))

    def scroll_down(self, count: int = 1) -> None:
        self._shift(self._region().top, count or 1)

    def insert_lines(self, count: int | None = None) -> None:
        self._shift(self.cursor.y, count or 1)
        self.carriage_return()

    def delete_lines(self, count: int | None = None) -> None:
        self.insert_lines(-(count or 1))

    def _region(self) -> Margins:
        return self.margins or Margins(0, self.lines - 1)

    def _shift(self, top: int, by: int) -> None:
        """Moves the rows from `top` to the bottom margin. Those pushed out are lost."""
        region = self._region()
        if region.top <= top <= region.bottom:
            count = min(abs(by), region.bottom + 1 - top)
            last = region.bottom + 1 - count
            lost, opened = (last, top) if by > 0 else (top, last)
            del self._rows[lost : lost + count]
            self._rows[opened:opened] = self._blank_rows(count)

    def _blank_rows(self, count: int) -> list[StaticDefaultDict[int, Char]]:
        blank = self.default_char
        return [StaticDefaultDict(blank) for _ in range(count)]

    def _erases_in_colour(self) -> bool:
        return self.cursor.attrs.bg != "default" and max(self.columns, self.lines) < UNBOUNDED

    def _erase(self, y: int, columns: range) -> None:
        line = self.buffer[y]
        self._part(y, columns.start, columns.stop)
        if self._erases_in_colour():
            line.update(dict.fromkeys(columns, Char(" ", bg=self.cursor.attrs.bg)))
        else:
            for x in [x for x in line if x in columns]:
                del line[x]


def _shows(cell: Char) -> bool:
    return cell.data != " " or cell.bg != "default" or cell.reverse or cell.underscore


def spans(row: list[Char]) -> Iterator[Span]:
    for _, group in groupby(row, key=lambda cell: cell[1:]):
        cells = list(group)
        look = cells[0]
        yield Span(
            "".join([cell.data for cell in cells]),
            _colour(look.fg),
            _colour(look.bg),
            bold=look.bold,
            italic=look.italics,
            underline=look.underscore,
            strike=look.strikethrough,
            reverse=look.reverse,
            blink=look.blink,
        )


def _colour(name: str) -> str | None:
    if _HEXADECIMAL.fullmatch(name):
        return f"#{name}" if len(name) == len("rrggbb") else None
    return _COLOUR_NAMES.get(name, name)
