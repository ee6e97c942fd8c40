"""A gzip file as the bytes that it holds, unpacked as they are read."""

import gzip
import io
import os
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from keepline.protocol.errors import ToolError

_MAX_RATIO = 150  # real tables pack 3 to 30 times
_ALWAYS_SMALL_BYTES = 256 << 20


def unpacked(file: BinaryIO, check: Callable[[], None]) -> BinaryIO:
    """The file itself, unless its first bytes say gzip. Browsers unpack a download, and leave its name."""
    is_packed = file.read(2) == b"\x1f\x8b"
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return io.BufferedReader(_Unpacking(file, size, check), 1 << 16) if is_packed else file


class _Unpacking(io.RawIOBase):
    def __init__(self, file: BinaryIO, size: int, check: Callable[[], None]) -> None:
        self._gzip = gzip.GzipFile(fileobj=file, mode="rb")
        self._most = max(_ALWAYS_SMALL_BYTES, _MAX_RATIO * size)
        self._check = check

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._gzip.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._gzip.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        self._check()
        try:
            size = self._gzip.readinto(buffer)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ToolError("bad_file", f"the gzip file is damaged or cut short ({error}); get it again") from None
        if self.tell() > self._most:
            message = f"the gzip file unpacks to over {_MAX_RATIO} times its size; if that is right, unpack it first"
            raise ToolError("bad_file", message)
        return size
