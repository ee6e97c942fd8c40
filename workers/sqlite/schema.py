"""What a database says about its tables, and sqlite_describe_table.

A schema may hold things that this SQLite cannot use: unknown modules, broken views, names that are no UTF-8. Each
costs only its own details.
"""

from itertools import groupby
from typing import Any, NamedTuple

import apsw
from msgspec.structs import replace

from keepline.protocol.sqlite import Column, DescribeTable, DescribeTableResult, ForeignKey, Index, Trigger
from keepline.workers.jobs import Job
from keepline.workers.sqlite.connections import Database, reading
from keepline.workers.sqlite.failures import no_such_table
from keepline.workers.sqlite.lexer import quote
from keepline.workers.sqlite.pages import read_page
from keepline.workers.sqlite.rawtext import RawText, readable

_SAMPLE_BYTES = 50_000
_SAMPLE_CELL_BYTES = 200
_HIDDEN, _FIRST_GENERATED = 1, 2  # in table_xinfo's last column


class Table(NamedTuple):
    name: str  # exactly as stored: pass it through `readable` to show it
    kind: str  # table, virtual or view
    has_rowid: bool


def ask(database: Database, sql: str, *names: str) -> list[tuple[Any, ...]]:
    return database.connection.execute(sql, [RawText(name) for name in names]).fetchall()


def ask_pragma(database: Database, pragma: str, name: str) -> list[tuple[Any, ...]]:
    """Not through `pragma_NAME(...)`, which a table of that name would hide."""
    return database.connection.execute(RawText(f"PRAGMA main.{pragma}({quote(name)})"), can_cache=False).fetchall()


def table_names(database: Database) -> list[tuple[str, str]]:
    """Names with `table` or `view`, sorted, without SQLite's own."""
    sql = (
        r"SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
    )
    return sorted(ask(database, sql))


def find_table(database: Database, name: str) -> Table:
    """By the name that SQL would take, or else the one that Keepline shows."""
    stored = [name]
    if "\ufffd" in name:
        stored += [raw for raw, _ in table_names(database) if readable(raw) == name]
    ask(database, "SELECT 1 FROM sqlite_master WHERE 0")  # notices a schema that another connection has changed
    for candidate in stored:
        for row in ask_pragma(database, "table_list", candidate):
            return _table(row)
    raise no_such_table(database.connection, name)


def all_tables(database: Database) -> dict[str, Table]:
    """SQLite walks its whole list to find one table, so this costs little more than `find_table`."""
    rows: list[tuple[Any, ...]] = database.connection.execute("PRAGMA main.table_list", can_cache=False).fetchall()
    return {row[1]: _table(row) for row in rows}


def _table(row: tuple[Any, ...]) -> Table:
    _, name, kind, _, without_rowid, *_ = row
    return Table(name, "table" if kind == "shadow" else kind, kind != "view" and not without_rowid)


def rowid_name(database: Database, table: Table) -> str | None:
    taken = {row[1].lower() for row in ask_pragma(database, "table_xinfo", table.name)}
    return next((name for name in ("rowid", "_rowid_", "oid") if table.has_rowid and name not in taken), None)


def columns_of(database: Database, table: str) -> tuple[list[Column], str | None]:
    """The columns, or why SQLite cannot tell."""
    try:
        rows = ask_pragma(database, "table_xinfo", table)
    except apsw.SQLError as error:
        return [], readable(str(error))
    return [
        Column(
            readable(name),
            readable(kind),
            bool(not_null),
            default and readable(default),
            bool(key),
            hidden >= _FIRST_GENERATED,
        )
        for _, name, kind, not_null, default, key, hidden in rows
        if hidden != _HIDDEN
    ], None


def indexes_of(database: Database, table: str) -> list[Index]:
    listed = sorted((name, unique) for _, name, unique, *_ in ask_pragma(database, "index_list", table))
    lookup = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND tbl_name = ? COLLATE NOCASE"
    sources = dict(ask(database, lookup, table)) if listed else {}
    return [
        Index(
            readable(name),
            readable(table),
            bool(unique),
            [column and readable(column) for _, _, column in ask_pragma(database, "index_info", name)],
            sources.get(name) and readable(sources[name]),
        )
        for name, unique in listed
    ]


def foreign_keys_of(database: Database, table: str) -> list[ForeignKey]:
    keys = []
    for _, group in groupby(ask_pragma(database, "foreign_key_list", table), key=lambda row: row[0]):
        _, _, parents, columns, targets, on_update, on_delete, _ = zip(*group, strict=True)
        named = _primary_key(database, parents[0]) if targets[0] is None else list(targets)
        keys.append(
            ForeignKey(
                [*map(readable, columns)], readable(parents[0]), [*map(readable, named)], on_update[0], on_delete[0]
            )
        )
    return keys[::-1]  # SQLite lists the last one first


def keys_referring_to(database: Database, table: str) -> list[ForeignKey]:
    """Each under its child's name, in place of the parent's."""
    lookup = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%references%' ORDER BY name"
    return [
        replace(key, table=readable(child))
        for (child,) in ask(database, lookup)
        for key in foreign_keys_of(database, child)
        if not apsw.stricmp(key.table, readable(table))
    ]


def _primary_key(database: Database, table: str) -> list[str]:
    try:
        rows = ask_pragma(database, "table_info", table)
    except apsw.SQLError:
        return []
    return [name for _, name in sorted((row[5], row[1]) for row in rows if row[5])]


def describe_table(call: DescribeTable, job: Job) -> DescribeTableResult:
    with reading(call, job) as database:
        database.connection.execute("BEGIN")
        table = find_table(database, call.table)
        lookup = "SELECT type, name, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql NOT NULL"
        sources = ask(database, lookup, table.name)
        columns, error = columns_of(database, table.name)
        result = DescribeTableResult(
            table=readable(table.name),
            sql=next((readable(sql) for kind, _, sql in sources if kind in ("table", "view")), ""),
            columns=columns,
            indexes=indexes_of(database, table.name),
            foreign_keys=foreign_keys_of(database, table.name),
            referenced_by=keys_referring_to(database, table.name),
            triggers=[Trigger(readable(name), readable(sql)) for kind, name, sql in sources if kind == "trigger"],
            error=error,
        )
        if call.sample_rows and not error:
            try:
                rows = database.cursor().execute(RawText(f"SELECT * FROM {quote(table.name)} LIMIT {call.sample_rows}"))
                result.sample_rows = read_page(rows, call.sample_rows, _SAMPLE_BYTES, _SAMPLE_CELL_BYTES).rows
            except apsw.SQLError as cause:
                result.error = readable(str(cause))
        return database.stamp(result)
