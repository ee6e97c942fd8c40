"""fleet_run and fleet_stop. Whatever could refuse a run, or needs a person, comes before anything is typed or made."""

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.fleet import FleetProgress, FleetResult, FleetRun, FleetStop, FleetStopResult
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.access.command_guard import Command
from keepline.supervisor.access.lines import Lines
from keepline.supervisor.access.nodes import elsewhere
from keepline.supervisor.access.secrecy import HIDDEN, without_settings_of_secrets
from keepline.supervisor.jobs.fleet.control import Control, node_of_run
from keepline.supervisor.jobs.fleet.passwords import Passwords
from keepline.supervisor.jobs.fleet.store import Store
from keepline.supervisor.jobs.fleet.table import Plan
from keepline.supervisor.jobs.fleet.targets import Target
from keepline.supervisor.jobs.job import Job
from keepline.supervisor.runtime.tasks import let_others_in
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.fleet_job import STOP_S, FleetJob, doubts_of, job_of, open_table, progress_of
from keepline.supervisor.tools.fleet_run import FleetWork
from keepline.supervisor.tools.fleet_targets import STEP_DEVICES, places_of, selected
from keepline.supervisor.tools.typing_in import get_a_yes, needs_a_yes, note_every_line

MAX_ROWS = 1_000_000


async def fleet_run(call: Call, request: FleetRun) -> FleetResult:
    job = job_of(call, is_background=request.background)
    async with selected(call, job, request.devices, request.sessions) as targets:
        return await _run_on(call, job, request, targets)


async def _run_on(call: Call, job: Job, request: FleetRun, targets: list[Target]) -> FleetResult:
    if (rows := len(targets) * len(request.commands)) > MAX_ROWS:
        raise ToolError("limit_exceeded", f"a run may have {MAX_ROWS} results, and this would have {rows}; split it")
    passwords = Passwords.of(call.core.secrets, targets)
    encodings = {target.settings.encoding for target in targets}
    await let_others_in(len(targets) / STEP_DEVICES)

    def command_of(caller: Caller) -> Command:
        return Command(caller.roles, Lines.of_runs(request.commands), passwords.masked, request.answers or ())

    is_doubtful = await needs_a_yes(call, command := command_of(call.caller), encodings)
    paths = None if request.db_path is None else await call.path_scope([request.db_path])
    if is_doubtful and not job.recall("is confirmed", bool):
        await get_a_yes(call, command, places_of(targets))

    progress = progress_of(call, job, len(targets))
    result, store = FleetResult(progress.run_id, 0, 0, 0, [], background=request.background), None
    if paths and request.db_path is not None:
        progress.db_path = result.db_path = paths.locate(request.db_path)
        progress.table = result.table = request.table
        call.target = f"{call.target} into {progress.db_path}"
    async with call.holding_its_place():
        await note_every_line(call, command)
        await call.intend(without_text=passwords.has_some_in_files)
    if paths and request.db_path is not None:
        commands = [*map(passwords.masked, request.commands)]
        plan = Plan(
            progress.run_id, request.db_path, request.table, paths, [each.identity for each in targets], commands
        )
        table, result.db_created = await open_table(call, plan, progress)
        store = Store(table)
        # For when only the journal is left. A password in a file is not known yet, so cannot be masked.
        shown = [HIDDEN if passwords.has_some_in_files else without_settings_of_secrets(each) for each in commands]
        await job.note("plan", msgspec.structs.replace(plan, commands=shown))
    run = Control(progress, targets, request.background)
    fleet = FleetJob(call, job, run, passwords, lambda caller: doubts_of(command_of(caller), encodings))
    work = FleetWork(fleet, request, store)
    if await fleet.perform(work.perform, is_confirmed=is_doubtful, needs_journal=store is not None):
        return _completed(result, progress, work)
    return result


async def fleet_stop(call: Call, request: FleetStop) -> FleetStopResult:
    call.target = request.run_id
    run = call.core.jobs.fleets.get(request.run_id)
    if not run or not run.is_visible_to(call.caller):
        if (node := node_of_run(request.run_id)[:200]) and (refusal := elsewhere(call.caller, "this run", node)):
            raise refusal
        return FleetStopResult(was_running=False)
    if was_running := not run.ended.is_set():
        call.entry.is_change = True
        run.stop("cancelled", f"{call.owner} stopped the run")
        with trio.move_on_after(STOP_S):
            await run.ended.wait()
    return FleetStopResult(was_running, run.progress)


def _completed(result: FleetResult, progress: FleetProgress, work: FleetWork) -> FleetResult:
    result.succeeded, result.failed, result.skipped = progress.succeeded, progress.failed, progress.skipped
    result.cancelled = progress.cancelled
    result.results = work.report.results()
    result.truncated = work.report.is_truncated
    result.parse_errors = sorted(work.parse_errors) or None
    if fault := work.fleet.fault:  # the commands have run, so what was not stored comes with the error
        raise ToolError(fault.code, fault.message, **msgspec.to_builtins(result))
    result.stop_reason = progress.stop_reason
    return result
