"""telnet_send and telnet_run: the role's rules, a person's yes, a turn in the session's queue, and then the worker."""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import TypeVar

import msgspec
import trio

from keepline.protocol.dialogue import Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Reply
from keepline.protocol.telnet import Send
from keepline.supervisor.access.command import Command, Outcome
from keepline.supervisor.access.lines import EXIT_CHECK, Lines, has_rules, login_input
from keepline.supervisor.access.secrecy import HIDDEN, without_secrets
from keepline.supervisor.runtime.logs import printable
from keepline.supervisor.sessions.session import Session
from keepline.supervisor.sessions.turns import Ticket
from keepline.supervisor.sessions.worker_supervisor import NoWorker
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.parsing import add_parsed
from keepline.supervisor.tools.reading import TURN_S, deliver, most_bytes, too_large
from keepline.supervisor.tools.sessions import endpoint_of, find

T = TypeVar("T")

_SLICE_S = 0.002
_decode_outcome = msgspec.json.Decoder(Outcome).decode


async def send(call: Call, request: Send) -> msgspec.Raw:
    session = find(call, request.session_id)
    command = _command_of(call, session, request)
    pace_s = session.settings.char_delay_s * (len((request.command or "").encode()) * 2 + 2)
    async with _guarded_turn(call, session, command, Ticket(session.sends), math.inf):
        reply = await _type(session, command, request, call.core.config.keys.telnet.write_timeout_s + pace_s)
        return reply.result


async def run(call: Call, request: Run) -> msgspec.Raw:
    session = find(call, request.session_id)
    if request.platform:
        call.core.config.platform(request.platform)
    request.max_bytes = most_bytes(call, request.max_bytes)
    command, ticket = _command_of(call, session, request), Ticket(session.reads, call.client)
    async with _guarded_turn(call, session, command, ticket, request.timeout_s or TURN_S) as waited_s:
        request.timeout_s = max(0, request.timeout_s - round(waited_s, 3))
        reply = await _type(session, command, request, request.timeout_s)
        result: msgspec.Raw | RunResult = reply.result
        if request.parse:
            result = msgspec.json.decode(reply.result, type=RunResult)
            await add_parsed(call.in_turn(), HIDDEN if request.secret else request.command, result)
        delivered = deliver(call, session, result, RunResult, reply.cursor)
        if not delivered and isinstance(result, RunResult):
            result.parsed, result.parse_error = None, "the parsed output is over limits.result_bytes; ask for less"
            delivered = deliver(call, session, result, RunResult, reply.cursor)
        if not delivered:
            raise too_large("the command has run, and telnet_read gives its output")
        return delivered


async def needs_a_yes(call: Call, command: Command, encodings: Iterable[str]) -> bool:
    """Notes a command for the audit log, and judges it by the caller's roles. Raises `denied`."""
    call.text, half_typed = command.for_the_log(), command.onto is not None
    return any(await _in_slices(doubt for each in encodings for doubt in command.doubts(each, half_typed=half_typed)))


async def get_a_yes(call: Call, command: Command, place: str) -> None:
    lines = "\n".join(await _in_slices(map(printable, command.for_a_person())))
    before = f"\n\nAlready on the line: {printable(command.onto)}" if command.onto else ""
    await call.confirm(f"Allow {call.tool} to type this on {place}?\n\n{lines}{before}")


def _command_of(call: Call, session: Session, request: Send | Run) -> Command:
    roles = call.caller.roles
    mask = partial(without_secrets, secrets=msgspec.structs.astuple(session.secrets))
    if not (call.core.is_daemon or call.core.is_audited or has_rules(roles)):
        return Command(roles, Lines(), mask)  # no rule or log, of this caller's or another's, has a use for the text
    if isinstance(request, Send):
        return Command(roles, Lines(request.command, request.key, enter=request.enter), mask, is_secret=request.secret)
    lines = Lines(key=request.key) if request.key else Lines.of_runs([request.command or ""])
    extras = [login_input(session.settings.username)] * request.login + [EXIT_CHECK] * request.check_exit
    return Command(roles, lines, mask, request.answers or (), extras, is_secret=request.secret)


@contextlib.asynccontextmanager
async def _guarded_turn(
    call: Call, session: Session, command: Command, ticket: Ticket, patience_s: float
) -> AsyncIterator[float]:
    """Gives the time spent in the queue. Waiting for a person is no part of it, and holds up nobody."""
    with session.in_use(), session.guard.admitting(command), ticket:
        if await needs_a_yes(call, command, [session.settings.encoding]):
            with ticket.stepping_out():
                await get_a_yes(call, command, f"session {session.settings.name} ({endpoint_of(session)})")
        if (waited_s := await ticket.turn(patience_s)) is None:
            cause = "this client left its replies unread" if ticket.is_held_back else "other calls held the session"
            way_out = "wait for them, or raise timeout_s"
            raise ToolError("session_busy", f"{cause} for {patience_s:g} s, so nothing was typed; {way_out}")
        asked_at = command.asked_at
        try:
            session.guard.check_again(command)
            yield waited_s
        finally:
            if command.asked_at != asked_at or (command.outcome and command.lines.last_two()[1:]):
                call.text = command.for_the_log()  # more is known of which lines were passwords


async def _type(session: Session, command: Command, request: Send | Run, wait_s: float) -> Reply:
    if session.phase == "active":
        may_be_cut = isinstance(request, Send) or session.settings.char_delay_s > 0
        with contextlib.suppress(NoWorker), session.guard.typing(command, may_be_cut=may_be_cut):
            reply = await session.ask(request, wait_s)
            if isinstance(request, Run) and not command.is_empty:
                command.outcome = _decode_outcome(reply.result)
            return reply
    raise session.closed_error()


async def _in_slices(items: Iterable[T]) -> list[T]:
    """Lets other calls run while a long text is gone through."""
    gathered, pause_at = [], time.monotonic() + _SLICE_S
    for item in items:
        gathered.append(item)
        if time.monotonic() > pause_at:
            await trio.lowlevel.checkpoint()
            pause_at = time.monotonic() + _SLICE_S
    return gathered
