"""sqlite_undo."""

import functools
from itertools import islice

import apsw
import msgspec

from keepline.protocol.errors import ToolError
from keepline.protocol.sqlite import Undo, UndoResult
from keepline.protocol.writes import UndoLimits
from keepline.workers.jobs import Job
from keepline.workers.sqlite.writes.record import NotUndoable
from keepline.workers.sqlite.writes.reversal import Reversal
from keepline.workers.sqlite.writes.write import Write, writing


def undo(call: Undo, job: Job) -> UndoResult:
    result = UndoResult()
    with writing(call, job, foreign_keys=False) as write:  # for a list too, since only then is no record in doubt
        try:
            log, limits = write.recorder.log, job.limits.undo
            assert limits
            with log.reading():
                if call.undo_id:
                    _reverse(write, call.undo_id, limits)
                else:
                    found = [
                        *islice(log.newest(limits, write.recorder.inode), call.offset, call.offset + call.limit + 1)
                    ]
                    result.writes = found[: call.limit]
                    for each in () if job.limits.may_read else result.writes:
                        each.text = None  # SQL holds values
                    result.next_offset = call.offset + call.limit if len(found) > call.limit else None
        except (NotUndoable, msgspec.DecodeError) as reason:
            raise ToolError("invalid_argument", f"nothing can be undone: {reason}; see [undo] in the config") from None
    return write.report(result)


def _reverse(write: Write, undo_id: str, limits: UndoLimits) -> None:
    log, connection = write.recorder.log, write.database.connection
    if not (entries := log.entries(undo_id, limits)):
        message = (
            f'there is no write "{undo_id[:40]}" that you can undo here: it belongs to another file or another token, '
            "or its record has expired; sqlite_undo without an id lists those that are left"
        )
        raise ToolError("invalid_argument", message)
    if entries[0].inode != str(write.recorder.inode):
        raise ToolError("conflict", "the file has been replaced since that write; nothing was changed")
    if later := log.undone_by(undo_id):
        raise ToolError("conflict", f'that write is undone already; to have it again, undo "{later}"', undone_by=later)
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
    connection.pragma("ignore_check_constraints", True)  # the old rows go back as they were
    for entry in reversed(entries):
        Reversal(write, entry.record, functools.partial(log.chunks, entry.number)).run()
