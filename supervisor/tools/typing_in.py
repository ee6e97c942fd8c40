"""telnet_send and telnet_run: whatever is typed passes the role's guards first."""

from collections.abc import Sequence

import msgspec

from keepline.protocol.dialogue import Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Reply
from keepline.protocol.platforms import PASSWORD_PROMPT
from keepline.protocol.telnet import Send
from keepline.protocol.text import Parse, Parsed
from keepline.supervisor.access.lines import Stroke, needing_a_yes, strokes_of, strokes_of_run
from keepline.supervisor.actors.pool import Job
from keepline.supervisor.actors.session import NoWorker, Session
from keepline.supervisor.logs import printable
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.reading import consume, most_bytes, with_gap
from keepline.supervisor.tools.sessions import find, place_of

HIDDEN = "********"
_PROMPT_BYTES = 200
_REMEMBERED_CHARACTERS = 1000
_PARSE_S = 30


async def send(call: Call, request: Send) -> msgspec.Raw:
    session = find(call, request.session_id)
    strokes = strokes_of(request.command, request.key, enter=request.enter)
    with session.in_use():
        await _guard(call, session, strokes)
        async with session.sends:
            pace_s = session.settings.char_delay_s * (len((request.command or "").encode()) * 2 + 2)
            return (await _type(session, request, call.core.config.keys.telnet.write_timeout_s + pace_s)).result


async def run(call: Call, request: Run) -> msgspec.Raw | RunResult:
    session = find(call, request.session_id)
    if request.platform:
        call.core.config.platform(request.platform)
    with session.in_use():
        secret_answers = [answer.send for answer in request.answers or () if asks_for_password(answer.expect)]
        await _guard(call, session, strokes_of_run(request.command, request.key, request.answers), secret_answers)
        return await run_approved(call, session, request)


async def run_approved(call: Call, session: Session, request: Run) -> msgspec.Raw | RunResult:
    request.max_bytes = most_bytes(call, request.max_bytes)
    async with session.reads:
        await call.has_room()
        if call.text and _is_at_password_prompt(session):  # the prompt may have come while it queued
            call.text = HIDDEN
        reply = await _type(session, request, request.timeout_s)
        result = await _parsed(call, request, reply) if request.parse else reply.result
        consume(call, session, reply.cursor)
        return with_gap(session, result, RunResult)


def asks_for_password(text: str) -> bool:
    return any(word in text.lower() for word in ("assw", "secret", "passphrase")) or bool(PASSWORD_PROMPT.search(text))


async def confirm_strokes(call: Call, place: str, strokes: Sequence[Stroke], already: str = "") -> None:
    lines = "\n".join(printable(str(stroke)) for stroke in strokes)
    before = f"\n\nAlready on the line: {printable(already)}" if already else ""
    await call.confirm(f"Allow {call.tool} to type this on {place}?\n\n{lines}{before}")


async def _guard(call: Call, session: Session, strokes: list[Stroke], hidden: Sequence[str | None] = ()) -> None:
    secrets = [secret for secret in msgspec.structs.astuple(session.secrets) if secret]
    shown = [stroke._replace(text=HIDDEN) if stroke.text and stroke.text in hidden else stroke for stroke in strokes]
    if shown and shown[0].text and _is_at_password_prompt(session):
        shown[0] = shown[0]._replace(text=HIDDEN)
    for secret in secrets:
        shown = [stroke._replace(text=stroke.text.replace(secret, HIDDEN)) for stroke in shown]
    call.text = "\n".join(map(str, shown)) or None
    half_typed = bool(session.ring.half_typed)
    if needing_a_yes(call.caller.roles, strokes, session.settings.encoding, half_typed=half_typed):
        already = session.unfinished_line or "(unknown)" if half_typed else ""
        await confirm_strokes(call, f"session {session.settings.name} ({place_of(session)})", shown, already)
    if session.phase == "active":
        for stroke in shown:
            is_finished = stroke.is_entered or stroke.key == "ctrl-c"
            line = session.unfinished_line + (stroke.text or str(stroke))
            session.unfinished_line = "" if is_finished else line[-_REMEMBERED_CHARACTERS:]
            session.ring.half_typed = not is_finished


def _is_at_password_prompt(session: Session) -> bool:
    if session.is_closed:
        return False
    _, tail = session.ring.snapshot(session.ring.end - _PROMPT_BYTES, session.ring.end)
    return bool(PASSWORD_PROMPT.search(tail.rpartition(b"\n")[2].decode(session.settings.encoding, "replace")))


async def _type(session: Session, request: Send | Run, wait_s: float) -> Reply:
    try:
        if session.phase == "active":
            return await session.ask(request, wait_s)
    except NoWorker:
        pass
    raise session.closed_error()


async def _parsed(call: Call, request: Run, reply: Reply) -> RunResult:
    config, result = call.core.config, msgspec.json.decode(reply.result, type=RunResult)
    if result.status != "done" or result.truncated:
        result.parse_error = "only the whole output of a finished command is parsed"
        return result
    platform = config.platform(result.platform or "generic")
    parse = Parse(
        platform.templates or platform.name, request.command or "", result.output, config.keys.telnet.templates
    )
    try:
        parsed = msgspec.json.decode(await call.core.text.run(Job(parse, call.terms(_PARSE_S), call)), type=Parsed)
    except ToolError as error:  # the command has run, so its output must not be lost with the parse
        parsed = Parsed(parse_error=error.message)
    result.parsed, result.parse_error = parsed.parsed, parsed.parse_error
    return result
