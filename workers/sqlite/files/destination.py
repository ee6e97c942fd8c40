"""Where an export goes: into the result, or into a file that appears whole or not at all.

While that file is written it has no name, so even a kill leaves nothing.
"""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

from keepline.protocol.errors import ToolError
from keepline.workers.jobs import Job
from keepline.workers.sqlite.disk_share import DiskRoom

_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal")
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class InlineFile(io.BytesIO):
    """It ends the export at the first byte too many."""

    def __init__(self, max_bytes: int, result_bytes: int) -> None:
        fits = result_bytes * 3 // 4  # as base64
        self._most = min(max_bytes, fits)
        self._larger = "raise max_bytes" if max_bytes < fits else "raise the config key limits.result_bytes"

    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > self._most:
            way_out = f"give file, export less, or {self._larger}"
            raise ToolError("limit_exceeded", f"the export is over {self._most} bytes, too long to return; {way_out}")
        return super().write(data)


def check_destination(path: str, sources: list[str], overwrite: bool) -> None:
    """All paths have their links resolved already."""
    for own in (source + suffix for source in sources for suffix in _DATABASE_SUFFIXES):
        if path == own or (os.path.exists(path) and os.path.exists(own) and os.path.samefile(path, own)):
            raise ToolError("bad_path", f"{path} is the database itself, or one of its files; export to another name")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise ToolError("bad_path", f"{path} is a folder, a pipe or a device; give the path of a regular file")
    if os.path.exists(path) and not overwrite:
        raise _exists(path)
    if os.path.exists(path) and not os.access(path, os.W_OK):  # a rename would not mind
        raise ToolError("bad_path", f"{path} is read-only; change its permissions, or use another name")
    for log in (path + "-wal", path + "-journal"):
        if os.path.isfile(log) and os.path.getsize(log):  # SQLite would lay it over the new file
            raise ToolError("bad_path", f"{log} shows that {path} is a database in use; export to another name")


@contextlib.contextmanager
def appearing(path: str, sources: list[str], overwrite: bool, job: Job) -> Iterator[BinaryIO]:
    folder, name = os.path.split(path)
    spare = f".keepline-{os.urandom(8).hex()}.part"
    try:
        with DiskRoom(job.limits).writing(path), contextlib.ExitStack() as stack:
            directory = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, directory)
            stack.callback(_remove, spare, directory)
            descriptor, source = _create(spare, directory)
            file = stack.enter_context(open(descriptor, "w+b", buffering=1 << 17))
            with contextlib.suppress(OSError):  # this file system has no permissions
                os.fchmod(descriptor, mode_for(path, sources, os.fstat(descriptor).st_gid))
            yield file
            file.flush()
            os.fsync(descriptor)
            job.check()
            job.committing()
            _publish(source, spare, name, directory, overwrite)
            with contextlib.suppress(OSError):  # not every file system can sync a folder
                os.fsync(directory)
    except FileExistsError:
        raise _exists(path) from None
    except FileNotFoundError:
        raise ToolError("bad_path", f"the folder {folder} does not exist; create it, or use another path") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise ToolError("limit_exceeded", f"cannot write {path}: {error.strerror}; free some space") from None
        raise ToolError("bad_path", f"cannot write {path}: {error.strerror}; use another path") from None


def mode_for(path: str, sources: list[str], group: int) -> int:
    """That of the file it replaces, or of any new file, less the rights of whoever cannot read every source."""
    try:
        mode = os.stat(path).st_mode & 0o777
    except FileNotFoundError:
        os.umask(umask := os.umask(0o077))  # the only way to read it; a worker has one thread
        mode = 0o666 & ~umask
    for source in map(os.stat, sources):
        shut_out = (0 if source.st_mode & stat.S_IRGRP else 0o070) | (0 if source.st_mode & stat.S_IROTH else 0o007)
        # Under another group, the source's group and its others may each be in either class.
        mode &= ~(0o077 if shut_out and source.st_gid != group else shut_out)
    return mode


def _create(spare: str, directory: int) -> tuple[int, str]:
    """A descriptor, and the path from which to link it. Only Linux, on most file systems, has nameless files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            descriptor = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=directory)
            return descriptor, f"/proc/self/fd/{descriptor}"
    return os.open(spare, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600, dir_fd=directory), spare


def _publish(source: str, spare: str, name: str, directory: int, overwrite: bool) -> None:
    """A link fails if the name is taken, even by a file that came a moment ago; a rename does not."""
    try:
        os.link(source, name, src_dir_fd=directory, dst_dir_fd=directory)
        return
    except FileExistsError:
        if not overwrite:
            raise
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
    if source != spare:
        os.link(source, spare, dst_dir_fd=directory)
    if not overwrite:  # without links, as on FAT, only creating the name shows that it is free
        os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=directory))
    os.replace(spare, name, src_dir_fd=directory, dst_dir_fd=directory)


def _remove(name: str, directory: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=directory)


def _exists(path: str) -> ToolError:
    return ToolError("bad_path", f"{path} already exists; give overwrite=true to replace it, or use another name")
