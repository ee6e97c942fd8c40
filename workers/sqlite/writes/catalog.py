"""A database's schema at one moment."""

import functools
import hashlib
from collections.abc import Collection, Iterator
from itertools import pairwise, starmap
from typing import Any

import apsw
from msgspec import Struct

from keepline.workers.sqlite.lexer import folded, quote, unquote, words
from keepline.workers.sqlite.rawtext import RawText
from keepline.workers.sqlite.virtual_tables import holds_rows, is_text_index

_OBJECTS = r"""SELECT type, name, tbl_name, sql FROM main.sqlite_master
               WHERE sql NOT NULL AND (name NOT LIKE 'sqlite\_%' ESCAPE '\' OR name = 'sqlite_sequence')"""

Name = tuple[bool, str]  # whether it is a trigger's, since those have names of their own, and the name folded


class SchemaObject(Struct, frozen=True, array_like=True):
    kind: str
    name: str
    table: str
    sql: str

    @property
    def key(self) -> Name:
        return self.kind == "trigger", folded(self.name)

    @property
    def is_virtual(self) -> bool:
        return self.sql.startswith("CREATE VIRTUAL")

    @property
    def holds_rows(self) -> bool:
        return self.kind == "table" and holds_rows(self.sql)

    @property
    def spelling(self) -> list[str]:
        """Its words without their quotes, which a rename adds."""
        return [word if word[0] == "'" else folded(unquote(word)) for word in words(self.sql)]

    @property
    def parents(self) -> set[str]:
        """The folded names of the tables that a table's foreign keys refer to."""
        if self.kind != "table" or "references" not in (sql := folded(self.sql)):
            return set()
        return {unquote(name) for word, name in pairwise(words(sql)) if word == "references"}

    @property
    def needs(self) -> set[str]:
        """The folded names of its table and its parents. In any other SQL, every word may be such a name."""
        if self.kind in ("view", "trigger") or self.is_virtual:
            return {folded(unquote(word)) for word in words(self.sql)}
        return {folded(self.table), *self.parents}


class Catalog:
    """Without the tables that SQLite keeps for itself and for virtual tables."""

    def __init__(self, connection: apsw.Connection) -> None:
        self.version = schema_version(connection)
        self.objects = {each.key: each for each in starmap(SchemaObject, ask(connection, _OBJECTS))}
        self.has_sequences = self.objects.pop((False, "sqlite_sequence"), None) is not None
        has_virtual_tables = any(each.is_virtual for each in self.objects.values())
        tables = ask(connection, "PRAGMA main.table_list") if has_virtual_tables else []
        self.shadows = [self.objects.pop((False, folded(name))) for _, name, kind, *_ in tables if kind == "shadow"]
        self.layouts: dict[str, Any] = {}  # for `rows`, by folded name
        self._shapes: dict[str, bytes] = {}

    def table(self, name: str) -> SchemaObject | None:
        found = self.objects.get((False, folded(name)))
        return found if found and found.kind == "table" else None

    def shape(self, table: str) -> bytes:
        """A fingerprint of a table or a view, with its triggers and the full-text indexes over it."""
        if (name := folded(table)) not in self._shapes:
            own = (*self.belonging_to(name), *self.text_indexes_of(name))
            parts = sorted(each.spelling for each in own if each.kind != "index")
            self._shapes[name] = hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()
        return self._shapes[name]

    def belonging_to(self, table: str) -> list[SchemaObject]:
        """The table or view itself, its indexes and its triggers."""
        return self._by_table.get(folded(table), [])

    def children_of(self, table: str) -> list[SchemaObject]:
        """The tables with a foreign key to this one."""
        return self._by_parent.get(folded(table), [])

    def text_indexes_of(self, table: str) -> list[SchemaObject]:
        """The full-text indexes that read its rows, also by way of a view."""
        return self._by_content.get(folded(table), [])

    def depending_on(self, tables: Collection[str]) -> Iterator[SchemaObject]:
        """`tables` are folded."""
        for table in tables:
            yield from self.belonging_to(table)
            yield from self.children_of(table)
            yield from self.text_indexes_of(table)
        for each in self.objects.values() if tables else ():
            if each.kind in ("view", "trigger") and not each.needs.isdisjoint(tables):
                yield each

    @functools.cached_property
    def _by_table(self) -> dict[str, list[SchemaObject]]:
        found: dict[str, list[SchemaObject]] = {}
        for each in self.objects.values():
            found.setdefault(folded(each.table), []).append(each)
        return found

    @functools.cached_property
    def _by_parent(self) -> dict[str, list[SchemaObject]]:
        found: dict[str, list[SchemaObject]] = {}
        for each in self.objects.values():
            for parent in each.parents:
                found.setdefault(parent, []).append(each)
        return found

    @functools.cached_property
    def _by_content(self) -> dict[str, list[SchemaObject]]:
        found: dict[str, list[SchemaObject]] = {}
        for index in (each for each in self.objects.values() if is_text_index(each.sql)):
            names = [*index.needs - {folded(index.name)}]
            for name in names:  # it grows
                found.setdefault(name, []).append(index)
                if (view := self.objects.get((False, name))) and view.kind == "view":
                    names += view.needs - {*names}
        return found


def schema_version(connection: apsw.Connection) -> int:
    return int(connection.execute("PRAGMA main.schema_version").get)


def ask(connection: apsw.Connection, sql: str, *values: str) -> list[Any]:
    """The SQL and the values may hold names that are no UTF-8."""
    return connection.execute(RawText(sql), [RawText(value) for value in values]).fetchall()


def ask_pragma(connection: apsw.Connection, pragma: str, name: str, schema: str = "main") -> list[Any]:
    sql = RawText(f"PRAGMA {quote(schema)}.{pragma}({quote(name)})")
    return connection.execute(sql, can_cache=False).fetchall()
