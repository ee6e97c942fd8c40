"""A member of a ZIP archive whose first bytes are settled last, written in one pass with no temporary copy.

A deflate stream is a chain of blocks (RFC 1951, 3.2.3). The head goes in stored blocks, whose size depends on its
length alone, so it can be written over once the compressed body is in place.
"""

import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable
from typing import BinaryIO

_LEVEL = 3
_RAW = -zlib.MAX_WBITS
_ZEROS_BYTES = 1 << 20


def write_part(
    archive: zipfile.ZipFile, file: BinaryIO, name: str, head: Callable[[], bytes], body: Iterable[bytes]
) -> None:
    """`file` is the archive's. `head` is asked before and after the body, and gives the same length both times."""
    entry, packer = zipfile.ZipInfo(name, time.localtime()[:6]), zlib.compressobj(_LEVEL, wbits=_RAW)
    size = checksum = 0
    with archive.open(entry, "w") as part:  # which takes the bytes as they are
        room = part.write(_stored(head()))
        for data in body:
            size, checksum = size + len(data), zlib.crc32(data, checksum)
            part.write(packer.compress(data))
        part.write(packer.flush())
    first = head()
    assert len(_stored(first)) == room
    entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, len(first) + size
    entry.CRC = _joined_checksum(zlib.crc32(first), checksum, size)
    file.seek(entry.header_offset)
    file.write(entry.FileHeader() + _stored(first))
    file.seek(0, os.SEEK_END)


def _stored(data: bytes) -> bytes:
    packer = zlib.compressobj(0, wbits=_RAW)
    return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)


def _joined_checksum(first: int, second: int, second_bytes: int) -> int:
    """A CRC is linear: the first part alters the second's just as it would alter that of so many zeros."""
    zeros, register = bytes(_ZEROS_BYTES), first ^ 0xFFFFFFFF  # zlib inverts its register on the way in and out
    for done in range(0, second_bytes, _ZEROS_BYTES):
        register = zlib.crc32(zeros[: second_bytes - done], register)
    return register ^ 0xFFFFFFFF ^ second
