"""Keeps the undo logs within their age and size."""

import contextlib
import glob
import os
import time

import apsw

from keepline.protocol.writes import UndoBounds
from keepline.workers.sqlite.writes.record import NotUndoable
from keepline.workers.sqlite.writes.undo_log import UndoLog

_UNUSED_S = 3600
_FAULTS = (OSError, apsw.Error, NotUndoable)  # of one log, which must not keep the others from being swept


def sweep(bounds: UndoBounds, *_: object) -> None:
    """The largest logs give way first, so that a busy database does not push out a quiet one's records."""
    sizes: dict[str, int] = {}
    now = time.time()
    for path in glob.glob(os.path.join(glob.escape(bounds.folder), "**", "*.db"), recursive=True, include_hidden=True):
        with contextlib.suppress(*_FAULTS):
            if os.path.getmtime(path) < now - max(bounds.max_age_s, _UNUSED_S) and not os.path.exists(f"{path}-wal"):
                os.unlink(path)
                continue
            with contextlib.closing(UndoLog(path)) as log:
                log.trim(now - bounds.max_age_s, bounds.max_bytes)
                sizes[path] = log.size()
    room = bounds.max_bytes
    for left, path in zip(range(len(sizes), 0, -1), sorted(sizes, key=sizes.__getitem__), strict=True):
        if sizes[path] > (share := room // left):
            with contextlib.suppress(*_FAULTS), contextlib.closing(UndoLog(path)) as log:
                log.trim(0, share)
        room -= min(sizes[path], share)
