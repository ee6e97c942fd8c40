"""What the undo log keeps of one transaction. It is stored, so a change here needs a new `undo_log.VERSION`."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from keepline.workers.sqlite.rawtext import RawText, is_raw
from keepline.workers.sqlite.values import Row
from keepline.workers.sqlite.writes.catalog import Name, SchemaObject

_RAW_TEXT = 1  # a MessagePack extension


class NotUndoable(Exception):
    """Its text is the reason."""


class Change(Struct, array_like=True, gc=False):
    """One row. Its parts are packed."""

    key: bytes
    before: bytes | None
    after: bytes | None  # only its fingerprint


class Chunk(Struct, array_like=True):
    """Some of what one table held. A record has any number of them."""

    table: str
    changes: list[Change] = []
    rows: bytes = b""  # of a table that is kept whole, packed
    orphans: list[tuple[str, bytes]] = []  # a parent table, and the key of a row that had no parent there even then


class Inverse(Struct, array_like=True):
    """An ALTER TABLE that takes back another, at no cost in rows."""

    sql: str
    table: str
    added_column: str = ""  # which later work may have filled


class Record(Struct, omit_defaults=True):
    # The schema objects that differ, with all that belongs to a table that is kept whole.
    before: list[SchemaObject] = []
    after: list[SchemaObject] = []
    dependents: list[Name] = []  # the objects that named any of `after` even then
    inverses: list[Inverse] = []  # if there are any, they are all that there is to do
    shapes: dict[str, bytes] = {}  # of the tables that stay in place, and whose rows change or which `before` needs
    digests: dict[str, bytes] = {}  # of all the rows of each table in `after`
    text_indexes: list[str] = []  # over another table's text, and so to be rebuilt
    sequences: dict[str, tuple[Any, Any]] = {}  # of AUTOINCREMENT, before and after
    pragmas: dict[str, tuple[int, int]] = {}


_encode = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(ext_hook=lambda _, data: RawText.of(bytes(data))).decode


def pack(row: Row) -> bytes:
    try:
        return _encode(row)
    except UnicodeEncodeError:
        return _encode([_tagged(value) for value in row])


def pack_all(rows: list[Row]) -> bytes:
    try:
        return _encode(rows)
    except UnicodeEncodeError:
        return _encode([[_tagged(value) for value in row] for row in rows])


def fingerprint(packed: bytes) -> bytes:
    return hashlib.blake2b(packed, digest_size=8).digest()


def _tagged(value: object) -> object:
    return msgspec.msgpack.Ext(_RAW_TEXT, RawText(value).data) if isinstance(value, str) and is_raw(value) else value
