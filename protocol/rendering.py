"""A device's text as a person would have seen it, line by line. Whole screens are another matter."""

import codecs
import re
import unicodedata
from functools import lru_cache

_REACH = 4096  # how far back a cursor can go in one line, which keeps the work linear
_MARGIN = 256  # how far right it can jump into empty space, which keeps the result small
_LONGEST_ESCAPE = 2100
_UNKNOWN_ROW = 10**6  # where a line begins: so far from any real row that no move leads from one to the other
_TO_THE_BOTTOM = 999  # rows down; a device that scrolls is there already
TAB_COLUMNS = 8

_CONTROLS = [chr(code) for code in (*range(32), 127) if chr(code) not in "\t\n"]
# ECMA-48 section 5.4 gives the shape of a control sequence. These neither move the cursor nor change the text.
_INERT = re.compile(
    r"\x1b(?:\[(?![0-9;]{0,32}[@-MPXZ`abdefrsu]|4[hl])[0-?]{0,64}[ -/]{0,4}[@-~]"
    r"|[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
    r"|[ -/]{1,4}[0-~]|[0-69-CF-LN-Z\\-bd-~])"
)
_UNSEEN = re.compile(r"[\x00-\x07\x0e-\x1a\x1c-\x1f\x7f]")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]PX^_][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})\Z")
_LEAVES_ROW = re.compile(r"(\x1b(?:\[(?:[0-9;]{0,32}[ABEFHLMdefru]|2J)|[8DMc])|[\v\f])")
_TOKEN = re.compile(r"([^\x08-\r\x1b]{1,4096})|(\x08+)|\x1b\[([0-9;]{0,32})([@-~])|(\x1b[78DMc]|[\t-\r])|\x1b")
# Each does what a control sequence with this final byte does.
_SHORT_CODES = {"\v": "E", "\f": "E", "\x1b7": "s", "\x1b8": "u", "\x1bD": "B", "\x1bM": "A"}
# Codes that leave the cursor in place. After one that moves it, the next byte belongs to another cell.
_CODE_WITHIN_CHARACTER = re.compile(rb"\x1b(?:\[[0-?]{0,64}[JKhlmns]|[()][0-~])")
_CUT_CODE = re.compile(rb"\x1b(?:\[[0-?]{0,64}|[()])?\Z")
_MOST_CODES_WITHIN_CHARACTER = 8
LONGEST_CHARACTER = 1024  # in bytes, with the codes that lie within it


class TextDecoder:
    """Decodes a device's bytes, however they are cut into packets.

    Bulletin boards colour each half of a wide character by itself. Such codes come out after the character.
    """

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._plain = codecs.getincrementaldecoder(encoding)("replace")
        self._codes: list[bytes] = []  # met within the character that is pending
        self._cut_code = b""

    @property
    def pending_bytes(self) -> int:
        """How many of the last bytes have given no text yet."""
        return len(self._plain.getstate()[0]) + sum(map(len, self._codes)) + len(self._cut_code)

    def decode(self, data: bytes, final: bool = False) -> str:
        if not self._codes and not self._cut_code:
            if b"\x1b" not in data:
                return self._decode(data, final)
            before = self._plain.getstate()
            text = self._decode(data, final)
            if "\ufffd" not in text and b"\x1b" not in self._plain.getstate()[0]:
                return text
            self._plain.setstate(before)
        return self._decode_around_codes(data, final)

    def _decode_around_codes(self, data: bytes, final: bool) -> str:
        data, self._cut_code = self._cut_code + data, b""
        pieces, at = [], 0
        while at < len(data):
            if self._plain.getstate()[0].isascii():  # between characters
                stop = data.find(b"\x1b", at + 1) % (len(data) + 1)
            elif len(self._codes) < _MOST_CODES_WITHIN_CHARACTER and (code := _CODE_WITHIN_CHARACTER.match(data, at)):
                self._codes.append(code[0])
                at = code.end()
                continue
            elif not final and _CUT_CODE.match(data, at):
                self._cut_code = data[at:]
                break
            else:
                stop = at + 1
            pieces.append(self._with_codes(self._decode(data[at:stop], False)))
            at = stop
        return "".join(pieces) + self._with_codes(self._decode(b"", final))

    def _with_codes(self, text: str) -> str:
        if text and self._codes:
            text, self._codes = text[0] + b"".join(self._codes).decode() + text[1:], []
        return text

    def _decode(self, data: bytes, final: bool) -> str:
        try:
            return self._plain.decode(data, final)
        except UnicodeError:  # ISO 2022's decoders give up on a long escape code that is unfinished
            self._plain.reset()
            return data.decode(self._encoding, "replace")


def text_decoder(encoding: str) -> TextDecoder:
    return TextDecoder(encoding)


def decoded(data: bytes, encoding: str) -> str:
    """The text of bytes that nothing follows."""
    return TextDecoder(encoding).decode(data, final=True)


@lru_cache(maxsize=4096)
def character_width(character: str) -> int:
    """In a terminal's columns. History, screens and the answers to queries all count by this."""
    if unicodedata.category(character) in ("Mn", "Me", "Cf", "Cc") or "\u1160" <= character <= "\u11ff":
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def render(text: str, columns: int | None = None) -> str:
    """Applies escape codes, backspaces and carriage returns. No line affects another, so text may be cut at `\\n`.

    A line that wrapped stays one line. Given the window's `columns`, an edit reaches only the line's last row.
    """
    if text.isprintable():
        return text
    text = text.replace("\r\n", "\n")
    if not any(map(text.__contains__, _CONTROLS)):
        return text
    lines = without_styles(text).replace("\x1bE", "\n").split("\n")
    return "\n".join([_edited(line, columns) if _has_edits(line) else line for line in lines])


def without_styles(text: str) -> str:
    """Removes colours, titles, queries and the like, and leaves what moves the cursor or erases."""
    if "\x1b" in text:
        text = _INERT.sub("", text[: len(text) - unfinished_escape(text)])
    return _UNSEEN.sub("", text)


def unfinished_escape(text: str) -> int:
    """The length of the incomplete escape sequence at the end, or 0."""
    match = _UNFINISHED.search(text, max(0, len(text) - _LONGEST_ESCAPE))
    return len(match[0]) if match else 0


def with_line_ends(text: str) -> str:
    """Puts `\\n` wherever `render` starts a line without one. Windows and ProCurve place the cursor instead."""
    if "\x1b" not in text and "\v" not in text and "\f" not in text:
        return text
    text = text.replace("\x1bE", "\n")
    if not _LEAVES_ROW.search(text):
        return text
    return "\n".join(_parted(line) if _LEAVES_ROW.search(line) else line for line in text.split("\n"))


def _parted(line: str) -> str:
    pieces, row = _LEAVES_ROW.split(line), _Row(None)
    row.feed(without_styles(pieces[0]))
    for at in range(1, len(pieces), 2):
        move, rows_left = pieces[at], row.rows_left
        row.feed(move)
        # A line by itself does not know where a relative move began.
        jump = move if move[-1] in "Hf" else f"\x1b[{row.row};{row.column + 1}H"
        row.feed(without_styles(pieces[at + 1]))
        if row.rows_left > rows_left:
            pieces[at] = "\n" + jump
    return "".join(pieces)


def _has_edits(line: str) -> bool:
    return "\r" in line or "\b" in line or "\x1b" in line or "\v" in line or "\f" in line


def _edited(line: str, columns: int | None) -> str:
    line = line.strip("\r")
    if not _has_edits(line):
        return line
    row = _Row(columns)
    row.feed(line)
    return "".join(row.passed) + row.text()


class _Row:
    """The row of a terminal that was last written on. Writing on another begins a new line of the text."""

    def __init__(self, columns: int | None) -> None:
        self.passed: list[str] = []  # out of the cursor's reach
        self.cells: list[str] = []  # "" is the rest of a wide character or a tab
        self.number = _UNKNOWN_ROW
        self.row, self.column = _UNKNOWN_ROW, 0  # the cursor's; rows count from 1
        self.rows_left = 0
        self._columns = columns if columns and 1 < columns <= _REACH else None
        self._column_here = 0  # where the cursor was when it last left this row
        self._saved = (1, 0)
        self._inserts = self._has_tabs = False

    def feed(self, line: str) -> None:
        for text, backspaces, arguments, final, short in _TOKEN.findall(line):
            if text:
                self._write(text)
            elif backspaces:
                self._control("D", len(backspaces))
            elif final:
                first, second = f"{arguments};".split(";")[:2]
                self._control(final, int(first or 0), int(second or 0))
            elif short == "\r":
                self.column = 0
            elif short == "\t":
                self._tab()
            elif short == "\x1bc":
                self._control("J", 2)
                self._move(1, 0)
            elif short:
                self._control(_SHORT_CODES[short])

    def text(self) -> str:
        """Blanks past the cursor are what is left of something erased."""
        column = self.column if self.row == self.number else self._column_here
        return "".join(self.cells[:column]) + "".join(self.cells[column:]).rstrip(" \t")

    def _write(self, text: str) -> None:
        if self.row != self.number:
            if (line := self.text()).strip() or (self.passed and not self.passed[-1].endswith("\n")):
                self.passed.append(line + "\n")
                self.rows_left += 1
            self.number, self.cells, self.column = self.row, [], min(self.column, _MARGIN)
        start, end = self.column, self.column + len(text)
        if text.isascii() and end <= len(self.cells) and not self._inserts and all(self.cells[start : end + 1]):
            self.cells[start:end], self.column = text, end  # the usual case, as of a progress bar, made quick
            return
        cells = list(text) if text.isascii() else self._cells_of(text)
        while self._columns and (room := self._columns - self.column) < len(cells):
            room -= not cells[room]  # a wide character is not cut in two
            self._put(cells[:room])
            self.passed += self.cells[: self._columns]
            cells, self.cells, self.column = cells[room:], [], 0
            self.row = self.number = self.row + 1
        self._put(cells)

    def _cells_of(self, text: str) -> list[str]:
        cells: list[str] = []
        for character in text:
            if width := character_width(character):
                cells += (character, "")[:width]
            elif cells:
                cells[-1 if cells[-1] else -2] += character
            elif 0 < self.column <= len(self.cells):
                self.cells[self.column - 1 if self.cells[self.column - 1] else max(0, self.column - 2)] += character
            else:
                self.passed.append(character)
        return cells

    def _put(self, cells: list[str]) -> None:
        self.cells += " " * (self.column - len(self.cells))
        self._replace(self.column, self.column + (0 if self._inserts else len(cells)), cells)
        self.column += len(cells)
        if self.column > 2 * _REACH:
            self.passed += self.cells[: self.column - _REACH]
            self.cells, self.column = self.cells[self.column - _REACH :], _REACH

    def _replace(self, start: int, end: int, new: list[str]) -> None:
        self._part(start)
        self._part(end)
        if self._has_tabs and len(new) != end - start and end < len(self.cells):  # a tab that shifts changes its width
            for column in [column for column, cell in enumerate(self.cells) if cell == "\t"]:
                self._part(column + 1)
                self.cells[column] = " "
            self._has_tabs = False
        self.cells[start:end] = new
        del self.cells[self._columns or 5 * _REACH :]  # only insertions push text so far

    def _part(self, column: int) -> None:
        """A wide character or a tab that is cut at this column becomes blanks."""
        cells, start, end = self.cells, column, column
        while end < len(cells) and not cells[end]:
            end += 1
        if end > start:
            while start and not cells[start]:
                start -= 1
            cells[start:end] = " " * (end - start)

    def _tab(self) -> None:
        """It stays a tab at the end of the text. Elsewhere it only moves the cursor."""
        width = TAB_COLUMNS - self.column % TAB_COLUMNS
        if self.row == self.number and self.column >= len(self.cells) and not self._reaches_edge(width):
            self._put(["\t", *[""] * (width - 1)])
            self._has_tabs = True
        else:
            self._control("I")

    def _reaches_edge(self, width: int) -> bool:
        return self._columns is not None and self.column + width >= self._columns

    def _control(self, final: str, given: int = 0, second: int = 0) -> None:
        count, row = min(given or 1, 9999), self.row
        column = self.column - self._reaches_edge(0)  # after the last column is written, the cursor still stands on it
        match final:
            case "A" | "F":
                self._move(row - count, column if final == "A" else 0)
            case "B" | "e" | "E":
                self._move(row + (count if count < _TO_THE_BOTTOM else 0), 0 if final == "E" else column)
            case "C" | "a":
                self._move(row, column + count)
            case "D":
                self._move(row, column - count)
            case "G" | "`":
                self._move(row, count - 1)
            case "I":
                self._move(row, (column // TAB_COLUMNS + count) * TAB_COLUMNS)
            case "Z":
                self._move(row, ((column - 1) // TAB_COLUMNS + 1 - count) * TAB_COLUMNS)
            case "d":
                self._move(count, column)
            case "H" | "f":
                self._jump(given or 1, (second or 1) - 1)
            case "r":
                self._move(1, 0)
            case "s":
                self._saved = row, column
            case "u":
                self._move(*self._saved)
            case "h" | "l":
                self._inserts = final == "h"
            case "b" if row == self.number and (before := "".join(self.cells[max(0, self.column - 2) : self.column])):
                self._write(before[-1] * min(count, _MARGIN))
            case "J" | "L" | "M" if final != "J" or given == 2:  # the row is gone from the screen, but was seen
                self._move(row, self.column)
                self.number, self.column = 0, self.column if final == "J" else 0
            case _ if row == self.number:
                self._erase(final, given, column)

    def _erase(self, final: str, given: int, column: int) -> None:
        count, length = given or 1, len(self.cells)
        match final:
            case "K" | "J" if given == 0:
                self._replace(self.column, max(self.column, length), [])
            case "K" | "J" if given == 1:
                self._replace(0, column + 1, [" "] * (column + 1))
            case "K" if given == 2:
                self.cells = []
            case "P":
                self._replace(column, column + count, [])
            case "X":
                self._replace(column, column + count, [" "] * min(count, length - column))
            case "@" if column < length:
                self._replace(column, column, [" "] * min(count, _MARGIN))

    def _move(self, row: int, column: int) -> None:
        if self.row == self.number:
            self._column_here = self.column
        last = max(len(self.cells), _MARGIN)
        self.row, self.column = max(1, row), max(0, min(column, last, self._columns - 1 if self._columns else last))

    def _jump(self, row: int, column: int) -> None:
        """A jump to just where the text ends tells which row this is."""
        here = self.column if self.row == self.number else self._column_here
        if self.number > _UNKNOWN_ROW // 2 and column == here:
            if self._saved[0] == self.number:
                self._saved = row, self._saved[1]
            self.number = row
        self._move(row, column)
