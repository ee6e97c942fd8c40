"""Unix sockets in a folder of any depth."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_ADDRESS = 100


@contextmanager
def short_path(path: str) -> Iterator[str]:
    """An address for `path` that fits `sockaddr_un`, good until the block ends."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS or sys.platform != "linux":
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def peer_pid(connection: socket.socket) -> int:
    """The process at the other end, or 0 where that cannot be known."""
    if hasattr(socket, "SO_PEERCRED"):
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    else:
        credentials = connection.getsockopt(0, 2, 4)  # macOS: SOL_LOCAL, LOCAL_PEERPID
    return int.from_bytes(credentials[:4], sys.byteorder)
