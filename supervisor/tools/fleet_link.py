"""A session while a fleet has its turn: one command at a time, and what it knows of where the device is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from keepline.protocol.dialogue import DEFAULT_RUN_BYTES, AwaitGreeting, Login, Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Reply
from keepline.protocol.platforms import Platform
from keepline.supervisor.access.command_guard import Command, Outcome
from keepline.supervisor.sessions.receipts import Key
from keepline.supervisor.sessions.session import Session
from keepline.supervisor.sessions.worker_supervisor import NoWorker
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.fleet_job import FleetJob
from keepline.supervisor.tools.once import once
from keepline.supervisor.tools.reading import consume
from keepline.supervisor.tools.typing_in import command_of

_LOGOUT_S = 2


class Link:
    def __init__(self, fleet: FleetJob, session: Session) -> None:
        self.session = session
        self.platform: Platform | None = None  # once a login or a result has named it
        self.prompt: str | None = None  # while the device is known to be at it
        self.connection = session.ring.connection
        self.has_entered = False  # configuration, on a platform whose prompt does not show that
        self._fleet = fleet

    @property
    def is_configuring(self) -> bool:
        patterns = self.platform.configuration if self.platform else ()
        return any(re.search(pattern, self.prompt or "") for pattern in patterns) if patterns else self.has_entered

    async def run(self, request: Run, step: object = None) -> RunResult:
        """Once for each `step`. Unlike telnet_run, it may take more output than a reply to a client could hold."""
        session, call = self.session, self._call_for(step)

        async def work(key: Key | None) -> msgspec.Raw:
            with self._guarded(request) as command:
                reply = await ask(session, request, request.timeout_s, key)
                if command:
                    command.outcome = msgspec.json.decode(reply.result, type=Outcome)
            if key:
                session.receipts.answer(key, reply.result, reply.cursor)
            consume(call, session, reply.cursor)
            return reply.result

        self.prompt = None
        result = msgspec.json.decode(await once(call, session, work), type=RunResult)
        self.prompt = result.prompt if result.status in ("done", "error") and result.prompt else None
        if result.platform:
            self.platform = call.core.config.platform(result.platform)
        return result

    async def outwait(self, step: object, *, cancels: bool = False) -> None:
        """Waits for that step if the last daemon left it running. Cancelling the wait cancels the step."""
        if key := (call := self._call_for(step)).key:
            async with call.core.claims.turn(key, cancels=cancels):
                pass

    def _call_for(self, step: object) -> Call:
        job, call = self._fleet.job, self._fleet.own_call()
        if step is not None and (job.is_lasting or job.is_resumed):
            call.request_key = f"{job.id} {self.session.settings.name} {step}"
        return call

    async def log_out(self) -> None:
        """Only from the top prompt, where the command means nothing else. A console would stay logged in otherwise."""
        if self.platform and self.platform.logout and self.prompt and not self.is_configuring:
            with suppress(ToolError):
                lines = "\n".join(self.platform.logout)
                await self.run(Run(self.session.settings.name, lines, timeout_s=_LOGOUT_S), "logout")

    async def look(self, timeout_s: float = _LOGOUT_S, most_bytes: int = DEFAULT_RUN_BYTES) -> RunResult:
        """Finds the platform and any prompt, and types nothing."""
        return await self.run(Run(self.session.settings.name, timeout_s=timeout_s, parse=True, max_bytes=most_bytes))

    @contextmanager
    def _guarded(self, request: Run) -> Iterator[Command | None]:
        """Other callers may send to a borrowed session at any time, and it may reconnect."""
        session, guard = self.session, self.session.guard
        if session.settings.fleet:
            yield None
            return
        if session.phase != "active":
            raise session.closed_error()
        if session.ring.connection != self.connection:
            raise ToolError("connection_closed", "the connection dropped, and this one is new")
        if guard.unfinished_line is not None or (request.command and guard.is_at_password_prompt()):
            raise ToolError("session_busy", "a line is half typed on it, or it asks for a password; finish that first")
        command = command_of(self._fleet.call, session, request)
        with guard.admitting(command), guard.typing(command, may_be_cut=session.settings.char_delay_s > 0):
            yield command


async def ask(session: Session, request: AwaitGreeting | Login | Run, wait_s: float, key: Key | None = None) -> Reply:
    try:
        return await session.ask(request, wait_s, key=key)
    except NoWorker:
        raise ToolError("connection_closed", f"the connection ended: {session.close_reason}") from None
