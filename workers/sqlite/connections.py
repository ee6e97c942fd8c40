"""A connection, lent for one call: within its deadline and memory, and with nothing left behind."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.paths import PathScope
from keepline.protocol.sqlite import DatabaseCall, DatabaseResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles, rawtext
from keepline.workers.sqlite.disk_share import DiskRoom
from keepline.workers.sqlite.failures import FAILURES, explain
from keepline.workers.sqlite.functions import add_functions
from keepline.workers.sqlite.lexer import quote
from keepline.workers.sqlite.query_plan import Values, with_plan

__all__ = ["Database", "quote", "reading"]

_STEPS_BETWEEN_CHECKS = 1000
_R = TypeVar("_R", bound=DatabaseResult)


class Database:
    """A context manager, which turns SQLite's errors into `ToolError`. It starts no transaction."""

    connection: apsw.Connection

    def __init__(self, call: DatabaseCall, job: Job, writes: bool, handle: handles.Handle | None = None) -> None:
        self.job = job
        self.scope = job.limits.paths or PathScope(os.getcwd())
        self.handle, self.created = (handle, False) if handle else handles.find(call.db_path, self.scope)
        self.path = self.handle.path
        if job.limits.queued_for not in (None, queue := rawtext.readable(self.path)):
            raise ToolError("database_busy", "its writes take turns under another name", queue=queue)
        self.disk = DiskRoom(job.limits)
        if self.created:
            with contextlib.ExitStack() as refused:
                refused.callback(os.unlink, self.path)
                self.disk.take(self.path, 1)
                refused.pop_all()
        self.sql = ""  # the statement in hand, for the sake of its error
        self.values: Values = ()
        self.reusable = True  # false once the connection may hold a setting, a TEMP table or an attachment
        self.interruptible = True
        self.explain_foreign_key: Callable[[], ToolError] | None = None
        self.on_release = contextlib.ExitStack()
        self._writes = writes
        self.may_wait = True
        self._cursor: apsw.Cursor | None = None

    def __enter__(self) -> "Database":
        _Watch.database = self
        apsw.hard_heap_limit(self.job.limits.memory_bytes)
        try:
            self.connection = self.handle.connections.get(self._writes) or self._connect_anew()
            if self._writes:
                self.disk.bound(self.connection)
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
            self.on_release.close()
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
        return with_plan(self._in_words(error), self.connection, self.sql, self.values)

    def _in_words(self, error: BaseException) -> ToolError:
        if isinstance(error, ToolError):
            return error
        if self.disk.use and isinstance(error, apsw.FullError):
            return self.disk.refusal()
        if self.explain_foreign_key and _is_foreign_key(error):
            with rawtext.lenient:
                return self.explain_foreign_key()
        if not isinstance(error, apsw.SQLError | apsw.ConstraintError):
            self.reusable = False
        return explain(error, self.connection, self.path, self.sql, self.job)

    def stamp(self, result: _R) -> _R:
        """Has the result say so, if this call created the file."""
        if self.created:
            result.db_created, result.db_path = True, rawtext.readable(self.path)
        return result

    def execute_retrying(self, sql: str) -> None:
        """For a change of journal mode, which gives up on a lock without asking the busy handler."""
        _execute_retrying(self.connection, sql)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Callable[[], apsw.Connection]]:
        """Gives a function for a connection that sees the file as it was before the open transaction."""

        def begin() -> apsw.Connection:
            reader = self.handle.connections.get(False) or self._connect(writes=False)
            if not reader.in_transaction:
                reader.execute("BEGIN; SELECT 1 FROM sqlite_master WHERE 0")
            return reader

        self.may_wait = False  # the only lock that could be in its way is our own
        try:
            yield begin
            if (reader := self.handle.connections.get(False)) and reader.in_transaction:
                reader.execute("ROLLBACK")
        except BaseException:
            self.handle.disconnect(writes=False)  # a cursor that is still open would keep its lock
            raise
        finally:
            self.may_wait = True

    def keep_changes_in_memory(self, most_bytes: int) -> None:
        """Without WAL, pages that a transaction has spilled into the file lock a snapshot out."""
        if self.connection.execute("PRAGMA journal_mode").get != "wal":
            kib = min(most_bytes, self.job.limits.memory_bytes // 4) >> 10
            self.connection.pragma("cache_spill", -max(kib, 1))

    def _connect_anew(self) -> apsw.Connection:
        try:
            return self._connect(self._writes)
        except apsw.IOError as error:
            if self._writes or getattr(error, "extendedresult", None) != apsw.SQLITE_IOERR_SHMSIZE:
                raise
        # A full disk has no room for the log's index. This VFS keeps that in memory, and locks the file meanwhile.
        for writes in (False, True):
            self.handle.disconnect(writes)
        self.reusable = False
        return self._connect(writes=False, vfs="unix-excl")

    def _connect(self, writes: bool, vfs: str | None = None) -> apsw.Connection:
        rawtext.install()
        # Opened for writing even to read, since only then can SQLite undo what a killed writer left behind.
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_NOFOLLOW
        connection = apsw.Connection(rawtext.RawText(self.path), flags=flags, vfs=vfs)
        self.handle.connections[writes] = connection
        connection.set_busy_handler(_Watch.wait)
        connection.set_progress_handler(_Watch.should_stop, _STEPS_BETWEEN_CHECKS)
        connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 1)
        connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # lifted for one checked file at a time
        add_functions(connection)
        if writes == self._writes and (self.created or (writes and self.handle.is_empty)):
            _execute_retrying(connection, "PRAGMA journal_mode = WAL")
            self.handle.note_own_write()
        # EXTRA also syncs the removal of a rollback journal, which is the commit; macOS needs the second.
        connection.execute("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON" if writes else "PRAGMA query_only = ON")
        # This reads the schema, so that a file which is no database fails here.
        connection.execute("SELECT 1 FROM sqlite_master WHERE 0")
        return connection

    def _release(self) -> None:
        self.finish_statement()
        try:
            if self.connection.in_transaction:
                self.connection.execute("ROLLBACK")
            if self._writes:
                self.connection.set_last_insert_rowid(0)
                self.disk.unbind(self.connection)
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
        if not database or not database.may_wait or database.job.should_stop():
            return False
        database.job.progress("waiting for another connection's lock")
        time.sleep(min(0.0005 * (attempts + 1), 0.02))
        return True


def _execute_retrying(connection: apsw.Connection, sql: str) -> None:
    while True:
        try:
            connection.execute(sql, can_cache=False).fetchall()
            return
        except apsw.BusyError:
            if not _Watch.wait(10):
                raise


def _is_foreign_key(error: BaseException) -> bool:
    """RESTRICT fails as a trigger does."""
    return isinstance(error, apsw.ConstraintError) and str(error) == "FOREIGN KEY constraint failed"


def reading(call: DatabaseCall, job: Job) -> Database:
    return Database(call, job, writes=False)
