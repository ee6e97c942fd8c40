"""A fleet run, from its first device to its last row. It is a task of the core's, so it can outlast its call."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trio

from keepline.protocol.dialogue import Run, RunResult
from keepline.protocol.errors import ErrorCode, ToolError
from keepline.protocol.fleet import CommandResult, FleetRun, RowStatus
from keepline.protocol.times import iso_time
from keepline.supervisor.config.inventory import Device
from keepline.supervisor.jobs.fleet.journal import journalled
from keepline.supervisor.jobs.fleet.passwords import GivenUp, Passwords
from keepline.supervisor.jobs.fleet.report import Report
from keepline.supervisor.jobs.fleet.runs import INTERRUPTED, Control
from keepline.supervisor.jobs.fleet.store import Store
from keepline.supervisor.jobs.fleet.table import Row
from keepline.supervisor.runtime.events import log
from keepline.supervisor.sessions.session import Session
from keepline.supervisor.tools.call import Call, Client
from keepline.supervisor.tools.fleet_audit import FleetAudit
from keepline.supervisor.tools.fleet_device import logged_in, run_command
from keepline.supervisor.tools.parsing import add_parsed
from keepline.supervisor.tools.reading import most_bytes

_AFTER_A_FAILURE = "not run, since the device had already failed"
# A server on stdio that stops cancels its calls a moment before it stops their runs.
_TELL_APART_S = 0.2
_MOST_PARSE_ERRORS = 10
_SHOWN = [name for name in CommandResult.__struct_fields__ if name in Row.__struct_fields__]


def identity(device: Device) -> tuple[str, str, str]:
    return device.name, device.connect.host or "", device.connect.platform or "generic"


@dataclass
class _Visit:
    index: int
    device: Device
    rows: int = 0  # given so far, so also the index of its next command
    has_started: bool = False  # a command has gone to its session
    is_running: bool = False  # that command has no row yet
    has_failed: bool = False
    since: float = 0


class FleetWork:
    def __init__(
        self, call: Call, request: FleetRun, run: Control, passwords: Passwords, store: Store | None, audit: FleetAudit
    ) -> None:
        self.report = Report(most_bytes(call, request.max_bytes))
        self.fault: ToolError | None = None
        self.parse_errors: set[str] = set()  # of stored rows, which have no column for it
        self._call = call
        self._request = request
        self._run = run
        self._passwords = passwords
        self._store = store
        self._audit = audit
        self._queue = deque(_Visit(*each) for each in enumerate(run.devices))
        self._unfinished = {visit.index: visit for visit in self._queue}
        self._slots = 0
        self._output_bytes = call.core.config.keys.limits.result_bytes if store else most_bytes(call, request.max_bytes)

    async def perform(self) -> None:
        run, core = self._run, self._call.core
        try:
            if self._store:
                async with journalled(core.config.state, self._store.table.plan):
                    await self._visit_and_store(self._store)
            else:
                await self._visit_all()
        except ToolError as error:
            self._fail(error.code, f"results could not be stored, so the run was stopped: {error.message}")
        except Exception:
            log.exception("fleet run %s failed", run.progress.run_id)
            self._fail("internal_error", "a fault in Keepline stopped the run; the server's log has it")
        finally:
            self._cut_short()
            core.fleets.retire(run)
            log.info("fleet run %s %s: %s", run.progress.run_id, run.progress.state, self._in_words())
            if run.is_background:
                self._audit.mask()
                self._audit.call.entry.facts["status"] = run.ending
                outcome = "ok" if run.ending == "finished" else "cancelled"
                await self._audit.call.conclude(self.fault.code if self.fault else outcome)

    def _fail(self, code: ErrorCode, message: str) -> None:
        self.fault = ToolError(code, message)
        self._run.ending, self._run.progress.stop_reason = "failed", message
        indexes = {device.name: index for index, device in enumerate(self._run.devices)}
        for number, row in enumerate(self._store.waiting if self._store else ()):
            if not row.error:  # the others are in the report already
                self.report.add((indexes[row.device], number), _as_result(row))

    async def _visit_and_store(self, store: Store) -> None:
        run = self._run

        async def visit_then_close() -> None:
            await self._visit_all()
            if run.ending == "cancelled" and not run.is_background:
                with trio.move_on_after(_TELL_APART_S):
                    await self._call.core.fleets.stopping.wait()
                    run.ending, run.progress.stop_reason = "interrupted", INTERRUPTED
            self._cut_short()
            store.close()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(visit_then_close)
            if failure := await store.write():
                run.stop("failed", failure.message)
        if failure:
            raise failure
        if run.ending != "finished":
            await store.table.fill_in("skipped", self._never_typed())

    async def _visit_all(self) -> None:
        self._call.report(self._in_words())
        with self._run.visiting:
            async with trio.open_nursery() as nursery:
                self._slots = min(self._request.concurrency, len(self._queue))
                for _ in range(self._slots):
                    nursery.start_soon(self._visit_in_turn)
        self._run.visiting.cancel()  # a stop that comes now has nothing to cut short

    def _cut_short(self) -> None:
        """Accounts for the devices that a stop left unfinished. A table gets their skipped rows from `fill_in`."""
        progress, commands = self._run.progress, len(self._request.commands)
        status: RowStatus = "interrupted" if self._run.ending == "interrupted" else "cancelled"
        for visit in list(self._unfinished.values()):
            if visit.has_started and visit.rows < commands:
                progress.cancelled += 1
                visit.has_failed = True
            if visit.is_running:
                self._add(visit, status, f"{progress.stop_reason}; this command may have been typed")
            self._count(visit)
            while visit.rows < commands and not self._store and not self.report.is_full:
                self._add(visit, "skipped", self._never_typed())

    def _never_typed(self) -> str:
        return f"{self._run.progress.stop_reason}; this command was not typed"

    def _count(self, visit: _Visit) -> None:
        progress = self._run.progress
        del self._unfinished[visit.index]
        if visit.has_failed:
            progress.failed += 1
        elif visit.has_started:
            progress.succeeded += 1
        else:
            progress.skipped += 1

    async def _visit_in_turn(self) -> None:
        progress, limit = self._run.progress, self._request.max_failures
        try:
            while self._queue:
                visit = self._queue.popleft()
                if limit is not None and progress.failed >= max(1, limit):
                    await self._skip_device(visit, f"not started, since {progress.failed} had failed (max_failures)")
                elif not await self._visit(visit):
                    self._queue.appendleft(visit)
                    return
                self._call.report(self._in_words())
        finally:
            self._slots -= 1

    async def _visit(self, visit: _Visit) -> bool:
        """False if there is no room for its session yet: the run goes on with one slot fewer."""
        request, progress, visit.since = self._request, self._run.progress, time.time()
        own = Call(self._call.core, self._call.caller, Client(), self._call.tool)
        try:
            with self._counted():
                async with logged_in(
                    own, visit.device, self._passwords, progress.run_id, request.timeout_s, self._audit
                ) as session:
                    await self._run_commands(own, session, visit)
        except GivenUp as reason:
            await self._skip_device(visit, str(reason))
            return True
        except ToolError as error:
            if error.code == "limit_exceeded" and not visit.has_started and self._slots > 1:
                return False
            self._add(visit, "failed", f"{error.code}: {error.message}")
        self._count(visit)
        await self._skip_rest(visit, _AFTER_A_FAILURE)
        return True

    async def _run_commands(self, own: Call, session: Session, visit: _Visit) -> None:
        request = self._request
        for command in request.commands:
            if self._store:
                await self._store.has_room()
            await trio.lowlevel.checkpoint_if_cancelled()  # nothing is typed once the run has been stopped
            run = Run(session.settings.name, command, timeout_s=request.timeout_s, answers=request.answers)
            run.fail_on, run.check_exit = request.fail_on, request.check_exit
            run.parse, run.max_bytes = request.parse, self._output_bytes
            visit.since, visit.has_started, visit.is_running = time.time(), True, True
            result = await run_command(own, session, run)
            try:
                if request.parse and result.status == "done":
                    result.parse_error = "the run was stopped first"  # stands only if the wait below is cancelled
                    await add_parsed(own, command, result)
            finally:
                self._add(visit, result.status, self._trouble(result), result)
            if result.status != "done" and not (result.status == "error" and request.keep_going):
                return

    def _trouble(self, result: RunResult) -> str | None:
        troubles = {
            "error": result.device_error or f"its exit code was {result.exit_code}",
            "question": f'the device asked "{result.prompt}"; reply to it in answers',
            "running": f"no prompt within {self._request.timeout_s:g} s; raise timeout_s",
            "closed": f"the connection ended: {result.close_reason}",
        }
        lost = result.dropped_bytes and f"{result.dropped_bytes} bytes of output were lost"
        cut = self._store and result.truncated and f"the output was cut at {self._output_bytes} (limits.result_bytes)"
        return "; ".join(filter(None, [troubles.get(result.status), lost or None, cut or None])) or None

    async def _skip_device(self, visit: _Visit, reason: str) -> None:
        progress = self._run.progress
        self._count(visit)
        progress.stop_reason = progress.stop_reason or reason
        await self._skip_rest(visit, reason)

    async def _skip_rest(self, visit: _Visit, reason: str) -> None:
        while visit.rows < len(self._request.commands):
            self._add(visit, "skipped", reason)
        await trio.lowlevel.checkpoint()
        if self._store:
            await self._store.has_room()

    def _add(self, visit: _Visit, status: RowStatus, error: str | None, result: RunResult | None = None) -> None:
        command = self._passwords.masked(self._request.commands[visit.rows])
        row = Row(self._run.progress.run_id, *identity(visit.device), command, status, error=error)
        if status != "skipped":
            row.started_at, row.duration_s = iso_time(visit.since), round(time.time() - visit.since, 6)
        if result:
            row.output, row.parsed = result.output, result.parsed
            row.failed_line, row.exit_code, row.warnings = result.failed_line, result.exit_code, result.warnings
        if self._store:
            self._store.add(row)
            if result and result.parse_error and len(self.parse_errors) < _MOST_PARSE_ERRORS:
                self.parse_errors.add(result.parse_error)
        if not self._store or (error and status != "skipped"):
            shown = _as_result(row)
            shown.parse_error, shown.truncated = (result.parse_error, result.truncated) if result else (None, False)
            self.report.add((visit.index, visit.rows), shown)
        visit.rows, visit.is_running = visit.rows + 1, False
        visit.has_failed |= status != "done"

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._run.progress.running += 1
        try:
            yield
        finally:
            self._run.progress.running -= 1

    def _in_words(self) -> str:
        progress = self._run.progress
        counts = f"{progress.succeeded} succeeded, {progress.failed} failed, {progress.skipped} skipped"
        return f"{progress.succeeded + progress.failed + progress.skipped} of {progress.devices} devices: {counts}"


def _as_result(row: Row) -> CommandResult:
    return CommandResult(**{name: getattr(row, name) for name in _SHOWN})
