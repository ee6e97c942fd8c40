"""ATTACH and VACUUM, the two statements that can name a file.

The name may be any expression. It is worked out first and checked like `db_path`, and SQLite is then given the real
path. At all other times a connection may attach nothing, which also stops a VACUUM.
"""

import contextlib
import os
import re

import apsw

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite import handles, lexer
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.files.destination import mode_for
from keepline.workers.sqlite.rawtext import RawText
from keepline.workers.sqlite.statements import Bindings, Running
from keepline.workers.sqlite.values import SqlValue

_MOST_ATTACHED = 125
_NEW_FILE_BYTES = 4096


def attach(database: Database, sql: str, values: Bindings, dry_run: bool) -> None:
    start, keyword = _keyword(sql, "DATABASE"), _keyword(sql, "AS")
    if not keyword:
        raise ToolError("sql_error", "syntax error: write ATTACH 'file' AS name", sqlite_code="SQLITE_ERROR")
    begins = start.end() if start and start.end() <= keyword.start() else len("ATTACH")
    name = _file_name(database, sql[begins : keyword.start()], values)
    if name not in ("", ":memory:"):
        name = database.scope.resolve_database(name)
        is_new = database.scope.may_create and not os.path.lexists(name) and os.path.isdir(os.path.dirname(name))
        if dry_run and is_new:
            name = ""  # an empty database that leaves no file
        else:
            database.disk.take(name, is_new * _NEW_FILE_BYTES)
            handles.ensure_file(name, database.scope)
    _run_attaching(database, "ATTACH", f"ATTACH ? AS {sql[keyword.end() :]}", [RawText(name)])
    database.disk.bound(database.connection, database.connection.db_names()[-1])


def detach(database: Database, sql: str, values: Bindings) -> None:
    try:
        Running(database, "DETACH", sql, values)
    except apsw.SQLError as error:
        if not str(error).endswith("is locked"):  # else it is part of the transaction, and goes with the call
            raise


def vacuum(database: Database, sql: str, values: Bindings) -> None:
    if not (into := _keyword(sql, "INTO")):
        _run_attaching(database, "VACUUM", sql, values)
        return
    path = database.scope.resolve(_file_name(database, sql[into.end() :], values))
    if not database.scope.may_create or not os.path.isdir(os.path.dirname(path)):
        way_out = database.scope.why_not_create or "name a file in a folder that exists"
        raise ToolError("bad_path", f"cannot create {path}; {way_out}")
    if os.path.lexists(path) and not (os.path.isfile(path) and os.path.getsize(path) == 0):
        raise ToolError("bad_path", f"{path} exists, and VACUUM INTO overwrites nothing; name a new file")
    connection = database.connection
    files = filter(None, map(connection.db_filename, connection.db_names()))
    sizes = (
        connection.pragma("page_count", schema=each) * connection.pragma("page_size", schema=each)
        for each in connection.db_names()
    )
    database.disk.take(path, max(_NEW_FILE_BYTES, *sizes))
    try:
        with contextlib.suppress(OSError), open(path, "ab") as copy:  # SQLite will name the fault
            os.fchmod(copy.fileno(), mode_for(path, [*files], os.fstat(copy.fileno()).st_gid))
        _run_attaching(database, "VACUUM", f"{sql[: into.end()]} ?", [RawText(path)])
    except apsw.Error:
        # SQLite leaves half a copy, which would pass for a backup and keep the disk full.
        for leftover in (path, path + "-journal"):
            with contextlib.suppress(OSError):
                os.unlink(leftover)
        raise


def _keyword(sql: str, keyword: str) -> re.Match[str] | None:
    """Its first use outside parentheses."""
    depth = 0
    for token in lexer.tokens(sql):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth and token[0].upper() == keyword:
            return token
    return None


def _file_name(database: Database, expression: str, values: Bindings) -> str:
    row: tuple[SqlValue, ...] | None
    row = next(Running(database, "SELECT", f"SELECT {expression}", values, must_read=True).rows, None)
    database.finish_statement()
    if not row or not isinstance(row[0], str):
        raise ToolError("bad_path", f"{expression.strip()[:100]} is not a file name; give a path in 'single quotes'")
    return row[0]


def _run_attaching(database: Database, verb: str, sql: str, values: Bindings) -> None:
    database.connection.limit(apsw.SQLITE_LIMIT_ATTACHED, _MOST_ATTACHED)
    try:
        Running(database, verb, sql, values)
    finally:
        database.connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
