"""sqlite_meta: the dot commands of the sqlite3 shell that only look."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

import apsw

from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.sqlite import MetaCommand, MetaCommandResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite.connections import Database, reading
from keepline.workers.sqlite.failures import no_such_table
from keepline.workers.sqlite.lexer import quote, unquote, words
from keepline.workers.sqlite.pages import encode
from keepline.workers.sqlite.rawtext import readable
from keepline.workers.sqlite.schema import ask, find_table, indexes_of, table_names
from keepline.workers.sqlite.statements import start_reading
from keepline.workers.sqlite.values import to_json

_SETTINGS = (
    *("journal_mode", "foreign_keys", "encoding", "page_size", "page_count", "freelist_count", "auto_vacuum"),
    *("user_version", "application_id", "schema_version"),
)
_ENVELOPE_BYTES = 100
_T = TypeVar("_T")


def meta_command(call: MetaCommand, job: Job) -> MetaCommandResult:
    word, argument, *_ = (*call.command.strip().removesuffix(";").split(None, 1), "", "")
    word = "." + word.lower().removeprefix(".")
    if "\0" in argument:
        raise ToolError("invalid_argument", "command holds a NUL character, which no name can have; remove it")
    if word not in _COMMANDS:
        usage = "use .tables, .schema [NAME], .indexes [TABLE] or .pragma [NAME]"
        raise ToolError("invalid_argument", f"command {word[:40]} is unknown; {usage}{suggest(word, _COMMANDS)}")
    with reading(call, job) as database:
        result = _COMMANDS[word](database, argument.strip(), page := _Pager(call, job))
        result.truncated, result.next_offset = page.next_offset is not None, page.next_offset
        return database.stamp(result)


class _Pager:
    """Cuts a command's one list down to the page that was asked for."""

    def __init__(self, call: MetaCommand, job: Job) -> None:
        self.next_offset: int | None = None
        self._offset = call.offset
        self._room = min(call.max_bytes, job.limits.result_bytes) - _ENVELOPE_BYTES

    def __call__(self, entries: Iterable[_T]) -> list[_T]:
        """An entry is never cut, so the first may be over the limit."""
        page: list[_T] = []
        for entry in islice(entries, self._offset, None):
            self._room -= len(encode(entry)) + 1
            if self._room < 0 and page:
                self.next_offset = self._offset + len(page)
                break
            page.append(entry)
        return page


def _tables(database: Database, pattern: str, page: _Pager) -> MetaCommandResult:
    names = [readable(name) for name, _ in table_names(database)]
    return MetaCommandResult(tables=page(name for name in names if not apsw.strlike(unquote(pattern) or "%", name)))


def _schema(database: Database, name: str, page: _Pager) -> MetaCommandResult:
    """A name gives that object, and what belongs to it. Failing that it is a LIKE pattern, as in the shell."""
    database.connection.execute("BEGIN")
    rows = ask(database, "SELECT name, tbl_name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid")
    objects = [[readable(text) for text in row] for row in rows]
    spellings = {name.lower(), unquote(name).lower()} - {""}
    found = [sql for own, table, sql in objects if spellings & {own.lower(), table.lower()}]
    if not found:
        automatic, pattern = _made_by_sqlite(database, objects), unquote(name) or "%"
        found = [sql for own, table, sql in objects if own not in automatic and not apsw.strlike(pattern, table)]
    if name and not found:
        raise no_such_table(database.connection, unquote(name))
    # A stored statement can end in a comment, which would swallow the semicolon.
    ended = (f"{sql};\n" if apsw.complete(f"{sql};") else f"{sql}\n;\n" for sql in found)
    return MetaCommandResult(sql="".join(page(ended)))


def _made_by_sqlite(database: Database, objects: list[list[str]]) -> set[str]:
    """SQLite's own tables, and those in which a virtual table keeps its data. Creating one of them again fails."""
    shadows = {readable(row[1]) for row in ask(database, "PRAGMA main.table_list") if row[2] == "shadow"}
    # SQLite tells a shadow by its name alone. One that a virtual table names, as in content=..., is the user's.
    virtual = (sql for _, _, sql in objects if sql.startswith("CREATE VIRTUAL"))
    named = {unquote(word).lower() for sql in virtual for word in words(sql)}
    own = {name for name, _, _ in objects if name.lower().startswith("sqlite_")}
    return own | {name for name in shadows if name.lower() not in named}


def _indexes(database: Database, table: str, page: _Pager) -> MetaCommandResult:
    database.connection.execute("BEGIN")
    names = [name for name, _ in table_names(database)]
    if table:
        names = [find_table(database, table if table in names else unquote(table)).name]
    return MetaCommandResult(indexes=page(index for name in names for index in indexes_of(database, name)))


def _pragmas(database: Database, text: str, page: _Pager) -> MetaCommandResult:
    if not text:
        return MetaCommandResult(pragmas={name: _pragma_value(database, quote(name), list) for name in _SETTINGS})
    name = text.replace("(", " ").replace("=", " ").lower().partition(" ")[0]
    known = [known for (known,) in ask(database, "PRAGMA pragma_list")]
    if name not in known:
        raise ToolError("invalid_argument", f'command names no known pragma: "{name[:60]}"{suggest(name, known)}')
    return MetaCommandResult(pragmas={name: _pragma_value(database, text, page)})


def _pragma_value(database: Database, text: str, page: Callable[[Iterable[Any]], list[Any]]) -> Any:
    """One value, a list of them, or a list of objects, as the pragma's shape has it."""
    running = start_reading(database, f"PRAGMA {text}", [])
    columns = running.columns()
    if len(columns) > 1:
        return page(dict(zip(columns, map(to_json, row), strict=True)) for row in running.rows)
    values = [to_json(value) for (value,) in running.rows]
    return values[0] if len(values) == 1 else page(values)


_COMMANDS: dict[str, Callable[[Database, str, _Pager], MetaCommandResult]] = {
    ".tables": _tables,
    ".schema": _schema,
    ".indexes": _indexes,
    ".indices": _indexes,
    ".pragma": _pragmas,
}
