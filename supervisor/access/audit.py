"""The audit log: one JSON line for each call, with no secrets and no result data."""

import contextlib
import fcntl
import itertools
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal, TypeVar

import msgspec
import trio
from msgspec import Struct

from keepline.supervisor.config.keys import AuditKeys
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.folders import StateFolder

AUDIT_VERSION = 1
MAX_TEXT_CHARACTERS = 4096
_BRIEF_WAIT_S = 0.001  # for an idle writer, in the loop: being woken through the loop costs several times the write
_STALLED_AFTER_S = 2
_MOST_UNWRITTEN_BYTES = 16 << 20
_CLOSE_WITHIN_S = 10

T = TypeVar("T")
Decision = Literal["allowed", "denied", "asked", "confirmed", "declined"]


class AuditRecord(Struct, kw_only=True, omit_defaults=True):
    version: int
    time: str
    owner: str
    role: str
    via: str
    tool: str
    target: str | None = None
    text: str | None = None  # the command or the SQL, without its parameters
    decision: Decision
    outcome: str  # `ok`, `cancelled`, or an error code
    duration_s: float


class AuditFile:
    """Several servers may share the file: each line is one append, and rotation takes a lock. It blocks."""

    def __init__(self, state: StateFolder, keys: AuditKeys) -> None:
        self._state = state
        self._keys = keys
        self._file: int | None = None
        self._is_failing = False

    def append(self, line: bytes) -> bool:
        if self._is_failing:  # the last line may be half there
            line = b"\n" + line
        try:
            if os.write(self._open_with_room(len(line)), line) < len(line):
                raise OSError("the disk took only part of a line")
        except OSError as error:
            if not self._is_failing:
                log.error("the audit log cannot be written: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False
        return not self._is_failing

    def status(self) -> os.stat_result | None:
        try:
            return os.stat(self._state.audit)
        except OSError:
            return None

    def _open_with_room(self, length: int) -> int:
        """A file that was just opened is measured too, or commands that make one call each would never rotate it."""
        file = self._file = self._open() if self._file is None else self._file
        status = os.fstat(file)
        if status.st_nlink and (not status.st_size or status.st_size + length <= self._keys.max_bytes):
            return file
        self._file = None
        with open(file, "wb"), contextlib.suppress(FileNotFoundError):
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(status, os.stat(self._state.audit)):  # else another server has rotated it
                self._rotate()
        self._file = self._open()
        return self._file

    def _open(self) -> int:
        self._state.make()
        return os.open(self._state.audit, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def _rotate(self) -> None:
        files = audit_files(self._state, self._keys)
        for newer, older in reversed(list(itertools.pairwise(files))):
            with contextlib.suppress(FileNotFoundError):
                os.replace(newer, older)


class AuditLog:
    """One thread does all that touches the file, in the order in which it was asked for.

    Each record has a call that waits for it, which bounds the queue. Once the disk has stalled, calls stop waiting,
    and a limit in bytes takes over.
    """

    def __init__(self, file: AuditFile) -> None:
        self._file = file
        self._tasks: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._unwritten_bytes = 0
        self._lost = 0
        self._is_stalled = self._is_closed = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    async def write(self, record: AuditRecord) -> bool:
        """Whether the record is in the file. It is queued at once, and a cancellation does not end the wait."""
        line = msgspec.json.encode(record) + b"\n"
        if self._is_stalled and not self._is_closed and self._unwritten_bytes + len(line) > _MOST_UNWRITTEN_BYTES:
            self._lost += 1
            return False
        return bool(await self._in_turn(lambda: self._file.append(line), len(line)))

    async def status(self) -> os.stat_result | None:
        """Of the file with every earlier record in it, and no later one."""
        return await self._in_turn(self._file.status, 0)

    def close(self) -> None:
        """Blocks until all is written. Later records are written on the spot, so no reply waits here to be cut off."""
        if not self._is_closed:
            self._is_closed = True
            self._tasks.put(None)
            self._thread.join(_CLOSE_WITHIN_S)
            if self._thread.is_alive():
                log.error("the audit log's disk does not answer, so its last records are lost")

    async def _in_turn(self, work: Callable[[], T], size: int) -> T | None:
        if self._is_closed:
            return None if self._thread.is_alive() else work()
        self._tasks.put((work, future := Future[T]()))
        if not self._unwritten_bytes:
            with contextlib.suppress(TimeoutError):
                return future.result(_BRIEF_WAIT_S)
        self._unwritten_bytes += size
        done, loop = trio.Event(), trio.lowlevel.current_trio_token()
        future.add_done_callback(lambda _: loop.run_sync_soon(self._finish, done, size))
        if not self._is_stalled:
            with trio.move_on_after(_STALLED_AFTER_S, shield=True):
                await done.wait()
        if future.done():
            return future.result()
        if not self._is_stalled:
            self._is_stalled = True
            log.error("the audit log's disk does not answer; calls go on, and their records wait")
        return None

    def _work(self) -> None:
        while task := self._tasks.get():
            work, future = task
            future.set_result(work())

    def _finish(self, done: trio.Event, size: int) -> None:
        done.set()
        self._unwritten_bytes -= size
        if self._is_stalled and not self._unwritten_bytes:
            log.warning("the audit log has caught up; records lost meanwhile: %d", self._lost)
            self._is_stalled, self._lost = False, 0


def audit_files(state: StateFolder, keys: AuditKeys) -> list[str]:
    """Newest first. Some may not exist."""
    return [state.audit, *(f"{state.audit}.{number}" for number in range(1, keys.keep_files + 1))]
