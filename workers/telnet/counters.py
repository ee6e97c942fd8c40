"""What the kernel knows of a TCP connection: how a successor learns exactly where the dead worker stopped.

Only Linux keeps these counts. Elsewhere, and under gVisor, which passes for Linux, both functions give None.
"""

import fcntl
import socket
import struct
import sys
import termios

_CLOSE_WAIT = 8
_TCP_INFO = struct.Struct("B119xQQ")  # tcpi_state, tcpi_bytes_acked, tcpi_bytes_received


def bytes_consumed(connection: socket.socket) -> int | None:
    if (sample := _sample(connection, termios.FIONREAD)) is None:
        return None
    state, _, received, unread = sample
    return received - unread - (state == _CLOSE_WAIT)  # a FIN counts as a byte


def bytes_written(connection: socket.socket) -> int | None:
    if (sample := _sample(connection, termios.TIOCOUTQ)) is None:
        return None
    _, acknowledged, _, queued = sample
    return acknowledged + queued - 1  # so does our SYN


def _sample(connection: socket.socket, queue: int) -> tuple[int, int, int, int] | None:
    if not _keeps_counts(connection):
        return None
    while True:
        before = _info(connection)
        (queued,) = struct.unpack("i", fcntl.ioctl(connection, queue, bytes(4)))
        if _info(connection) == before:  # else a packet came between the two readings
            return (*before, queued)


def _keeps_counts(connection: socket.socket) -> bool:
    """Our SYN counts as a byte, so a kernel that counts never says that none was acknowledged."""
    return sys.platform == "linux" and _info(connection)[1] > 0


def _info(connection: socket.socket) -> tuple[int, int, int]:
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    return _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))  # an older kernel's struct ends before the counts
