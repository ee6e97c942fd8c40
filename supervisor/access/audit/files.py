"""`audit.jsonl` and its rotation. Several servers may share them, since each append holds the file's lock."""

import contextlib
import fcntl
import itertools
import os

from keepline.supervisor.access.audit.archive import Archive
from keepline.supervisor.config.keys import AuditKeys
from keepline.supervisor.runtime.folders import StateFolder


class AuditFile:
    def __init__(self, state: StateFolder, keys: AuditKeys) -> None:
        self._state = state
        self._max_bytes = keys.max_bytes
        self.most_at_once = min(1 << 14, keys.max_bytes // 16)  # bytes of several lines, which go into one file
        self._archive = Archive(state, keys)
        self._rotating = [state.audit, *(f"{state.audit}.{age}" for age in range(1, keys.keep_files + 1))]
        self.paths = [*self._rotating, self._archive.incoming, self._archive.path]  # newest first; some may not exist
        self._descriptor: int | None = None  # kept, so that a server out of descriptors can still write
        self._inode = 0
        self._end = 0  # of its own last line

    def open(self) -> int:
        if self._descriptor is None:
            self._state.make()
            self._descriptor = os.open(self._state.audit, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            self._inode = os.fstat(self._descriptor).st_ino
        return self._descriptor

    def append(self, line: bytes) -> None:
        """All of the line or, with `OSError`, none."""
        try:
            while not self._try_to_append(self.open(), line):
                self._close()
        except OSError:
            self._close()
            raise

    def status(self) -> os.stat_result | None:
        try:
            return os.stat(self._state.audit)
        except OSError:
            return None

    def _close(self) -> None:
        descriptor, self._descriptor, self._end = self._descriptor, None, 0
        if descriptor is not None:
            os.close(descriptor)

    def _try_to_append(self, descriptor: int, line: bytes) -> bool:
        """False if the file is no longer the newest. Then, as after an error, closing it releases the lock."""
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            status = os.stat(self._state.audit)
        except FileNotFoundError:
            return False
        if status.st_ino != self._inode:
            return False
        if (size := status.st_size) and size + len(line) > self._max_bytes and not self._may_wait(size):
            self._rotate()
            return False
        if size not in (0, self._end) and os.pread(descriptor, 1, size - 1) != b"\n":
            line = b"\n" + line  # a server died in mid-line
        write_whole(descriptor, line, size)
        self._end = size + len(line)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        return True

    def _may_wait(self, size: int) -> bool:
        """The file grows for a while longer, so that no call waits while a large archive is rewritten."""
        return size < 4 * self._max_bytes and self._archive.is_long_at_work()

    def _rotate(self) -> None:
        """Only as far as the first gap, so a rotation that was cut short is finished and not repeated."""
        paths = self._rotating
        if (present := sum(1 for _ in itertools.takewhile(os.path.exists, paths))) == len(paths):
            self._archive.take(paths[-1])
        for newer, older in reversed(list(itertools.pairwise(paths[: present + 1]))):
            os.replace(newer, older)


def write_whole(descriptor: int, data: bytes, end: int) -> None:
    """After an `OSError` the file is cut back to `end`, where it ended before."""
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    except OSError:
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, end)
        raise
