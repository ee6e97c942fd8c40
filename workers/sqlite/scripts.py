"""sqlite_execute and sqlite_transaction."""

import sys
from collections import deque
from collections.abc import Sequence

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.sqlite import ChangeCall, Execute, ExecuteResult, Transaction, TransactionResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite import attachments, lexer
from keepline.workers.sqlite.changes import Tally
from keepline.workers.sqlite.connections import Database, transaction
from keepline.workers.sqlite.failures import FAILURES
from keepline.workers.sqlite.pages import read_page
from keepline.workers.sqlite.plans import Step, is_dump, plan, steps_of
from keepline.workers.sqlite.pragmas import Pragma
from keepline.workers.sqlite.statements import Running, check_quoted_names
from keepline.workers.sqlite.values import to_json

_LEAVE_NO_TRACE = lexer.READS | lexer.ROW_CHANGES | {"BEGIN", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE"}
_RESULT_OVERHEAD_BYTES = 256


def execute(call: Execute, job: Job) -> ExecuteResult:
    steps = steps_of(call.sql, call.params, call.named_params)
    _refuse_what_cannot_be_undone(call, job, steps)
    with Database(call, job, writes=True) as database:
        script = _Script(database, steps, itemised=False)
        if any(step.controls_transaction for step in steps):
            script.run_as_written()
        else:
            script.run_atomically(call)
        return database.stamp(script.finished_result(0, dry_run=call.dry_run))


def run_transaction(call: Transaction, job: Job) -> TransactionResult:
    steps: list[Step] = []
    for number, entry in enumerate(call.statements):
        try:
            own = [step._replace(number=number) for step in steps_of(entry.sql, entry.params, entry.named_params)]
            if stray := next((step for step in own if step.controls_transaction or step.is_permanent), None):
                message = f"{stray.sql[:60]} cannot be part of a transaction; leave it out, or use sqlite_execute"
                raise ToolError("invalid_argument", message)
        except ToolError as error:
            error.details["statement"] = number
            raise
        steps += own
    _refuse_what_cannot_be_undone(call, job, steps)
    with Database(call, job, writes=True) as database:
        script = _Script(database, steps, itemised=True)
        script.run_atomically(call)
        results = [script.finished_result(number) for number in range(len(call.statements))]
        changes = sum(result.changes for result in results)
        total = sum(result.total_changes or result.changes for result in results)
        return database.stamp(
            TransactionResult(
                results=results, changes=changes, total_changes=total if total > changes else None, dry_run=call.dry_run
            )
        )


def _refuse_what_cannot_be_undone(call: ChangeCall, job: Job, steps: Sequence[Step]) -> None:
    if not call.dry_run and call.max_changes is None and job.limits.confirm_rows is None:
        return
    lasting = next((step for step in steps if step.controls_transaction or step.is_permanent), None)
    if lasting and (call.dry_run or call.max_changes is not None):
        message = f"{lasting.sql[:60]} cannot be undone, so it cannot run under dry_run or max_changes; leave it out"
        raise ToolError("invalid_argument", message)
    # With writable_schema, a one-row DELETE can drop a table.
    lasting = lasting or next((step for step in steps if step.pragma and _opens_schema(step.pragma)), None)
    if lasting and job.limits.confirm_rows is not None and not call.dry_run:
        message = f"the effect of {lasting.sql[:60]} cannot be tried out first, so it needs a person's yes"
        raise ToolError("declined", message, unrehearsed=True)


def _opens_schema(pragma: Pragma) -> bool:
    return pragma.name == "writable_schema" and pragma.value is not None


class _Script:
    """An itemised script has a result for each number among its steps; any other has just one, number 0."""

    def __init__(self, database: Database, steps: list[Step], itemised: bool) -> None:
        self._database = database
        self._connection = database.connection
        self._steps = steps
        self._itemised = itemised
        self._results = [ExecuteResult(changes=0) for _ in range(steps[-1].number + 1 if itemised else 1)]
        self._last_steps = {step.number: step for step in steps} if itemised else {0: steps[-1]}
        self._checks_names = not is_dump(steps)
        self._room = database.job.limits.result_bytes - _RESULT_OVERHEAD_BYTES * len(self._results)
        self._tally: Tally | None = None
        database.reusable = all(step.verb in _LEAVE_NO_TRACE for step in steps)

    def finished_result(self, number: int, dry_run: bool = False) -> ExecuteResult:
        result = self._results[number]
        result.dry_run = dry_run
        if result.total_changes == result.changes:
            result.total_changes = None
        return result

    def run_atomically(self, call: ChangeCall) -> None:
        before, inside, after = plan(self._steps)
        for step in before:
            self._run(step)
        if inside:
            with transaction(self._database, call.dry_run, call.max_changes) as self._tally:
                for step in inside:
                    self._run(step)
            self._tally = None
        for step in after:
            self._run(step, kept=True)

    def run_as_written(self) -> None:
        self._database.job.committing()
        kept = False
        for step in self._steps:
            self._run(step, kept)
            saves = step.verb not in ("ROLLBACK", "SELECT", "PRAGMA", "ATTACH")
            kept |= saves and not self._connection.in_transaction
        if self._connection.in_transaction:
            message = "the script ends inside its own transaction, which was undone; end it with COMMIT"
            raise _noting_kept(ToolError("sql_error", message), kept)

    def _run(self, step: Step, kept: bool = False) -> None:
        """`kept` says that part of the script is permanent already."""
        try:
            self._database.job.check()
            if step.is_permanent:
                self._database.job.committing()
            self._dispatch(step)
        except (ToolError, *FAILURES) as cause:
            error = self._database.explain(cause)
            if self._itemised or len(self._steps) > 1:
                error.details["statement"] = step.number
            raise _noting_kept(error, kept) from None

    def _dispatch(self, step: Step) -> None:
        if step.pragma:
            self._run_pragma(step, step.pragma)
        elif step.verb == "ATTACH":
            attachments.attach(self._database, step.sql, step.values)
        elif step.verb == "VACUUM":
            attachments.vacuum(self._database, step.sql, step.values)
        elif step.verb == "DETACH" and self._tally:
            self._detach_if_unused(step)
        else:
            if self._checks_names:
                check_quoted_names(self._database, step.verb, step.sql, step.values)
            self._run_counting(step)

    def _detach_if_unused(self, step: Step) -> None:
        try:
            Running(self._database, step.verb, step.sql, step.values)
        except apsw.SQLError as error:
            if not str(error).endswith("is locked"):  # else it is part of the transaction, and goes with the call
                raise

    def _run_pragma(self, step: Step, pragma: Pragma) -> None:
        connection = self._connection
        if _opens_schema(pragma):  # which is how a dump restores virtual tables
            connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 0)
        if pragma.name == "foreign_keys" and pragma.turns_off and self._tally and connection.pragma("foreign_keys"):
            message = "PRAGMA foreign_keys does nothing inside a transaction; put it at the head of the script"
            raise ToolError("invalid_argument", message)
        if pragma.is_permanent and not connection.in_transaction:
            if pragma.name == "journal_mode":
                self._change_journal_mode(pragma.sql)
            elif pragma.name != "wal_checkpoint" and connection.pragma("page_count") == 1:
                self._change_layout(pragma)
        self._collect(step, Running(self._database, step.verb, pragma.sql, []))

    def _change_journal_mode(self, sql: str) -> None:
        self._database.handle.disconnect(writes=False)  # leaving WAL needs the file to itself
        self._connection.pragma("synchronous", "FULL")
        self._database.insist(sql)

    def _change_layout(self, pragma: Pragma) -> None:
        """A new file was given WAL, which fixed its page size and vacuum mode before the script could choose."""
        mode = self._connection.pragma("journal_mode")
        self._change_journal_mode("PRAGMA journal_mode = DELETE")
        self._connection.execute(pragma.sql)
        attachments.vacuum(self._database, "VACUUM", [])
        self._database.insist(f"PRAGMA journal_mode = {mode}")

    def _run_counting(self, step: Step) -> None:
        connection = self._connection
        total_before, rowid_before = connection.total_changes(), connection.last_insert_rowid()
        repeats: list[int] = []

        def notice_repeat(action: int, _schema: str, _table: str, rowid: int) -> None:
            if action == apsw.SQLITE_INSERT and rowid == rowid_before:
                repeats.append(rowid)

        # The same rowid as before is either stale, or a row of that number in another table.
        may_repeat = self._itemised and rowid_before and step.verb in ("INSERT", "REPLACE", "WITH")
        connection.set_update_hook(notice_repeat if may_repeat else None)
        try:
            running = Running(self._database, step.verb, step.sql, step.values)
            result = self._collect(step, running)
        finally:
            connection.set_update_hook(None)

        changes_rows = step.verb in lexer.ROW_CHANGES and not running.only_reads
        if not changes_rows and step.verb != "DROP":  # dropping a parent table cascades
            return
        changes = connection.changes() if changes_rows else 0
        total = max(changes, connection.total_changes() - total_before)
        result.changes += changes
        result.total_changes = (result.total_changes or 0) + total
        if changes and (repeats or connection.last_insert_rowid() != rowid_before):
            result.last_insert_rowid = to_json(connection.last_insert_rowid())
        if self._tally:
            self._tally.add(changes, total)

    def _collect(self, step: Step, running: Running) -> ExecuteResult:
        """Runs the statement to its end, keeping its rows if they are the result's."""
        number = step.number if self._itemised else 0
        result = self._results[number]
        if step is self._last_steps[number] and (columns := running.columns()):
            page = read_page(running.rows, sys.maxsize, max(self._room, 2))
            self._room -= page.size
            result.columns, result.rows, result.truncated = columns, page.rows, page.left_out is not None
        deque(running.rows, maxlen=0)
        return result


def _noting_kept(error: ToolError, kept: bool) -> ToolError:
    if kept:
        error.message += ". What the script had committed before this stays"
        error.details["partly_committed"] = True
    return error
