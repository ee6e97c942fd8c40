"""From the event loop to the files. One thread does all that touches them, in the order in which it was asked for.

A line that the disk does not take waits, and is tried again. Meanwhile changes are refused, and all else goes on.
"""

import contextlib
import os
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import trio

from keepline.protocol.errors import ToolError
from keepline.supervisor.access.audit.files import AuditFile
from keepline.supervisor.access.audit.intents import IntentFile, settle_abandoned
from keepline.supervisor.access.audit.records import CTRL_C, AuditRecord, Reached, decode_record, line_of
from keepline.supervisor.config.keys import AuditKeys
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.folders import StateFolder

_BRIEF_WAIT_S = 0.001  # for an idle writer, in the loop: being woken through the loop costs several times the write
_CROWDED_S = 0.0003  # calls that end so close together are likely to be followed by more
_STALLED_AFTER_S = 2
_RETRY_EVERY_S = 0.5
_QUIET_S = 0.02
_MOST_WAITING_BYTES = 16 << 20
_MOST_WAITING_BYTES_OF_ONE = 2 << 20  # for an owner's changes, and again for its other calls
_CLOSE_WITHIN_S = 10
_NO_ANSWER = "its disk does not answer"


class _Waiting(NamedTuple):
    line: bytes
    holder: tuple[str, bool]
    call_id: str | None


class _Task:
    """A bare lock is the quickest way to hear from a thread."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.work = work
        self.fault: str | None = _NO_ANSWER
        self.wake: Callable[[], object] | None = None
        self.running = threading.Lock()
        self.running.acquire()


class AuditLog:
    def __init__(self, state: StateFolder, keys: AuditKeys, *, is_kept: bool) -> None:
        self.is_closed = False
        self.lost = 0  # lines for which there was no room to wait
        self._state = state
        self._file = AuditFile(state, keys)
        self.paths = self._file.paths
        self._intents = IntentFile(state)
        self._lines = deque[_Waiting]()
        # The loop counts the bytes that it adds, and the thread those that it takes, so they need no lock.
        self._added, self._taken = Counter[object](), Counter[object]()
        self._fault: str | None = None
        self._is_settled = False
        self._written_at = 0.0
        self._busy_since: float | None = None
        self._tasks = queue.SimpleQueue[_Task | None]()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()
        if is_kept:
            self._tasks.put(_Task(self._check))

    @property
    def fault(self) -> str | None:
        """Why it cannot be written."""
        return _NO_ANSWER if self._is_stalled else self._fault

    async def intend(self, intent: AuditRecord | Reached) -> None:
        """Returns once it is on the disk, and otherwise raises `audit_failed`."""
        assert intent.id
        put = partial(self._intents.add_to if isinstance(intent, Reached) else self._intents.put, intent.id)
        line = line_of(intent)

        def work() -> None:
            self._catch_up()
            put(line)

        if fault := _NO_ANSWER if self._is_stalled else await self._in_turn(work, shield=False):
            way_out = (
                "reads, ctrl-c and disconnecting still work; free some space in the state folder, or mend the file"
            )
            raise ToolError(
                "audit_failed", f"the audit log cannot be written ({fault}), so nothing was done; {way_out}"
            )

    async def write(self, record: AuditRecord) -> None:
        """It is queued at once, and a cancellation does not end the wait. It ends the intent with the same id."""
        line, holder = line_of(record), (record.owner, record.change)
        # A change that had an intent always waits. No new one starts now, so they are few.
        if self.fault and not (record.id and record.change and record.text != CTRL_C) and not self._has_room(holder):
            self.lost += 1
            if record.id:
                self._tasks.put(_Task(partial(self._intents.remove, record.id)))
            return
        self._enqueue(_Waiting(line, holder, record.id))
        end = self._added[None]
        is_crowded = len(self._lines) > 1 or time.monotonic() < self._written_at + _CROWDED_S
        if is_crowded and not self.is_closed:
            await trio.lowlevel.cancel_shielded_checkpoint()  # the others that end in this turn share the write
        if self._taken[None] < end:
            await self._in_turn(self._all_so_far(), shield=True)
            self._written_at = time.monotonic()

    def hand_over(self) -> bytes:
        """After `close`: the lines that the disk has not taken, for a successor. They replace their intents."""
        waiting = list(self._lines)
        for each in () if self._thread.is_alive() else waiting:
            with contextlib.suppress(OSError):
                self._intents.remove(each.call_id or "")
        return b"".join(each.line for each in waiting)

    def take_over(self, lines: bytes) -> None:
        for line in lines.splitlines(keepends=True):
            record = decode_record(line)
            self._enqueue(_Waiting(line, (record.owner, record.change), None))
        self._tasks.put(_Task(self._all_so_far()))

    async def status(self) -> os.stat_result | None:
        """Of the file with every earlier record in it, those of dead servers included, and no later one."""
        found: list[os.stat_result | None] = []
        if self._lines:
            self._tasks.put(_Task(self._all_so_far()))

        def work() -> None:
            with contextlib.suppress(OSError):  # what is there can still be read
                settle_abandoned(self._state, self._file)
            found.append(self._file.status())

        await self._in_turn(work, shield=False)
        return found[0] if found else None

    def close(self) -> None:
        """Blocks until all is written. Later records are written on the spot, so no reply waits here to be cut off."""
        if not self.is_closed:
            self.is_closed = True
            self._tasks.put(None)
            self._thread.join(0 if self._is_stalled else _CLOSE_WITHIN_S)

    def end(self) -> None:
        """With no successor."""
        self.close()
        if self._lines:
            log.error("the audit log cannot be written, so its last %d lines are lost", len(self._lines))

    def _enqueue(self, waiting: _Waiting) -> None:
        self._added[waiting.holder] += len(waiting.line)
        self._added[None] += len(waiting.line)
        self._lines.append(waiting)

    def _all_so_far(self) -> Callable[[], None]:
        return partial(self._catch_up, self._added[None])

    @property
    def _is_stalled(self) -> bool:
        return (since := self._busy_since) is not None and time.monotonic() >= since + _STALLED_AFTER_S

    def _has_room(self, holder: object) -> bool:
        own, whole = (self._added[key] - self._taken[key] for key in (holder, None))
        return own < _MOST_WAITING_BYTES_OF_ONE and whole < _MOST_WAITING_BYTES

    async def _in_turn(self, work: Callable[[], object], *, shield: bool) -> str | None:
        """Why it is not done, if it is not. It waits for as long as the disk keeps answering."""
        task = _Task(work)
        if self.is_closed:
            if not self._thread.is_alive():
                self._perform(task)
                self._intents.close()
            return task.fault
        is_idle = self._busy_since is None and self._tasks.empty()
        self._tasks.put(task)
        if is_idle and task.running.acquire(timeout=_BRIEF_WAIT_S):
            return task.fault
        done = trio.Event()
        task.wake = partial(trio.lowlevel.current_trio_token().run_sync_soon, done.set)
        while task.running.locked() and not self._is_stalled:
            now = time.monotonic()
            with trio.move_on_after(max(0, (self._busy_since or now) + _STALLED_AFTER_S - now), shield=shield):
                await done.wait()
        return task.fault

    # The rest runs in the thread.

    def _work(self) -> None:
        retry_at = 0.0
        while True:
            try:
                task = self._tasks.get(timeout=_QUIET_S if self._fault or self._intents.has_blanks else None)
            except queue.Empty:
                task = _Task(self._intents.trim)
            if not task:
                break
            self._perform(task)
            if self._fault and time.monotonic() >= retry_at:
                self._perform(_Task(self._recover))
                retry_at = time.monotonic() + _RETRY_EVERY_S
        if self._fault:
            self._perform(_Task(self._recover))
        self._intents.close()

    def _perform(self, task: _Task) -> None:
        self._busy_since = time.monotonic()
        try:
            task.work()
            task.fault = None
        except OSError as error:
            if not self._fault:
                log.error("the audit log cannot be written, so changes are refused: %s", error)
            task.fault = self._fault = error.strerror or str(error)
        if self._is_stalled:
            waited_s = time.monotonic() - self._busy_since
            log.error("the audit log's disk did not answer for %.0f s, so changes were refused", waited_s)
        self._busy_since = None
        task.running.release()
        if task.wake:
            with contextlib.suppress(trio.RunFinishedError):
                task.wake()

    def _catch_up(self, up_to: int = 0) -> None:
        """Writes the lines that wait, as far as `up_to` bytes in all. After a fault it writes every one."""
        self._file.open()
        if not self._is_settled:
            settle_abandoned(self._state, self._file)
            self._is_settled = True
        while self._lines and (self._fault or self._taken[None] < up_to):
            lines = self._next_lines(min(up_to - self._taken[None], self._file.most_at_once))
            self._file.append(b"".join(each.line for each in lines))
            for line, holder, _ in lines:
                self._lines.popleft()
                self._taken[holder] += len(line)
                self._taken[None] += len(line)
            for call_id in filter(None, (each.call_id for each in lines)):
                self._intents.remove(call_id)

    def _next_lines(self, room: int) -> list[_Waiting]:
        """The first, and as many more as fit. It goes by index, since the loop may be adding some."""
        lines = [self._lines[0]]
        room -= len(lines[0].line)
        while len(lines) < len(self._lines) and (room := room - len((more := self._lines[len(lines)]).line)) >= 0:
            lines.append(more)
        return lines

    def _check(self) -> None:
        self._catch_up()
        self._intents.probe()
        self._intents.close()

    def _recover(self) -> None:
        self._check()
        self._fault = None
        log.warning("the audit log is written again; lines lost since the start: %d", self.lost)
