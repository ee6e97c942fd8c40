"""The only BEGIN and COMMIT of a write, for every tool and for undo."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from typing import TypeVar

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.protocol.paths import PathScope
from keepline.protocol.sqlite import WriteCall, WriteResult
from keepline.protocol.writes import Consequences, Effect
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.rawtext import lenient
from keepline.workers.sqlite.statements import Bindings, Running
from keepline.workers.sqlite.writes import policy, references
from keepline.workers.sqlite.writes.capture import Capture
from keepline.workers.sqlite.writes.ddl import parse_ddl
from keepline.workers.sqlite.writes.difference import Difference, Start, after_row_changes, read_start
from keepline.workers.sqlite.writes.effects import Counts, Effects, Place
from keepline.workers.sqlite.writes.recorder import Recorder

_SAMPLED_TABLES = 10
_READERS_LEAVE_WITHIN_S = 0.02
_R = TypeVar("_R", bound=WriteResult)


class Write:
    """All that one call changes, in as many transactions as its script has."""

    capture: Capture  # of the open transaction

    def __init__(self, database: Database, call: WriteCall) -> None:
        self.database = database
        self.recorder = Recorder(database, call)
        self.effects = Effects()  # of the transactions that have ended
        self.notes: list[str] = []
        self.has_committed = False
        self.is_open = False
        self._connection = database.connection
        self._dry_run = call.dry_run
        self._max_changes: int | None = getattr(call, "max_changes", None)
        self._samples: dict[Place, Effect] = {}
        self._total_before = self._connection.total_changes()
        self._total = 0
        database.on_release.callback(self._abandon)

    def begin(self) -> None:
        with lenient:
            self._start = self._open_transaction()
        self.capture = Capture(self._connection, self.recorder.room)
        self.database.explain_foreign_key = lambda: references.refused_statement(self.database, self.capture)
        self.is_open = True

    def _open_transaction(self) -> Start:
        return _begin(self._connection, self.recorder)

    def _read_end(self) -> Start:
        return read_start(self._connection, self._start.catalog)

    def run_ddl(self, sql: str, values: Bindings | None = None) -> None:
        with lenient:
            self.capture.run_ddl(parse_ddl(sql), lambda: [*Running(self.database, "CREATE", sql, values or []).rows])

    def run_savepoint(self, sql: str) -> None:
        """SAVEPOINT, RELEASE or ROLLBACK TO."""
        with lenient:
            Running(self.database, "SAVEPOINT", sql, [])
            self.capture.note_savepoint(sql)

    def filling(self, table: str) -> contextlib.AbstractContextManager[Counts]:
        """See `Capture.filling`."""
        if not self.capture.has_changes:  # so the snapshot is not needed
            self.database.keep_changes_in_memory(0)
        return self.capture.filling(table)

    def check_size(self) -> None:
        """Between statements, so that a write past `max_changes` stops early."""
        with lenient:
            self.capture.settle()
        policy.check_size(self.capture.effects, self._max_changes)

    def end(self) -> None:
        """Commits, unless this is a dry run or the policy refuses."""
        database, connection = self.database, self._connection
        database.finish_statement()
        database.sql = ""
        self._total = connection.total_changes() - self._total_before
        with lenient:
            if connection.status(apsw.SQLITE_DBSTATUS_DEFERRED_FKS)[0]:
                raise references.refused_commit(connection)
            self.check_size()
            if not connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, -1):
                self.capture.obstacle = "under writable_schema, anything may have changed"
            with database.snapshot() as snapshot:
                difference = Difference(connection, self.capture, self._start, self._read_end(), snapshot)
                effects = self.capture.effects
                effects.dropped = [each for each in effects.dropped if not difference.remade(*each)]
                self.effects.add(effects)
                if self._dry_run:
                    self._sample(difference)
                else:
                    digest = functools.partial(difference.digest_of_replaced, database.job.check)
                    policy.check_confirmed(effects, database.job.limits, lambda: self._preview(difference), digest)
                has_changes = not difference.is_empty
                if has_changes:
                    self.recorder.prepare(difference, self.effects, is_dry=self._dry_run)
        database.job.check()
        self._close_transaction(has_changes=has_changes)
        self._abandon()

    def _close_transaction(self, *, has_changes: bool) -> None:
        database, connection = self.database, self._connection
        database.interruptible = False  # or a commit that took effect could still be reported as stopped
        if self._dry_run:
            connection.execute("ROLLBACK")
        else:
            database.job.committing()
            connection.execute("COMMIT")
            self.has_committed |= has_changes
            self.recorder.committed()
        database.interruptible = True

    def _preview(self, difference: Difference) -> Consequences:
        self._sample(difference)
        self.recorder.prepare(difference, self.effects, is_dry=True)
        return Consequences(self._shown_effects(), self.effects.dropped_names(), self.recorder.not_undoable)

    def _sample(self, difference: Difference) -> None:
        for place, effect in [*self.effects.by_table().items()][:_SAMPLED_TABLES]:
            if place[0] == "main" and self.database.job.limits.may_read:
                difference.add_samples(place[1], self._samples.setdefault(place, effect))

    def _shown_effects(self) -> list[Effect]:
        return [*(self.effects.by_table() | self._samples).values()]

    def _abandon(self) -> None:
        if self.is_open:
            self.is_open = False
            self.capture.close()
            self.database.explain_foreign_key = None
            self.recorder.discard_uncommitted()

    def total_if_over(self, changes: int) -> int | None:
        """SQLite's own count, with the rows of triggers, cascades and a virtual table's index."""
        return self._total if self._total > changes else None

    def report(self, result: _R) -> _R:
        result.effects, result.dropped = self._shown_effects(), self.effects.dropped_names()
        result.undo_id, result.not_undoable = self.recorder.undo_id, self.recorder.not_undoable
        result.notes = [*result.notes, *self.notes]
        result.dry_run = self._dry_run
        return self.database.stamp(result)

    def noting_what_stays(self, error: ToolError) -> ToolError:
        if self.has_committed:
            error.message += ". What the script had committed before this stays"
            error.details["partly_committed"] = True
            self._abandon()
            if self.recorder.undo_id:
                error.details["undo_id"] = self.recorder.undo_id
        return error


def _begin(connection: apsw.Connection, recorder: Recorder) -> Start:
    connection.execute("BEGIN IMMEDIATE")
    start = read_start(connection, recorder.catalog)
    recorder.begin(start.catalog)
    return start


class NeedsItsOwn(Exception):
    """A call cannot share a transaction."""


class Host:
    """One transaction for several calls. Each has its own checks, effects and undo record."""

    start: Start  # of the transaction

    def __init__(self, database: Database, call: WriteCall) -> None:
        self.database = database
        self.recorder = Recorder(database, call)
        self.rows: dict[str, set[int]] = {}  # that the calls have touched, by table
        self.is_in_doubt = False

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        database, job = self.database, self.database.job
        with lenient:
            self.start = _begin(database.connection, self.recorder)
        database.on_release.callback(self.recorder.discard_uncommitted)
        try:
            with self.recorder.hosting():
                yield
        finally:
            database.job = job
        database.interruptible, job.deadline = False, time.monotonic() + _READERS_LEAVE_WITHIN_S
        job.committing()
        try:
            database.connection.execute("COMMIT")
        except apsw.Error as error:
            self.is_in_doubt = not isinstance(error, apsw.BusyError | apsw.FullError)
            raise
        self.recorder.committed()


class Guest(Job):
    """The job of a call in a host's transaction."""

    def __init__(self, limits: JobLimits, host: Host) -> None:
        super().__init__(limits)
        self.host = host


class _GuestWrite(Write):
    def __init__(self, call: WriteCall, job: Guest) -> None:
        self._host = job.host
        database = job.host.database
        if handles.find(call.db_path, job.limits.paths or PathScope(os.getcwd()))[0] is not database.handle:
            raise NeedsItsOwn
        database.job = job
        database.connection.set_last_insert_rowid(0)
        super().__init__(database, call)

    def _open_transaction(self) -> Start:
        if not self._connection.in_transaction:
            raise NeedsItsOwn
        return self._read_end()

    def _read_end(self) -> Start:
        return after_row_changes(self._connection, self._host.start)

    def _close_transaction(self, *, has_changes: bool) -> None:
        """The snapshot shows rows as they were before all the calls, so no two calls may touch the same."""
        for table, touched in self.capture.touched.items():
            if not (rows := self._host.rows.setdefault(table, set())).isdisjoint(touched.rowids):
                raise NeedsItsOwn
            rows.update(touched.rowids)
        if self.recorder.is_on and self.recorder.not_undoable:
            raise NeedsItsOwn
        self.recorder.leave_to(self._host.recorder)


@contextlib.contextmanager
def opened(call: WriteCall, job: Job, *, only_rows: bool = True) -> Iterator[Write]:
    """Its transaction has yet to begin."""
    if not isinstance(job, Guest):
        with Database(call, job, writes=True) as database:
            yield Write(database, call)
    elif only_rows and not call.dry_run:
        yield _GuestWrite(call, job)
    else:
        raise NeedsItsOwn


@contextlib.contextmanager
def writing(call: WriteCall, job: Job, foreign_keys: bool = True) -> Iterator[Write]:
    """One transaction. After an error it stays open, so that `Database` can still see its tables to explain it."""
    with opened(call, job) as write:
        if not foreign_keys:
            write.database.reusable = False
            write.database.connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 0)
        write.begin()
        yield write
        write.end()
