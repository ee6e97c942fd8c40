"""The audit log: one JSON line for each call, with no secrets and no result data."""

import contextlib
import fcntl
import itertools
import os
from typing import Literal

import msgspec
from msgspec import Struct

from keepline.supervisor.config.keys import AuditKeys
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.folders import StateFolder

AUDIT_VERSION = 1
MAX_TEXT_CHARACTERS = 4096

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


class AuditLog:
    """Several servers may share the file: each line is one append, and rotation takes a lock."""

    def __init__(self, state: StateFolder, keys: AuditKeys) -> None:
        self._state = state
        self._keys = keys
        self._file: int | None = None
        self._is_failing = False

    def write(self, record: AuditRecord) -> None:
        line = msgspec.json.encode(record) + b"\n"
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


def audit_files(state: StateFolder, keys: AuditKeys) -> list[str]:
    """Newest first. Some may not exist."""
    return [state.audit, *(f"{state.audit}.{number}" for number in range(1, keys.keep_files + 1))]
