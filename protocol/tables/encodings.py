"""From a path to text: byte-order marks, UTF-16 without one, UTF-8, and else a legacy code page."""

import codecs
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from keepline.protocol.errors import ToolError

_BLOCK = 1 << 18
_SAMPLE_BYTES = 8192
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = (
    (b"PK\x03\x04", "a zip archive or a workbook; unpack it, or give format xlsx"),
    (b"\xd0\xcf\x11\xe0", "an old .xls or an encrypted workbook; save it as .xlsx or CSV, without a password"),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (b"SQLite format 3\0", "an SQLite database; give it as db_path"),
    (b"%PDF-", "a PDF document; save its table as CSV"),
)
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19]")
# No supported code page has a byte below "0" inside a character, so these runs hold whole characters.
_WORDS = re.compile(rb"[0-\xff]+")


def open_regular(path: str | os.PathLike[str]) -> BinaryIO:
    """Refuses pipes and devices, which can block for ever and cannot be read twice."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ToolError("bad_path", f"{path} is a folder, a pipe or a device; give the path of a regular file")
        return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))
    except OSError as error:
        raise ToolError("bad_path", f"cannot read {path}: {error.strerror}; check the path") from None


class TextFile:
    """An open file and its encoding. It can be read any number of times, one after the other."""

    def __init__(self, file: BinaryIO, encoding: str | None, notes: list[str]) -> None:
        self._file = file
        self.encoding = codecs.lookup(encoding).name if encoding else _detect(file, notes)

    @contextmanager
    def reading(self) -> Iterator[TextIO]:
        """The text from its start, with line ends as they are."""
        text = self._from_start("strict")
        try:
            marks = len(start := text.read(4)) - len(start.lstrip("\ufeff"))  # some tools add a mark on each save
            text.seek(0)
            text.read(marks)
            yield text
        except UnicodeError:
            message = f"line {self._first_bad_line()} is not valid {self.encoding}; mend it, or give the right encoding"
            raise ToolError("bad_file", message) from None
        finally:
            if not self._file.closed:
                text.detach()

    def _from_start(self, errors: str) -> io.TextIOWrapper:
        self._file.seek(0)
        return io.TextIOWrapper(self._file, self.encoding, errors, newline="")

    def _first_bad_line(self) -> int:
        codecs.register_error("keepline.mark", lambda error: ("\udfff", getattr(error, "end", 0)))
        text = self._from_start("keepline.mark")
        number = 1
        try:
            while (line := text.readline(_BLOCK)) and "\udfff" not in line:
                number += line.endswith(("\n", "\r"))
        except UnicodeError:  # UTF-16 without its mark fails before any line
            return 1
        finally:
            text.detach()
        return number


def _detect(file: BinaryIO, notes: list[str]) -> str:
    file.seek(0)
    start = file.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            notes.append(f"encoding: {encoding}, from its byte-order mark")
            return encoding
    for magic, kind in _NOT_TEXT:
        if start.startswith(magic):
            raise ToolError("bad_file", f"the file is not text: it is {kind}")
    encoding = _unmarked_utf16(start) or _byte_encoding(file, start, notes)
    if encoding.startswith("utf"):
        notes.append(f"encoding: {encoding}")
    return encoding


def _unmarked_utf16(start: bytes) -> str | None:
    """In UTF-16, every ASCII character has a zero byte, always on the same side."""
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) * 10 > len(start) and min(even, odd) * 4 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _byte_encoding(file: BinaryIO, start: bytes, notes: list[str]) -> str:
    if len(_CONTROLS.findall(start)) > 8 + len(start) // 20 and not _is_utf8(start.rstrip(b"\0")[:-4]):
        raise ToolError("bad_file", "line 1: the file is binary, not text; check the path and the format")
    words = _words_beyond_ascii(file)
    # A code page's words are hardly ever valid UTF-8. A few bad ones among good are damage, reported when read.
    if 2 * sum(map(_is_utf8, words)) >= len(words):
        return "utf-8"
    from keepline.protocol.tables.code_pages import likeliest_code_page

    encoding = likeliest_code_page(words)
    example = " ".join(word.decode(encoding) for word in words[:3])[:40]
    notes.append(f'encoding: {encoding}, which reads "{example}"; if that is garbled, give encoding')
    return encoding


def _words_beyond_ascii(file: BinaryIO) -> list[bytes]:
    """The first few, however deep in the file they lie."""
    file.seek(0)
    words: dict[bytes, None] = {}
    size = blocks = 0
    while size < _SAMPLE_BYTES and blocks < 4 and (block := file.read(_BLOCK) + file.readline(_BLOCK)):
        if block.isascii():
            continue
        blocks += 1
        found = _WORDS.findall(block)
        if len(block) == 2 * _BLOCK:
            found.pop()  # it may end in half a character
        for word in found:
            if size < _SAMPLE_BYTES and not word.isascii() and word not in words:
                words[word] = None
                size += len(word)
    return list(words)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
