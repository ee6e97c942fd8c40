"""SQLite's errors, said again with the cause and the way out."""

import contextlib
import errno
import os
import re

import apsw

from keepline.protocol.errors import ErrorCode, ToolError, suggest
from keepline.workers.jobs import Job
from keepline.workers.sqlite.lexer import quote, unquote, words
from keepline.workers.sqlite.query_plan import compile_plan
from keepline.workers.sqlite.rawtext import lenient, readable

FAILURES = (apsw.Error, MemoryError)

_BY_CLASS: dict[type, tuple[ErrorCode, str]] = {
    apsw.BusyError: (
        "database_busy",
        "another connection kept {path} locked. If that is a passing write, try again or raise timeout_s. A program "
        "such as a browser, or an editor with unsaved changes, holds its lock for as long as it is open: save there "
        "or close it, or copy the file along with any -wal or -journal beside it, and read the copy",
    ),
    apsw.ConstraintError: ("constraint_failed", "{said}; sqlite_describe_table shows the table's rules"),
    apsw.MismatchError: ("constraint_failed", "{said}: an INTEGER PRIMARY KEY, a LIMIT or an OFFSET takes an integer"),
    apsw.ReadOnlyError: ("read_only", "{path} or its folder is read-only; change its permissions, or work on a copy"),
    apsw.NotADBError: (
        "not_a_database",
        "{path} is not an SQLite database, or is encrypted; check the path, or load a data file with sqlite_import",
    ),
    apsw.CorruptError: (
        "not_a_database",
        "{path} is corrupt ({said}); restore a backup, or salvage it with the sqlite3 shell's .recover",
    ),
    apsw.CantOpenError: ("bad_path", "cannot open {path}, or a file beside it{system}; check the permissions"),
    apsw.PermissionsError: ("bad_path", "no permission to use {path}; check the permissions"),
    apsw.FullError: (
        "limit_exceeded",
        "no room to write: a disk is full (that of {path}, of a copy or of temporary files), or the database is at its "
        "max_page_count; free some space",
    ),
    apsw.IOError: ("sql_error", "{said} on {path}{system}; check the disk, its free space and its quota"),
    apsw.TooBigError: ("limit_exceeded", "{said}: SQLite's limit for one value is 1 GB; build a smaller one"),
    apsw.BindingsError: ("invalid_argument", "params do not fit the SQL: {said} Use params for ?, named_params for :a"),
}
_SEARCH_HINT = (
    "the text of a full-text MATCH is a query of its own, in which punctuation and AND, OR and NOT have meanings; "
    """put such a word in double quotes inside the text, as in MATCH '"core-sw2"', and double any quote in it"""
)
_HINTS = {
    **dict.fromkeys(("fts5: syntax error", "unterminated string", "unknown special query"), _SEARCH_HINT),
    "malformed MATCH": _SEARCH_HINT,
    "same text encoding": "query that file by itself, or move its table over with sqlite_export and sqlite_import",
    "no such module": "this virtual table needs an extension, which cannot be loaded; other tables still work",
    "no such collation": "only the program that made the file has it; compare with COLLATE BINARY or COLLATE NOCASE",
    "unknown function": "only the program that made the file has it; select just the columns that do not need it",
    "no such function": "SELECT name FROM pragma_function_list shows those that exist",
}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_TABLE = re.compile(r"no such (?:table|view): (?:main\.)?(.*)", re.DOTALL)
_NO_COLUMN = re.compile(r"(?:no such column:|table .* has no column named) (.*)", re.DOTALL)


def explain(error: BaseException, connection: apsw.Connection | None, path: str, sql: str, job: Job) -> ToolError:
    """`sql` is the statement that failed, where that is known."""
    if isinstance(error, MemoryError | apsw.NoMemError):
        limit = f"{job.limits.memory_bytes} bytes of memory (the config key sqlite.memory_bytes)"
        return ToolError("limit_exceeded", f"the statement needs more than {limit}; work on less at a time")
    number = getattr(error, "extendedresult", -1)
    name = apsw.mapping_extended_result_codes.get(number) or apsw.mapping_result_codes.get(number)
    details = {"sqlite_code": name} if name else {}
    if isinstance(error, apsw.InterruptError):
        return ToolError("timeout", job.limits.timeout_message)
    said = readable(str(error))[:1000]
    if name == "SQLITE_CONSTRAINT_FOREIGNKEY":
        way_out = "add parents first and remove them last"
        return ToolError("constraint_failed", f"{said}: a row would have no parent; {way_out}", **details)
    cause = connection.system_errno if connection else 0
    # Opening a WAL file needs room, for the index beside it.
    is_full = name == "SQLITE_IOERR_SHMSIZE" or (isinstance(error, apsw.IOError) and cause in _NO_ROOM)
    if known := _BY_CLASS.get(apsw.FullError if is_full else type(error)):
        system = f" ({os.strerror(cause)})" if cause else ""
        return ToolError(known[0], known[1].format(said=said, path=path, system=system), **details)
    if connection and (missing := _NO_TABLE.match(said)):
        return no_such_table(connection, missing[1], **details)
    if connection and (missing := _NO_COLUMN.match(said)):
        if _is_from_a_search(error, missing[1], connection, sql):
            return ToolError("no_such_column", f"{said}; {_SEARCH_HINT}", **details)
        return _no_such_column(connection, missing[1], sql, **details)
    hint = next((f"; {hint}" for start, hint in _HINTS.items() if start in said), "")
    if not hint and sql and (offset := getattr(error, "error_offset", -1)) > 0:
        before = sql.encode(errors="replace")[:offset].decode(errors="ignore")
        hint = f", after: {before[-60:].strip()}"
    return ToolError("sql_error", said + hint, **details)


def _is_from_a_search(error: BaseException, column: str, connection: apsw.Connection, sql: str) -> bool:
    """FTS5 takes the `b` of `a-b` for a column. Unlike a column of the SQL's own, it is missed only in running."""
    if getattr(error, "error_offset", -1) >= 0 or "." in column:
        return False
    try:
        return bool(compile_plan(connection, sql))
    except apsw.Error as cause:
        return isinstance(cause, apsw.BindingsError)  # values are bound once it has compiled


def no_such_table(connection: apsw.Connection, name: str, **details: object) -> ToolError:
    known = [f"{schema}.{table}" if schema != "main" else table for schema, table in _tables(connection)]
    hint = suggest(name, known) or "; sqlite_list_tables shows what there is"
    return ToolError("no_such_table", f'no such table: "{name[:200]}"{hint}', **details)


def _no_such_column(connection: apsw.Connection, name: str, sql: str, **details: object) -> ToolError:
    name = unquote(name)
    named = {unquote(word).lower() for word in words(sql[:100_000])}
    tables = [(schema, table) for schema, table in _tables(connection) if table.lower() in named][:10]
    lookup = "SELECT name FROM pragma_table_xinfo(?2, ?1)"
    columns = [column for table in tables for column in _names(connection, lookup, *table)]
    place = f" in table {' or '.join(table for _, table in tables)}" if tables else ""
    bare = name.rpartition(".")[2]
    if bare != name and bare in columns:
        hint = f'; check the table or alias before ".{bare}"'
    elif not (hint := suggest(bare, columns)):
        hint = f"; the columns are {', '.join(columns[:40])}" if columns else ""
        if f'"{name}"' in sql:
            hint += "; a string goes in 'single quotes'"
    return ToolError("no_such_column", f'no such column: "{name}"{place}{hint}', **details)


def _tables(connection: apsw.Connection) -> list[tuple[str, str]]:
    """Each with its schema, since files may be attached."""
    lookup = "SELECT name FROM {}.sqlite_master WHERE type IN ('table', 'view')"
    schemas = connection.db_names()
    return [(schema, table) for schema in schemas for table in _names(connection, lookup.format(quote(schema)))]


def _names(connection: apsw.Connection, sql: str, *values: str) -> list[str]:
    with lenient, contextlib.suppress(apsw.Error):  # the error is still worth giving without a suggestion
        return [readable(name) for (name,) in connection.execute(sql, values)]
    return []
