"""The one rule by which tokens share a daemon, and a token's use of the disk. Keep that out of the event loop."""

import contextlib
import os
import time
from typing import NamedTuple

from msgspec import Struct

_SMALLEST_FILE_BYTES = 4096  # or empty files could use up the disk's inodes
_REUSE = 20  # a measurement holds for this many times as long as it took


def allowance(most: int, held: int, free: int) -> int:
    """How much a token may hold: its configured share, and never more than it leaves free for the others."""
    return min(most, (held + free + 1) // 2)


class DiskUse(NamedTuple):
    data: int
    undo: int
    recordings: int
    share: int  # of an otherwise empty disk
    free: int

    @property
    def total(self) -> int:
        return self.data + self.undo + self.recordings

    @property
    def allowance(self) -> int:
        return allowance(self.share, self.total, self.free)

    def budget(self, own: int, part: int) -> int:
        """For what drops its oldest data, and now has `own` bytes: what is left, from an eighth to a `part`th.

        It does not follow the free space, or whoever filled the disk would delete this token's history.
        """
        return max(self.share // 8, min(self.share // part, self.share - self.total + own))


class DiskShare(Struct, frozen=True):
    """A token's three folders in the state folder."""

    data: str
    undo: str
    recordings: str
    most_bytes: int

    def use(self, *, is_fresh: bool = False) -> DiskUse:
        started_at = time.monotonic()
        sizes, until = _measured.get(self, ((0, 0, 0), 0.0))
        if is_fresh or started_at >= until:
            sizes = _bytes_under(self.data), _bytes_under(self.undo), _bytes_under(self.recordings)
            _measured[self] = sizes, started_at + _REUSE * (time.monotonic() - started_at)
        disk = os.statvfs(self.data if os.path.isdir(self.data) else os.path.dirname(os.path.dirname(self.data)))
        share = allowance(self.most_bytes, 0, disk.f_blocks * disk.f_frsize)
        return DiskUse(*sizes, share, disk.f_bavail * disk.f_frsize)


_measured: dict[DiskShare, tuple[tuple[int, int, int], float]] = {}


def _bytes_under(folder: str) -> int:
    total = 0
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # it has just been removed
                is_folder = entry.is_dir(follow_symlinks=False)
                size = _bytes_under(entry.path) if is_folder else entry.stat(follow_symlinks=False).st_size
                total += max(size, _SMALLEST_FILE_BYTES)
    return total
