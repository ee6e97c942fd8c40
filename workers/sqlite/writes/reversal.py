"""Applies a record backwards, with triggers and foreign keys' actions off: the record holds their rows already."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import apsw

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.lexer import folded, quote
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.virtual_tables import is_text_index
from keepline.workers.sqlite.writes.catalog import Catalog, ask
from keepline.workers.sqlite.writes.conflicts import in_added_column, later_work, rows_of
from keepline.workers.sqlite.writes.record import Change, Chunk, Record, unpack
from keepline.workers.sqlite.writes.rows import Rows
from keepline.workers.sqlite.writes.write import Write

_CONFLICTS_NAMED = 10
_ORDER_OF_MAKING = ("index", "view", "trigger")

_Orphan = tuple[str, str, bytes]  # its table, its parent's, and its key


def refuse_conflicts(conflicts: Iterable[str]) -> None:
    if found := [*map(readable, islice(conflicts, _CONFLICTS_NAMED))]:
        message = (
            f"later work is in the way: {'; '.join(found)}{'; …' * (len(found) == _CONFLICTS_NAMED)}. Nothing was "
            "changed; undo the later writes first (sqlite_undo without an id lists them), or mend the rows with SQL"
        )
        raise ToolError("conflict", message, conflicts=found)


class Reversal:
    def __init__(self, write: Write, record: Record, chunks: Callable[[], Iterator[Chunk]]) -> None:
        self._write, self._record, self._chunks = write, record, chunks
        self._connection = write.database.connection
        self._catalog = Catalog(self._connection)

    def run(self) -> None:
        record, connection = self._record, self._connection
        refuse_conflicts(later_work(connection, self._catalog, record, self._chunks()))
        try:
            for inverse in record.inverses:
                refuse_conflicts(in_added_column(connection, inverse))
                self._write.run_ddl(inverse.sql)
            if not record.inverses:
                self._put_back()
        except (apsw.SQLError, apsw.ConstraintError) as error:
            refuse_conflicts([str(error)])
        for name, (before, _) in record.pragmas.items():
            connection.pragma(name, before)

    def _put_back(self) -> None:
        record = self._record
        sequences = self._sequences()
        made = {folded(each.name) for each in record.after}
        orphans = {orphan for orphan in self._orphans() if orphan[0] not in made}
        orphans |= {(folded(chunk.table), *orphan) for chunk in self._chunks() for orphan in chunk.orphans}

        for each in sorted(record.after, key=lambda each: each.kind in ("table", "view")):
            if each.kind in ("table", "view") or folded(each.table) not in made:
                self._write.run_ddl(RawText(f"DROP {each.kind} main.{quote(each.name)}"))
        for each in record.before:
            if each.kind == "table":
                self._write.run_ddl(each.sql)
        self._catalog = Catalog(self._connection)
        self._restore_rows()
        for kind in _ORDER_OF_MAKING:
            for each in record.before:
                if each.kind == kind:
                    self._write.run_ddl(each.sql)
        for name in (*record.text_indexes, *(each.name for each in record.before if is_text_index(each.sql))):
            ask(self._connection, f"INSERT INTO main.{quote(name)}({quote(name)}) VALUES ('rebuild')")
        self._restore_sequences(sequences)
        refuse_conflicts(
            f"{self._rows(table).describe(unpack(key))} would have no parent in {parent}"
            for table, parent, key in self._orphans()
            if (table, parent, key) not in orphans
        )

    def _restore_rows(self) -> None:
        """Whatever frees a unique value comes before whatever takes one."""
        waiting: list[tuple[Rows, list[Any]]] = []
        for rows, change in self._changes():
            if not change.before:
                self._delete(rows, change)
        for rows, change in self._changes():
            if change.before and change.after and not self._update(rows, row := unpack(change.before)):
                self._delete(rows, change)
                waiting.append((rows, row))
        for rows, row in waiting:
            self._insert(rows, row)
        displaced = []
        for rows, change in self._changes():
            if change.before and not change.after:
                if rows.layout.hides_key and [*rows.at([unpack(change.key)])]:
                    displaced.append((rows, [None, *unpack(change.before)[1:]]))
                else:
                    self._insert(rows, unpack(change.before))
        for rows, row in displaced:
            self._insert(rows, row)
        for chunk in self._chunks():
            if chunk.rows:
                self._connection.executemany(self._rows(chunk.table).insertion, unpack(chunk.rows))

    def _changes(self) -> Iterator[tuple[Rows, Change]]:
        for chunk in self._chunks():
            self._write.database.job.check()
            if chunk.changes:
                rows = self._rows(chunk.table)
                yield from ((rows, change) for change in chunk.changes)

    def _delete(self, rows: Rows, change: Change) -> None:
        self._connection.execute(RawText(f"DELETE FROM {rows.name} WHERE {rows.has_key}"), unpack(change.key))

    def _update(self, rows: Rows, row: list[Any]) -> bool:
        width = len(rows.layout.key)
        settings = ", ".join(f"{quote(name)} = ?" for name in rows.layout.columns[width:])
        sql = RawText(f"UPDATE OR IGNORE {rows.name} SET {settings} WHERE {rows.has_key}")
        if settings:
            self._connection.execute(sql, [*row[width:], *row[:width]])
        return bool(settings and self._connection.changes())

    def _insert(self, rows: Rows, row: list[Any]) -> None:
        try:
            self._connection.execute(rows.insertion, row)
        except apsw.ConstraintError as error:
            refuse_conflicts([f"{rows.describe(row[: len(rows.layout.key)])} cannot come back ({error})"])

    def _sequences(self) -> dict[str, Any]:
        sql = "SELECT name, seq FROM main.sqlite_sequence"
        return dict(ask(self._connection, sql)) if self._catalog.has_sequences else {}

    def _restore_sequences(self, found: dict[str, Any]) -> None:
        """One that has moved on stays, so that no later id is given out twice."""
        wanted = found | {name: old for name, (old, new) in self._record.sequences.items() if found.get(name) == new}
        present = self._sequences()
        for name in {*wanted, *present}:
            if wanted.get(name) != present.get(name):
                ask(self._connection, "DELETE FROM main.sqlite_sequence WHERE name = ?", name)
                if wanted.get(name) is not None and self._catalog.table(name):
                    sql = "INSERT INTO main.sqlite_sequence VALUES (?, ?)"
                    self._connection.execute(sql, (RawText(name), wanted[name]))

    def _orphans(self) -> Iterator[_Orphan]:
        record = self._record
        names = {*record.shapes, *(each.name for each in (*record.before, *record.after) if each.kind == "table")}
        children = (child for name in names for child in self._catalog.children_of(name))
        for table in {*filter(None, map(self._catalog.table, names)), *children}:
            if not table.is_virtual:
                yield from ((folded(table.name), *orphan) for orphan in self._rows(table.name).orphans())

    def _rows(self, table: str) -> Rows:
        return rows_of(self._connection, self._catalog, table)
