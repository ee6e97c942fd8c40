"""Keeps a worker running for one session, within that session's own restart budget."""

import contextlib
import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Dropped, Notice
from keepline.protocol.session import Start
from keepline.supervisor.actors.seats import Seats
from keepline.supervisor.actors.spawner import Spawner, within_system_limits
from keepline.supervisor.actors.worker import Worker, request_for
from keepline.supervisor.config.loading import Config
from keepline.supervisor.events import SessionEvent, Topic

if TYPE_CHECKING:
    from keepline.supervisor.actors.session import Session

MAX_DEATHS_IN_A_ROW = 5
START_S = 10
_LIFE_THAT_COUNTS_S = 5  # an idle session has no other progress to show
_FORK_AGAIN_S = 0.5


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


class Keeper:
    def __init__(self, session: "Session", around: Surroundings) -> None:
        self.worker: Worker | None = None
        self.is_running = False
        self.answers = 0  # each is progress
        self.fork_error: ToolError | None = None
        self._session = session
        self._around = around
        self._scope = trio.CancelScope()

    def start(self) -> None:
        self.is_running = True
        self._around.nursery.start_soon(self._keep, name=f"session {self._session.settings.name}")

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

    async def _keep(self) -> None:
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
        session, config = self._session, self._around.config
        try:
            with within_system_limits(), session.device.dup() if session.device else contextlib.nullcontext() as device:
                descriptors = [session.memory, *([device.fileno()] if device else [])]
                is_adoptable = session.adoption is not None
                worker = await self._around.spawner.fork("telnet", descriptors, outlives_supervisor=is_adoptable)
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
