"""The extension io.modelcontextprotocol/tasks. A call becomes a task once it has run for a second, or needs a yes."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY

from keepline.protocol.errors import ToolError
from keepline.protocol.times import iso_time
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.access.nodes import of_another_node
from keepline.supervisor.core import Core
from keepline.supervisor.frontend.asking import folders_in
from keepline.supervisor.frontend.sink import tool_failure, tool_success
from keepline.supervisor.jobs.job import Job
from keepline.supervisor.jobs.journal import Header
from keepline.supervisor.jobs.results import KEPT_S, Finished
from keepline.supervisor.tools.call import Call, Client
from keepline.supervisor.tools.jobs import TaskClient, perform_task

EXTENSION = "io.modelcontextprotocol/tasks"
METHODS = ("tasks/get", "tasks/update", "tasks/cancel")
_LONG_TOOLS = ("telnet_run", "telnet_history", "telnet_transfer", "fleet_run", "fleet_change")  # and all SQL
_POLL_MS = 500
_CANCEL_S = 1


def takes_tasks(capabilities: dict[str, Any]) -> bool:
    return isinstance(extensions := capabilities.get("extensions"), dict) and EXTENSION in extensions


def may_be_task(call: Call, tool: str) -> bool:
    return (tool in _LONG_TOOLS or tool.startswith("sqlite_")) and call.core.jobs.has_room(call.owner)


class _Asker(TaskClient):
    """Until there is a task, the request's own client stands behind it."""

    def __init__(self, core: Core, job: Job, first: Client) -> None:
        super().__init__(job)
        self._core = core
        self._first = first

    @property
    def will_repeat(self) -> bool:
        return self.job.is_lasting or self._first.will_repeat

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        await self._core.jobs.begin(self.job)
        return await super().ask(method, params)

    async def roots(self) -> list[str]:
        if self.job.recall("roots", list[str]) is None:
            found = (
                await folders_in(await self.ask("roots/list", {})) if self.job.is_begun else await self._first.roots()
            )
            await self.job.note("roots", found)
        return await super().roots()

    @property
    def is_congested(self) -> bool:
        return not self.job.is_begun and self._first.is_congested

    async def has_room(self) -> None:
        if not self.job.is_begun:
            await self._first.has_room()


async def as_task_if_long(
    call: Call,
    job: Job,
    work: Callable[[], Awaitable[msgspec.Raw]],
    answer_early: Callable[[dict[str, Any]], None],
) -> msgspec.Raw:
    """The call stays in its place and its own task. Only its reply is sent ahead, and the result then goes nowhere."""
    core = call.core
    await job.note("offers", list(filter(call.client.offers, ("elicitation", "roots", "sampling"))))
    call.request_key = call.request_key or secrets.token_hex(16)
    await job.note("key", call.request_key)
    call.job, call.client = job, _Asker(core, job, call.client)
    job.on_begun = lambda: answer_early({"resultType": "task", **_outline(job.header, "working", job.updated_at)})

    async def begin() -> None:
        if core.jobs.has_room(call.owner):
            await core.jobs.begin(job)

    if not call.caller.is_local:
        core.owners.follow()
    core.slow_calls.add(begin)
    try:
        return await perform_task(call, job, work)
    finally:
        core.slow_calls.remove(begin)


async def answer_about_task(
    core: Core, caller: Caller, method: str, params: dict[str, Any], capabilities: dict[str, Any]
) -> dict[str, Any]:
    """Raises `MCPError`."""
    if not takes_tasks(capabilities):
        needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, f"{method} needs the extension {EXTENSION}", needed)
    task = await find_task(core, caller, params.get("taskId"))
    if method == "tasks/get":
        return described(task)
    if method == "tasks/update" and not isinstance(params.get("inputResponses"), dict):
        raise MCPError(INVALID_PARAMS, "inputResponses must be an object, with an answer under each question's key")
    if isinstance(task, Job) and method == "tasks/update":
        task.answer(params["inputResponses"])
    elif isinstance(task, Job):
        task.cancellation.cancel()
        with trio.move_on_after(_CANCEL_S):  # so that the next poll most likely finds it cancelled
            while task.id in core.jobs.running:
                await task.changed.wait()
    return {}


async def find_task(core: Core, caller: Caller, task_id: object) -> Job | Finished:
    """To a caller that could not have started it, a task does not exist."""
    if not isinstance(task_id, str):
        raise MCPError(INVALID_PARAMS, "taskId must be text")
    task = core.jobs.running.get(task_id) or await core.jobs.finished(caller.owner, task_id)
    if task and task.header.is_task and task.header.rights and core.owners.covers(caller, task.header.rights):
        return task
    if refusal := of_another_node(caller, task_id, "task"):
        raise MCPError(INVALID_PARAMS, refusal.message, {"code": refusal.code, **refusal.details})
    raise MCPError(INVALID_PARAMS, f'there is no task "{task_id[:100]}"; a result is kept for an hour')


def described(task: Job | Finished) -> dict[str, Any]:
    if isinstance(task, Job):
        status = "input_required" if task.questions else "working"
        questions = {"inputRequests": dict(task.questions)} if task.questions else {}
        return _outline(task.header, status, task.updated_at, task.status) | questions
    lifetime = {"ttlMs": round((task.ended_at + KEPT_S - task.header.created_at) * 1000)}
    if not task.error and len(task.result) == len(b"null") and bytes(task.result) == b"null":
        return _outline(task.header, "cancelled", task.ended_at, task.remark) | lifetime
    result = tool_failure(ToolError(**task.error)) if task.error else tool_success(task.result)
    return (
        _outline(task.header, "completed", task.ended_at) | lifetime | {"result": {"resultType": "complete", **result}}
    )


def _outline(header: Header, status: str, updated_at: float, message: str = "") -> dict[str, Any]:
    times = {"createdAt": iso_time(header.created_at), "lastUpdatedAt": iso_time(updated_at), "ttlMs": None}
    outline = {"taskId": header.id, "status": status, **times, "pollIntervalMs": _POLL_MS}
    return outline | ({"statusMessage": message} if message else {})
