"""Runs one statement of a caller's SQL."""

import contextlib
import functools
from collections.abc import Iterator
from itertools import islice
from typing import Any

import apsw

from keepline.protocol.errors import ToolError, suggest
from keepline.workers.sqlite import lexer
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.pragmas import parse_pragma
from keepline.workers.sqlite.rawtext import RawText, is_raw, lenient, readable
from keepline.workers.sqlite.values import Row, SqlValue, from_json

Bindings = list[SqlValue] | dict[str, SqlValue]

_BATCH_ROWS = 64
_SHORT_SQL = 4096  # reading such text is remembered, since it costs as much as running a small query
# The others do part of their work while they are compiled, or cannot be compiled again once they have run.
_REPEATABLE = {"SELECT", "VALUES", *lexer.ROW_CHANGES}
_WITHOUT_NAMES = {"PRAGMA", "ATTACH", "VACUUM"}


class _Named(dict[str, SqlValue]):
    def __missing__(self, name: str) -> SqlValue:
        raise ToolError("invalid_argument", f'named_params has no value for "{name}"{suggest(name, self)}')


def bindings(params: list[Any] | None, named_params: dict[str, Any] | None) -> Bindings:
    if named_params:
        return _Named({name.lstrip(":@$"): from_json(value) for name, value in named_params.items()})
    return [from_json(value) for value in params] if params else []


def only_statement(sql: str, argument: str = "sql") -> tuple[str, str]:
    found = list(islice(lexer.split(sql), 2))
    if len(found) != 1:
        count = "more than one statement; a script goes to sqlite_execute" if found else "no statement; write one"
        raise ToolError("invalid_argument", f"{argument} holds {count}")
    return found[0]


class Running:
    """A statement that has taken its first step. `rows` gives the rest, and is to be read within `lenient`."""

    def __init__(self, database: Database, verb: str, sql: str, values: Bindings, must_read: bool = False) -> None:
        if verb == "EXPLAIN":
            _prepare_to_explain(database, sql)
        database.sql = self._sql = sql
        database.values = values
        self._database = database
        self._values = values
        self._must_read = must_read and verb not in ("PRAGMA", "EXPLAIN")
        self._can_cache = verb in _REPEATABLE
        self._described: tuple[tuple[str, str], ...] | None = None
        self._is_read = verb in lexer.READS
        self.only_reads = True
        self.rows = database.cursor()
        self.rows.exec_trace = self._admit
        self.rows.execute(sql, values, can_cache=self._can_cache)

    def _admit(self, cursor: apsw.Cursor, sql: str, _: object) -> bool:
        if len(sql) != len(self._sql):  # SQLite cut the text where the lexer did not
            raise ToolError("sql_error", "cannot tell where this statement ends; name parameters plainly, as :name")
        self.only_reads = cursor.is_readonly
        if self._must_read and not self.only_reads:
            raise _not_a_read()
        if not self._can_cache:
            self._described = cursor.get_description()
        return True

    def columns(self) -> list[str]:
        """Ask before reading the rows."""
        described = self._described
        if described is None:
            try:
                described = self.rows.get_description()
            except apsw.ExecutionCompleteError:
                if not self._is_read and "RETURNING" not in self._sql.upper():
                    return []
                # No rows. Before its first step, a cached statement still has the columns of an older schema.
                described = _compile(self._database, self._sql, self._values, can_cache=True)
        names = [name for name, _ in described]
        return names if "".join(names).isascii() else [readable(name) for name in names]


def _compile(database: Database, sql: str, values: Bindings, can_cache: bool) -> tuple[tuple[str, str], ...]:
    """The statement's columns, without running it."""
    described: list[tuple[str, str]] = []

    def look(cursor: apsw.Cursor, *_: object) -> bool:
        described.extend(cursor.get_description())
        return False

    cursor = database.connection.cursor()
    cursor.exec_trace = look
    with contextlib.suppress(apsw.ExecTraceAbort):
        cursor.execute(sql, values, can_cache=can_cache)
    return tuple(described)


def _refresh_schema(database: Database) -> None:
    """Compiling alone does not notice that another connection has changed the schema."""
    database.connection.execute("SELECT 1 FROM sqlite_master WHERE 0")


def _prepare_to_explain(database: Database, sql: str) -> None:
    if any(token[0].upper() == "PRAGMA" for token in islice(lexer.tokens(sql), 4)):
        raise ToolError("invalid_argument", "EXPLAIN would carry a PRAGMA out; run the PRAGMA by itself")
    _refresh_schema(database)


def check_quoted_names(database: Database, verb: str, sql: str, values: Bindings) -> None:
    """Refuses a double-quoted word that names nothing, which SQLite would take for a string.

    SQLite's own switch for this would also break the old views and triggers that the statement touches.
    """
    if '"' not in sql or verb in _WITHOUT_NAMES:
        return
    if verb == "EXPLAIN":
        _prepare_to_explain(database, sql)
    database.sql = sql
    _refresh_schema(database)
    strict = _with_backticks_again(sql) if len(sql) < _SHORT_SQL else lexer.with_backticks(sql)
    try:
        _compile(database, _view_body(strict) if verb == "CREATE" else strict, values, can_cache=False)
    except apsw.SQLError as error:
        if str(error).startswith("no such column"):
            raise
        # Any other error comes again from the statement itself, in the caller's own spelling.


def _view_body(sql: str) -> str:
    """SQLite looks at a view's SELECT only when the view is used."""
    if "VIEW" not in (token[0].upper() for token in islice(lexer.tokens(sql), 3)):
        return sql
    return next((sql[token.end() :] for token in lexer.tokens(sql) if token[0].upper() == "AS"), sql)


def _not_a_read() -> ToolError:
    return ToolError("read_only", "this statement could change something, and this tool only reads; use sqlite_execute")


_only_statement_again = functools.lru_cache(maxsize=128)(only_statement)
_with_backticks_again = functools.lru_cache(maxsize=128)(lexer.with_backticks)


def start_reading(database: Database, sql: str, values: Bindings) -> Running:
    verb, sql = _only_statement_again(sql) if len(sql) < _SHORT_SQL else only_statement(sql)
    if verb == "PRAGMA":
        if not (pragma := parse_pragma(sql)).only_reads:
            raise _not_a_read()
        sql = pragma.sql
    elif verb not in lexer.READS:  # SQLite calls BEGIN and ATTACH read-only, but they would outlive the call
        raise _not_a_read()
    check_quoted_names(database, verb, sql, values)
    try:
        return Running(database, verb, sql, values, must_read=True)
    except apsw.ReadOnlyError as error:
        if getattr(error, "extendedresult", None) == apsw.SQLITE_READONLY:
            raise _not_a_read() from None
        raise


def select(
    database: Database, sql: str, params: list[Any] | None = None, named_params: dict[str, Any] | None = None
) -> tuple[list[str], Iterator[Row]]:
    """The columns and rows of one read-only statement. TEXT that is not UTF-8 comes as `RawText`.

    Read the rows before the next `select`, and before the database is given back.
    """
    with lenient:
        running = start_reading(database, sql, bindings(params, named_params))
        return running.columns(), _marking_raw_text(running.rows)


def _marking_raw_text(cursor: apsw.Cursor) -> Iterator[Row]:
    while True:
        escapes = lenient.escapes
        with lenient:
            batch = list(islice(cursor, _BATCH_ROWS))
        if not batch:
            return
        if lenient.escapes != escapes:
            batch = [tuple(RawText(v) if isinstance(v, str) and is_raw(v) else v for v in row) for row in batch]
        yield from batch
