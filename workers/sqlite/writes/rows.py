"""A table's rows, read by their keys in the form in which they can be put back."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import apsw

from keepline.workers.sqlite.lexer import folded, quote
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.values import Row
from keepline.workers.sqlite.virtual_tables import module_with_own_rows
from keepline.workers.sqlite.writes.catalog import Catalog, SchemaObject, ask_pragma
from keepline.workers.sqlite.writes.record import NotUndoable, pack, pack_all

_BATCH_BYTES = 1 << 18


class Layout(NamedTuple):
    columns: list[str]  # the key's first, and none that is generated
    key: list[str]  # SQL for each of its columns, with the collation by which it is unique
    hides_key: bool = False  # it is a rowid that no column shows
    key_places: Sequence[int] = ()  # without a rowid: where the key lies among all the table's columns


class ForeignKey(NamedTuple):
    parent: str
    match: str | None  # SQL over `child` and `parent`, or None if the parent table is not there
    is_set: str  # SQL over `child`
    on_delete: str


class Rows:
    def __init__(self, connection: apsw.Connection, catalog: Catalog, table: SchemaObject) -> None:
        self.connection = connection
        self.table = table
        self._catalog = catalog
        if table.name not in catalog.layouts:
            catalog.layouts[table.name] = _layout(connection, table), self._foreign_keys()
        self.layout: Layout
        self.foreign_keys: list[ForeignKey]
        self.layout, self.foreign_keys = catalog.layouts[table.name]
        self.name = f"main.{quote(table.name)}"
        self.columns = ", ".join(map(quote, self.layout.columns))
        self.has_key = " AND ".join(f"{part} = ?" for part in self.layout.key)

    @functools.cached_property
    def insertion(self) -> str:
        """OR ABORT, since a table's own ON CONFLICT REPLACE would destroy a later row."""
        marks = ", ".join("?" * len(self.layout.columns))
        return RawText(f"INSERT OR ABORT INTO {self.name} ({self.columns}) VALUES ({marks})")

    def key_of(self, row: Row) -> Row:
        return row[: len(self.layout.key)]

    def at(self, keys: Iterable[Row]) -> Iterator[Row]:
        return self.connection.executemany(
            RawText(f"SELECT {self.columns} FROM {self.name} WHERE {self.has_key}"), keys
        )

    def first(self, count: int) -> list[Row]:
        return self.connection.execute(RawText(f"SELECT {self.columns} FROM {self.name} LIMIT {count}")).fetchall()

    def batches(self, with_hidden_key: bool = True) -> Iterator[bytes]:
        """Every row, packed. Equal rows give equal batches."""
        columns = self.layout.columns[self.layout.hides_key and not with_hidden_key :]
        sql = f"SELECT {', '.join(map(quote, columns))} FROM {self.name} ORDER BY {', '.join(self.layout.key)}"
        rows, count = self.connection.execute(RawText(sql)), 1
        while batch := list(islice(rows, count)):
            yield (packed := pack_all(batch))
            count = max(1, min(4 * count, count * _BATCH_BYTES // len(packed)))

    def digest(self) -> bytes:
        """A VACUUM may renumber hidden rowids, so they are left out."""
        digest = hashlib.sha256()
        for batch in self.batches(with_hidden_key=False):
            digest.update(batch)
        return digest.digest()

    def orphans(self, keys: Sequence[Row] | None = None) -> Iterator[tuple[str, bytes]]:
        """The parent table and the packed key of each row that lacks its parent, among these rows or all."""
        own_key = ", ".join(map(quote, self.layout.columns[: len(self.layout.key)]))
        for key in self.foreign_keys:
            sql = f"SELECT {own_key} FROM {self.name} AS child WHERE {key.is_set}"
            if key.match:
                sql += f" AND NOT EXISTS (SELECT 1 FROM main.{quote(key.parent)} AS parent WHERE {key.match})"
            if keys is not None:
                sql += f" AND {self.has_key}"
            for row in self.connection.executemany(RawText(sql), [()] if keys is None else keys):
                yield folded(key.parent), pack(row)

    def describe(self, key: Sequence[object]) -> str:
        parts = (f"{name} = {value!r:.60}" for name, value in zip(self.layout.columns, key, strict=False))
        return readable(f"{self.table.name} ({', '.join(parts)})")

    def _foreign_keys(self) -> list[ForeignKey]:
        keys = []
        for _, group in groupby(ask_pragma(self.connection, "foreign_key_list", self.table.name), lambda row: row[0]):
            _, _, (parent, *_), columns, targets, _, (on_delete, *_), _ = zip(*group, strict=True)
            theirs = ask_pragma(self.connection, "table_xinfo", parent) if self._catalog.table(parent) else []
            if targets[0] is None:
                targets = tuple(name for _, name in sorted((row[5], row[1]) for row in theirs if row[5]))
            fits = len(targets) == len(columns) and {*map(folded, targets)} <= {folded(row[1]) for row in theirs}
            # With the plus, the parent's affinity and collation decide, as they do for SQLite.
            match = (f"parent.{quote(to)} = +child.{quote(own)}" for own, to in zip(columns, targets, strict=True))
            is_set = " AND ".join(f"child.{quote(own)} NOT NULL" for own in columns)
            keys.append(ForeignKey(parent, " AND ".join(match) if fits else None, is_set, on_delete))
        return keys


def _layout(connection: apsw.Connection, table: SchemaObject) -> Layout:
    module = module_with_own_rows(table.sql) or ""
    if table.is_virtual and not module:
        raise NotUndoable(f'the rows of the virtual table "{table.name}" cannot be read back')
    described = ask_pragma(connection, "table_xinfo", table.name)
    stored = [name for _, name, *_, hidden in described if not hidden]
    primary = [name for _, name, _, _, _, in_key, _ in described if in_key]
    index = next((row[1] for row in ask_pragma(connection, "index_list", table.name) if row[3] == "pk"), None)
    parts = ask_pragma(connection, "index_xinfo", index) if index else []
    if parts and parts[-1][1] != -1:  # the index does not end in a rowid, so it is the table
        places, names, collations = zip(*((row[1], row[2], row[4]) for row in parts if row[5]), strict=True)
        key = [f"{quote(name)} COLLATE {quote(collation)}" for name, collation in zip(names, collations, strict=True)]
        return Layout([*names, *(name for name in stored if name not in names)], key, key_places=places)
    if module.startswith("rtree") or (primary and not index):
        rowid = stored[0] if module else primary[0]
        return Layout([rowid, *(name for name in stored if name != rowid)], [quote(rowid)])
    taken = {folded(row[1]) for row in described}
    for rowid in ("rowid", "_rowid_", "oid"):
        if rowid not in taken:
            return Layout([rowid, *stored], [rowid], hides_key=not module)
    raise NotUndoable(f'the columns of "{table.name}" hide its rowid')
