"""Inserts rows one at a time, and skips or updates the row that a key or a unique value already belongs to.

SQLite's own upsert checks NOT NULL and fires BEFORE INSERT triggers before it looks for a conflict, so it cannot update
just some columns. Here the existing row is found first, and then gets a plain UPDATE that leaves its primary key alone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.sqlite import OnConflict
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.lexer import folded, quote, quote_all, words
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.schema import Table, ask, ask_pragma, rowid_name
from keepline.workers.sqlite.values import SqlValue
from keepline.workers.sqlite.virtual_tables import module_with_own_rows

_Key = dict[str, str]  # a folded column name, to its collation
_STORED_SQL = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?"
_ROWID_NAMES = {"rowid", "_rowid_", "oid"}


class _Keys(NamedTuple):
    identity: _Key  # what tells one row from the others: the rowid, or else the primary key
    primary: set[str]  # the columns that an update leaves alone
    plain: list[_Key]  # the primary key first
    has_computed: bool = False  # a unique index that is partial, or on an expression or a generated column


class _Statement(NamedTuple):
    sql: str
    places: list[int]  # in the row, of the values that it takes


class _Plan(NamedTuple):
    """The SQL for rows that give the same columns."""

    insert: str
    lookups: list[_Statement]
    update: _Statement | None = None  # takes the identity after its values
    same_key: _Statement | None = None  # likewise


class RowWriter:
    def __init__(self, database: Database, table: Table, on_conflict: OnConflict) -> None:
        self.inserted = self.updated = 0
        self._kept_keys = 0
        self._database = database
        self._table = table
        self._on_conflict = on_conflict
        self._can_update = on_conflict == "update" and table.kind != "view"
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self._met: list[tuple[SqlValue, ...]] = []
        self._sql: str = "".join(sql for (sql,) in ask(database, _STORED_SQL, table.name))
        self._keys = _keys_of(database, table, self._sql) if self._can_update else _Keys({}, set(), [])

    @property
    def notes(self) -> list[str]:
        kept = f"{self._kept_keys} of the rows matched by a unique value, and kept the primary key that they had"
        return [kept] if self._kept_keys else []

    def write(self, columns: tuple[str, ...], values: Sequence[SqlValue]) -> SqlValue:
        """The rowid of the row that was written, if there is one."""
        plan = self._plans.get(columns) or self._plans.setdefault(columns, self._plan(columns))
        for lookup in plan.lookups:
            if found := self._run(lookup.sql, [values[place] for place in lookup.places]):
                return self._update(plan, values, found[0])
        connection = self._database.connection
        before = connection.total_changes()
        try:
            self._run(plan.insert, values)
        except apsw.ConstraintError as error:
            if self._on_conflict == "update" and not self._can_update and str(error).startswith("UNIQUE"):
                message = f"{error}, and a view has no keys by which to update that row; write to the table behind it"
                raise ToolError("constraint_failed", readable(message)) from None
            raise
        if self._met:
            return self._update(plan, values, self._met.pop())
        # A table's own ON CONFLICT clause or trigger may ignore the row.
        if not (connection.total_changes() > before if self._table.kind == "view" else connection.changes()):
            return None
        self.inserted += 1
        return connection.last_insert_rowid() if self._table.has_rowid else None

    def _update(self, plan: _Plan, values: Sequence[SqlValue], identity: tuple[SqlValue, ...]) -> SqlValue:
        if plan.same_key and None not in (key := [values[place] for place in plan.same_key.places]):
            self._kept_keys += not self._run(plan.same_key.sql, [*key, *identity])
        if plan.update:
            self._run(plan.update.sql, [*(values[place] for place in plan.update.places), *identity])
            if not self._database.connection.changes():
                return None
        self.updated += 1
        return identity[0] if self._table.has_rowid else None

    def _run(self, sql: str, values: Sequence[SqlValue]) -> list[Any]:
        self._database.sql = sql
        return self._database.connection.execute(sql, values).fetchall()

    def _plan(self, columns: tuple[str, ...]) -> _Plan:
        keys, table, names = self._keys, quote(self._table.name), quote_all(columns)
        places = {folded(column): place for place, column in enumerate(columns)}
        source = f"({', '.join(names)}) VALUES ({', '.join('?' * len(names))})" if names else "DEFAULT VALUES"
        insert = f"INSERT INTO {table} AS target {source}"
        if self._on_conflict == "ignore" and names and self._table.kind == "table":
            # Unlike OR IGNORE, this still reports a broken NOT NULL or CHECK.
            return _Plan(RawText(f"{insert} ON CONFLICT DO NOTHING"), [])
        if self._on_conflict == "ignore" or (self._can_update and not names):  # SQLite has no ON CONFLICT for these
            return _Plan(RawText(f"INSERT OR IGNORE INTO {table} {source}"), [])
        if not self._can_update:
            return _Plan(RawText(insert), [])

        identity, this_row = ", ".join(map(quote, keys.identity)), _matching(keys.identity)
        given = [key for key in keys.plain if key.keys() <= places.keys()]
        lookups = [
            _Statement(RawText(f"SELECT {identity} FROM {table} WHERE {_matching(key)}"), [places[c] for c in key])
            for key in given
        ]
        left_out = [key for key in keys.plain if key not in given and not key.keys() <= _ROWID_NAMES]
        if self._table.kind == "table" and (keys.has_computed or left_out):
            insert += self._reporting_conflicts(names[0], identity)

        fixed = [place for name, place in places.items() if name in keys.primary]
        others = [place for name, place in places.items() if name not in keys.primary]
        # A table's own ON CONFLICT REPLACE would have the update delete another row.
        verb = "UPDATE OR ABORT" if "conflict" in map(folded, words(self._sql)) else "UPDATE"
        update = f"{verb} {table} SET {', '.join(f'{names[place]} = ?' for place in others)} WHERE {this_row}"
        same_key = f"SELECT 1 FROM {table} WHERE {''.join(f'{names[place]} = ? AND ' for place in fixed)}{this_row}"
        return _Plan(
            RawText(insert),
            lookups,
            _Statement(RawText(update), others) if others else None,
            _Statement(RawText(same_key), fixed) if fixed else None,
        )

    def _reporting_conflicts(self, column: str, identity: str) -> str:
        """Only SQLite can tell which row a default, an expression or a partial index meets. This has it say so."""
        self._database.reusable = False
        self._database.connection.create_scalar_function("keepline_met", lambda *row: self._met.append(row))
        return f" ON CONFLICT DO UPDATE SET {column} = {column} WHERE keepline_met({identity})"


def _matching(key: _Key) -> str:
    return " AND ".join(f"{quote(name)} = ? COLLATE {quote(collation)}" for name, collation in key.items())


def _keys_of(database: Database, table: Table, sql: str) -> _Keys:
    columns = ask_pragma(database, "table_xinfo", table.name)
    rowids = sorted(_ROWID_NAMES - {folded(column[1]) for column in columns}) if table.has_rowid else []
    primary = [folded(name) for _, name, _, _, _, in_key, _ in columns if in_key]
    if table.kind == "virtual":
        if not (module := module_with_own_rows(sql)):
            raise _no_keys(table, "is a virtual table whose rows cannot be matched safely")
        primary = [folded(columns[0][1])] if module.startswith("rtree") else [] if module == "fts5" else ["docid"]
    primary_key: _Key = dict.fromkeys(primary, "BINARY")
    ordinary = {name for _, name, *_, is_generated in columns if not is_generated}
    unique, has_computed = [], False
    for _, index, is_unique, origin, is_partial in ask_pragma(database, "index_list", table.name):
        parts = [part for part in ask_pragma(database, "index_xinfo", index) if part[5]] if is_unique else []
        key = {folded(name): collation for _, _, name, _, collation, _ in parts if name in ordinary}
        if origin == "pk":
            primary_key = key
        elif is_partial or len(key) < len(parts):
            has_computed |= bool(is_unique)
        else:
            unique.append(key)
    rowid = rowid_name(database, table)
    if not (identity := {rowid: "BINARY"} if rowid else primary_key):
        raise _no_keys(table, "has no primary key, and its columns hide the rowid")
    plain = [primary_key, *({name: "BINARY"} for name in rowids), *unique[::-1]]
    return _Keys(identity, {*primary, *rowids}, [key for key in plain if key], has_computed)


def _no_keys(table: Table, cause: str) -> ToolError:
    return ToolError(
        "invalid_argument", f'"{readable(table.name)}" {cause}; leave on_conflict out, or use sqlite_execute'
    )
