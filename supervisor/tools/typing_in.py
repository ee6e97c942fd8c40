"""telnet_send and telnet_run: whatever is typed passes the role's guards first."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import msgspec

from keepline.protocol.dialogue import Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Reply
from keepline.protocol.telnet import Send
from keepline.supervisor.access.lines import EXIT_CHECK, Input, inputs_of, inputs_of_run, login_input, needing_a_yes
from keepline.supervisor.access.secrecy import HIDDEN, without_secrets
from keepline.supervisor.runtime.logs import printable
from keepline.supervisor.sessions.session import NoWorker, Session
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.parsing import add_parsed
from keepline.supervisor.tools.reading import consume, most_bytes, with_gap
from keepline.supervisor.tools.sessions import endpoint_of, find
from keepline.supervisor.tools.typed_text import TypedText
from keepline.supervisor.tools.unfinished_line import Typing, unfinished_line


async def send(call: Call, request: Send) -> msgspec.Raw:
    session = find(call, request.session_id)
    text = _text_of(call, session, request)
    with session.in_use(), text.in_order():
        onto = await _guard(call, session, text)
        async with session.sends:
            _guard_again(call, session, text, onto)
            pace_s = session.settings.char_delay_s * (len((request.command or "").encode()) * 2 + 2)
            with Typing(session, text.masked(), may_be_cut=True) as typing:
                reply = await _type(session, request, call.core.config.keys.telnet.write_timeout_s + pace_s)
                typing.done()
            return reply.result


async def run(call: Call, request: Run) -> msgspec.Raw | RunResult:
    session = find(call, request.session_id)
    if request.platform:
        call.core.config.platform(request.platform)
    request.max_bytes = most_bytes(call, request.max_bytes)
    text = _text_of(call, session, request) if _is_watched(call) else None
    with session.in_use(), text.in_order() if text else nullcontext():
        onto = await _guard(call, session, text) if text else None
        async with session.reads:
            await call.client.has_room()
            if text:
                _guard_again(call, session, text, onto)
                reply = await _run_guarded(call, session, request, text)
            else:
                reply = await _type(session, request, request.timeout_s)
            result: msgspec.Raw | RunResult = reply.result
            if request.parse:
                result = msgspec.json.decode(reply.result, type=RunResult)
                await add_parsed(call, HIDDEN if request.secret else request.command, result)
            consume(call, session, reply.cursor)
            return with_gap(session, result, RunResult)


def _is_watched(call: Call) -> bool:
    """Whether any guard or log, of this caller's or another's, has a use for what is typed."""
    is_guarded = any(role.commands is not None or role.confirm for role in call.caller.roles)
    return is_guarded or call.core.is_daemon or call.core.is_audited


async def _run_guarded(call: Call, session: Session, request: Run, text: TypedText) -> Reply:
    lines = text.masked()
    is_paced = session.settings.char_delay_s > 0
    with Typing(session, lines, request.answers or (), may_be_cut=is_paced, checks_exit=request.check_exit) as typing:
        reply = await _type(session, request, request.timeout_s)
        ending = msgspec.json.decode(reply.result, type=_Ending)
        if ending.status != "running" or not typing.is_cut_short():
            typing.done(ending.answered or (), may_be_erased=bool(lines) and lines[0].text.rstrip().endswith("?"))
    if len(lines) > 1:
        text.learn(ending.status, ending.prompt, ending.failed_line)
        call.text = text.for_the_log()
    return reply


async def confirm_inputs(call: Call, place: str, inputs: Sequence[Input], already: str = "") -> None:
    lines = "\n".join(printable(str(entry)) for entry in inputs)
    before = f"\n\nAlready on the line: {printable(already)}" if already else ""
    await call.confirm(f"Allow {call.tool} to type this on {place}?\n\n{lines}{before}")


class _Ending(msgspec.Struct):
    """What is needed of a `RunResult`, whose output stays undecoded."""

    status: str
    prompt: str
    failed_line: int | None = None
    answered: list[int] | None = None


def _text_of(call: Call, session: Session, request: Send | Run) -> TypedText:
    if isinstance(request, Send):
        lines, answers = inputs_of(request.command, request.key, enter=request.enter), None
    else:
        lines, answers = inputs_of_run(request.command, request.key, None), request.answers
    mask = partial(without_secrets, secrets=msgspec.structs.astuple(session.secrets))
    text = TypedText(session, call.caller.roles, lines, answers or (), mask, is_secret=request.secret)
    if isinstance(request, Run) and request.login:
        text.inputs.append(login_input(session.settings.username))
    if isinstance(request, Run) and request.check_exit:
        text.inputs.append(EXIT_CHECK)
    return text


async def _guard(call: Call, session: Session, text: TypedText) -> str | None:
    """Gives the unfinished line that the guards took into account."""
    onto = unfinished_line(session)
    text.look_at_the_prompt(call.core.config.platforms)
    call.text = text.for_the_log()
    if needing_a_yes(call.caller.roles, text.inputs, session.settings.encoding, half_typed=onto is not None):
        place = f"session {session.settings.name} ({endpoint_of(session)})"
        await confirm_inputs(call, place, text.for_a_person(), onto or "")
    return onto


def _guard_again(call: Call, session: Session, text: TypedText, onto: str | None) -> None:
    """While a call waited, for a yes or for its turn, others may have typed and the device may have answered."""
    if text.look_at_the_prompt(call.core.config.platforms):
        call.text = text.for_the_log()
    if unfinished_line(session) != onto and needing_a_yes(
        call.caller.roles, text.inputs, session.settings.encoding, half_typed=True
    ):
        raise ToolError("declined", "another call typed on this line meanwhile, so nothing was typed; call again")


async def _type(session: Session, request: Send | Run, wait_s: float) -> Reply:
    try:
        if session.phase == "active":
            return await session.ask(request, wait_s)
    except NoWorker:
        pass
    raise session.closed_error()
