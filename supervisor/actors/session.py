"""One Telnet session as the supervisor holds it: a copy of the socket, the shared memory, and a disposable worker."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec
import trio

from keepline.protocol.dialogue import Login, Run
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Dropped, Notice, Reply
from keepline.protocol.ring import Ring
from keepline.protocol.session import Secrets, Start, Watch
from keepline.protocol.telnet import Read, Send
from keepline.supervisor.actors.dial import hang_up
from keepline.supervisor.actors.lane import Lane
from keepline.supervisor.actors.seats import Seat, Seats
from keepline.supervisor.actors.spawner import Spawner, within_system_limits
from keepline.supervisor.actors.worker import HUNG_AFTER_S, Worker, WorkerDied, request_for
from keepline.supervisor.config.loading import Config
from keepline.supervisor.events import EventKind, SessionEvent, Topic, log

MAX_DEATHS_IN_A_ROW = 5
_LIFE_THAT_COUNTS_S = 5  # an idle session has no other progress to show
_START_S = 10
_WAITS = {Read: "wait_s", Watch: "wait_s", Run: "timeout_s"}

Phase = Literal["opening", "active", "reconnecting", "inactive", "closed"]


class NoWorker(Exception):
    """The session has ended, and has no worker to ask."""


@dataclass(frozen=True)
class Surroundings:
    config: Config
    spawner: Spawner
    seats: Seats
    events: Topic[SessionEvent]
    nursery: trio.Nursery
    is_adoptable: bool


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
        self.worker: Worker | None = None
        self.calls = 0
        self.unfinished_line = ""  # what callers have typed since the last Enter
        self.sends, self.reads = Lane(), Lane()
        self.on_closed: Callable[[Session], None] = lambda _: None
        self._around = around
        self._memory = memory
        self._device = device
        self._adoption = adoption
        self._changed = trio.Event()
        self._keeping = trio.CancelScope()
        self._has_keeper = False
        self._asking = self._answers = 0
        self._fork_error: ToolError | None = None

    @property
    def is_closed(self) -> bool:
        """If so, its ring is gone."""
        return self.phase == "closed"

    async def start(self) -> None:
        """Returns once it has a worker."""
        self._has_keeper = True
        self._around.nursery.start_soon(self._keep_a_worker, name=f"session {self.settings.name}")
        try:
            await self._ready_worker()
        except NoWorker:
            raise self._fork_error or self.closed_error() from None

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
            descriptor = os.dup(self._memory)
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
                worker = await self._ready_worker(deadline + _START_S)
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
                    self._replace(worker)
                    with trio.move_on_after(HUNG_AFTER_S):  # until it is dead, it could still type
                        await worker.ended.wait()
                if self.is_closed:
                    raise NoWorker
                if not is_settled:
                    raise self._hung(request_id, arguments)
                with contextlib.suppress(WorkerDied):
                    self._answers += pending.answer is not None
                    return pending.reply()
                if field := _WAITS.get(type(arguments)):
                    wait_s = max(0.001, deadline - trio.current_time())
                    arguments = msgspec.structs.replace(arguments, **{field: wait_s})
        finally:
            self._asking -= 1
            self._retire_when_done()

    def enter(self, phase: Phase) -> None:
        """A session that dropped while it was opening goes straight on to what follows a drop."""
        if phase == "active" and not self._device:
            phase = "reconnecting" if self.settings.reconnect and self._has_keeper else "inactive"
        self.phase = phase
        if phase == "active":
            self.close_reason, self.ring.logged_in = None, self.ring.connection
        elif phase in ("inactive", "closed"):
            self.ended_at = trio.current_time()
            if self.seat:
                self._around.seats.release(self.seat)
                self.seat = None
            self._retire_when_done()
        self._notify()

    def drop(self, reason: str) -> None:
        if not self._device:
            self.close_reason = self.close_reason or reason
            return
        hang_up(self._device)
        self._device, self.close_reason = None, reason
        if self.phase == "active":
            self.tell("dropped", f"dropped: {reason}")
            self.enter("reconnecting" if self.settings.reconnect else "inactive")

    def attach(self, device: socket.socket) -> None:
        """Goes on over a new connection. A new worker takes it, since descriptors come only with a fork."""
        self._device = device
        self.ring.connection += 1
        self.ring.connected_at_ms = now_ms()
        self.ring.half_typed, self.unfinished_line = 0, ""
        if self.worker:
            self._replace(self.worker)

    def close(self, reason: str) -> None:
        if self.is_closed:
            return
        was_open, self.phase = self.phase != "opening", "closed"
        self.drop(reason)
        self.close_reason = reason
        self._stop_keeping()
        self.enter("closed")
        if self._adoption:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._adoption)
        self.on_closed(self)
        self.ring.close()
        if not self._has_keeper:
            os.close(self._memory)
        if was_open:
            self.tell("closed", f"closed: {reason}")

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    def _replace(self, worker: Worker) -> None:
        worker.on_news = lambda _: None
        worker.kill()
        if self.worker is worker:
            self.worker = None

    def _stop_keeping(self) -> None:
        self._keeping.cancel()
        if self.worker:
            self._replace(self.worker)

    def _retire_when_done(self) -> None:
        # Under the daemon the worker stays, as only a worker can carry the last words across a restart.
        if self.phase == "inactive" and not self._asking and not self._adoption:
            self._stop_keeping()

    def _hung(self, request_id: int, arguments: object) -> ToolError:
        may_have_typed = isinstance(arguments, Send | Run | Login) and self.ring.typing_request >= request_id
        advice = "read what the device got before typing again" if may_have_typed else "call again"
        message = f"the session's worker hung and was replaced; the session and its data are intact, so {advice}"
        return ToolError("worker_crashed", message, outcome="unknown" if may_have_typed else "not_applied")

    async def _ready_worker(self, deadline: float = float("inf")) -> Worker:
        while not self.worker or self.worker.ended.is_set():
            if not self._has_keeper or self._keeping.cancel_called:
                raise NoWorker
            with trio.move_on_at(deadline) as waiting:
                await self.changed()
            if waiting.cancelled_caught and self._fork_error:
                raise self._fork_error
        return self.worker

    async def _keep_a_worker(self) -> None:
        deaths = 0
        try:
            with self.failing_alone(), self._keeping:
                await trio.lowlevel.checkpoint_if_cancelled()  # it may have been closed before this task's first turn
                while deaths < MAX_DEATHS_IN_A_ROW:
                    connection, born_at = self.ring.connection, trio.current_time()
                    before = (self.ring.end, self._answers)
                    if not await self._run_a_worker():
                        if self.phase == "opening" and not self.ring.writer_pid:
                            return
                        await trio.sleep(0.5)  # out of processes or descriptors; the kernel buffers meanwhile
                    elif self.ring.connection == connection:
                        has_lived = trio.current_time() - born_at > _LIFE_THAT_COUNTS_S
                        deaths = 1 if has_lived or (self.ring.end, self._answers) != before else deaths + 1
                        self.ring.restarts += 1
                        self.tell("restarted", "lost its worker; the connection and its data are intact")
                reason = f"its worker died {deaths} times in a row without progress"
                self.settings.reconnect = False
                self.drop(reason)
                self.close_reason = reason
                if self.phase == "reconnecting":
                    self.enter("inactive")
        finally:
            self._has_keeper, self.worker = False, None
            if self.is_closed:
                os.close(self._memory)
            self._notify()

    async def _run_a_worker(self) -> bool:
        """From its fork to its death. False if none could be forked."""
        around, connection = self._around, self.ring.connection
        try:
            with within_system_limits(), self._device.dup() if self._device else contextlib.nullcontext() as device:
                descriptors = [self._memory, *([device.fileno()] if device else [])]
                worker = await around.spawner.fork("telnet", descriptors, outlives_supervisor=bool(self._adoption))
        except ToolError as error:
            self._fork_error = error
            await trio.lowlevel.checkpoint_if_cancelled()
            return False
        self._fork_error = None
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            keys = around.config.keys
            start = Start(
                connection,
                self.secrets,
                around.config.platforms,
                keys.telnet.write_timeout_s,
                self._adoption,
                keys.server.orphan_s,
            )
            worker.on_news = lambda news: self._hear(news, connection)
            pending = worker.submit(request_for(0, start))
            is_started = await pending.settles_within(_START_S) and pending.answer
            await trio.lowlevel.checkpoint_if_cancelled()
            if is_started and self.ring.connection == connection:
                self.worker = worker
                self._notify()
            else:
                worker.kill()
            await worker.ended.wait()
            await trio.lowlevel.checkpoint_if_cancelled()
        finally:
            self._replace(worker)
        return True

    def _hear(self, news: Dropped | Notice, connection: int) -> None:
        if isinstance(news, Notice):
            self.tell("warning", news.text)
        elif not self.is_closed and self.ring.connection == connection:
            self.drop(news.reason)
