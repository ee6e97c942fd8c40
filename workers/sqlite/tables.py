"""The tools that write SQL for the caller: create_table, insert, update and delete."""

import re
from typing import Any

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.sqlite import (
    ChangeResult,
    CreateTable,
    CreateTableResult,
    Delete,
    Insert,
    InsertResult,
    NewColumn,
    RowsCall,
    Update,
)
from keepline.workers.jobs import Job
from keepline.workers.sqlite import lexer
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.failures import FAILURES
from keepline.workers.sqlite.lexer import quote
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.schema import find_table
from keepline.workers.sqlite.statements import Running, bindings, check_quoted_names, only_statement
from keepline.workers.sqlite.upserts import RowWriter
from keepline.workers.sqlite.values import SqlValue, from_json, to_json
from keepline.workers.sqlite.writes.write import writing

_TYPE = re.compile(r"[^\W\d][\w ]*(\( *[+-]?\d+ *(, *[+-]?\d+ *)?\))?[\w ]*")
_PARENT_AND_COLUMN = re.compile(r"(.+?)\s*\((.+)\)|(.+)\.(.+)", re.DOTALL)
_CLOCKS = ("CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME")


def create_table(call: CreateTable, job: Job) -> CreateTableResult:
    keys = [quote(column.name) for column in call.columns if column.primary_key]
    with writing(call, job) as write:
        stored = _stored_sql(write.database, call.table) if call.if_not_exists else None
        if not (sql := stored):
            parts = [_definition(write.database, call.table, column, len(keys) == 1) for column in call.columns]
            if len(keys) > 1:
                parts.append(f"PRIMARY KEY ({', '.join(keys)})")
            write.run_ddl(sql := f"CREATE TABLE {quote(call.table)} ({', '.join(parts)})")
    return write.report(CreateTableResult(table=call.table, sql=sql, existed=bool(stored)))


def _stored_sql(database: Database, table: str) -> str | None:
    lookup = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"
    stored = database.connection.execute(lookup, [table]).get
    return readable(stored) if stored else None


def _definition(database: Database, table: str, column: NewColumn, is_sole_key: bool) -> str:
    clauses = [
        quote(column.name),
        type_name(column.type or "", column.name),
        "PRIMARY KEY" * (column.primary_key and is_sole_key),
        "NOT NULL" * column.not_null,
        "UNIQUE" * column.unique,
        "" if column.default is None else f"DEFAULT {literal(from_json(column.default))}",
        f"REFERENCES {parent_of(database, table, column.references)}" if column.references else "",
    ]
    return " ".join(filter(None, clauses))


def type_name(given: str, column: str) -> str:
    if (declared := given.strip()) and not _TYPE.fullmatch(declared):
        message = f'{declared!r:.80} is not a type name, in column "{column}"; for more, use sqlite_execute'
        raise ToolError("invalid_argument", message)
    return declared


def literal(value: SqlValue) -> str:
    if isinstance(value, str) and (isinstance(value, RawText) or "\0" in value):
        return f"(CAST({apsw.format_sql_value(RawText(value).data)} AS TEXT))"
    return value.upper() if isinstance(value, str) and value.upper() in _CLOCKS else apsw.format_sql_value(value)


def parent_of(database: Database, table: str, reference: str) -> str:
    parts = _PARENT_AND_COLUMN.fullmatch(reference)
    if not parts or reference == table or _stored_sql(database, reference):  # a table's name may be any text
        return quote(reference)
    parent, column = (lexer.unquote(part.strip()) for part in parts.groups() if part)
    return f"{quote(parent)}({quote(column)})"


def insert(call: Insert, job: Job) -> InsertResult:
    row_ids: list[Any] = []
    with writing(call, job) as write:
        writer = RowWriter(write.database, find_table(write.database, call.table), call.on_conflict)
        for row in call.rows:
            try:
                row_ids.append(to_json(writer.write(tuple(row), [from_json(value) for value in row.values()])))
            except (ToolError, *FAILURES) as cause:
                error = write.database.explain(cause)
                error.details["row"] = len(row_ids)
                raise error from None
    result = InsertResult(inserted=writer.inserted, row_ids=row_ids, notes=writer.notes)
    result.updated = writer.updated if call.on_conflict == "update" else None
    result.total_changes = write.total_if_over(writer.inserted + writer.updated)
    return write.report(result)


def update(call: Update, job: Job) -> ChangeResult:
    assignments = ", ".join(f"{name} = ?" for name in lexer.quote_all(list(call.values)))
    values = [from_json(value) for value in call.values.values()]
    return _change_rows(call, job, f"UPDATE {quote(call.table)} SET {assignments}", values)


def delete(call: Delete, job: Job) -> ChangeResult:
    return _change_rows(call, job, f"DELETE FROM {quote(call.table)}", [])


def _change_rows(call: RowsCall, job: Job, sql: str, values: list[SqlValue]) -> ChangeResult:
    condition, its_values = _condition(call, len(values))
    verb, sql = only_statement(sql if call.all_rows else f"{sql} WHERE ({condition}\n)", "where")
    values = values + its_values
    with writing(call, job) as write:
        if '"' in condition:
            check_quoted_names(write.database, verb, sql, values)
        Running(write.database, verb, sql, values)
        changes = write.database.connection.changes()
    return write.report(ChangeResult(changes=changes, total_changes=write.total_if_over(changes)))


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
