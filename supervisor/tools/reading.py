"""telnet_read, and the other ways to look at what a session has received."""

import contextlib
from typing import TypeVar

import msgspec
import trio

from keepline.protocol.dialogue import RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.session import Watch
from keepline.protocol.telnet import Read, ReadClosed, ReadClosedResult, ReadResult
from keepline.protocol.text import Cursor, DrawScreen, Screen
from keepline.supervisor.processes.backlog import Job
from keepline.supervisor.sessions.session import NoWorker, Session
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.sessions import find

R = TypeVar("R", ReadResult, RunResult)

_TEXT_JOB_S = 30
# JSON writes a control character in six bytes, and base64 may go beside it.
_RAW_GROWTH = 8
# Clean text doubles at worst, and a run has `unread` beside its output.
_CLEAN_GROWTH = 4


async def read(call: Call, request: Read) -> msgspec.Raw | ReadResult:
    session = find(call, request.session_id)
    request.max_bytes = most_bytes(call, request.max_bytes, _RAW_GROWTH)
    with session.in_use():
        async with session.reads:
            await call.client.has_room()
            result, cursor = await _read_through_gaps(call, session, request)
            if request.format == "screen":
                result = _decoded(result, ReadResult)
                screen = await draw_screen(call, session, DrawScreen(cursor))
                result.data, result.cursor, result.highlighted = screen.text, Cursor(*screen.cursor), screen.highlighted
            consume(call, session, cursor)
            return with_gap(session, result, ReadResult)


async def draw_screen(call: Call, session: Session, request: DrawScreen) -> Screen:
    return msgspec.json.decode(await on_memory(call, session, request), type=Screen)


async def on_memory(
    call: Call, session: Session, request: object, timeout_s: float = _TEXT_JOB_S, group: str | None = None
) -> msgspec.Raw:
    """Has the text pool do something with the session's shared memory."""
    with session.lent_memory() as memory:
        return await call.core.text.run(Job(request, call.limits(timeout_s), call, descriptors=[memory], group=group))


async def wait_for_output(session: Session, position: int, wait_s: float) -> None:
    """Returns when the stream has passed `position`, the session's state has changed, or the time is up."""
    if session.phase == "active":
        with contextlib.suppress(NoWorker, ToolError):  # a hung worker has been replaced; the watcher looks again
            await session.ask(Watch(position, wait_s), wait_s)
    elif not session.is_closed and session.ring.end <= position:
        with trio.move_on_after(wait_s):
            await session.changed()


def most_bytes(call: Call, wanted: int | None, growth: int = _CLEAN_GROWTH) -> int:
    """Few enough that the result is sure to fit, since it is consumed before it is measured."""
    most = max(1, (call.core.config.keys.limits.result_bytes - 512) // growth)
    return min(wanted or most, most)


def consume(call: Call, session: Session, cursor: int | None) -> None:
    """Only now, with no wait left before the reply, so that a cancelled call consumes nothing."""
    if cursor is not None and not session.is_closed:
        ring = session.ring
        call.core.registry.dropped_bytes += max(0, min(ring.start, cursor) - ring.cursor)
        ring.cursor = cursor


def with_gap(session: Session, result: msgspec.Raw | R, struct: type[R]) -> msgspec.Raw | R:
    """The first result after a reconnection says how long the session was away."""
    if session.phase != "active" or not session.ring.gap_ms:
        return result
    told = _decoded(result, struct)
    told.gap_s, session.ring.gap_ms = session.ring.gap_ms / 1000, 0
    return told


def _decoded(result: msgspec.Raw | R, struct: type[R]) -> R:
    return msgspec.json.decode(result, type=struct) if isinstance(result, msgspec.Raw) else result


async def _read_through_gaps(
    call: Call, session: Session, request: Read
) -> tuple[msgspec.Raw | ReadResult, int | None]:
    deadline = trio.current_time() + request.wait_s
    while True:
        result, cursor = await _read_once(call, session, request)
        if not session.settings.reconnect:
            return result, cursor
        result = _decoded(result, ReadResult)
        is_satisfied = result.matched if request.until is not None else result.data or request.format == "screen"
        if result.active or is_satisfied or session.phase == "inactive" or trio.current_time() >= deadline:
            result.active, result.close_reason = session.phase == "active", session.close_reason
            return result, cursor
        with trio.move_on_at(deadline):
            while session.phase == "reconnecting":
                await session.changed()
        request.wait_s = max(0, deadline - trio.current_time())


async def _read_once(call: Call, session: Session, request: Read) -> tuple[msgspec.Raw | ReadResult, int | None]:
    with contextlib.suppress(NoWorker):
        reply = await session.ask(request, request.wait_s)
        return reply.result, reply.cursor
    if session.is_closed:
        raise session.closed_error()
    closed = ReadClosed(request, session.ring.cursor, session.close_reason or "")
    answer = msgspec.json.decode(await on_memory(call, session, closed), type=ReadClosedResult)
    return answer.result, answer.cursor
