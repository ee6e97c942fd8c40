"""Unix sockets in a folder of any depth."""

import os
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
