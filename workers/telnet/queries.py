"""Answers to what a device asks its terminal. Some show no prompt until they have them."""

import re

from msgspec import Struct

from keepline.protocol.session import Settings

_FOLLOWED_BYTES = 512  # of each chunk's end: a device places the cursor just before it asks
_MOST_ANSWERS = 32  # for one chunk, so that a flood of queries is no flood of answers

_QUERY = re.compile(rb"\x1b(?:\[(?:[56]n|0?c|>0?c|18t)|Z)")
_CHANGES_ROW = re.compile(rb"\x1b(?:\[[0-9;]{0,16}[ABHdfrsu]|[78DEMc])")
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,32}!?)?\Z")
# DECCKM, alone or among other modes, and the two resets.
_KEY_MODE = re.compile(rb"\x1b(?:\[\?(?:[0-9]{1,4};){0,5}1(?:;[0-9]{1,4}){0,5}[hl]|\[!p|c)")
_TOKEN = re.compile(rb"\x1b\[([0-?]{0,16})([@-~])|\x1b([0-Z\\-~])|([\r\n\x08])|([^\x00-\x1f]+)")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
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

    def answer(self, data: bytes, settings: Settings) -> bytes:
        """What to send back for this chunk of the device's text."""
        if self.unfinished:
            data, self.unfinished = self.unfinished + data, b""
        if b"\x1b" not in data:
            self._follow_plain(data, settings)
            return b""
        if cut := _UNFINISHED.search(data, max(0, len(data) - 35)):
            data, self.unfinished = data[: cut.start()], cut[0]
        if modes := _KEY_MODE.findall(data):
            self.application_keys = modes[-1].endswith(b"h")
        answers, position = [], 0
        for _, query in zip(range(_MOST_ANSWERS), _QUERY.finditer(data), strict=False):
            self._follow(data[position : query.start()], settings)
            position = query.end()
            answers.append(self._answer_to(query[0], settings))
        self._follow(data[position:], settings)
        return b"".join(answers)

    def _answer_to(self, query: bytes, settings: Settings) -> bytes:
        if query == b"\x1b[6n":
            return b"\x1b[%d;%dR" % (self.row + 1, min(self.column + 1, settings.columns))
        if query == b"\x1b[18t":
            return b"\x1b[8;%d;%dt" % (settings.rows, settings.columns)
        return _FIXED_ANSWERS[query]

    def _follow_plain(self, data: bytes, settings: Settings) -> None:
        if self.row < settings.rows - 1:
            self.row = min(self.row + data.count(b"\n"), settings.rows - 1)
        last = data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :]
        if len(last) < len(data):
            self.column = 0
        if b"\b" in last:
            self._follow(last, settings)
        else:
            self._write(last, settings)

    def _follow(self, data: bytes, settings: Settings) -> None:
        start = max(0, len(data) - _FOLLOWED_BYTES)
        if not _CHANGES_ROW.search(data, start):  # then only the last line needs following
            start = max(start, data.rfind(b"\n") + 1)
        if lines := data.count(b"\n", 0, start):
            self.row, self.column = min(self.row + lines, settings.rows - 1), 0
        for arguments, final, escape, control, text in _TOKEN.findall(data, start):
            if text:
                self._write(text, settings)
            else:
                self._move(b"[" + final if final else escape or control, arguments)
                if final:
                    self.column = min(self.column, settings.columns - 1)
            self.row = max(0, min(self.row, settings.rows - 1))
            self.column = max(0, self.column)

    def _write(self, text: bytes, settings: Settings) -> None:
        if not text.isascii() and settings.encoding.lower().replace("_", "-") in ("utf-8", "utf8"):
            text = text.translate(None, _CONTINUATION_BYTES)
        if text:
            # The cursor rests past the last column, and wraps only when one more character comes.
            wraps, column = divmod(self.column + len(text) - 1, max(1, settings.columns))
            self.row, self.column = min(self.row + wraps, settings.rows - 1), column + 1

    def _move(self, code: bytes, arguments: bytes) -> None:
        first, _, second = arguments.partition(b";")
        count, across = (max(1, int(number)) if number.isdigit() else 1 for number in (first, second))
        match code:
            case b"\r":
                self.column = 0
            case b"\n" | b"E":
                self.row, self.column = self.row + 1, 0
            case b"[A" | b"M":
                self.row -= count
            case b"[B" | b"D":
                self.row += count
            case b"[C":
                self.column += count
            case b"[D" | b"\b":
                self.column -= count
            case b"[G":
                self.column = count - 1
            case b"[d":
                self.row = count - 1
            case b"[H" | b"[f":
                self.row, self.column = count - 1, across - 1
            case b"[r" | b"c" if not arguments.startswith(b"?"):
                self.row = self.column = 0
            case b"7" | b"[s":
                self.saved = (self.row, self.column)
            case b"8" | b"[u":
                self.row, self.column = self.saved
