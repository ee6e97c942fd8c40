"""`sqlite_import` from a backup: the whole database, or one table. It is a write like any other."""

import contextlib
import os
from collections.abc import Iterator

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Import, ImportResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite.alter.checks import keeping_references
from keepline.workers.sqlite.failures import explain, no_such_table
from keepline.workers.sqlite.files.destination import mode_for
from keepline.workers.sqlite.joining import existing_database
from keepline.workers.sqlite.lexer import folded, quote
from keepline.workers.sqlite.rawtext import RawText, install, lenient, readable
from keepline.workers.sqlite.writes.catalog import Catalog, SchemaObject, ask
from keepline.workers.sqlite.writes.difference import Start, read_start
from keepline.workers.sqlite.writes.record import NotUndoable, unpack
from keepline.workers.sqlite.writes.rows import Rows
from keepline.workers.sqlite.writes.write import Write, writing


def restore(call: Import, job: Job) -> ImportResult:
    if call.if_exists == "append":
        raise ToolError("invalid_argument", "a backup is not appended; use ATTACH and INSERT in sqlite_execute")
    path = existing_database(call.file or "", job)
    with lenient, _opened(path, job) as (backup, saved):
        if not (wanted := saved.catalog.belonging_to(call.table) if call.table else [*saved.catalog.objects.values()]):
            if call.table:
                raise no_such_table(backup, call.table)
            raise ToolError("bad_file", f"{path} has no tables, so nothing was replaced; check the path")
        with writing(call, job, foreign_keys=False) as write:
            connection = write.database.connection
            if write.database.path == path:
                raise ToolError("bad_path", f"{path} is the database itself; give the backup as file")
            for suffix in ("", "-wal", "-shm") if write.database.created else ():
                with contextlib.suppress(OSError):  # this file system has no permissions
                    os.chmod(own := write.database.path + suffix, mode_for(own, [path], os.stat(own).st_gid))
            catalog = Catalog(connection)
            in_the_way = catalog.belonging_to(call.table) if call.table else [*catalog.objects.values()]
            if in_the_way and call.if_exists == "fail":
                what = f'table "{call.table}" already exists' if call.table else "the database is not empty"
                raise ToolError("sql_error", f'{what}; give if_exists "replace", after a dry_run to see what would go')
            with keeping_references(connection, catalog, wanted[0]) if call.table else contextlib.nullcontext():
                for each in in_the_way:
                    if each.kind in ("table", "view"):
                        write.run_ddl(RawText(f"DROP {each.kind} main.{quote(each.name)}"))
                inserted = _copy(write, backup, saved, wanted)
            for name, value in {} if call.table else saved.pragmas.items():
                connection.pragma(name, value)
    return write.report(ImportResult(table=call.table, inserted=inserted, columns=[], notes=[]))


@contextlib.contextmanager
def _opened(path: str, job: Job) -> Iterator[tuple[apsw.Connection, Start]]:
    install()
    with contextlib.ExitStack() as stack:
        try:
            backup = apsw.Connection(RawText(path), flags=apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_NOFOLLOW)
            stack.callback(backup.close, True)
            backup.set_busy_timeout(int(job.limits.timeout_s * 1000))
            backup.execute("PRAGMA query_only = ON; BEGIN")
            saved = read_start(backup, None)
        except apsw.Error as error:
            raise explain(error, None, path, "", job) from None
        yield backup, saved


def _copy(write: Write, backup: apsw.Connection, saved: Start, objects: list[SchemaObject]) -> int:
    """Indexes and triggers come after the rows, so the first are built once and the second do not fire."""
    connection, inserted = write.database.connection, 0
    connection.pragma("ignore_check_constraints", True)
    for table in (each for each in objects if each.kind == "table"):
        write.run_ddl(RawText(table.sql))
        with write.filling(table.name) as counts:
            if table.is_virtual:
                _copy_storage(write, backup, saved.catalog, table)
                with contextlib.suppress(apsw.SQLError):  # not every virtual table can be scanned
                    counts.inserted = ask(backup, f"SELECT count(*) FROM {quote(table.name)}")[0][0]
            else:
                counts.inserted = _copy_rows(write, backup, saved.catalog, table)
        inserted += counts.inserted
        if table.name in saved.sequences:
            ask(connection, "DELETE FROM sqlite_sequence WHERE name = ?", table.name)
            counter = RawText(table.name), saved.sequences[table.name]
            connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", counter)
    for each in objects:
        if each.kind != "table":
            write.run_ddl(RawText(each.sql))
    return inserted


def _copy_storage(write: Write, backup: apsw.Connection, catalog: Catalog, table: SchemaObject) -> None:
    """The tables that a virtual one keeps for itself, which hold what a SELECT does not give."""
    connection = write.database.connection
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 0)
    for shadow in catalog.shadows:
        if folded(shadow.name).rpartition("_")[0] == folded(table.name):
            if not ask(connection, "SELECT 1 FROM sqlite_master WHERE name = ?", shadow.name):  # FTS3 makes one late
                ask(connection, shadow.sql)
            ask(connection, f"DELETE FROM main.{quote(shadow.name)}")
            _copy_rows(write, backup, catalog, shadow)
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)


def _copy_rows(write: Write, backup: apsw.Connection, catalog: Catalog, table: SchemaObject) -> int:
    job, count = write.database.job, 0
    try:
        rows = Rows(backup, catalog, table)
        for batch in map(unpack, rows.batches()):
            job.check()
            write.database.connection.executemany(rows.insertion, batch)
            count += len(batch)
            job.progress(f"{count:,} rows of {readable(table.name)} restored")
    except NotUndoable as reason:
        raise ToolError("bad_file", f"{reason}, so it cannot be restored this way; copy the file instead") from None
    except apsw.CorruptError as error:
        raise explain(error, None, backup.filename, "", job) from None
    return count
