"""One device's part in a fleet run: a session of its own, a login, and a command at a time."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import msgspec

from keepline.protocol.dialogue import AwaitGreeting, Login, Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Reply
from keepline.protocol.telnet import Connect
from keepline.supervisor.config.inventory import Device
from keepline.supervisor.jobs.fleet.passwords import Passwords, Trial
from keepline.supervisor.sessions.session import Session
from keepline.supervisor.sessions.turns import Ticket
from keepline.supervisor.sessions.worker_supervisor import NoWorker
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.connecting import open_session
from keepline.supervisor.tools.fleet_audit import FleetAudit
from keepline.supervisor.tools.reading import consume


@asynccontextmanager
async def logged_in(
    call: Call, device: Device, passwords: Passwords, run_id: str, lease_wait_s: float, audit: FleetAudit
) -> AsyncIterator[Session]:
    """Raises `ToolError` or `GivenUp`. It connects first, so a device that is down holds up no password's trial."""
    device = await passwords.filled_in(device)
    trials = passwords.trials(device)
    for trial in trials.values():
        trial.check()
    bare = replace(device, connect=msgspec.structs.replace(device.connect, login=False, reconnect=False))
    session, _ = await open_session(call, Connect(device=device.name), [bare], run_id, lease_wait_s)
    try:
        with session.in_use(), Ticket(session.reads):  # the session is new, so the turn is its own
            await audit.reach(device.name)
            if device.connect.login:
                await _log_in(session, trials)
            yield session
    finally:
        session.close("its part in the fleet run is over")


async def run_command(call: Call, session: Session, request: Run) -> RunResult:
    """Unlike telnet_run, it may take more output than a reply to a client could hold."""
    reply = await _ask(session, request, request.timeout_s)
    consume(call, session, reply.cursor)
    return msgspec.json.decode(reply.result, type=RunResult)


async def _log_in(session: Session, trials: dict[str, Trial]) -> None:
    if not all(trial.is_proven for trial in trials.values()):
        # A dead console accepts the connection and says nothing. It must not wait that out in one of the three turns.
        await _ask(session, AwaitGreeting(), session.settings.login_timeout_s)
    async with AsyncExitStack() as turns:
        for trial in trials.values():
            await turns.enter_async_context(trial.turn())
        try:
            reply = await _ask(session, Login(), session.settings.login_timeout_s)
        except ToolError as error:
            if error.details.get("rejected"):
                _blame(trials, error)
            raise
        for trial in trials.values():
            trial.note(accepted=True)
    session.ring.cursor = reply.cursor or 0


def _blame(trials: dict[str, Trial], rejection: ToolError) -> None:
    got_in = bool(rejection.details.get("at_enable"))
    if trial := trials.get("password"):
        trial.note(accepted=got_in)
    if got_in and (trial := trials.get("enable_password")):
        trial.note(accepted=False)


async def _ask(session: Session, request: AwaitGreeting | Login | Run, wait_s: float) -> Reply:
    try:
        return await session.ask(request, wait_s)
    except NoWorker:
        raise ToolError("connection_closed", f"the connection ended: {session.close_reason}") from None
