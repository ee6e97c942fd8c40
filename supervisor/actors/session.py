"""One Telnet session as the supervisor holds it: a copy of the socket, the shared memory, and a disposable worker."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec
import trio

from keepline.protocol.dialogue import Login, Run
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Reply
from keepline.protocol.ring import Ring
from keepline.protocol.session import Secrets, Watch
from keepline.protocol.telnet import Read, Send
from keepline.supervisor.actors.dial import hang_up
from keepline.supervisor.actors.keeper import START_S, Keeper, NoWorker, Surroundings
from keepline.supervisor.actors.lane import Lane
from keepline.supervisor.actors.seats import Seat
from keepline.supervisor.actors.spawner import within_system_limits
from keepline.supervisor.actors.worker import HUNG_AFTER_S, Worker, WorkerDied, request_for
from keepline.supervisor.events import EventKind, SessionEvent, log

_WAITS = {Read: "wait_s", Watch: "wait_s", Run: "timeout_s"}

Phase = Literal["opening", "active", "reconnecting", "inactive", "closed"]


def now_ms() -> int:
    return int(time.time() * 1000)


class Session:
    def __init__(
        self, around: Surroundings, memory: int, secrets: Secrets, device: socket.socket | None, adoption: str | None
    ) -> None:
        """It takes over `memory` and `device`. `adoption` is where its worker waits for a later supervisor."""
        self.ring = Ring(memory)
        self.settings = self.ring.settings()
        self.secrets = secrets
        self.seat: Seat | None = None
        self.phase: Phase = "opening"
        self.close_reason: str | None = None
        self.ended_at = 0.0
        self.calls = 0
        self.unfinished_line = ""  # what callers have typed since the last Enter
        self.sends, self.reads = Lane(), Lane()
        self.on_closed: Callable[[Session], None] = lambda _: None
        self._around = around
        self.memory = memory
        self.device = device
        self.adoption = adoption
        self._changed = trio.Event()
        self._keeper = Keeper(self, around)
        self._asking = 0

    @property
    def worker(self) -> Worker | None:
        return self._keeper.worker

    @property
    def is_closed(self) -> bool:
        """If so, its ring is gone."""
        return self.phase == "closed"

    async def start(self) -> None:
        """Returns once it has a worker."""
        self._keeper.start()
        try:
            await self._keeper.ready_worker()
        except NoWorker:
            raise self._keeper.fork_error or self.closed_error() from None

    async def changed(self) -> None:
        """Returns when its phase, its worker or its connection next changes."""
        await self._changed.wait()

    def tell(self, kind: EventKind, text: str) -> None:
        self._around.events.publish(SessionEvent(kind, self.settings.owner, self.settings.name, text))

    def closed_error(self) -> ToolError:
        advice = "it is reconnecting, so try again" if self.phase == "reconnecting" else "connect again"
        name = self.settings.name
        return ToolError("connection_closed", f"session {name} is not connected: {self.close_reason}; {advice}")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            if not self.is_closed:
                self.ring.used_at_ms = now_ms()

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Goes around each of its own tasks, since what escapes one would end the supervisor and every session."""
        try:
            yield
        except Exception:
            log.exception("session %s/%s failed", self.settings.owner, self.settings.name)
            self.close("a fault in Keepline; the server's log has it")

    @contextlib.contextmanager
    def lent_memory(self) -> Iterator[int]:
        """A descriptor that stays good even if the session is closed meanwhile."""
        if self.is_closed:
            raise self.closed_error()
        with within_system_limits():
            descriptor = os.dup(self.memory)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    async def ask(
        self, arguments: Send | Read | Run | Login | Watch, wait_s: float, cursor: int | None = None
    ) -> Reply:
        """Should the worker die, its successor gets the same request, and knows what was already typed for it."""
        if self.is_closed:
            raise NoWorker
        ring, deadline = self.ring, trio.current_time() + wait_s
        ring.last_request = request_id = ring.last_request + 1
        connection, cursor = ring.connection, ring.cursor if cursor is None else cursor
        self._asking += 1
        try:
            while True:
                worker = await self._keeper.ready_worker(deadline + START_S)
                if ring.connection != connection and isinstance(arguments, Send | Run | Login):
                    raise ToolError("connection_closed", "the connection dropped during the call; it is not repeated")
                pending = worker.submit(request_for(request_id, arguments, cursor=cursor))
                try:
                    is_settled = await pending.settles_within(wait_s + HUNG_AFTER_S)
                finally:
                    if not pending.settled.is_set():
                        worker.cancel(request_id)
                        worker.forget(request_id)
                if not is_settled:
                    self._keeper.replace(worker)
                    with trio.move_on_after(HUNG_AFTER_S):  # until it is dead, it could still type
                        await worker.ended.wait()
                if self.is_closed:
                    raise NoWorker
                if not is_settled:
                    raise self._hung(request_id, arguments)
                with contextlib.suppress(WorkerDied):
                    self._keeper.answers += pending.answer is not None
                    return pending.reply()
                if field := _WAITS.get(type(arguments)):
                    wait_s = max(0.001, deadline - trio.current_time())
                    arguments = msgspec.structs.replace(arguments, **{field: wait_s})
        finally:
            self._asking -= 1
            self._retire_when_done()

    def enter(self, phase: Phase) -> None:
        """A session that dropped while it was opening goes straight on to what follows a drop."""
        if phase == "active" and not self.device:
            phase = "reconnecting" if self.settings.reconnect and self._keeper.is_running else "inactive"
        self.phase = phase
        if phase == "active":
            self.close_reason, self.ring.logged_in = None, self.ring.connection
        elif phase in ("inactive", "closed"):
            self.ended_at = trio.current_time()
            if self.seat:
                self._around.seats.release(self.seat)
                self.seat = None
            self._retire_when_done()
        self.note_change()

    def drop(self, reason: str) -> None:
        if not self.device:
            self.close_reason = self.close_reason or reason
            return
        hang_up(self.device)
        self.device, self.close_reason = None, reason
        if self.phase == "active":
            self.tell("dropped", f"dropped: {reason}")
            self.enter("reconnecting" if self.settings.reconnect else "inactive")

    def give_up(self, reason: str) -> None:
        """Ends the connection for good, and keeps the buffer."""
        self.settings.reconnect = False
        self.drop(reason)
        self.close_reason = reason
        if self.phase == "reconnecting":
            self.enter("inactive")

    def attach(self, device: socket.socket) -> None:
        """Goes on over a new connection. A new worker takes it, since descriptors come only with a fork."""
        self.device = device
        self.ring.connection += 1
        self.ring.connected_at_ms = now_ms()
        self.ring.half_typed, self.unfinished_line = 0, ""
        self._keeper.replace(self.worker)

    def close(self, reason: str) -> None:
        if self.is_closed:
            return
        was_open, self.phase = self.phase != "opening", "closed"
        self.drop(reason)
        self.close_reason = reason
        self._keeper.stop()
        self.enter("closed")
        if self.adoption:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.adoption)
        self.on_closed(self)
        self.ring.close()
        if not self._keeper.is_running:
            os.close(self.memory)
        if was_open:
            self.tell("closed", f"closed: {reason}")

    def note_change(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    def _retire_when_done(self) -> None:
        # Under the daemon the worker stays, as only a worker can carry the last words across a restart.
        if self.phase == "inactive" and not self._asking and not self.adoption:
            self._keeper.stop()

    def _hung(self, request_id: int, arguments: object) -> ToolError:
        may_have_typed = isinstance(arguments, Send | Run | Login) and self.ring.typing_request >= request_id
        advice = "read what the device got before typing again" if may_have_typed else "call again"
        message = f"the session's worker hung and was replaced; the session and its data are intact, so {advice}"
        return ToolError("worker_crashed", message, outcome="unknown" if may_have_typed else "not_applied")
