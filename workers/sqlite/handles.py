"""The connections that a worker keeps between calls, for as long as their path names the same, unchanged file."""

import contextlib
import os
import stat
import struct
import time

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.paths import PathScope

IDLE_S = 2.0
_MOST_FILES = 16
_TRUST_PATH_S = 1.0
_WAL_INDEX = struct.Struct("=14xH4xI16xQ")  # page size, pages, checksum: sqlite.org/walformat.html, 2.1

_Stamp = tuple[int, int, int, int, int]


class Handle:
    """One file. Reads have a connection of their own, on which SQLite refuses to write."""

    def __init__(self, path: str, stamp: _Stamp) -> None:
        self.path = path
        self.stamp = stamp
        self.connections: dict[bool, apsw.Connection] = {}  # by whether it writes
        self.used_at = time.monotonic()

    @property
    def is_empty(self) -> bool:
        return self.stamp[2] == 0

    def note_own_write(self) -> None:
        stamp = _stamp(self.path)
        if stamp and stamp[:2] == self.stamp[:2]:
            self.stamp = stamp

    def disconnect(self, writes: bool) -> None:
        if connection := self.connections.pop(writes, None):
            connection.close(True)


_handles: dict[str, Handle] = {}
_resolved: dict[tuple[PathScope, str], tuple[str, str, float]] = {}  # the path as given, the real one, until when


def find(db_path: str, scope: PathScope) -> tuple[Handle, bool]:
    """The file's handle, and whether the file had to be created."""
    now = time.monotonic()
    # Following links costs more than a small query. A path that still leads to the very file that was allowed a
    # moment ago needs only one stat.
    given, path, until = _resolved.get((scope, db_path), ("", "", 0))
    if now < until and (handle := _handles.get(path)) and _stamp(given) == handle.stamp:
        handle.used_at = now
        return handle, False

    if db_path == ":memory:":
        raise ToolError("bad_path", ":memory: would not last until the next call; give the path of a file")
    path = scope.resolve_database(db_path)
    if db_path.endswith("/"):
        raise ToolError("bad_path", f"{db_path} names a folder; give the path of a database file")
    created = ensure_file(path, scope)
    if len(_resolved) > 4 * _MOST_FILES:
        _resolved.clear()
    _resolved[scope, db_path] = scope.expand(db_path), path, now + _TRUST_PATH_S
    return _current_handle(path), created


def _current_handle(path: str) -> Handle:
    if not (stamp := _stamp(path)):
        raise ToolError("bad_path", f"{path} was removed while it was being opened; try again")
    if path in _handles and _handles[path].stamp != stamp:
        close(path)
    if path not in _handles:
        if len(_handles) >= _MOST_FILES:
            close(min(_handles.values(), key=lambda handle: handle.used_at).path)
        _unprotect_wal_files(path)
        _expire_foreign_wal_index(path)
        _handles[path] = Handle(path, stamp)
    _handles[path].used_at = time.monotonic()
    return _handles[path]


def ensure_file(path: str, scope: PathScope) -> bool:
    """Whether this call created the file. Of several workers that race for it, just one does."""
    try:
        if not os.path.lexists(path):
            if not scope.may_create:
                reason = scope.why_not_create or "this call creates no file; check the path"
                raise ToolError("bad_path", f"{path} does not exist, and {reason}")
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644))
                return True
        status = os.stat(path)
    except FileNotFoundError:
        message = f"the folder {os.path.dirname(path)} does not exist; create it, or use another path"
        raise ToolError("bad_path", message) from None
    except OSError as error:
        raise ToolError("bad_path", f"cannot open {path}: {error.strerror}; use another path") from None
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise ToolError("bad_path", f"{path} is {kind}; give the path of a database file")
    if status.st_size == 1:  # SQLite would take it for empty, and write over it
        raise ToolError("not_a_database", f"{path} is not an SQLite database; check the path")
    return False


def _stamp(path: str) -> _Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _unprotect_wal_files(path: str) -> None:
    """Reading a read-only WAL file leaves read-only files beside it, which stop writes once it is writable again."""
    for beside in (path + "-shm", path + "-wal"):
        with contextlib.suppress(OSError):  # no such file, or another user's
            mode = os.lstat(beside).st_mode
            if stat.S_ISREG(mode) and not mode & stat.S_IWUSR and os.stat(path).st_mode & stat.S_IWUSR:
                os.chmod(beside, stat.S_IMODE(mode) | stat.S_IWUSR)


def _expire_foreign_wal_index(path: str) -> None:
    """Another worker's idle connection keeps the -shm file of a replaced database alive, with the old file's size.

    SQLite would call the new file corrupt. Given a wrong checksum it rebuilds the index, under its own locks.
    Closing a descriptor drops the process's locks on that file, so call this only with no connection open to it.
    """
    with contextlib.suppress(OSError, struct.error):  # no index, or none that is ours to mend
        if os.path.getsize(path + "-wal"):
            return
        with open(os.open(path + "-shm", os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as index:
            page_size, pages, checksum = _WAL_INDEX.unpack(index.read(_WAL_INDEX.size))
            size = pages * (65536 if page_size == 1 else page_size)
            if pages and size != os.path.getsize(path) and not os.path.getsize(path + "-wal"):
                os.pwrite(index.fileno(), struct.pack("=Q", checksum ^ 1), _WAL_INDEX.size - 8)


def close(path: str) -> None:
    handle = _handles.pop(path)
    for writes in (False, True):
        handle.disconnect(writes)


def close_idle(idle_s: float = IDLE_S) -> float | None:
    """Says in how many seconds to look again, or None when nothing is open."""
    now = time.monotonic()
    for handle in [handle for handle in _handles.values() if now - handle.used_at >= idle_s]:
        close(handle.path)
    return idle_s / 2 if _handles else None
