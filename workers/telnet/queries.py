"""Answers to what a device asks its terminal. Some show no prompt until they have them."""

import re
from itertools import groupby

from msgspec import Struct

from keepline.protocol.rendering import TAB_COLUMNS, character_width, text_decoder
from keepline.protocol.session import Settings

_FOLLOWED_BYTES = 512  # of each chunk's end: a device places the cursor just before it asks
_MOST_ANSWERS = 32  # for one chunk, so that a flood of queries is no flood of answers

_QUERY = re.compile(rb"\x1b(?:\[(?:[56]n|0?c|>0?c|18t)|Z)")
# What keeps the cursor from being found from the number of lines, and the last of them.
_BEYOND_ITS_LINE = re.compile(rb"\x1b(?:\[(?:[0-9;]{0,16}[ABEFHbdefrsu]|\?[0-9;]{0,32}[hl])|[78DEMc])")
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,32}[ -/]?|[ -/]|[\]PX^_][^\x07\x1b\n]{0,250}\x1b?)?\Z")
_LONGEST_UNFINISHED = 253
# DECCKM, alone or among other modes, and the two resets.
_KEY_MODE = re.compile(rb"\x1b(?:\[\?(?:[0-9]{1,4};){0,5}1(?:;[0-9]{1,4}){0,5}[hl]|\[!p|c)")
_TOKEN = re.compile(
    r"([^\x00-\x1f\x7f]+)|\x1b\[([0-9;]{0,32})([@-~])|([\x08-\r]|\x1b[78DEMc]|\x1b\[\?(?:7|1049)[hl])"
    r"|\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\x07\x1b\n]*|[ -/]*[0-~])"
)
_FIXED_ANSWERS = {
    b"\x1b[5n": b"\x1b[0n",  # in working order
    **dict.fromkeys([b"\x1b[c", b"\x1b[0c", b"\x1bZ"], b"\x1b[?1;2c"),  # a VT100 with advanced video
    **dict.fromkeys([b"\x1b[>c", b"\x1b[>0c"], b"\x1b[>0;0;0c"),
}


class TerminalQueries(Struct, omit_defaults=True):
    """Follows the cursor closely enough to say where it is. Rows and columns count from 0."""

    row: int = 0
    column: int = 0
    saved: tuple[int, int] = (0, 0)
    unfinished: bytes = b""
    application_keys: bool = False
    margins: tuple[int, int] | None = None  # the rows that scroll
    wraps: bool = True
    main_screen: tuple[int, int] = (0, 0)  # the cursor there, while the alternate screen shows
    has_returned: bool = False  # until then, a device is taken to end its lines with LF alone
    last_width: int = 1  # of the last character, which a code can repeat

    def answer(self, data: bytes, settings: Settings) -> bytes:
        """What to send back for this chunk of the device's text."""
        if self.unfinished:
            data, self.unfinished = self.unfinished + data, b""
        if b"\x1b" not in data:
            self.unfinished = self._follow(data, settings)
            return b""
        if cut := _UNFINISHED.search(data, max(0, len(data) - _LONGEST_UNFINISHED)):
            data, self.unfinished = data[: cut.start()], cut[0]
        if modes := _KEY_MODE.findall(data):
            self.application_keys = modes[-1].endswith(b"h")
        answers, position = [], 0
        for _, query in zip(range(_MOST_ANSWERS), _QUERY.finditer(data), strict=False):
            self._follow(data[position : query.start()], settings)
            position = query.end()
            answers.append(self._answer_to(query[0], settings))
        self.unfinished = self._follow(data[position:], settings) + self.unfinished
        return b"".join(answers)

    def _answer_to(self, query: bytes, settings: Settings) -> bytes:
        if query == b"\x1b[6n":
            return b"\x1b[%d;%dR" % (self.row + 1, min(self.column + 1, settings.columns))
        if query == b"\x1b[18t":
            return b"\x1b[8;%d;%dt" % (settings.rows, settings.columns)
        return _FIXED_ANSWERS[query]

    def _follow(self, data: bytes, settings: Settings) -> bytes:
        """Gives back a last character that is not whole yet."""
        self.has_returned = self.has_returned or b"\r" in data
        start = self._first_that_matters(data, settings)
        if start:
            self._skip(data, start, settings)
        tail, pending = data[start:], 0
        if tail.isascii():
            text = tail.decode()
        else:
            decoder = text_decoder(settings.encoding)
            text, pending = decoder.decode(tail), decoder.pending_bytes
        for written, arguments, final, short in _TOKEN.findall(text):
            if written:
                self._write(written, settings)
            elif final or short:
                self._control(final or short, arguments, settings)
        return data[len(data) - pending :]

    def _skip(self, data: bytes, end: int, settings: Settings) -> None:
        """Takes the data up to `end` for plain text."""
        if self.row < settings.rows - 1:
            self._down(data.count(b"\n", 0, end), settings)
        if line_start := max(data.rfind(b"\n", 0, end), data.rfind(b"\r", 0, end)) + 1:
            self.column = 0
        if line_start < end:
            self._advance(end - line_start, 1, settings)

    def _first_that_matters(self, data: bytes, settings: Settings) -> int:
        """Of ordinary output only the last line needs following, and the others are counted."""
        start = max(0, len(data) - _FOLLOWED_BYTES)
        line_end = data.rfind(b"\r\n" if self.has_returned else b"\n", start)
        if line_end < 0 or _BEYOND_ITS_LINE.search(data, start) or b"\v" in data[start:] or b"\f" in data[start:]:
            return start
        if self.row < settings.rows - 1 and line_end > start:  # at the bottom, lines that wrap change nothing
            earlier = data[start:line_end].expandtabs(TAB_COLUMNS)
            if self.column + len(earlier) > settings.columns < self.column + max(map(len, earlier.split(b"\n"))):
                return start
        return data.index(b"\n", line_end) + 1

    def _write(self, text: str, settings: Settings) -> None:
        if text.isascii():
            self._advance(len(text), 1, settings)
        else:
            for width, characters in groupby(filter(None, map(character_width, text))):
                self._advance(len(list(characters)), width, settings)

    def _advance(self, count: int, width: int, settings: Settings) -> None:
        """The cursor rests past the last column, and wraps only when one more character comes."""
        self.last_width = width
        if (over := count - (settings.columns - self.column) // width) <= 0 or not self.wraps:
            self.column = min(self.column + count * width, settings.columns)
        else:
            rows, last = divmod(over - 1, max(1, settings.columns // width))
            self._down(rows + 1, settings)
            self.column = min((last + 1) * width, settings.columns)

    def _down(self, count: int, settings: Settings) -> None:
        bottom = self.margins[1] if self.margins and self.row <= self.margins[1] else settings.rows - 1
        self.row = min(self.row + count, bottom)

    def _control(self, code: str, arguments: str, settings: Settings) -> None:
        first, second = (int(number or 0) for number in f"{arguments};".split(";")[:2])
        # After the last column is written, the cursor still stands on it.
        count, column = first or 1, min(self.column, settings.columns - 1)
        match code:
            case "\r" | "L" | "M":
                column = 0
            case "\n" | "\v" | "\f":
                self._down(1, settings)
                column = column if self.has_returned else 0
            case "B" | "e" | "\x1bD" | "E" | "\x1bE":
                self._down(count, settings)
                column = 0 if code[-1] == "E" else column
            case "A" | "\x1bM" | "F":
                top = self.margins[0] if self.margins and self.row >= self.margins[0] else 0
                self.row, column = max(self.row - count, top), 0 if code == "F" else column
            case "C" | "a":
                column += count
            case "D" | "\b":
                column -= count
            case "G" | "`":
                column = count - 1
            case "I" | "\t":
                column = (column // TAB_COLUMNS + count) * TAB_COLUMNS
            case "Z":
                column = ((column - 1) // TAB_COLUMNS + 1 - count) * TAB_COLUMNS
            case "d":
                self.row, self.has_returned = count - 1, True
            case "H" | "f":
                self.row, column, self.has_returned = count - 1, second - 1, True
            case "r" if count < (bottom := min(second or settings.rows, settings.rows)):
                self.row, column, self.margins, self.has_returned = 0, 0, (count - 1, bottom - 1), True
            case "\x1bc":
                self.row, column, self.margins, self.saved, self.wraps = 0, 0, None, (0, 0), True
            case "u" | "\x1b8":
                self.row, column = self.saved
            case "\x1b[?1049h":
                self.main_screen, self.row, column = (self.row, column), 0, 0
            case "\x1b[?1049l":
                self.row, column = self.main_screen
            case _:
                self._control_in_place(code, count, settings)
                return
        self.row, self.column = min(self.row, settings.rows - 1), max(0, min(column, settings.columns - 1))

    def _control_in_place(self, code: str, count: int, settings: Settings) -> None:
        if code in ("s", "\x1b7"):
            self.saved = self.row, self.column
        elif code in ("\x1b[?7h", "\x1b[?7l"):
            self.wraps = code.endswith("h")
        elif code == "b":
            self._advance(min(count, settings.columns), self.last_width, settings)
