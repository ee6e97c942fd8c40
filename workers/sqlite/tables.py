"""The tools that write SQL for the caller: create_table, insert, update and delete."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from keepline.protocol.errors import ToolError
from keepline.protocol.sqlite import (
    CreateTable,
    CreateTableResult,
    Delete,
    DeleteResult,
    Insert,
    InsertResult,
    NewColumn,
    RowsCall,
    Update,
    UpdateResult,
)
from keepline.workers.jobs import Job
from keepline.workers.sqlite import lexer
from keepline.workers.sqlite.changes import Tally
from keepline.workers.sqlite.connections import Database, transaction
from keepline.workers.sqlite.failures import FAILURES
from keepline.workers.sqlite.lexer import quote
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.schema import Table, find_table, rowid_name
from keepline.workers.sqlite.statements import Running, bindings, check_quoted_names, only_statement
from keepline.workers.sqlite.values import SqlValue, from_json, to_json

_TYPE = re.compile(r"[^\W\d][\w ]*(\( *[+-]?\d+ *(, *[+-]?\d+ *)?\))?[\w ]*")
_PARENT_AND_COLUMN = re.compile(r"(.+?)\s*\((.+)\)|(.+)\.(.+)", re.DOTALL)
_CLOCKS = ("CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME")


def create_table(call: CreateTable, job: Job) -> CreateTableResult:
    keys = [quote(column.name) for column in call.columns if column.primary_key]
    with Database(call, job, writes=True) as database, transaction(database, call.dry_run):
        if call.if_not_exists and (stored := _stored_sql(database, call.table)):
            return database.stamp(CreateTableResult(table=call.table, sql=stored, existed=True, dry_run=call.dry_run))
        parts = [_definition(database, call.table, column, is_sole_key=len(keys) == 1) for column in call.columns]
        if len(keys) > 1:
            parts.append(f"PRIMARY KEY ({', '.join(keys)})")
        sql = f"CREATE TABLE {quote(call.table)} ({', '.join(parts)})"
        Running(database, "CREATE", sql, [])
        return database.stamp(CreateTableResult(table=call.table, sql=sql, dry_run=call.dry_run))


def _stored_sql(database: Database, table: str) -> str | None:
    lookup = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"
    stored = database.connection.execute(lookup, [table]).get
    return readable(stored) if stored else None


def _definition(database: Database, table: str, column: NewColumn, is_sole_key: bool) -> str:
    declared = (column.type or "").strip()
    if declared and not _TYPE.fullmatch(declared):
        message = f'{declared!r:.80} is not a type name, in column "{column.name}"; for more, use sqlite_execute'
        raise ToolError("invalid_argument", message)
    clauses = [
        quote(column.name),
        declared,
        "PRIMARY KEY" * (column.primary_key and is_sole_key),
        "NOT NULL" * column.not_null,
        "UNIQUE" * column.unique,
        "" if column.default is None else f"DEFAULT {_literal(from_json(column.default))}",
        f"REFERENCES {_parent(database, table, column.references)}" if column.references else "",
    ]
    return " ".join(filter(None, clauses))


def _literal(value: SqlValue) -> str:
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, str):
        if isinstance(value, RawText) or "\0" in value:
            return f"(CAST(X'{RawText(value).data.hex()}' AS TEXT))"
        return value.upper() if value.upper() in _CLOCKS else lexer.quote_text(value)
    return repr(value).replace("inf", "9e999") if isinstance(value, float) and math.isinf(value) else repr(value)


def _parent(database: Database, table: str, reference: str) -> str:
    parts = _PARENT_AND_COLUMN.fullmatch(reference)
    if not parts or reference == table or _stored_sql(database, reference):  # a table's name may be any text
        return quote(reference)
    parent, column = (lexer.unquote(part.strip()) for part in parts.groups() if part)
    return f"{quote(parent)}({quote(column)})"


def insert(call: Insert, job: Job) -> InsertResult:
    with Database(call, job, writes=True) as database, transaction(database, call.dry_run, call.max_changes) as tally:
        connection, cursor = database.connection, database.cursor()
        table = find_table(database, call.table)
        rowid = rowid_name(database, table) if call.on_conflict == "update" and table.kind == "table" else None
        statement_for: Callable[[tuple[str, ...]], str]
        statement_for = functools.cache(lambda columns: _insertion(table, columns, call.on_conflict, rowid))
        row_ids: list[Any] = []
        total = connection.total_changes()
        for row in call.rows:
            try:
                database.sql = statement_for(tuple(row))
                returned = cursor.execute(database.sql, [from_json(value) for value in row.values()]).get
            except (ToolError, *FAILURES) as cause:
                error = database.explain(cause)
                error.details["row"] = len(row_ids)
                raise error from None
            before, total = total, connection.total_changes()
            written = int(total > before) if table.kind == "view" else connection.changes()
            tally.add(written, total - before)
            if returned is None and written and table.has_rowid:
                returned = connection.last_insert_rowid()
            row_ids.append(to_json(returned))
        return database.stamp(
            InsertResult(
                inserted=tally.changes, row_ids=row_ids, total_changes=tally.total_if_more, dry_run=call.dry_run
            )
        )


def _insertion(table: Table, columns: tuple[str, ...], on_conflict: str, rowid: str | None) -> str:
    names = _distinct_names(columns)
    source = f"({', '.join(names)}) VALUES ({', '.join('?' * len(names))})" if names else "DEFAULT VALUES"
    target = f"INTO {quote(table.name)} {source}"
    if on_conflict == "fail":
        return RawText(f"INSERT {target}")
    if table.kind != "table" or not names:  # SQLite has no upsert for these
        return RawText(f"INSERT OR {'IGNORE' if on_conflict == 'ignore' or not names else 'REPLACE'} {target}")
    if on_conflict == "ignore":  # unlike OR IGNORE, this still reports a broken NOT NULL or CHECK
        return RawText(f"INSERT {target} ON CONFLICT DO NOTHING")
    assignments = ", ".join(f"{name} = excluded.{name}" for name in names)
    returning = f" RETURNING {rowid}" if rowid else ""
    return RawText(
        f"INSERT INTO {quote(table.name)} AS target {source} ON CONFLICT DO UPDATE SET {assignments}{returning}"
    )


def _distinct_names(columns: tuple[str, ...]) -> list[str]:
    """SQLite ignores the case of ASCII letters, and would silently drop one of two values for the same column."""
    if len({column.encode().lower() for column in columns}) < len(columns):
        raise ToolError("invalid_argument", f"one column is named twice among {', '.join(columns)[:200]}; keep one")
    return [quote(column) for column in columns]


def update(call: Update, job: Job) -> UpdateResult:
    assignments = ", ".join(f"{name} = ?" for name in _distinct_names(tuple(call.values)))
    values = [from_json(value) for value in call.values.values()]
    with Database(call, job, writes=True) as database:
        tally = _change_rows(database, call, f"UPDATE {quote(call.table)} SET {assignments}", values)
        return database.stamp(
            UpdateResult(changes=tally.changes, total_changes=tally.total_if_more, dry_run=call.dry_run)
        )


def delete(call: Delete, job: Job) -> DeleteResult:
    with Database(call, job, writes=True) as database:
        tally = _change_rows(database, call, f"DELETE FROM {quote(call.table)}", [])
        return database.stamp(
            DeleteResult(changes=tally.changes, total_changes=tally.total_if_more, dry_run=call.dry_run)
        )


def _change_rows(database: Database, call: RowsCall, sql: str, values: list[SqlValue]) -> Tally:
    condition, its_values = _condition(call, len(values))
    verb, sql = only_statement(sql if call.all_rows else f"{sql} WHERE ({condition}\n)", "where")
    values = values + its_values
    connection = database.connection
    with transaction(database, call.dry_run, call.max_changes) as tally:
        if '"' in condition:
            check_quoted_names(database, verb, sql, values)
        before = connection.total_changes()
        Running(database, verb, sql, values)
        tally.add(connection.changes(), connection.total_changes() - before)
    return tally


def _condition(call: RowsCall, taken: int) -> tuple[str, list[SqlValue]]:
    """`where`, with its parameters numbered from after those that are `taken`, and their values."""
    where = (call.where or "").rstrip("; \t\r\n")
    depth = 0
    for token in lexer.tokens(where):
        if (depth := depth + (token[0] == "(") - (token[0] == ")")) < 0:
            raise ToolError("invalid_argument", "where closes a parenthesis that it never opened; give one condition")
    given = bindings(call.params, call.named_params)
    found = list(lexer.parameters(where))
    values: list[SqlValue]
    if isinstance(given, dict):
        if any(token[0][0] == "?" for token, _ in found):
            raise ToolError("invalid_argument", "where has a ?, which takes params, not named_params")
        values = list({number: given[token[0][1:]] for token, number in found}.values())
    elif (needed := max((number for _, number in found), default=0)) != len(values := given):
        message = f"where takes {needed} values and params has {len(given)}; give one for each ?"
        raise ToolError("invalid_argument", message)
    parts, position = [], 0
    for token, number in found:
        parts.append(f"{where[position : token.start()]}?{taken + number} ")
        position = token.end()
    return "".join(parts) + where[position:], values
