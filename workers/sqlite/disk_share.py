"""Keeps what one call adds to a token's folder within the token's share of the disk."""

import contextlib
import errno
import os
import resource
from collections.abc import Iterator

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.protocol.paths import is_within
from keepline.protocol.shares import DiskUse
from keepline.workers.sqlite.lexer import quote

_MOST_PAGES = 0xFFFFFFFE
_USUAL_LOG_BYTES = 4 << 20


class DiskRoom:
    """A part of what is left, since the token's other calls may be growing too."""

    def __init__(self, limits: JobLimits) -> None:
        self.use: DiskUse | None = None  # once the call has met a file that counts
        self._limits = limits
        self._left = 0

    def covers(self, path: str) -> bool:
        if not (share := self._limits.disk) or not is_within(path, [share.data]):
            return False
        if not self.use:
            self.use = share.use()
            self._left = max(0, self.use.allowance - self.use.total) // (1 + self._limits.token_workers)
        return True

    def take(self, path: str, size: int) -> None:
        """For a new file."""
        if self.covers(path):
            if size > self._left:
                raise self.refusal()
            self._left -= size

    def bound(self, connection: apsw.Connection, schema: str = "main") -> None:
        """A write that needs no more pages still goes through, so that a full share can be emptied."""
        if not self.covers(path := connection.db_filename(schema)):
            return
        page_size, pages = (connection.pragma(name, schema=schema) for name in ("page_size", "page_count"))
        with contextlib.suppress(FileNotFoundError):  # a long read keeps the log from being emptied
            if os.path.getsize(f"{path}-wal") > pages * page_size + self._left + _USUAL_LOG_BYTES:
                raise self.refusal()
        if schema != "main":
            self._left //= 2
        connection.execute(f"PRAGMA {quote(schema)}.max_page_count = {pages + self._left // page_size}").fetchall()

    def unbind(self, connection: apsw.Connection) -> None:
        if self.use:
            connection.pragma("max_page_count", _MOST_PAGES)

    @contextlib.contextmanager
    def writing(self, path: str) -> Iterator[None]:
        """Past the room, the system refuses a write with EFBIG."""
        if not self.covers(path):
            yield
            return
        soft, hard = before = resource.getrlimit(resource.RLIMIT_FSIZE)
        self.take(path, 1)
        most = self._left if soft == resource.RLIM_INFINITY else min(self._left, soft)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, hard))
        try:
            yield
        except OSError as error:
            raise self.refusal() if error.errno == errno.EFBIG else error from None
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    def refusal(self) -> ToolError:
        assert self.use
        message = (
            f"no room: this token's databases, undo records and recordings take {self.use.total} of the "
            f"{self.use.allowance} bytes that it may have (shares.disk_bytes, and at most half the disk), and this "
            f"call could add {self._left}; write less at a time, or delete rows and VACUUM"
        )
        is_disk_short = self.use.allowance < self.use.share // 2
        return ToolError("limit_exceeded", message + f". The disk has {self.use.free} bytes free" * is_disk_short)
