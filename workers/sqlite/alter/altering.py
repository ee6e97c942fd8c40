"""SQLite renames and drops columns itself. For the rest, the table is made anew from its own SQL."""

import os
from collections.abc import Iterable

import apsw

from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.sqlite import AlterTable, AlterTableResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite.alter import checks
from keepline.workers.sqlite.alter.definition import Clause, Definition, Item
from keepline.workers.sqlite.lexer import folded, quote, unquote, words
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.schema import find_table
from keepline.workers.sqlite.tables import literal, parent_of, type_name
from keepline.workers.sqlite.values import from_json
from keepline.workers.sqlite.writes.catalog import Catalog, SchemaObject, ask
from keepline.workers.sqlite.writes.record import NotUndoable
from keepline.workers.sqlite.writes.rows import Rows
from keepline.workers.sqlite.writes.write import Write, writing


def alter_table(call: AlterTable, job: Job) -> AlterTableResult:
    with writing(call, job, foreign_keys=False) as write:
        connection = write.database.connection
        found, catalog = find_table(write.database, call.table), Catalog(connection)
        if found.kind != "table" or not (table := catalog.table(found.name)):
            message = f'"{call.table}" is no ordinary table; drop it and create it anew with sqlite_execute'
            raise ToolError("invalid_argument", message)
        definition = Definition(table.sql)
        _check_names(call, definition)
        unedited = str(definition)
        _edit(write, call, definition)
        checks.check_dependents(connection, catalog, table, call)
        checks.check_values(connection, table, call)
        write.notes += checks.merging(connection, table, call)
        with checks.keeping_references(connection, catalog, table):
            if str(definition) != unedited:
                _rebuild(write, call, catalog, table, RawText(definition))
            _drop_and_rename(write, table.name, call)
        write.notes += checks.left_as_text(connection, table, call)
        [(sql,)] = ask(connection, "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?", table.name)
    return write.report(AlterTableResult(table=readable(table.name), sql=readable(sql)))


def _check_names(call: AlterTable, definition: Definition) -> None:
    known = [readable(unquote(column.name or "")) for column in definition.columns.values()]
    for argument in AlterTable.BY_COLUMN:
        names: Iterable[str] = getattr(call, argument) or ()
        for name in names:
            if folded(name) not in definition.columns:
                hint = suggest(name, known) or f"; use the present names: {', '.join(known[:40])}"
                raise ToolError("no_such_column", f'{argument} names no column of "{call.table}": "{name[:100]}"{hint}')
        if len({*map(folded, names)}) < len([*names]):
            raise ToolError("invalid_argument", f"{argument} names one column twice; keep one")


def _edit(write: Write, call: AlterTable, definition: Definition) -> None:
    def column(name: str) -> Item:
        return definition.columns[folded(name)]

    for name, declared in (call.types or {}).items():
        column(name).set("TYPE", type_name(declared, name))
    for name, is_required in (call.not_null or {}).items():
        column(name).remove("NULL")
        column(name).set("NOT", "NOT NULL" * is_required)
    for name, value in (call.defaults or {}).items():
        column(name).set("DEFAULT", "" if value is None else f"DEFAULT {literal(from_json(value))}")
    # SQLite drops no column that has a key, even one of its own.
    for name, is_unique in (dict.fromkeys(call.drop or (), False) | (call.unique or {})).items():
        definition.remove_constraint("UNIQUE", folded(name))
        column(name).set("UNIQUE", "UNIQUE" * is_unique)
    for name, parent in (dict.fromkeys(call.drop or (), "") | (call.references or {})).items():
        definition.remove_constraint("FOREIGN", folded(name))
        if target := parent and parent_of(write.database, call.table, parent):
            find_table(write.database, unquote(next(iter(words(target)))))  # SQLite would not mind until an insert
        column(name).set("REFERENCES", target and f"REFERENCES {target}")
    for name in call.drop or ():
        definition.remove_constraint("PRIMARY", folded(name))
        column(name).remove("PRIMARY")
    if call.primary_key and checks.changes_key(write.database.connection, call):
        definition.remove_constraint("PRIMARY")
        for item in definition.columns.values():
            item.remove("PRIMARY")
        key = Clause("PRIMARY", f"PRIMARY KEY ({', '.join(map(quote, call.primary_key))})")
        definition.constraints.append(Item(None, [key]))
    definition.columns = {folded(name): column(name) for name in call.order or ()} | definition.columns


def _rebuild(write: Write, call: AlterTable, catalog: Catalog, table: SchemaObject, sql: str) -> None:
    """By way of a copy, since a rename would rewrite what refers to the table."""
    connection, holder = write.database.connection, f"keepline_{os.urandom(8).hex()}"
    old = _rows(connection, catalog, table)
    sequence = "SELECT seq FROM sqlite_sequence WHERE name = ?"
    counter = ask(connection, sequence, table.name) if catalog.has_sequences else []
    with write.filling(table.name) as counts:
        ask(connection, f"CREATE TABLE {holder} ({old.columns})")
        ask(connection, f"INSERT INTO {holder} SELECT {old.columns} FROM {old.name}")
        counts.updated = 0 if call.drop else connection.changes()  # dropping a column counts them
        ask(connection, f"DROP TABLE {old.name}")
        ask(connection, sql)
        new = _rows(connection, Catalog(connection), table)
        targets = sources = [*map(quote, new.layout.columns)]
        if new.layout.hides_key:
            sources = [quote(old.layout.columns[0]), *targets[1:]]
        elif not new.layout.key_places and new.layout.columns[0] != old.layout.columns[0]:
            write.notes += checks.renumbering(connection, catalog, table, holder, old.layout, new.layout)
        try:
            copy = f"INSERT OR ABORT INTO {new.name} ({', '.join(targets)}) SELECT {', '.join(sources)} FROM {holder}"
            ask(connection, copy)
            ask(connection, f"DROP TABLE {holder}")
            for each in catalog.belonging_to(table.name):
                if each is not table:
                    ask(connection, each.sql)
        except (apsw.ConstraintError, apsw.MismatchError) as error:
            message = f"the rows do not fit the new definition ({error}); mend them first. Nothing was changed"
            raise ToolError("constraint_failed", readable(message)) from None
        if counter and "AUTOINCREMENT" in sql.upper():
            ask(connection, "DELETE FROM sqlite_sequence WHERE name = ?", table.name)
            connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (RawText(table.name), *counter[0]))


def _rows(connection: apsw.Connection, catalog: Catalog, table: SchemaObject) -> Rows:
    try:
        return Rows(connection, catalog, table)
    except NotUndoable as reason:
        raise ToolError("invalid_argument", f"{reason}, so it could not be kept; rename one of them first") from None


def _drop_and_rename(write: Write, table: str, call: AlterTable) -> None:
    alter = f"ALTER TABLE main.{quote(table)}"
    for name in call.drop or ():
        try:
            write.run_ddl(RawText(f"{alter} DROP COLUMN {quote(name)}"))
        except apsw.SQLError as error:
            message = f'"{name}" cannot be dropped ({error}); first drop or change what uses it. Nothing was changed'
            raise ToolError("sql_error", readable(message)) from None
    renames = [*(call.rename or {}).items()]
    if {folded(old) for old, _ in renames} & {folded(new) for _, new in renames}:  # as in a swap
        spare = {old: f"keepline_{os.urandom(8).hex()}" for old, _ in renames}
        renames = [*spare.items(), *((spare[old], new) for old, new in renames)]
    for old, new in renames:
        write.run_ddl(RawText(f"{alter} RENAME COLUMN {quote(old)} TO {quote(new)}"))
