"""One daemon to a state folder. The kernel frees the lock however its holder ends, and keeps it across an exec."""

import fcntl
import os

from keepline.supervisor.runtime.folders import StateFolder

ALREADY_RUNNING = 3  # an exit status


def try_lock(state: StateFolder) -> int | None:
    lock = os.open(state.lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    os.ftruncate(lock, 0)
    return lock


def sign(lock: int, state: StateFolder) -> None:
    try:
        os.pwrite(lock, b"%d\n" % os.getpid(), 0)
    except OSError as error:
        raise OSError(error.errno, error.strerror, state.lock) from None  # which says where the disk is full


def holder(state: StateFolder) -> int | None:
    """None for the moment between taking the lock and signing it."""
    with open(state.lock) as file:
        return int(text) if (text := file.readline()).endswith("\n") else None
