"""The numbered streams. Each is a function of its session and position, so anyone can say what should have come."""

import hashlib
import re

RECORD_BYTES = 64
_HEADER = re.compile(rb"<\d{4}:(\d{9})>")
# ESC could begin a question to the terminal, and "[" begins a message. Both become the byte that Telnet must escape.
_TAMED = bytes.maketrans(b"\x1b[", b"\xff\xff")


def device_bytes(session: int, start: int, end: int) -> bytes:
    """Both positions are multiples of `RECORD_BYTES`."""
    headers = (b"<%04d:%09d>" % (session, position) for position in range(start, end, RECORD_BYTES))
    return b"".join(header + _noise(header, RECORD_BYTES - len(header)) for header in headers)


def position_after(tail: bytes) -> int | None:
    """Where in a device's stream these bytes end, if they say."""
    headers = list(_HEADER.finditer(tail))
    return int(headers[-1][1]) + len(tail) - headers[-1].start() if headers else None


def message(session: int, number: int, size: int) -> bytes:
    header = b"[%d:%d]" % (session, number)
    return header + _noise(header, size)


def _noise(key: bytes, size: int) -> bytes:
    return hashlib.shake_128(key).digest(size).translate(_TAMED)
