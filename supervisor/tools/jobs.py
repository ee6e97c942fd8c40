"""A call as a job: run to its end whoever listens, and made again by the next daemon."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
import trio

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.errors import ToolError
from keepline.supervisor.core import Core
from keepline.supervisor.jobs.job import Job, Outcome, lost
from keepline.supervisor.tools.call import Call, Client
from keepline.supervisor.tools.fleet_job import close_sessions_of
from keepline.supervisor.tools.pipeline import call_tool
from keepline.supervisor.tools.watches import end_forfeited_watches

_LISTED_WITHIN_S = 2
_TOO_LATE = "the cancellation came too late, and the write was committed"


class TaskClient(Client):
    """Its questions wait in the task, for whichever connection answers."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @property
    def will_repeat(self) -> bool:
        return self.job.is_lasting

    def offers(self, feature: str) -> bool:
        if feature == "roots" and self.job.recall("roots", list[str]) is not None:
            return True
        return feature in (self.job.recall("offers", list[str]) or ())

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """A key is never used twice, so an answer to a question from before a restart confirms nothing."""
        await self.job.note("questions", number := (self.job.recall("questions", int) or 0) + 1)
        return await self.job.ask(f"{method.partition('/')[0]}-{number}", {"method": method, "params": params})

    async def roots(self) -> list[str]:
        return self.job.recall("roots", list[str]) or []


async def perform_task(call: Call, job: Job, work: Callable[[], Awaitable[msgspec.Raw]]) -> msgspec.Raw:
    """If it has become a task by the end, what came of it is stored."""
    outcome: Outcome = None
    try:
        return (outcome := await work())
    except ToolError as error:
        outcome = error
        raise
    finally:
        is_handed_on = job.is_lasting and call.core.is_draining and isinstance(outcome, ToolError)
        if not (is_handed_on and (call.cut.cancelled_caught or not call.tool)):
            await call.core.jobs.end(job, outcome, _TOO_LATE * (outcome is None and call.entry.is_committed))


async def carry_on(core: Core) -> None:
    """Before the first call is taken."""
    core.owners.changes.listeners.append(lambda _: core.start_task(_end_forfeited, core))
    core.start_task(end_forfeited_watches, core)
    for job in list(core.jobs.running.values()):
        core.client_tasks.start(partial(_resume, core, job))
    with trio.move_on_after(
        _LISTED_WITHIN_S
    ):  # the first call should find the runs, but a locked file must not hold it up
        for job in [each for each in core.jobs.running.values() if each.recall("run_id", str)]:
            while not job.fleet and job.id in core.jobs.running:
                await job.changed.wait()


async def _resume(core: Core, job: Job) -> None:
    tool, run_id = TOOLS.get(job.header.tool), job.recall("run_id", str)
    try:
        if not tool or (job.recall("has acted", bool) and not (tool.is_repeatable or run_id)):
            raise lost()
        caller = core.owners.restored(job.rights) if run_id else await core.owners.current(job.rights)
        if not caller:
            raise ToolError("denied", "its owner's token was revoked, or has expired")
    except ToolError as error:
        await core.jobs.end(job, error)
    else:
        if not caller.is_local:
            core.owners.follow()
            core.shares.of(caller.owner) or core.shares.open(caller)
        call = Call(core, caller, TaskClient(job), job=job, request_key=job.recall("key", str))
        work = partial(call_tool, call, tool, job.arguments)
        try:
            with job.cancellation.use(trio.CancelScope()):
                await (perform_task(call, job, work) if job.header.is_task else work())
        except ToolError as error:
            if core.is_draining:
                return
            if not job.header.is_task:
                await core.jobs.end(job, error)
    if run_id and not job.fleet:
        close_sessions_of(core, run_id, core.registry.sessions.values())


async def _end_forfeited(core: Core) -> None:
    """A fleet run pauses by itself. Any other task ends with its token, as a call does."""
    for job in [each for each in core.jobs.running.values() if not each.recall("run_id", str)]:
        caller = None
        with contextlib.suppress(ToolError):
            caller = await core.owners.current(job.rights)
        if not caller or not core.owners.covers(caller, job.rights):
            job.cancellation.cancel()
    await end_forfeited_watches(core)
