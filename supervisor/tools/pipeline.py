"""The path of every call: decode, authorise, route, audit."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import trio

from keepline.protocol.catalogue import TOOLS, Tool
from keepline.protocol.errors import ToolError
from keepline.protocol.repeating import STOPPED
from keepline.protocol.sqlite import Insert, Statement, Transaction
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.runtime.blanks import without_blanks
from keepline.supervisor.runtime.decoding import STEP_ITEMS, decode, decode_in_steps
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.fifo_lock import FifoLock
from keepline.supervisor.runtime.system_limits import exhaustion
from keepline.supervisor.tools.attempts import note_attempt
from keepline.supervisor.tools.call import Call, Entry, InputRequired
from keepline.supervisor.tools.essentials import ESSENTIALS
from keepline.supervisor.tools.table import FUNCTIONS

_WAITS = ("timeout_s", "wait_s", "login_timeout_s")
_BULK_ARGUMENTS: dict[type, tuple[str, Any]] = {
    Transaction: ("statements", Statement),
    Insert: ("rows", dict[str, Any]),
}
_encode = msgspec.json.Encoder().encode


def is_allowed(caller: Caller, tool: Tool) -> bool:
    return caller.may_call(tool.name, is_read_only=tool.is_read_only)


def tools_of(caller: Caller) -> list[Tool]:
    return [tool for tool in TOOLS.values() if is_allowed(caller, tool)]


async def call_tool(call: Call, tool: Tool, arguments: dict[str, Any]) -> msgspec.Raw:
    """The result, as JSON. Raises `ToolError`.

    A client's calls reach their tools' functions, and so their queues, in the order they were started.
    """
    limits = call.core.config.keys.limits
    listed = ESSENTIALS.get(tool.name) if call.caller.lists_essentials else None
    arguments = without_blanks(arguments, tool.arguments, listed)
    call.given = [name for name, value in arguments.items() if value is not None]
    call.arguments = arguments
    if call.core.is_stopping:
        raise _stopped(has_begun=False)
    # A restarting daemon sees a client of HTTP off by closing its connection after this call.
    if call.core.is_draining and (call.caller.via != "http" or call.core.claims.is_leaving):
        raise _restarting(can_be_repeated=True, has_begun=False)
    async with guarded(call, tool, arguments=arguments):
        try:
            decoded = await _decoded(call, tool, arguments)
        except ValueError as error:
            raise ToolError("invalid_argument", str(error)) from None
        for name in _WAITS:
            if name in call.given and getattr(decoded, name) > limits.wait_s:
                raise ToolError("limit_exceeded", f"{name} may be at most {limits.wait_s:g} s (limits.wait_s)")
        value = await FUNCTIONS[tool.name](call, decoded)
        result = value if isinstance(value, msgspec.Raw) else msgspec.Raw(_encode(value))  # a worker's is not copied
        if len(result) > limits.result_bytes:
            message = f"the result has {len(result)} bytes, over {limits.result_bytes} (limits.result_bytes)"
            raise ToolError("limit_exceeded", f"{message}; ask for less")
        return result


async def _decoded(call: Call, tool: Tool, arguments: dict[str, Any]) -> Any:
    """It waits only for a bulk argument or an intent, in this call or in an earlier one of the same client."""
    core, share, bulk = call.core, call.share, _BULK_ARGUMENTS.get(tool.arguments)
    is_bulk = bulk and isinstance(items := arguments.get(bulk[0]), list) and len(items) > STEP_ITEMS
    if is_bulk or share in core.decoding_turns or share in core.intent_turns:
        async with core.decoding_turns.setdefault(share, FifoLock()):
            async with call.holding_its_place():
                pass
            if bulk and is_bulk:
                return await decode_in_steps(arguments, tool.arguments, "argument", *bulk)
    return decode(arguments, tool.arguments, "argument")


@asynccontextmanager
async def guarded(
    call: Call, tool: Tool, name: str | None = None, arguments: dict[str, Any] | None = None
) -> AsyncIterator[None]:
    """Authorises and audits a tool's work. What is no tool, such as a resource, borrows the rights of one."""
    core, caller = call.core, call.caller
    call.tool, call.entry, outcome = name or tool.name, Entry(), "ok"
    in_flight = core.token_calls[caller.owner] = core.token_calls.get(caller.owner, 0) + 1
    core.calls.add(call)
    try:
        if not is_allowed(caller, tool):
            raise ToolError("denied", f"the role {caller.role_name}, as this server was started, lacks {tool.name}")
        if not caller.is_local and in_flight > (limit := core.config.keys.limits.token_calls):
            raise ToolError("limit_exceeded", f"this token has {limit} calls in flight (limits.token_calls); wait")
        if core.is_daemon:  # nothing else cuts calls, and a scope costs a twentieth of a small query
            call.cut = trio.CancelScope()
            with call.cut:
                yield
        else:
            yield
        if call.cut.cancelled_caught and core.is_stopping:
            raise _stopped(has_begun=True)
        if call.cut.cancelled_caught:
            raise _restarting(
                can_be_repeated=call.can_be_repeated, has_begun=call.entry.is_change and tool.effect == "alters"
            )
    except ToolError as error:
        outcome = "cancelled" if call.cut.cancelled_caught else error.code
        if error.code == "denied" or error.code == "declined":
            call.decision = error.code
        if arguments and core.is_audited and error.code == "denied" and call.text is None:
            note_attempt(call, tool, arguments)
        raise
    except InputRequired:
        outcome = "input_required"
        raise
    except Exception as error:
        if refusal := exhaustion(error):
            outcome = refusal.code
            raise refusal from None
        log.exception("%s failed", call.tool)
        outcome = "internal_error"
        raise ToolError("internal_error", "a fault in Keepline; the server's log has it") from error
    except BaseException:
        outcome = "cancelled"
        raise
    finally:
        await call.conclude(outcome)
        core.token_calls[caller.owner] -= 1
        core.calls.discard(call)


def _stopped(*, has_begun: bool) -> ToolError:
    said, outcome = ("check the call's effect", "unknown") if has_begun else ("nothing was done", "not_applied")
    return ToolError("worker_crashed", f"{STOPPED}; {said}", outcome=outcome, stopped=True)


def _restarting(*, can_be_repeated: bool, has_begun: bool) -> ToolError:
    if can_be_repeated:
        message = (
            "the Keepline daemon is restarting; make the same call again at once, which keeps its place in any queue"
        )
        return ToolError("worker_crashed", message, outcome="unknown" if has_begun else "not_applied", call_again=True)
    message = "the Keepline daemon restarted during the call; sessions are still there, so check its effect"
    return ToolError("worker_crashed", message, outcome="unknown")
