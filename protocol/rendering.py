"""A device's text as a person would have seen it, line by line. Whole screens are another matter."""

import codecs
import re

_REACH = 4096  # how far back a cursor can go in one line, which keeps the work linear
_MARGIN = 256  # how far right it can jump into empty space, which keeps the result small
_LONGEST_ESCAPE = 2100

_CONTROLS = [chr(code) for code in (*range(32), 127) if chr(code) not in "\t\n"]
# ECMA-48 section 5.4 gives the shape of a control sequence. These neither move the cursor along a line nor erase.
_INERT = re.compile(
    r"\x1b(?:\[(?![0-9;]{0,32}[CDGHJKPX@`fsu])[0-?]{0,64}[ -/]{0,4}[@-~]"
    r"|[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
    r"|[ -/]{1,4}[0-~]|[0-69-DF-Z\\-~])"
)
_UNSEEN = re.compile(r"[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]PX^_][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})\Z")
_JUMP = re.compile(r"\x1b\[[0-9;]{0,32}[Hf]")
_BEFORE_JUMP = re.compile(f"(?={_JUMP.pattern})")
_TOKEN = re.compile(r"([^\r\x08\x1b]{1,4096})|(\x08+)|\x1b\[([0-9;]{0,32})([@-~])|\x1b?([\r78])|\x1b")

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


def render(text: str) -> str:
    """Applies escape codes, backspaces and carriage returns. No line affects another, so text may be cut at `\\n`."""
    if text.isprintable():
        return text
    text = text.replace("\r\n", "\n")
    if not any(map(text.__contains__, _CONTROLS)):
        return text
    lines = without_styles(text).replace("\x1bE", "\n").split("\n")
    return "\n".join([_edited(line) if "\r" in line or "\b" in line or "\x1b" in line else line for line in lines])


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
    if "\x1b" not in text:
        return text
    text = text.replace("\x1bE", "\n")
    if not _JUMP.search(text):
        return text
    return "\n".join(_parted(line) if _JUMP.search(line) else line for line in text.split("\n"))


def _parted(line: str) -> str:
    pieces, row = _BEFORE_JUMP.split(line), _Row()
    for at, piece in enumerate(pieces):
        rows_left = row.rows_left
        row.feed(without_styles(piece))
        if row.rows_left > rows_left:
            pieces[at] = "\n" + piece
    return "".join(pieces)


def _edited(line: str) -> str:
    line = line.strip("\r")
    if "\r" not in line and "\b" not in line and "\x1b" not in line:
        return line
    row = _Row()
    row.feed(line)
    return "".join(row.passed) + row.text()


class _Row:
    """One row of a terminal."""

    def __init__(self) -> None:
        self.passed: list[str] = []  # out of the cursor's reach
        self.cells = ""
        self.column = 0
        self.saved = 0
        self.number: int | None = None
        self.away: tuple[int, int] | None = None  # the cursor's place on another row, where nothing is written yet
        self.rows_left = 0

    def feed(self, line: str) -> None:
        for text, backspaces, arguments, final, single in _TOKEN.findall(line):
            if text:
                self.write(text)
            elif final in ("H", "f"):
                number, column = f"{arguments};".split(";")[:2]
                self._jump(int(number or 1), int(column or 1) - 1)
            elif self.away:
                self.away = None if single == "8" or final == "u" else self.away
            elif backspaces:
                self.move(self.column - len(backspaces))
            elif final:
                self.control(final, int(arguments.partition(";")[0] or 0))
            elif single == "\r":
                self.column = 0
            elif single:
                self.control("s" if single == "7" else "u", 0)

    def text(self) -> str:
        """Blanks past the cursor are what is left of something erased."""
        return self.cells[: self.column] + self.cells[self.column :].rstrip(" ")

    def write(self, text: str) -> None:
        if self.away:  # another row of the screen becomes another line of the text
            self.passed.append(self.text() + "\n")
            (self.number, column), self.away, self.cells = self.away, None, ""
            self.rows_left += 1
            self.move(column)
        end = self.column + len(text)
        self.cells = self.cells[: self.column].ljust(self.column) + text + self.cells[end:]
        self.column = end
        if end > 2 * _REACH:
            self.passed.append(self.cells[: end - _REACH])
            self.cells, self.column = self.cells[end - _REACH :], _REACH

    def move(self, column: int) -> None:
        self.column = max(0, min(column, max(len(self.cells), _MARGIN)))

    def control(self, final: str, given: int) -> None:
        count = given or 1
        before, after = self.cells[: self.column], self.cells[self.column :]
        match final:
            case "C":
                self.move(self.column + count)
            case "D":
                self.move(self.column - count)
            case "G" | "`":
                self.move(count - 1)
            case "K" | "J" if given == 0:
                self.cells = before
            case "K":
                self.cells = " " * len(before) + after[1:].rjust(len(after)) if given == 1 else ""
            case "P":
                self.cells = before + after[count:]
            case "X":
                self.cells = before + after[count:].rjust(len(after))
            case "@" if after:
                self.cells = (before + " " * min(count, _MARGIN) + after)[: 3 * _REACH]
            case "s":
                self.saved = self.column
            case "u":
                self.move(self.saved)

    def _jump(self, number: int, column: int) -> None:
        stays = number == self.number or (self.number is None and column == self.column)
        if stays or not self.cells.strip():
            self.number, self.away = number, None
            self.move(column)
        else:
            self.away = number, column
