"""sqlite_meta: the dot commands of the sqlite3 shell that only look."""

from collections.abc import Callable
from typing import Any

import apsw

from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.sqlite import MetaCommand, MetaCommandResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite.connections import Database, reading
from keepline.workers.sqlite.failures import no_such_table
from keepline.workers.sqlite.lexer import quote, unquote
from keepline.workers.sqlite.rawtext import readable
from keepline.workers.sqlite.schema import ask, find_table, indexes_of, table_names
from keepline.workers.sqlite.statements import start_reading
from keepline.workers.sqlite.values import to_json

_SETTINGS = (
    *("journal_mode", "foreign_keys", "encoding", "page_size", "page_count", "freelist_count", "auto_vacuum"),
    *("user_version", "application_id", "schema_version"),
)


def meta_command(call: MetaCommand, job: Job) -> MetaCommandResult:
    word, argument, *_ = (*call.command.strip().removesuffix(";").split(None, 1), "", "")
    word = "." + word.lower().removeprefix(".")
    if "\0" in argument:
        raise ToolError("invalid_argument", "command holds a NUL character, which no name can have; remove it")
    if word not in _COMMANDS:
        usage = "use .tables, .schema [NAME], .indexes [TABLE] or .pragma [NAME]"
        raise ToolError("invalid_argument", f"command {word[:40]} is unknown; {usage}{suggest(word, _COMMANDS)}")
    with reading(call, job) as database:
        return database.stamp(_COMMANDS[word](database, argument.strip()))


def _tables(database: Database, pattern: str) -> MetaCommandResult:
    names = [readable(name) for name, _ in table_names(database)]
    return MetaCommandResult(tables=[name for name in names if not apsw.strlike(unquote(pattern) or "%", name)])


def _schema(database: Database, name: str) -> MetaCommandResult:
    """A name gives that object, and what belongs to it. Failing that it is a LIKE pattern, as in the shell."""
    rows = ask(database, "SELECT name, tbl_name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid")
    objects = [[readable(text) for text in row] for row in rows]
    if not name:
        found = [sql for own, _, sql in objects if not own.lower().startswith("sqlite_")]
    else:
        spellings = {name.lower(), unquote(name).lower()}
        found = [sql for own, table, sql in objects if spellings & {own.lower(), table.lower()}]
        found = found or [sql for _, table, sql in objects if not apsw.strlike(unquote(name), table)]
        if not found:
            raise no_such_table(database.connection, unquote(name))
    # A stored statement can end in a comment, which would swallow the semicolon.
    return MetaCommandResult(sql="".join(f"{sql};\n" if apsw.complete(f"{sql};") else f"{sql}\n;\n" for sql in found))


def _indexes(database: Database, table: str) -> MetaCommandResult:
    database.connection.execute("BEGIN")
    names = [name for name, _ in table_names(database)]
    if table:
        names = [find_table(database, table if table in names else unquote(table)).name]
    return MetaCommandResult(indexes=[index for name in names for index in indexes_of(database, name)])


def _pragmas(database: Database, text: str) -> MetaCommandResult:
    if not text:
        return MetaCommandResult(pragmas={name: _pragma_value(database, quote(name)) for name in _SETTINGS})
    name = text.replace("(", " ").replace("=", " ").lower().partition(" ")[0]
    known = [known for (known,) in ask(database, "PRAGMA pragma_list")]
    if name not in known:
        raise ToolError("invalid_argument", f'command names no known pragma: "{name[:60]}"{suggest(name, known)}')
    return MetaCommandResult(pragmas={name: _pragma_value(database, text)})


def _pragma_value(database: Database, text: str) -> Any:
    """One value, a list of them, or a list of objects, as the pragma's shape has it."""
    running = start_reading(database, f"PRAGMA {text}", [])
    columns = running.columns()
    rows = [[to_json(value) for value in row] for row in running.rows]
    if len(columns) > 1:
        return [dict(zip(columns, row, strict=True)) for row in rows]
    values = [value for (value,) in rows]
    return values[0] if len(values) == 1 else values


_COMMANDS: dict[str, Callable[[Database, str], MetaCommandResult]] = {
    ".tables": _tables,
    ".schema": _schema,
    ".indexes": _indexes,
    ".indices": _indexes,
    ".pragma": _pragmas,
}
