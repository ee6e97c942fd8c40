"""Text files as people save them: an import's, the inventory, a password's. chardet names the encoding."""

import codecs
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from typing import BinaryIO, TextIO

from keepline.protocol.errors import ToolError

MAX_WHOLE_BYTES = 16 << 20  # of a file that is read whole, such as the config or the inventory
_BLOCK = 1 << 18
_SAMPLE_BYTES = 16 << 10  # chardet's statistics look no further
# On a few rows, chardet does better with fewer to choose from.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp949", "cp932", "gb18030", "big5", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "mac-roman"),
)
_SEPARATORS_AS_SPACES = bytes.maketrans(b",;", b"  ")
_FEW_ROWS_BYTES = 1024
_AS_WINDOWS_WRITES = {"big5hkscs": "cp950"}  # they differ in some punctuation


def open_regular(path: str | os.PathLike[str]) -> BinaryIO:
    """Refuses pipes and devices, which can block for ever and cannot be read twice."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ToolError("bad_path", f"{path} is a folder, a pipe or a device; give the path of a regular file")
        return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))
    except OSError as error:
        raise ToolError("bad_path", f"cannot read {path}: {error.strerror}; check the path") from None


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with open_regular(path) as file:
        if len(content := file.read(MAX_WHOLE_BYTES + 1)) > MAX_WHOLE_BYTES:
            limit = f"{MAX_WHOLE_BYTES >> 20} MiB, the limit for such a file"
            raise ToolError("bad_file", f"it has more than {limit}; check that it is the one you meant")
        return content


class TextFile:
    """An open file and its encoding. It can be read any number of times, one after the other."""

    def __init__(self, file: BinaryIO, encoding: str | None, notes: list[str]) -> None:
        self._file = file
        self.encoding = codecs.lookup(encoding).name if encoding else _detect(file, notes)
        if encoding:
            notes.append(f"encoding: {self.encoding.removeprefix('whatwg-')}, as given")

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


def read_text(path: str) -> str:
    """The whole file, without a byte-order mark and with `\\n` line ends."""
    with TextFile(io.BytesIO(read_bytes(path)), None, []).reading() as text:
        return text.read().replace("\r\n", "\n").replace("\r", "\n")


def _detect(file: BinaryIO, notes: list[str]) -> str:
    if not (sample := _lines_beyond_ascii(file)):
        notes.append("encoding: utf-8")
        return "utf-8"
    import chardet  # its models take 20 MB

    # Its models know words and not fields, so a few rows read better with their words repeated between spaces.
    text = sample + sample.translate(_SEPARATORS_AS_SPACES) if len(sample) < _FEW_ROWS_BYTES else sample
    found = chardet.detect(text, max_bytes=len(text), include_encodings=_ENCODINGS, compat_names=False)
    if not found["encoding"]:
        message = f"line 1: the file is binary ({found['mime_type']}), not text; unpack it, or save its table as CSV"
        raise ToolError("bad_file", message)
    encoding = _AS_WINDOWS_WRITES.get(found["encoding"], found["encoding"])
    words = [word for word in re.split(r'[\s,;|"]+', sample.decode(encoding, "replace")) if not word.isascii()]
    doubt = f', which reads "{" ".join(words[:3])[:40]}"; if that is garbled, give encoding'
    notes.append(f"encoding: {encoding}{'' if encoding.startswith('utf') else doubt}")
    return encoding


def _lines_beyond_ascii(file: BinaryIO) -> bytearray:
    """The first of them, however deep in the file they lie. NUL counts, since UTF-16 writes it beside each letter."""
    file.seek(0)
    sample = bytearray()
    while block := file.read(_BLOCK) + file.readline(_BLOCK):
        for line in () if _is_plain(block) else filterfalse(_is_plain, block.splitlines(keepends=True)):
            sample += line
            if len(sample) >= _SAMPLE_BYTES:
                return sample
    return sample


def _is_plain(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data
