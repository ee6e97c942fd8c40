"""A connection, lent for one call: within its deadline and memory, and with nothing left behind."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import TypeVar

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.paths import PathScope
from keepline.protocol.sqlite import DatabaseCall, DatabaseResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles, rawtext
from keepline.workers.sqlite.changes import Tally
from keepline.workers.sqlite.failures import FAILURES, explain
from keepline.workers.sqlite.functions import add_functions
from keepline.workers.sqlite.lexer import quote

__all__ = ["Database", "quote", "reading", "transaction", "writing"]

_STEPS_BETWEEN_CHECKS = 1000
_R = TypeVar("_R", bound=DatabaseResult)


class Database:
    """A context manager, which turns SQLite's errors into `ToolError`. It starts no transaction."""

    connection: apsw.Connection

    def __init__(self, call: DatabaseCall, job: Job, writes: bool) -> None:
        self.job = job
        self.scope = job.limits.paths or PathScope(os.getcwd())
        self.handle, self.created = handles.find(call.db_path, self.scope)
        self.path = self.handle.path
        self.sql = ""  # the statement in hand, for the sake of its error
        self.reusable = True  # false once the connection may hold a setting, a TEMP table or an attachment
        self.interruptible = True
        self._writes = writes
        self._cursor: apsw.Cursor | None = None

    def __enter__(self) -> "Database":
        _Watch.database = self
        apsw.hard_heap_limit(self.job.limits.memory_bytes)
        try:
            self.connection = self.handle.connections.get(self._writes) or self._connect()
        except (ToolError, *FAILURES) as error:
            _Watch.database = None
            self.handle.disconnect(self._writes)
            known = error if isinstance(error, ToolError) else explain(error, None, self.path, "", self.job)
            raise self._noting_creation(known) from None
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, (ToolError, *FAILURES)):
                raise self._noting_creation(self.explain(error)) from None
        finally:
            _Watch.database = None
            self._release()

    def cursor(self) -> apsw.Cursor:
        """A cursor that is closed with the call, or by the next one, so that an unfinished read holds no lock."""
        self.finish_statement()
        self._cursor = self.connection.cursor()
        return self._cursor

    def finish_statement(self) -> None:
        if self._cursor:
            self._cursor.close(True)
            self._cursor = None

    def explain(self, error: BaseException) -> ToolError:
        if isinstance(error, ToolError):
            return error
        if not isinstance(error, apsw.SQLError | apsw.ConstraintError):
            self.reusable = False
        return explain(error, self.connection, self.path, self.sql, self.job)

    def stamp(self, result: _R) -> _R:
        """Has the result say so, if this call created the file."""
        if self.created:
            result.db_created, result.db_path = True, rawtext.readable(self.path)
        return result

    def insist(self, sql: str) -> None:
        """For a change of journal mode, which gives up on a lock without asking the busy handler."""
        while True:
            try:
                self.connection.execute(sql, can_cache=False).fetchall()
                return
            except apsw.BusyError:
                if not _Watch.wait(10):
                    raise

    def _connect(self) -> apsw.Connection:
        rawtext.install()
        # Opened for writing even to read, since only then can SQLite undo what a killed writer left behind.
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_NOFOLLOW
        connection = apsw.Connection(rawtext.RawText(self.path), flags=flags)
        self.connection = self.handle.connections[self._writes] = connection
        connection.set_busy_handler(_Watch.wait)
        connection.set_progress_handler(_Watch.should_stop, _STEPS_BETWEEN_CHECKS)
        connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 1)
        connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # lifted for one checked file at a time
        add_functions(connection)
        if self.created or (self._writes and self.handle.is_empty):
            self.insist("PRAGMA journal_mode = WAL")
            self.handle.note_own_write()
        if not self._writes:
            connection.execute("PRAGMA query_only = ON")
        # This reads the schema, so that a file which is no database fails here.
        connection.execute("SELECT 1 FROM sqlite_master WHERE 0")
        if self._writes and connection.execute("PRAGMA journal_mode").get == "wal":
            connection.execute("PRAGMA synchronous = NORMAL")  # the checkpoint that follows a write syncs it
        return connection

    def _release(self) -> None:
        self.finish_statement()
        try:
            if self.connection.in_transaction:
                self.connection.execute("ROLLBACK")
            if self._writes:
                self.connection.set_last_insert_rowid(0)
                if not self.job.limits.more_writes:
                    # A log left beside a file that is then replaced would be laid over the new one.
                    with contextlib.suppress(apsw.BusyError):
                        self.connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        except FAILURES:
            self.reusable = False  # closing undoes what is open, and what is committed is safe in the log
        if not self.reusable:
            self.handle.disconnect(self._writes)
        if self._writes:
            self.handle.note_own_write()
            self.handle.used_at = time.monotonic()

    def _noting_creation(self, error: ToolError) -> ToolError:
        if self.created:
            error.details.update(db_created=True, db_path=rawtext.readable(self.path))
        return error


class _Watch:
    """SQLite's callbacks, which outlive a call. Between calls they stop nothing and wait for nobody."""

    database: Database | None = None

    @staticmethod
    def should_stop() -> bool:
        database = _Watch.database
        if not database or not database.interruptible:
            return False
        if database.sql:
            database.job.progress("running SQL")
        return database.job.should_stop()

    @staticmethod
    def wait(attempts: int) -> bool:
        database = _Watch.database
        if not database or database.job.should_stop():
            return False
        database.job.progress("waiting for another connection's lock")
        time.sleep(min(0.0005 * (attempts + 1), 0.02))
        return True


def reading(call: DatabaseCall, job: Job) -> Database:
    return Database(call, job, writes=False)


@contextlib.contextmanager
def writing(call: DatabaseCall, job: Job) -> Iterator[Database]:
    """One transaction, committed on a clean exit, on a connection that is not used again."""
    with Database(call, job, writes=True) as database:
        database.reusable = False
        with transaction(database):
            yield database


@contextlib.contextmanager
def transaction(database: Database, dry_run: bool = False, max_changes: int | None = None) -> Iterator[Tally]:
    """After an error the transaction stays open, so that `Database` can still see its tables to explain it."""
    connection = database.connection
    connection.execute("BEGIN IMMEDIATE")
    with Tally(connection, database.job.limits, dry_run, max_changes) as tally:
        yield tally
    database.finish_statement()
    database.sql = ""
    database.job.check()
    database.interruptible = False  # or a commit that took effect could still be reported as stopped
    if dry_run:
        connection.execute("ROLLBACK")
    else:
        database.job.committing()
        connection.execute("COMMIT")
    database.interruptible = True
