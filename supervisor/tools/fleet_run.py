"""A fleet run, from its first device to its last row. After a restart, its rows so far say where it goes on."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import trio

from keepline.protocol.dialogue import Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.fleet import CommandResult, FleetRun, RowStatus
from keepline.protocol.platforms import AUTO
from keepline.protocol.times import iso_time
from keepline.supervisor.jobs.fleet.control import INTERRUPTED
from keepline.supervisor.jobs.fleet.passwords import GivenUp
from keepline.supervisor.jobs.fleet.report import Report
from keepline.supervisor.jobs.fleet.store import Store
from keepline.supervisor.jobs.fleet.table import Row
from keepline.supervisor.jobs.fleet.targets import Target
from keepline.supervisor.tools.fleet_device import SessionLost, log_out_of_the_rest, reach
from keepline.supervisor.tools.fleet_job import FleetJob
from keepline.supervisor.tools.fleet_link import Link
from keepline.supervisor.tools.parsing import add_parsed
from keepline.supervisor.tools.reading import most_bytes

_AFTER_A_FAILURE = "not run, since the device had already failed"
# A server on stdio that stops cancels its calls a moment before it stops their runs.
_TELL_APART_S = 0.2
_MOST_PARSE_ERRORS = 10
_SHOWN = [name for name in CommandResult.__struct_fields__ if name in Row.__struct_fields__]


@dataclass
class _Visit:
    index: int
    target: Target
    rows: int = 0  # given so far, so also the index of its next command
    has_started: bool = False  # a command has gone to its session
    is_running: bool = False  # that command has no row yet
    has_failed: bool = False
    is_over: bool = False  # its next commands are not to be run
    since: float = 0
    found_platform: str | None = None  # by `auto`


class FleetWork:
    def __init__(self, fleet: FleetJob, request: FleetRun, store: Store | None) -> None:
        call = self._call = fleet.call
        self.fleet = fleet
        self.report = Report(most_bytes(call, request.max_bytes))
        self.parse_errors: set[str] = set()  # of stored rows, which have no column for it
        self._request = request
        self._run = fleet.run
        self._store = store
        self._queue = deque(_Visit(*each) for each in enumerate(fleet.run.targets))
        self._unfinished = {visit.index: visit for visit in self._queue}
        self._slots = 0
        self._output_bytes = call.core.config.keys.limits.result_bytes if store else most_bytes(call, request.max_bytes)

    async def perform(self) -> None:
        try:
            if self.fleet.job.is_resumed:
                await self._recall()
            await (self._visit_and_store(self._store) if self._store else self._visit_all())
        except ToolError:
            indexes = {target.name: index for index, target in enumerate(self._run.targets)}
            for number, row in enumerate(self._store.waiting if self._store else ()):
                if not row.error:  # the others are in the report already
                    self.report.add((indexes[row.device], number), _as_result(row))
            raise
        finally:
            if not self.fleet.is_suspended:
                self._cut_short()

    async def _recall(self) -> None:
        job, visits = self.fleet.job, {visit.target.name: visit for visit in self._queue}
        if self._store:
            rows = await self._store.table.earlier_rows(most_bytes(self._call, self._request.max_bytes))
        else:
            rows = [row for name in job.notes if name.startswith("row ") and (row := job.recall(name, Row))]
        for row in rows:
            if (visit := visits.get(row.device)) and visit.rows < len(self._request.commands):
                row.command = self.fleet.passwords.masked(self._request.commands[visit.rows])
                visit.has_started |= row.status not in ("skipped", "failed")
                self._account(visit, row, None)
        for visit in self._queue:
            if visit.is_over or not self._has_begun(visit):
                visit.target.give_way()
        # Those that have ended count towards max_failures, and those under way hold sessions.
        self._queue = deque(sorted(self._queue, key=lambda visit: (not visit.is_over, not self._has_begun(visit))))

    def _has_begun(self, visit: _Visit) -> bool:
        return _beginning(visit) in self.fleet.job.notes

    async def _visit_and_store(self, store: Store) -> None:
        run = self._run

        async def visit_then_close() -> None:
            await self._visit_all()
            if run.ending == "cancelled" and not run.is_background:
                with trio.move_on_after(_TELL_APART_S):
                    await self._call.core.jobs.stopping.wait()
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
        self._call.report(self._run.in_words())
        with self._run.visiting:
            async with trio.open_nursery() as nursery:
                self._slots = min(self._request.concurrency, len(self._queue))
                for _ in range(self._slots):
                    nursery.start_soon(self._visit_in_turn)
            await log_out_of_the_rest(self.fleet)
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
        outcome = "failed" if visit.has_failed else "done" if visit.has_started else "skipped"
        self._run.outcomes[visit.target.name] = outcome

    async def _visit_in_turn(self) -> None:
        progress, limit = self._run.progress, self._request.max_failures
        try:
            while self._queue:
                visit = self._queue.popleft()
                if visit.is_over:
                    self._count(visit)
                    await self._skip_rest(visit, _AFTER_A_FAILURE)
                elif limit is not None and progress.failed >= max(1, limit) and not self._has_begun(visit):
                    await self._skip_device(visit, f"not started, since {progress.failed} had failed (max_failures)")
                elif not await self._visit(visit):
                    self._queue.appendleft(visit)
                    return
                self._call.report(self._run.in_words())
        finally:
            self._slots -= 1

    async def _visit(self, visit: _Visit) -> bool:
        """False if there is no room for its session yet: the run goes on with one slot fewer."""
        visit.since = time.time()
        try:
            with self._counted():
                if not (has_begun := self._has_begun(visit)):
                    await self.fleet.may_go_on()
                async with reach(self.fleet, visit.target, self._request.timeout_s, has_begun=has_begun) as link:
                    await self._note_platform(link, visit)
                    await self._run_commands(link, visit)
        except SessionLost:
            self._add(
                visit, "interrupted", f"{INTERRUPTED}, and the session was lost; this command may have been typed"
            )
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

    async def _note_platform(self, link: Link, visit: _Visit) -> None:
        """The login has found it, and the next daemon will make none. The note also says that the visit has begun."""
        job, config, note = self.fleet.job, self._call.core.config, _beginning(visit)
        if name := job.recall(note, str):
            with suppress(ToolError):  # it has left the config
                link.platform = config.platform(name)
        elif job.is_lasting and note not in job.notes:
            await job.note(note, link.platform and link.platform.name)
        if link.platform and config.platform(visit.target.identity[2]).name == AUTO:
            visit.found_platform = link.platform.name

    async def _run_commands(self, link: Link, visit: _Visit) -> None:
        request, job = self._request, self.fleet.job
        while not visit.is_over:
            if self._store:
                await self._store.has_room()
            await self.fleet.may_go_on()
            command = request.commands[visit.rows]
            run = Run(link.session.settings.name, command, timeout_s=request.timeout_s, answers=request.answers)
            run.fail_on, run.check_exit = request.fail_on, request.check_exit
            run.parse, run.max_bytes = request.parse, self._output_bytes
            visit.since, visit.has_started, visit.is_running = time.time(), True, True
            result = await link.run(run, visit.rows)
            try:
                if request.parse and result.status == "done":
                    result.parse_error = "the run was stopped first"  # stands only if the wait below is cancelled
                    await add_parsed(self.fleet.own_call(), command, result)
            finally:
                row = self._add(visit, result.status, self._trouble(result), result)
            # The session has the answer only until later ones push it out, or until it is closed.
            if job.is_lasting:
                await (
                    self._store.has_stored_all() if self._store else job.note(f"row {visit.index} {visit.rows}", row)
                )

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

    def _add(self, visit: _Visit, status: RowStatus, error: str | None, result: RunResult | None = None) -> Row:
        command = self.fleet.passwords.masked(self._request.commands[visit.rows])
        row = Row(self._run.progress.run_id, *visit.target.identity, command, status, error=error)
        row.platform = visit.found_platform or row.platform
        if status != "skipped":
            row.started_at, row.duration_s = iso_time(visit.since), round(time.time() - visit.since, 6)
        if result:
            row.output, row.parsed = result.output, result.parsed
            row.failed_line, row.exit_code, row.warnings = result.failed_line, result.exit_code, result.warnings
        if self._store:
            self._store.add(row)
            if result and result.parse_error and len(self.parse_errors) < _MOST_PARSE_ERRORS:
                self.parse_errors.add(result.parse_error)
        self._account(visit, row, result)
        return row

    def _account(self, visit: _Visit, row: Row, result: RunResult | None) -> None:
        if not self._store or (row.error and row.status != "skipped"):
            shown = _as_result(row)
            shown.parse_error, shown.truncated = (result.parse_error, result.truncated) if result else (None, False)
            self.report.add((visit.index, visit.rows), shown)
        visit.rows, visit.is_running = visit.rows + 1, False
        visit.has_failed |= row.status not in ("done", "skipped")
        goes_on = row.status == "done" or (row.status == "error" and self._request.keep_going)
        visit.is_over |= not goes_on or visit.rows == len(self._request.commands)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._run.progress.running += 1
        try:
            yield
        finally:
            self._run.progress.running -= 1


def _beginning(visit: _Visit) -> str:
    return f"began on {visit.target.name}"


def _as_result(row: Row) -> CommandResult:
    return CommandResult(**{name: getattr(row, name) for name in _SHOWN})
