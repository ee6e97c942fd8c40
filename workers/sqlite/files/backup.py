"""A consistent copy of a live database, written into a file that has no name yet."""

import os
from contextlib import closing
from typing import Any, BinaryIO

import apsw

from keepline.workers.sqlite.connections import Database

_PAGES_A_STEP = 2048


def back_up(database: Database, file: BinaryIO) -> None:
    source = database.connection
    # One read transaction for all the steps, or each commit by a writer would start the copy again.
    source.execute("BEGIN; SELECT count(*) FROM sqlite_master").fetchall()
    system = _OneFileSystem(file.fileno())
    try:
        with closing(apsw.Connection("/backup", vfs=system.NAME)) as copy:
            # Under an exclusive lock, a copy of a WAL database needs no shared memory.
            copy.execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF").fetchall()
            with copy.backup("main", source, "main") as backup:
                while not backup.step(_PAGES_A_STEP):
                    database.job.check()
                    database.job.progress(f"{backup.page_count - backup.remaining:,} of {backup.page_count:,} pages")
    finally:
        system.unregister()


class _OneFileSystem(apsw.VFS):
    """SQLite opens files by name only, so this stands in for the file system."""

    NAME = "keepline-backup"

    def __init__(self, descriptor: int) -> None:
        super().__init__(self.NAME, "")
        self._descriptor = descriptor

    def xOpen(self, name: object, flags: list[int]) -> Any:
        if not flags[0] & apsw.SQLITE_OPEN_MAIN_DB:
            raise apsw.CantOpenError("a backup has no journal")
        return _OpenFile(self._descriptor)

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """There is no other file."""


class _OpenFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def xRead(self, amount: int, offset: int) -> bytes:
        return os.pread(self._descriptor, amount, offset)

    def xWrite(self, data: bytes, offset: int) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self._descriptor, data[written:], offset + written)

    def xTruncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)

    def xFileSize(self) -> int:
        return os.fstat(self._descriptor).st_size

    def xSectorSize(self) -> int:
        return 4096

    def _nothing(self, *_: object) -> bool:
        """Nobody else can reach the file, and its owner syncs and closes it."""
        return False

    xLock = xUnlock = xCheckReservedLock = xSync = xClose = xFileControl = xDeviceCharacteristics = _nothing
