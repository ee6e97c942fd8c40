"""From a `tools/call` to its result: progress and log messages while it runs, then the reply."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
import trio
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, LOG_LEVEL_META_KEY

from keepline.protocol.catalogue import TOOLS, Tool, no_such_tool
from keepline.protocol.errors import ToolError
from keepline.protocol.repeating import CANCELLED_MEANWHILE, MAX_KEY_CHARACTERS, REQUEST_KEY
from keepline.supervisor.core import Core
from keepline.supervisor.frontend.asking import AskableClient, OpenQuestions
from keepline.supervisor.frontend.client_log import LEVELS, CallLog
from keepline.supervisor.frontend.request import Request
from keepline.supervisor.frontend.request_context import protocol_error
from keepline.supervisor.frontend.sink import PIECE_BYTES, tool_failure, tool_success
from keepline.supervisor.frontend.tasks import as_task_if_long, may_be_task, takes_tasks
from keepline.supervisor.tools.call import Call, InputRequired, MissingCapability
from keepline.supervisor.tools.pipeline import call_tool

_USUAL_TIMEOUT_S = 30
_PROGRESS_EVERY_S = 1
_SMALL_BYTES = 1 << 13
_Work = Callable[[], Awaitable[msgspec.Raw]]


async def answer_call(
    core: Core, questions: OpenQuestions, request: Request, answer_early: Callable[[dict[str, Any]], None]
) -> dict[str, Any]:
    """Raises `MCPError`. The result holds the worker's own bytes, which only a sink can encode."""
    caller, params = request.link.caller, request.params
    if (tool := TOOLS.get(params["name"])) is None:
        raise MCPError(INVALID_PARAMS, no_such_tool(params["name"]))
    call = Call(
        core, caller, AskableClient(request, questions, caller.owner, params), is_small=request.size < _SMALL_BYTES
    )
    meta, ticker = params.get("_meta") or {}, None
    call.request_key, call.is_cancelled = meta.get(REQUEST_KEY), meta.get(CANCELLED_MEANWHILE) is True
    if not (
        call.request_key is None
        or (isinstance(call.request_key, str) and 0 < len(call.request_key) <= MAX_KEY_CHARACTERS)
    ):
        raise MCPError(INVALID_PARAMS, f"_meta.{REQUEST_KEY} must be text of 1 to {MAX_KEY_CHARACTERS} characters")
    work: _Work = partial(_call_within_holdings, call, tool, request)
    if request.is_modern and takes_tasks(request.capabilities) and may_be_task(call, tool.name):
        job = core.jobs.new(caller, tool.name, params.get("arguments") or {}, is_task=True)
        job.cancellation = request.cancellation
        work = partial(as_task_if_long, call, job, work, answer_early)
    if (token := meta.get("progressToken")) is not None:
        # The ticker lives outside this task, since leaving a nursery is a checkpoint, where a cancellation would lose a
        # result that has already been consumed.
        core.slow_calls.add(ticker := partial(_report_progress, call, request, token, time.monotonic()))
    try:
        if request.is_modern and (level := meta.get(LOG_LEVEL_META_KEY)) in LEVELS:
            async with CallLog(core, caller, request, level, (params.get("arguments") or {}).get("session_id")):
                return await _result(call, request, work)
        return await _result(call, request, work)
    finally:
        if ticker:
            core.slow_calls.remove(ticker)


async def _result(call: Call, request: Request, work: _Work) -> dict[str, Any]:
    try:
        result = await work()
    except ToolError as error:
        if request.is_modern and isinstance(error, MissingCapability):
            raise protocol_error(error, None, is_modern=True) from None
        return tool_failure(error)
    except InputRequired as question:
        return question.result
    request.give_back = call.give_back
    return tool_success(result)


async def _call_within_holdings(call: Call, tool: Tool, request: Request) -> msgspec.Raw:
    """A long result that can be had again is not kept while too much is unread."""
    arguments, holdings = request.params.get("arguments") or {}, request.link.holdings
    arrived_at = trio.current_time()
    result = await call_tool(call, tool, arguments)
    room = call.core.config.keys.limits.result_bytes - len(result)
    if (
        len(result) <= PIECE_BYTES
        or not tool.is_read_only
        or (call.job and call.job.is_begun)
        or holdings.unread_bytes <= room
    ):
        return result
    del result
    call.report("waiting for earlier results to be read")
    patience_s = given if isinstance(given := arguments.get("timeout_s"), int | float) else _USUAL_TIMEOUT_S
    while True:
        await request.has_room()
        with trio.move_on_at(arrived_at + patience_s) as waiting:
            while outbox := holdings.in_the_way(room, request.sink.outbox):
                await outbox.has_room()
        if waiting.cancelled_caught:
            unread = f"this token's other connections left {holdings.unread_bytes} bytes of results unread"
            raise ToolError("timeout", f"{unread}, so there was no room for this one; ask for less, or try again")
        async with holdings.catching_up:
            if not request.is_congested and not holdings.in_the_way(room, request.sink.outbox):
                call.report("")
                return await call_tool(call, tool, arguments)


async def _report_progress(call: Call, request: Request, token: str | int, started_at: float) -> None:
    while True:
        await request.has_room()
        await trio.lowlevel.checkpoint_if_cancelled()  # nothing may follow the reply
        if call.job and call.job.is_begun:  # its request has been answered
            return
        elapsed_s = round(time.monotonic() - started_at, 2)
        work = f"{call.tool} on {call.target}" if call.target else call.tool
        message = call.status or f"{work} has run for {elapsed_s:.0f} s"
        progress = {"progressToken": token, "progress": elapsed_s, "message": message}
        await request.notify("notifications/progress", progress)
        await trio.sleep(_PROGRESS_EVERY_S)
