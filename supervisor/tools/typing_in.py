"""telnet_send and telnet_run: whatever is typed passes the role's guards first."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from keepline.protocol.dialogue import Answer, Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Reply
from keepline.protocol.telnet import Send
from keepline.supervisor.access.lines import Stroke, login_stroke, needing_a_yes, strokes_of, strokes_of_run
from keepline.supervisor.access.secrecy import without_secrets
from keepline.supervisor.actors.keeper import NoWorker
from keepline.supervisor.actors.session import Session
from keepline.supervisor.logs import printable
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.parsing import add_parsed
from keepline.supervisor.tools.reading import consume, most_bytes, with_gap
from keepline.supervisor.tools.sessions import find, place_of
from keepline.supervisor.tools.typed_text import TypedText
from keepline.supervisor.tools.unfinished_line import Typing, unfinished_line


class _Passed(NamedTuple):
    text: TypedText
    onto: str | None  # the unfinished line that the guards took into account


async def send(call: Call, request: Send) -> msgspec.Raw:
    session = find(call, request.session_id)
    strokes = strokes_of(request.command, request.key, enter=request.enter)
    with session.in_use():
        passed = await _guard(call, session, strokes)
        async with session.sends:
            _guard_again(call, session, passed)
            pace_s = session.settings.char_delay_s * (len((request.command or "").encode()) * 2 + 2)
            with Typing(session, passed.text.masked(), may_be_cut=True) as typing:
                reply = await _type(session, request, call.core.config.keys.telnet.write_timeout_s + pace_s)
                typing.done()
            return reply.result


async def run(call: Call, request: Run) -> msgspec.Raw | RunResult:
    session = find(call, request.session_id)
    if request.platform:
        call.core.config.platform(request.platform)
    request.max_bytes = most_bytes(call, request.max_bytes)
    with session.in_use():
        passed = None
        if _is_watched(call):
            lines = strokes_of_run(request.command, request.key, None)
            passed = await _guard(call, session, lines, request.answers or (), logs_in=request.login)
        async with session.reads:
            await call.client.has_room()
            if passed:
                reply = await _run_guarded(call, session, request, passed)
            else:
                reply = await _type(session, request, request.timeout_s)
            result: msgspec.Raw | RunResult = reply.result
            if request.parse:
                result = msgspec.json.decode(reply.result, type=RunResult)
                await add_parsed(call, request.command, result)
            consume(call, session, reply.cursor)
            return with_gap(session, result, RunResult)


def _is_watched(call: Call) -> bool:
    """Whether any guard or log, of this caller's or another's, has a use for what is typed."""
    is_guarded = any(role.commands is not None or role.confirm for role in call.caller.roles)
    return is_guarded or call.core.is_daemon or call.core.is_audited


async def _run_guarded(call: Call, session: Session, request: Run, passed: _Passed) -> Reply:
    _guard_again(call, session, passed)
    lines = passed.text.masked()
    with Typing(session, lines, request.answers or (), may_be_cut=session.settings.char_delay_s > 0) as typing:
        reply = await _type(session, request, request.timeout_s)
        ending = msgspec.json.decode(reply.result, type=_Ending)
        if ending.status != "running" or not typing.is_cut_short():
            typing.done(ending.answered or ())
    if len(lines) > 1:
        passed.text.learn(ending.status, ending.prompt, ending.failed_line)
        call.text = passed.text.for_the_log()
    return reply


async def confirm_strokes(call: Call, place: str, strokes: Sequence[Stroke], already: str = "") -> None:
    lines = "\n".join(printable(str(stroke)) for stroke in strokes)
    before = f"\n\nAlready on the line: {printable(already)}" if already else ""
    await call.confirm(f"Allow {call.tool} to type this on {place}?\n\n{lines}{before}")


class _Ending(msgspec.Struct):
    """What is needed of a `RunResult`, whose output stays undecoded."""

    status: str
    prompt: str
    failed_line: int | None = None
    answered: list[int] | None = None


async def _guard(
    call: Call, session: Session, lines: list[Stroke], answers: Sequence[Answer] = (), *, logs_in: bool = False
) -> _Passed:
    secrets, onto = msgspec.structs.astuple(session.secrets), unfinished_line(session)
    text = TypedText(session, call.caller.roles, lines, answers, lambda typed: without_secrets(typed, secrets))
    if logs_in:
        text.strokes.append(login_stroke(session.settings.username))
    call.text = text.for_the_log()
    if needing_a_yes(call.caller.roles, text.strokes, session.settings.encoding, half_typed=onto is not None):
        place = f"session {session.settings.name} ({place_of(session)})"
        await confirm_strokes(call, place, text.for_a_person(), onto or "")
    return _Passed(text, onto)


def _guard_again(call: Call, session: Session, passed: _Passed) -> None:
    """While a call waited, for a yes or for its turn, others may have typed and the device may have answered."""
    if passed.text.look_at_the_prompt():
        call.text = passed.text.for_the_log()
    if unfinished_line(session) != passed.onto and needing_a_yes(
        call.caller.roles, passed.text.strokes, session.settings.encoding, half_typed=True
    ):
        raise ToolError("declined", "another call typed on this line meanwhile, so nothing was typed; call again")


async def _type(session: Session, request: Send | Run, wait_s: float) -> Reply:
    try:
        if session.phase == "active":
            return await session.ask(request, wait_s)
    except NoWorker:
        pass
    raise session.closed_error()
