"""The reading connection of a query or an export, with the files that its `attach` names."""

import contextlib
import os
from collections.abc import Iterator

import apsw
import msgspec

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Export
from keepline.protocol.paths import PathScope
from keepline.protocol.sqlite import Query
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.connections import Database, reading
from keepline.workers.sqlite.failures import FAILURES, explain
from keepline.workers.sqlite.rawtext import RawText


def existing_database(db_path: str, job: Job) -> str:
    """Its real path, checked as any `db_path` is."""
    scope = msgspec.structs.replace(job.limits.paths or PathScope(os.getcwd()), may_create=False)
    return handles.find(db_path, scope)[0].path


def reading_joined(call: Query | Export, job: Job) -> contextlib.AbstractContextManager[Database]:
    if not call.attach:
        return reading(call, job)
    return _joined(call, job, {name: existing_database(path, job) for name, path in call.attach.items()})


@contextlib.contextmanager
def reading_nothing(call: Export, job: Job) -> Iterator[Database]:
    """In place of a file that does not exist, for a query that reads no table."""
    handle = handles.Handle(":memory:", (0, 0, 0, 0, 0))
    try:
        with Database(call, job, writes=False, handle=handle) as database:
            database.reusable = False
            yield database
    except ToolError as error:
        if error.code == "no_such_table":
            existing_database(call.db_path, job)  # which says that the file is what is missing
        raise


@contextlib.contextmanager
def _joined(call: Query | Export, job: Job, paths: dict[str, str]) -> Iterator[Database]:
    """An attached file is bound by the connection's `query_only`, and like its main file is never created by SQLite."""
    with reading(call, job) as database:
        connection, database.reusable = database.connection, False
        at_fault = database.path
        try:
            connection.limit(apsw.SQLITE_LIMIT_ATTACHED, len(paths))
            for name, at_fault in paths.items():
                connection.execute("ATTACH ? AS ?", (RawText(at_fault), name), can_cache=False)
            at_fault = " or ".join([database.path, *paths.values()])
            yield database
        except apsw.InterruptError:
            raise
        except FAILURES as error:
            raise explain(error, connection, at_fault, database.sql, job) from None
