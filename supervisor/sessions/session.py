"""One Telnet session as the supervisor holds it: a copy of the socket, the shared memory, and a disposable worker."""

import contextlib
import math
import os
import socket
import time
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec
import trio

from keepline.protocol.dialogue import AwaitGreeting, Login, Run
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Dropped, Notice, Reply
from keepline.protocol.ring import Ring
from keepline.protocol.session import Secrets, Start, Watch
from keepline.protocol.telnet import Read, Send
from keepline.supervisor.processes.worker import HUNG_AFTER_S, Worker, WorkerDied, request_for
from keepline.supervisor.runtime.events import EventKind, SessionEvent, log
from keepline.supervisor.runtime.fifo_lock import FifoLock
from keepline.supervisor.runtime.system_limits import within_system_limits
from keepline.supervisor.sessions.context import SessionContext
from keepline.supervisor.sessions.dial import hang_up
from keepline.supervisor.sessions.leases import Lease

MAX_DEATHS_IN_A_ROW = 5
START_S = 10
_LIFE_THAT_COUNTS_S = 5  # an idle session has no other progress to show
_FORK_AGAIN_S = 0.5
_WAITS = {Read: "wait_s", Watch: "wait_s", Run: "timeout_s"}

Phase = Literal["opening", "active", "reconnecting", "inactive", "closed"]


class NoWorker(Exception):
    """The session has ended, and has no worker to ask."""


def now_ms() -> int:
    return int(time.time() * 1000)


class Session:
    def __init__(
        self, context: SessionContext, memory: int, secrets: Secrets, device: socket.socket | None, adoption: str | None
    ) -> None:
        """It takes over `memory` and `device`. `adoption` is where its worker waits for a later supervisor."""
        self.ring = Ring(memory)
        self.settings = self.ring.settings()
        self.secrets = secrets
        self.lease: Lease | None = None
        self.phase: Phase = "opening"
        self.close_reason: str | None = None
        self.ended_at = 0.0
        self.calls = 0
        self.unfinished_line = ""  # what callers have typed since the last Enter
        self.sends, self.reads = FifoLock(), FifoLock()
        self.on_closed: Callable[[Session], None] = lambda _: None
        self._context = context
        self.memory = memory
        self.device = device
        self.adoption = adoption
        self._changed = trio.Event()
        self._supervisor = WorkerSupervisor(self, context)
        self._asking = 0

    @property
    def worker(self) -> Worker | None:
        return self._supervisor.worker

    @property
    def is_closed(self) -> bool:
        """If so, its ring is gone."""
        return self.phase == "closed"

    async def start(self) -> None:
        """Returns once it has a worker."""
        self._supervisor.start()
        try:
            await self._supervisor.ready_worker()
        except NoWorker:
            raise self._supervisor.fork_error or self.closed_error() from None

    async def changed(self) -> None:
        """Returns when its phase, its worker or its connection next changes."""
        await self._changed.wait()

    def tell(self, kind: EventKind, text: str) -> None:
        self._context.events.publish(SessionEvent(kind, self.settings.owner, self.settings.name, text))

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
        self, arguments: Send | Read | Run | Login | AwaitGreeting | Watch, wait_s: float, cursor: int | None = None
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
                worker = await self._supervisor.ready_worker(deadline + START_S)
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
                    self._supervisor.replace(worker)
                    with trio.move_on_after(HUNG_AFTER_S):  # until it is dead, it could still type
                        await worker.ended.wait()
                if self.is_closed:
                    raise NoWorker
                if not is_settled:
                    raise self._hung(request_id, arguments)
                with contextlib.suppress(WorkerDied):
                    self._supervisor.answers += pending.answer is not None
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
            phase = "reconnecting" if self.settings.reconnect and self._supervisor.is_running else "inactive"
        self.phase = phase
        if phase == "active":
            self.close_reason, self.ring.logged_in = None, self.ring.connection
        elif phase in ("inactive", "closed"):
            self.ended_at = trio.current_time()
            if self.lease:
                self._context.leases.release(self.lease)
                self.lease = None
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
        self._supervisor.replace(self.worker)

    def close(self, reason: str) -> None:
        if self.is_closed:
            return
        was_open, self.phase = self.phase != "opening", "closed"
        self.drop(reason)
        self.close_reason = reason
        self._supervisor.stop()
        self.enter("closed")
        if self.adoption:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.adoption)
        self.on_closed(self)
        self.ring.close()
        if not self._supervisor.is_running:
            os.close(self.memory)
        if was_open:
            self.tell("closed", f"closed: {reason}")

    def note_change(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    def _retire_when_done(self) -> None:
        # Under the daemon the worker stays, as only a worker can carry the last words across a restart.
        if self.phase == "inactive" and not self._asking and not self.adoption:
            self._supervisor.stop()

    def _hung(self, request_id: int, arguments: object) -> ToolError:
        may_have_typed = isinstance(arguments, Send | Run | Login) and self.ring.typing_request >= request_id
        advice = "read what the device got before typing again" if may_have_typed else "call again"
        message = f"the session's worker hung and was replaced; the session and its data are intact, so {advice}"
        return ToolError("worker_crashed", message, outcome="unknown" if may_have_typed else "not_applied")


class WorkerSupervisor:
    """Keeps a worker running for one session, within that session's own restart budget."""

    def __init__(self, session: Session, context: SessionContext) -> None:
        self.worker: Worker | None = None
        self.is_running = False
        self.answers = 0  # each is progress
        self.fork_error: ToolError | None = None
        self._session = session
        self._context = context
        self._scope = trio.CancelScope()

    def start(self) -> None:
        self.is_running = True
        self._context.nursery.start_soon(self._supervise, name=f"session {self._session.settings.name}")

    def stop(self) -> None:
        self._scope.cancel()
        self.replace(self.worker)

    def replace(self, worker: Worker | None) -> None:
        if worker:
            worker.on_news = lambda _: None
            worker.kill()
        if self.worker is worker:
            self.worker = None

    async def ready_worker(self, deadline: float = math.inf) -> Worker:
        """Past `deadline` it gives up, if the reason is that no process can be had."""
        while not self.worker or self.worker.ended.is_set():
            if not self.is_running or self._scope.cancel_called:
                raise NoWorker
            with trio.move_on_at(deadline) as waiting:
                await self._session.changed()
            if waiting.cancelled_caught and self.fork_error:
                raise self.fork_error
            if waiting.cancelled_caught:
                deadline += START_S
        return self.worker

    async def _supervise(self) -> None:
        session, ring, deaths = self._session, self._session.ring, 0
        try:
            with session.failing_alone(), self._scope:
                await trio.lowlevel.checkpoint_if_cancelled()  # it may have been closed before this task's first turn
                while deaths < MAX_DEATHS_IN_A_ROW:
                    connection, born_at, before = ring.connection, trio.current_time(), (ring.end, self.answers)
                    if not await self._run_a_worker(connection):
                        if session.phase == "opening" and not ring.writer_pid:
                            return
                        await trio.sleep(_FORK_AGAIN_S)  # the kernel buffers meanwhile
                    elif ring.connection == connection:
                        has_lived = trio.current_time() - born_at > _LIFE_THAT_COUNTS_S
                        deaths = 1 if has_lived or (ring.end, self.answers) != before else deaths + 1
                        ring.restarts += 1
                        session.tell("restarted", "lost its worker; the connection and its data are intact")
                session.give_up(f"its worker died {deaths} times in a row without progress")
        finally:
            self.is_running, self.worker = False, None
            if session.is_closed:  # a fork under way needed it until now
                os.close(session.memory)
            session.note_change()

    async def _run_a_worker(self, connection: int) -> bool:
        """From its fork to its death. False if none could be forked. After each wait the session may be closed."""
        session, config = self._session, self._context.config
        try:
            with within_system_limits(), session.device.dup() if session.device else contextlib.nullcontext() as device:
                descriptors = [session.memory, *([device.fileno()] if device else [])]
                is_adoptable = session.adoption is not None
                worker = await self._context.spawner.fork("telnet", descriptors, outlives_supervisor=is_adoptable)
        except ToolError as error:
            self.fork_error = error
            await trio.lowlevel.checkpoint_if_cancelled()
            return False
        self.fork_error = None
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            write_s, orphan_s = config.keys.telnet.write_timeout_s, config.keys.server.orphan_s
            start = Start(connection, session.secrets, config.platforms, write_s, session.adoption, orphan_s)
            worker.on_news = lambda news: self._hear(news, connection)
            pending = worker.submit(request_for(0, start))
            is_started = await pending.settles_within(START_S) and pending.answer
            await trio.lowlevel.checkpoint_if_cancelled()
            if is_started and session.ring.connection == connection:
                self.worker = worker
                session.note_change()
            else:
                worker.kill()
            await worker.ended.wait()
            await trio.lowlevel.checkpoint_if_cancelled()
        finally:
            self.replace(worker)
        return True

    def _hear(self, news: Dropped | Notice, connection: int) -> None:
        session = self._session
        if isinstance(news, Notice):
            session.tell("warning", news.text)
        elif not session.is_closed and session.ring.connection == connection:
            session.drop(news.reason)
