"""Removing segments that are past the age or size limit. A writer's lock on its segment keeps that one safe."""

import fcntl
import os
import time
from contextlib import suppress

from keepline.protocol.text import SweepRecordings
from keepline.workers.jobs import Job
from keepline.workers.recording.format import list_segments


def expire(folder: str, max_age_s: float) -> int:
    """Removes the segments last written longer ago than that, and says how many."""
    limit = time.time() - max_age_s
    return sum(_remove_unless_open(path) for path, status in _files(folder) if status.st_mtime < limit)


def shrink(folder: str, max_bytes: int) -> int:
    """Removes the oldest segments until the rest fit, and says how many bytes are left."""
    files = _files(folder)
    total = sum(status.st_size for _, status in files)
    for path, status in files:
        if total > max_bytes and _remove_unless_open(path):
            total -= status.st_size
    return total


def sweep_recordings(request: SweepRecordings, job: Job) -> int:
    removed = 0
    for owner in _subfolders(request.folder):
        for session in _subfolders(owner):
            job.check()
            with suppress(OSError):  # one unreadable folder must not keep the others, and only an empty one goes
                removed += expire(session, request.max_age_s)
                os.rmdir(session)
    return removed


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _files(folder: str) -> list[tuple[str, os.stat_result]]:
    files = []
    for segment in list_segments(folder):
        path = segment.path(folder)
        with suppress(FileNotFoundError):  # the writer and the sweep both remove
            files.append((path, os.stat(path)))
    return files


def _remove_unless_open(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(path)
    except (BlockingIOError, FileNotFoundError):
        return False
    return True
