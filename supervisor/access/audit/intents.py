"""The changes under way: a file for each server, which holds its lock for as long as it lives.

An intent is the line that its call would get if nothing more were ever heard of it. It is erased once the call's own
line is in the log. What a dead server leaves is moved to the log by the next one.
"""

import contextlib
import fcntl
import glob
import os
import re
from collections.abc import Iterable
from typing import BinaryIO

import msgspec

from keepline.supervisor.access.audit.archive import unhurried
from keepline.supervisor.access.audit.files import AuditFile, write_whole
from keepline.supervisor.access.audit.records import AuditRecord, Reached, decode_record, line_of
from keepline.supervisor.runtime.folders import StateFolder

_MOST_ERASED_BYTES = 1 << 20
_CLOCK_SLACK_S = 2  # some file systems' times are no finer
_ID = re.compile(rb'\{"version":\d+,"id":"([^"]+)"')


class IntentFile:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self.has_blanks = False
        self._path = ""
        self._descriptor: int | None = None
        self._lines: dict[str, list[tuple[int, bytes]]] = {}  # of each id, with their offsets; the intent is first
        self._end = self._live_bytes = 0

    def put(self, call_id: str, line: bytes) -> None:
        """It takes the place of that call's earlier intent."""
        written, lines = self._append(line), self._lines.setdefault(call_id, [])
        earlier, lines[:1] = lines[:1], [written]
        self._erase(earlier)

    def add_to(self, call_id: str, line: bytes) -> None:
        if call_id in self._lines:
            written = self._append(line)
            self._lines[call_id].append(written)

    def remove(self, call_id: str) -> None:
        self._erase(self._lines.pop(call_id, []))

    def probe(self) -> None:
        """Raises `OSError` unless there is room for an intent."""
        self._erase([self._append(b" " * 1023 + b"\n")])

    def trim(self) -> None:
        """For a quiet moment: freeing a block and getting it back would be most of an intent's cost."""
        had_blanks, self.has_blanks = self.has_blanks, False
        if had_blanks and self._descriptor is not None:
            os.ftruncate(self._descriptor, self._end)

    def close(self) -> None:
        """Intents that are left stay for the next server."""
        if self._descriptor is not None and not self._lines:
            self._discard()

    def _append(self, line: bytes) -> tuple[int, bytes]:
        is_mostly_blank = self._end > 2 * self._live_bytes + _MOST_ERASED_BYTES
        if self._descriptor is None or is_mostly_blank or not os.fstat(self._descriptor).st_nlink:
            self._begin_anew()
        assert self._descriptor is not None
        write_whole(self._descriptor, line, offset := os.lseek(self._descriptor, self._end, os.SEEK_SET))
        self._end += len(line)
        self._live_bytes += len(line)
        return offset, line

    def _erase(self, lines: list[tuple[int, bytes]]) -> None:
        """Nothing moves, so a full disk does not matter. Spaces before a line leave it good JSON."""
        if self._descriptor is None or not lines:
            return
        self._live_bytes -= sum(len(line) for _, line in lines)
        self.has_blanks = True
        for offset, line in lines:
            os.pwrite(self._descriptor, b" " * len(line), offset)
        if any(offset + len(line) == self._end for offset, line in lines):
            lasts = (last for kept in self._lines.values() for last in (kept[0], kept[-1]))
            self._end = max((offset + len(line) for offset, line in lasts), default=0)

    def _begin_anew(self) -> None:
        self._state.make()
        path = f"{self._state.path}/audit-intents.{os.urandom(6).hex()}.jsonl"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            write_whole(descriptor, b"".join(line for lines in self._lines.values() for _, line in lines), 0)
        except OSError:
            os.close(descriptor)
            os.unlink(path)
            raise
        if not os.fstat(descriptor).st_nlink:  # before it was locked, another server took it for a dead one's
            os.close(descriptor)
            self._begin_anew()
            return
        self._discard()
        self._path, self._descriptor, self._end = path, descriptor, 0
        for lines in self._lines.values():
            for number, (_, line) in enumerate(lines):
                lines[number], self._end = (self._end, line), self._end + len(line)

    def _discard(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
            os.close(descriptor)


def settle_abandoned(state: StateFolder, log: AuditFile) -> None:
    """Gives each call that a dead server left open its line, with the outcome `unknown`."""
    for path in glob.glob(f"{glob.escape(state.path)}/audit-intents.*.jsonl"):
        with contextlib.suppress(FileNotFoundError, BlockingIOError), open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (status := os.fstat(file.fileno())).st_nlink:
                if intents := _read(file):
                    for call_id in _ids_since(status.st_mtime - _CLOCK_SLACK_S, log.paths):
                        intents.pop(call_id, None)  # it died between a call's line and the erasing of its intent
                for intent in intents.values():
                    log.append(line_of(intent))
                os.unlink(path)


def _read(file: BinaryIO) -> dict[str, AuditRecord]:
    """Nothing was done for a line that is torn."""
    intents: dict[str, AuditRecord] = {}
    devices: dict[str, list[str]] = {}
    for line in file:
        with contextlib.suppress(ValueError):
            if line.lstrip().startswith(b'{"id"'):
                reached = msgspec.json.decode(line, type=Reached)
                devices.setdefault(reached.id, []).append(reached.device)
            elif (intent := decode_record(line)).id:
                intents[intent.id], intent.devices = intent, None
    for call_id in intents.keys() & devices.keys():
        intents[call_id].devices = devices[call_id]
    return intents


def _ids_since(moment: float, paths: list[str]) -> Iterable[str]:
    for path in paths:
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_mtime >= moment and status.st_size:
                yield from (found[1].decode() for found in map(_ID.match, unhurried(file)) if found)
