"""From a `tools/call` to its result, by either path: progress and log messages while it runs, then the reply."""

import time
from typing import Any

import msgspec
import trio
from mcp_types import LOG_LEVEL_META_KEY

from keepline.protocol.catalogue import Tool
from keepline.protocol.errors import ToolError
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.core import Core
from keepline.supervisor.frontend.asking import AskableClient, Channel, OpenQuestions
from keepline.supervisor.frontend.client_log import LEVELS, CallLog
from keepline.supervisor.tools.call import Call, InputRequired
from keepline.supervisor.tools.pipeline import call_tool

_PROGRESS_EVERY_S = 1


async def answer_call(
    core: Core, caller: Caller, channel: Channel, questions: OpenQuestions, tool: Tool, params: dict[str, Any]
) -> dict[str, Any]:
    """`structuredContent` is a `msgspec.Raw`: the worker's own bytes."""
    call = Call(core, caller, AskableClient(channel, questions, caller.owner, params))
    meta = params.get("_meta") or {}
    if channel.is_modern and (level := meta.get(LOG_LEVEL_META_KEY)) in LEVELS:
        async with CallLog(core, caller, channel, level, (params.get("arguments") or {}).get("session_id")):
            return await _result_with_progress(call, channel, tool, params, meta.get("progressToken"))
    return await _result_with_progress(call, channel, tool, params, meta.get("progressToken"))


async def _result_with_progress(
    call: Call, channel: Channel, tool: Tool, params: dict[str, Any], token: str | int | None
) -> dict[str, Any]:
    if token is None:
        return await _result(call, tool, params)
    # The ticker lives outside this task, since leaving a nursery is a checkpoint, where a cancellation would lose a
    # result that has already been consumed.
    call.core.nursery.start_soon(_report_progress, call, channel, token, ticking := trio.CancelScope())
    try:
        return await _result(call, tool, params)
    finally:
        ticking.cancel()


def failure(error: ToolError) -> dict[str, Any]:
    text = msgspec.json.encode({"error": error.as_object()}).decode()
    return {"content": [{"type": "text", "text": text}], "isError": True}


async def _result(call: Call, tool: Tool, params: dict[str, Any]) -> dict[str, Any]:
    try:
        result = await call_tool(call, tool, params.get("arguments") or {})
    except ToolError as error:
        return failure(error)
    except InputRequired as question:
        return question.result
    content = [{"type": "text", "text": result.decode()}]
    return {"content": content, "structuredContent": msgspec.Raw(result), "isError": False}


async def _report_progress(call: Call, channel: Channel, token: str | int, ticking: trio.CancelScope) -> None:
    started_at = time.monotonic()
    with ticking:
        while True:
            await trio.sleep(_PROGRESS_EVERY_S)
            await channel.has_room()
            elapsed_s = round(time.monotonic() - started_at, 2)
            work = f"{call.tool} on {call.target}" if call.target else call.tool
            message = call.status or f"{work} has run for {elapsed_s:.0f} s"
            if not ticking.cancel_called:
                progress = {"progressToken": token, "progress": elapsed_s, "message": message}
                await channel.notify("notifications/progress", progress)
