"""fleet_run and fleet_stop. Whatever could refuse a run, or needs a person, comes before anything is typed or made."""

import time
from dataclasses import replace

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.fleet import FleetProgress, FleetResult, FleetRun, FleetStop, FleetStopResult
from keepline.protocol.times import iso_time
from keepline.supervisor.access.command_guard import Command
from keepline.supervisor.access.lines import Lines
from keepline.supervisor.access.nodes import elsewhere
from keepline.supervisor.config.inventory import Device
from keepline.supervisor.jobs.fleet.passwords import Passwords
from keepline.supervisor.jobs.fleet.runs import Control, new_run_id, node_of_run
from keepline.supervisor.jobs.fleet.store import Store
from keepline.supervisor.jobs.fleet.table import Plan, ResultsTable
from keepline.supervisor.tools.call import Call, Client, Entry
from keepline.supervisor.tools.connecting import select_devices
from keepline.supervisor.tools.fleet_audit import FleetAudit
from keepline.supervisor.tools.fleet_run import FleetWork, identity
from keepline.supervisor.tools.typing_in import get_a_yes, needs_a_yes, note_every_line

MAX_ROWS = 1_000_000
MAX_BACKGROUND_RUNS = 64  # for each owner; the limit on calls in flight bounds the others
_STOP_S = 10


async def fleet_run(call: Call, request: FleetRun) -> FleetResult:
    call.target = ", ".join(request.devices)
    devices = await _select(call, request)
    passwords = Passwords(call.core.secrets, devices)
    command = Command(call.caller.roles, Lines.of_runs(request.commands), passwords.masked, request.answers or ())
    is_doubtful = await needs_a_yes(call, command, {device.connect.encoding for device in devices})
    paths = None if request.db_path is None else await call.path_scope([request.db_path])
    if is_doubtful:
        await get_a_yes(call, command, _places(devices))

    run_id = new_run_id(call.core.config.keys.server.node)
    progress = FleetProgress(run_id, call.owner, "running", iso_time(time.time()), len(devices), 0, 0, 0, 0)
    result, store = FleetResult(progress.run_id, 0, 0, 0, [], background=request.background), None
    if paths and request.db_path is not None:
        progress.db_path = result.db_path = paths.locate(request.db_path)
        progress.table = result.table = request.table
        call.target += f" into {progress.db_path}"
    call.entry.facts["run_id"] = progress.run_id
    async with call.holding_its_place():
        await note_every_line(call, command)
        await call.intend(without_text=passwords.has_some_in_files)
    if paths and request.db_path is not None:
        commands = [*map(passwords.masked, request.commands)]
        plan = Plan(progress.run_id, request.db_path, request.table, paths, [*map(identity, devices)], commands)
        store = Store(_table(call, plan))
        result.db_created = await store.table.prepare()
    run = Control(progress, devices, request.background)
    audit = FleetAudit(_outliving(call) if request.background else call, passwords)
    work = FleetWork(call, request, run, passwords, store, audit)
    call.core.fleets.add(run)
    call.core.start_task(work.perform)
    if request.background:
        call.text = None if passwords.has_some_in_files else call.text  # the run's own line will have it, masked
        return result
    try:
        await run.ended.wait()
    finally:
        audit.mask()
        call.entry.facts["status"] = run.ending if run.ended.is_set() else "cancelled"
        if not run.ended.is_set():
            run.stop("cancelled", "its call was cancelled")
    return _completed(result, progress, work)


async def fleet_stop(call: Call, request: FleetStop) -> FleetStopResult:
    call.target = request.run_id
    run = call.core.fleets.runs.get(request.run_id)
    if not run or not run.is_visible_to(call.caller):
        if (node := node_of_run(request.run_id)[:200]) and (refusal := elsewhere(call.caller, "this run", node)):
            raise refusal
        return FleetStopResult(was_running=False)
    if was_running := not run.ended.is_set():
        call.entry.is_change = True
        run.stop("cancelled", f"{call.owner} stopped the run")
        with trio.move_on_after(_STOP_S):
            await run.ended.wait()
    return FleetStopResult(was_running, run.progress)


async def _select(call: Call, request: FleetRun) -> list[Device]:
    chosen: dict[str, Device] = {}
    for pattern in dict.fromkeys(request.devices):
        chosen |= {device.name: device for device in select_devices(call, pattern)}
        await trio.lowlevel.checkpoint()
    if (rows := len(chosen) * len(request.commands)) > MAX_ROWS:
        raise ToolError("limit_exceeded", f"a run may have {MAX_ROWS} results, and this would have {rows}; split it")
    own = [run for run in call.core.fleets.runs.values() if run.progress.owner == call.owner and run.is_background]
    if request.background and sum(not run.ended.is_set() for run in own) >= MAX_BACKGROUND_RUNS:
        raise ToolError("limit_exceeded", f"{MAX_BACKGROUND_RUNS} background runs are under way; wait, or fleet_stop")
    return list(chosen.values())


def _outliving(call: Call) -> Call:
    """A background run has a line of its own in the audit log, written when it ends."""
    entry = Entry(address=call.entry.address, is_change=True, facts=dict(call.entry.facts))
    return replace(call, tool="fleet_background", entry=entry)


def _places(devices: list[Device]) -> str:
    places = ", ".join(f"{device.name} ({device.connect.host} port {device.connect.port})" for device in devices)
    return f"these {len(devices)} devices: {places}" if len(devices) > 1 else places


def _table(call: Call, plan: Plan) -> ResultsTable:
    """It has a call of its own, so that storing never waits for the client."""
    own = Call(call.core, call.caller, Client(), call.tool, target=plan.paths.locate(plan.db_path))
    limits = call.limits(0)
    limits.confirm_rows = call.caller.confirm_rows  # an existing table may have triggers
    return ResultsTable(plan, call.core.sqlite, own, limits)


def _completed(result: FleetResult, progress: FleetProgress, work: FleetWork) -> FleetResult:
    result.succeeded, result.failed, result.skipped = progress.succeeded, progress.failed, progress.skipped
    result.cancelled = progress.cancelled
    result.results = work.report.results()
    result.truncated = work.report.is_truncated
    result.parse_errors = sorted(work.parse_errors) or None
    if work.fault:  # the commands have run, so what was not stored comes with the error
        raise ToolError(work.fault.code, work.fault.message, **msgspec.to_builtins(result))
    result.stop_reason = progress.stop_reason
    return result
