"""Reading the audit log from its newest record backwards, a bounded stretch at a time. It blocks: use a thread."""

import contextlib
import os
from collections.abc import Callable, Generator
from datetime import datetime
from itertools import dropwhile
from typing import Annotated, BinaryIO, NamedTuple

from msgspec import Meta, Struct

from keepline.supervisor.access.audit.archive import lines_backwards
from keepline.supervisor.access.audit.records import UNKNOWN, AuditRecord, decode_record

MOST_SCANNED_BYTES = 4 << 20


class LogPosition(Struct, frozen=True):
    """Rotation renames a file, and leaves its inode."""

    inode: str  # too large for JavaScript's numbers on some file systems
    offset: Annotated[int, Meta(ge=0)]


class Stretch(NamedTuple):
    records: list[AuditRecord]  # the newest first
    rest: LogPosition | None  # where to go on, unless there is no more


def end_of(status: os.stat_result | None) -> LogPosition | None:
    return LogPosition(str(status.st_ino), status.st_size) if status else None


def ended_at(record: AuditRecord) -> float:
    """A record bears the time when its call began, but the log is in the order of their ends."""
    return datetime.fromisoformat(record.time).timestamp() + record.duration_s


def read_back(
    paths: list[str], start: LogPosition, wanted: Callable[[AuditRecord], bool], *, most: int, since: float = 0
) -> Stretch:
    """The records before `start` in `paths`, which are newest first. Lines that are no record are passed over."""
    records: list[AuditRecord] = []
    scanned = 0
    with contextlib.closing(_lines(paths, start)) as lines:
        for inode, end, line in lines:
            if len(records) >= most or scanned >= MOST_SCANNED_BYTES:
                return Stretch(records, LogPosition(inode, end))
            scanned += len(line)
            with contextlib.suppress(ValueError):
                record = decode_record(line)
                if since and ended_at(record) < since:
                    if record.outcome == UNKNOWN:  # a later server wrote it, so newer ones may lie before it
                        continue
                    break
                if wanted(record):
                    records.append(record)
    return Stretch(records, None)


def _lines(paths: list[str], start: LogPosition) -> Generator[tuple[str, int, bytes], None, None]:
    """Each with its file and the offset of its end."""
    with contextlib.ExitStack() as opened:
        files: dict[str, BinaryIO] = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                file = opened.enter_context(open(path, "rb"))
                files[str(os.fstat(file.fileno()).st_ino)] = file
        for inode in dropwhile(lambda inode: inode != start.inode, files):
            size = os.fstat(files[inode].fileno()).st_size
            for end, line in lines_backwards(files[inode], min(size, start.offset) if inode == start.inode else size):
                yield inode, end, line
