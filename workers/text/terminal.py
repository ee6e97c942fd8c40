"""pyte's terminal, made fit for a window of a million cells and for whatever a device may send."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

import pyte
from pyte import charsets, modes
from pyte.screens import Char, Margins, StaticDefaultDict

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
_HEXADECIMAL = re.compile(r"[0-9a-f]+")


class _Stream(pyte.Stream):
    csi = pyte.Stream.csi | {"S": "scroll_up", "T": "scroll_down", "b": "repeat"}


class _Cells(dict[str, Char]):
    """Each character in one look, made once."""

    def __init__(self, look: Char) -> None:
        self._look = look

    def __missing__(self, character: str) -> Char:
        return self.setdefault(character, self._look._replace(data=character))


_ascii_cells = lru_cache(maxsize=256)(_Cells)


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

    def set_mode(self, *numbers: int, **kwargs: Any) -> None:
        super().set_mode(*(number for number in numbers if number != _REVERSED_SCREEN), **kwargs)

    def reset_mode(self, *numbers: int, **kwargs: Any) -> None:
        super().reset_mode(*(number for number in numbers if number != _REVERSED_SCREEN), **kwargs)

    def draw(self, data: str) -> None:
        self._last_drawn = data[-1:]
        shifted = (self.g1_charset if self.charset else self.g0_charset) is not charsets.LAT1_MAP
        plain = data.isascii() and not shifted and modes.IRM not in self.mode
        cursor, drawn = self.cursor, 0
        while drawn < len(data):
            if plain and cursor.x < self.columns:
                run = data[drawn : drawn + self.columns - cursor.x]
                self._rows[cursor.y].update(enumerate(map(_ascii_cells(cursor.attrs).__getitem__, run), cursor.x))
                cursor.x += len(run)
                drawn += len(run)
            else:
                super().draw(data[drawn])  # one at a time, since pyte drops whatever follows one that it cannot draw
                drawn += 1

    def repeat(self, count: int = 1) -> None:
        self.draw(self._last_drawn * min(count or 1, self.columns))

    def erase_characters(self, count: int | None = None) -> None:
        self._erase(self.cursor.y, range(self.cursor.x, min(self.cursor.x + (count or 1), self.columns)))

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
        else:
            self.cursor_down()

    def reverse_index(self) -> None:
        if self.cursor.y == self._region().top:
            self.scroll_down()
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
