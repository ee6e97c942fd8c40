"""Enough of a terminal to say what stands beside and above the cursor.

The text pool draws whole screens, but a call that waited for it could be overtaken by the next.
"""

import re
from typing import NamedTuple

FRAME = "│"  # stands for every character of the line-drawing set
_MOST_COLUMNS = 2000
_UNKNOWN_ROW = -(10**6)  # text that came before the cursor was first placed lies above all other

_CLEAR = re.compile(r"(?s).*\x1b(?:\[2J|c|\[(?:[01]?;[01]?)?H\x1b\[0?J|\[\?(?:1049|1047|47)[hl])")
_TOKEN = re.compile(
    r"([^\x00-\x1f\x7f]+)|\x1b\[([0-?]*)[ -/]*([@-~]?)|\x1b[\]PX^_][^\x07\x1b\n]*|(\x1b[ -/]*[0-~]?|[\b-\x0f])"
)
_NUMBERS = re.compile(r"(\d{0,5})(?:;(\d{0,5}))?")
_LINE_DRAWING = re.compile(r"[aj-x ]+")


class CursorRows(NamedTuple):
    above: list[str]  # nearest first, without the rows that were never written
    before: str
    after: str
    is_placed: bool  # an escape code chose the cursor's row, as in a full-screen program


def cursor_rows(text: str) -> CursorRows:
    screen = _Screen()
    for characters, arguments, final, control in _TOKEN.findall(
        text, clear.end() if (clear := _CLEAR.match(text)) else 0
    ):
        if characters:
            screen.write(characters)
        elif control:
            screen.control(control)
        elif final and final != "m" and (numbers := _NUMBERS.fullmatch(arguments)):
            screen.sequence(final, int(numbers[1] or 0), int(numbers[2] or 0))
    above = [screen.rows[number] for number in sorted(screen.rows, reverse=True) if number < screen.row]
    return CursorRows(above, *screen.halves(), screen.is_placed)


class _Screen:
    def __init__(self) -> None:
        self.rows: dict[int, str] = {}
        self.row, self.column, self.is_placed = _UNKNOWN_ROW, 0, False
        self._saved = self.row, self.column, self.is_placed
        self._draws_lines = False
        self._last = ""

    def halves(self) -> tuple[str, str]:
        cells = self.rows.get(self.row, "")
        return cells[: self.column].ljust(self.column), cells[self.column :]

    def write(self, text: str) -> None:
        if self._draws_lines and _LINE_DRAWING.fullmatch(text):
            text = FRAME * len(text)
        before, after = self.halves()
        before = (before + text)[-_MOST_COLUMNS:]
        self.rows[self.row], self.column, self._last = before + after[len(text) :], len(before), text[-1]

    def control(self, code: str) -> None:
        match code:
            case "\r":
                self.column = 0
            case "\b":
                self._move(self.column - 1)
            case "\t":
                self._move(self.column // 8 * 8 + 8)
            case "\n" | "\x1bE":  # only a full-screen program means a bare LF as a step straight down
                self.row += 1
                self.column = self.column if self.is_placed and code == "\n" else 0
                self.is_placed = self.row in self.rows
            case "\x1bM":
                self._place(self.row - 1)
            case "\x1b7":
                self._saved = self.row, self.column, self.is_placed
            case "\x1b8":
                self.row, self.column, self.is_placed = self._saved
            case "\x0e" | "\x0f" | "\x1b(0" | "\x1b(B":
                self._draws_lines = code in ("\x0e", "\x1b(0")

    def sequence(self, final: str, first: int, second: int) -> None:
        count = min(first or 1, _MOST_COLUMNS)
        match final:
            case "H" | "f":
                self._place(count)
                self._move(second - 1)
            case "d":
                self._place(count)
            case "A" | "B":
                self._place(self.row + (count if final == "B" else -count))
            case "C" | "D":
                self._move(self.column + (count if final == "C" else -count))
            case "G" | "`":
                self._move(count - 1)
            case "s" | "u":
                self.control("\x1b7" if final == "s" else "\x1b8")
            case "b" if self._last:
                self.write(self._last * count)
            case "K" | "J":
                before, after = self.halves()
                self.rows[self.row] = {0: before, 1: " " * (len(before) + 1) + after[1:]}.get(first, "")
            case "X":
                before, after = self.halves()
                self.rows[self.row] = before + after[count:].rjust(len(after))

    def _place(self, row: int) -> None:
        self.row, self.is_placed = row, True

    def _move(self, column: int) -> None:
        self.column = max(0, min(column, _MOST_COLUMNS))
