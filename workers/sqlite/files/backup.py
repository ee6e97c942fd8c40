"""A consistent copy of a live database, written into a file that has no name yet."""

import os
from contextlib import closing
from typing import Any, BinaryIO

import apsw

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.schema import ask

_PAGES_A_STEP = 2048


def check_worth_replacing(database: Database, path: str) -> None:
    """Any other tool creates a mistyped `db_path`, and the empty database that it leaves is no backup."""
    if os.path.exists(path) and os.path.getsize(path) and not ask(database, "SELECT 1 FROM sqlite_master LIMIT 1"):
        message = f"{database.path} has no tables, so its copy does not replace {path}"
        raise ToolError("bad_path", f"{message}; check db_path, or export to a new name")


def back_up(database: Database, file: BinaryIO) -> None:
    source = database.connection
    # One read transaction for all the steps, or each commit by a writer would start the copy again.
    source.execute("BEGIN; SELECT count(*) FROM sqlite_master").fetchall()
    system = _OneFileSystem(file)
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
    """SQLite opens files by name only, and not through /proc/self/fd, so this stands in for the file system.

    A temporary name would do without it, but a killed worker would then leave half a copy of the data behind.
    """

    NAME = "keepline-backup"

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(self.NAME, "")
        self._file = file

    def xOpen(self, name: object, flags: list[int]) -> Any:
        if not flags[0] & apsw.SQLITE_OPEN_MAIN_DB:
            raise apsw.CantOpenError("a backup has no journal")
        return _OpenFile(self._file)

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """There is no other file."""


class _OpenFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def xRead(self, amount: int, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(amount)

    def xWrite(self, data: bytes, offset: int) -> None:
        if self._file.tell() != offset:  # a seek empties the buffer, and most pages come in order
            self._file.seek(offset)
        self._file.write(data)

    def xTruncate(self, size: int) -> None:
        self._file.truncate(size)

    def xFileSize(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def xSectorSize(self) -> int:
        return 4096

    def _nothing(self, *_: object) -> bool:
        """Nobody else can reach the file, and its owner syncs and closes it."""
        return False

    xLock = xUnlock = xCheckReservedLock = xSync = xClose = xFileControl = xDeviceCharacteristics = _nothing
