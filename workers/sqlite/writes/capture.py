"""Notes what one transaction touches: rows through the pre-update hook, and the schema from each DDL statement."""

import contextlib
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import apsw

from keepline.workers.sqlite.lexer import folded, quote, unquote, words
from keepline.workers.sqlite.values import Row
from keepline.workers.sqlite.virtual_tables import is_contentless
from keepline.workers.sqlite.writes.catalog import ask, ask_pragma
from keepline.workers.sqlite.writes.ddl import Ddl
from keepline.workers.sqlite.writes.effects import Counts, Effects, Place
from keepline.workers.sqlite.writes.record import Inverse

_MAY_BE_SHADOW = re.compile(r"(.+)_(content|docsize|rowid|config|data|idx|segments|segdir|stat|node|parent)", re.DOTALL)
_SAMPLED_ROWS = 64  # whatever the room


@dataclass(slots=True)
class Touched:
    """Rows that may differ from how they were. A savepoint's rollback leaves them here, which does no harm."""

    rowids: "array[int]" = field(default_factory=lambda: array("q"))
    rows: list[Row] = field(default_factory=list)  # of a table that has no rowid
    last_rowid: int = 0  # that was inserted
    has_old_rows: bool = False
    has_unknown_rows: bool = False

    def add(self, other: "Touched") -> None:
        self.rowids += other.rowids
        self.rows += other.rows
        self.has_old_rows |= other.has_old_rows
        self.has_unknown_rows |= other.has_unknown_rows


class Capture:
    """`room` is the most bytes that it may hold in keys."""

    def __init__(self, connection: apsw.Connection, room: int) -> None:
        self.effects = Effects()
        self.inverses: list[Inverse | None] = []  # one for each DDL statement
        self.touched: dict[str, Touched] = {}  # in the main database, by folded name, as are the next two
        self.reshaped: set[str] = set()  # whose rows cannot be compared with those that had the name before
        self.former_names: dict[str, set[str]] = {}
        self.obstacle: str | None = None  # to undoing it
        self.is_full = False
        self.latest: dict[Place, tuple[Counts, Touched]] = {}  # since `settle`
        self._connection = connection
        self._room = room
        self._savepoints: list[tuple[str, Effects, int]] = []
        self._owners: dict[Place, tuple[str, str] | None] = {}
        # A DELETE of all rows reports them only if it was compiled under a hook, so run callers' SQL nowhere else.
        connection.preupdate_hook(self._see_row)

    def close(self) -> None:
        self._connection.preupdate_hook(None)

    def _see_row(self, update: apsw.PreUpdate) -> None:
        place = update.database_name, update.table_name
        counts, touched = self.latest.get(place) or self.latest.setdefault(place, (Counts(), Touched()))
        action, rowid = update.opcode, update.rowid
        if action == apsw.SQLITE_INSERT:
            counts.inserted += 1
            touched.last_rowid = rowid
        else:
            touched.has_old_rows = True
            if action == apsw.SQLITE_DELETE:
                counts.deleted += 1
            else:
                counts.updated += 1
        if self._room < 0 and len(touched.rowids) > _SAMPLED_ROWS:
            self.is_full = True
            return
        self._room -= 16
        touched.rowids.append(rowid)
        if action == apsw.SQLITE_UPDATE and update.rowid_new != rowid:
            touched.rowids.append(update.rowid_new)
        if not rowid:
            self._see_values(update, touched)

    def _see_values(self, update: apsw.PreUpdate, touched: Touched) -> None:
        try:
            for row in filter(None, (update.old, update.new)):
                touched.rows.append(row)
                self._room -= sum(8 + len(value) if isinstance(value, str | bytes) else 8 for value in row)
        except apsw.RangeError:  # the table has a VIRTUAL generated column
            touched.has_unknown_rows = True

    @property
    def has_changes(self) -> bool:
        return bool(self.latest or self.effects.counts or self.effects.dropped or self.inverses or self.obstacle)

    def has_just_inserted(self, rowid: int) -> bool:
        return any(counts.inserted and touched.last_rowid == rowid != 0 for counts, touched in self.latest.values())

    def cascades(self) -> list[str]:
        """Straight after a DROP: the other tables that it changed."""
        return [name for _, name in self.latest]

    def settle(self) -> None:
        """Gives the latest rows to the tables that they belong to, which may be gone after the next statement."""
        latest, self.latest = self.latest, {}
        for place, (counts, touched) in latest.items():
            schema, name = place
            if schema == "temp" or folded(name).startswith("sqlite_"):
                continue
            if place not in self._owners:
                self._owners[place] = self._owner(schema, name)
            name, role = self._owners[place] or (name, "rows")
            if role == "rows":
                self.effects.count((schema, name), counts)
            if self._is_main(schema):
                own = self.touched.setdefault(folded(name), Touched())
                if role == "rows":
                    own.add(touched)
                elif role == "config" and folded(name) not in self.reshaped:
                    self.obstacle = f'it changes the settings of "{name}"'

    def _owner(self, schema: str, name: str) -> tuple[str, str] | None:
        """The virtual table that keeps this one, and `rows` if this has one row for each of its own."""
        found = _MAY_BE_SHADOW.fullmatch(name)
        if not found or not any(row[2] == "shadow" for row in ask_pragma(self._connection, "table_list", name, schema)):
            return None
        owner, part = found.groups()
        if part == "docsize" and any(is_contentless(row[2]) for row in self._objects(schema, owner)):
            return owner, "rows"
        return owner, "rows" if part in ("content", "rowid") else part

    def _is_main(self, schema: str) -> bool:
        if schema not in ("main", "temp") and self._connection.db_filename(schema):
            self.obstacle = "it changes an attached file"
        return schema == "main"

    def run_ddl(self, ddl: Ddl, run: Callable[[], object]) -> None:
        self.settle()
        self._owners.clear()
        schema, objects = self._find(ddl)
        if schema == "temp" or (not objects and ddl.action not in ("create", "copy")):
            run()
            return
        is_table = ddl.kind == "table"
        place = schema, objects[0][1] if objects else ddl.name
        rows = self._count_rows(place) if is_table and ddl.action in ("drop", "drop column") else 0
        if self._is_main(schema) and is_table and not (objects and ddl.action in ("create", "copy")):
            self.reshaped |= {folded(ddl.name), ddl.made or folded(ddl.name)}
        run()
        self.inverses.append(self._inverse(ddl, place[1]) if schema == "main" else None)
        if ddl.action == "drop":
            self.latest.pop(place, None)  # with foreign keys on, SQLite deletes a parent's rows first
            self.effects.count(place, Counts(deleted=rows))
            self.effects.dropped += [(kind, (schema, name)) for kind, name, _ in objects]
        elif ddl.action == "drop column":
            self.latest.pop(place, None)
            self.effects.count(place, Counts(updated=rows))
            self.effects.dropped.append(("column", (schema, f"{place[1]}.{ddl.column}")))
        elif ddl.action == "copy" and not objects:
            self.effects.count(place, Counts(inserted=self._count_rows(place)))
        elif ddl.action == "rename":
            self.effects.count((schema, ddl.new_name), self.effects.counts.pop(place, Counts()))
            self.former_names[folded(ddl.new_name)] = {folded(ddl.name), *self.former_names.pop(folded(ddl.name), ())}

    def _find(self, ddl: Ddl) -> tuple[str, list[Any]]:
        """The schema in which SQLite will find the name, and that object followed by those that belong to it."""
        known = self._connection.db_names()
        if ddl.schema is not None:
            schemas = [schema for schema in known if folded(schema) == folded(ddl.schema)]
        else:
            schemas = ["main"] if ddl.action in ("create", "copy") else ["temp", *known]
        for schema in schemas:
            objects = self._objects(schema, ddl.name)
            if own := [row for row in objects if row[0] == ddl.kind and folded(row[1]) == folded(ddl.name)]:
                return schema, own + [row for row in objects if row not in own and ddl.kind in ("table", "view")]
        return schemas[0] if schemas else "temp", []

    def _objects(self, schema: str, name: str) -> list[Any]:
        sql = f"""SELECT type, name, sql FROM {quote(schema)}.sqlite_master
                  WHERE sql NOT NULL AND (name = ?1 COLLATE NOCASE OR tbl_name = ?1 COLLATE NOCASE)"""
        return ask(self._connection, sql, name)

    def _count_rows(self, place: Place) -> int:
        try:
            return int(ask(self._connection, f"SELECT count(*) FROM {'.'.join(map(quote, place))} NOT INDEXED")[0][0])
        except apsw.SQLError:  # a virtual table that cannot be scanned
            return 0

    def _inverse(self, ddl: Ddl, table: str) -> Inverse | None:
        if not ddl.action.startswith(("rename", "add")) or self._connection.pragma("legacy_alter_table"):
            return None
        if ddl.action == "rename":
            return Inverse(f"ALTER TABLE main.{quote(ddl.new_name)} RENAME TO {quote(table)}", ddl.new_name)
        alter = f"ALTER TABLE main.{quote(table)}"
        if ddl.action == "add column":
            return Inverse(f"{alter} DROP COLUMN {quote(ddl.column)}", table, ddl.column)
        return Inverse(f"{alter} RENAME COLUMN {quote(ddl.new_name)} TO {quote(ddl.column)}", table)

    def note_savepoint(self, sql: str) -> None:
        """Call it after a SAVEPOINT, RELEASE or ROLLBACK TO has run."""
        self.settle()
        verb, *_, name = (folded(unquote(word)) for word in words(sql))
        if verb == "savepoint":
            self._savepoints.append((name, self.effects.copy(), len(self.inverses)))
            return
        while self._savepoints[-1][0] != name:
            self._savepoints.pop()
        _, effects, statements = self._savepoints.pop() if verb == "release" else self._savepoints[-1]
        if verb == "rollback":
            self.effects = effects.copy()
            del self.inverses[statements:]
            self._owners.clear()

    @contextlib.contextmanager
    def filling(self, table: str) -> Iterator[Counts]:
        """For a tool that makes this table anew, touches no other, and counts for itself: the hook would slow it."""
        self.settle()
        self.reshaped.add(folded(table))
        self.inverses.append(None)
        self._connection.preupdate_hook(None)
        try:
            yield (counts := Counts())
        finally:
            self._connection.preupdate_hook(self._see_row)
        self.effects.count(("main", table), counts)
