"""The records of one database's writes, in an SQLite file of their own in the state folder.

A record is on the disk before its write is committed, and is marked afterwards. Only the holder of the database's
write lock adds one, and first settles those that are unmarked, so only the last transaction's are in doubt.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import apsw
import msgspec

from keepline.protocol.paths import is_within
from keepline.protocol.writes import PastWrite, UndoBounds, UndoLimits
from keepline.workers.sqlite.rawtext import RawText
from keepline.workers.sqlite.writes.catalog import ask
from keepline.workers.sqlite.writes.record import Chunk, NotUndoable, Record

VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS writes(
    number INTEGER PRIMARY KEY,
    undo_id TEXT NOT NULL,  -- starts with the number of its first transaction; a script may have several
    is_committed INTEGER NOT NULL,
    time REAL NOT NULL,
    owner TEXT NOT NULL,
    inode TEXT NOT NULL,
    undoes TEXT,
    summary BLOB NOT NULL,
    record BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS chunks(place INTEGER PRIMARY KEY, data BLOB NOT NULL);  -- a write's start at number << 32
PRAGMA user_version = {VERSION};
"""
_CHUNKS_OF = "place BETWEEN ?1 << 32 AND (?1 + 1 << 32) - 1"
_SEEN = "is_committed AND time >= :oldest AND (:sees_all OR owner = :owner)"
_WAIT_MS = 10_000
_REMOVED_AT_ONCE = 256

_encode = msgspec.msgpack.Encoder().encode


class Entry(NamedTuple):
    number: int
    undo_id: str
    inode: str
    record: Record


class UndoLog:
    def __init__(self, path: str) -> None:
        self.path = path
        self._connection = connection = apsw.Connection(RawText(path))
        try:
            connection.set_busy_timeout(_WAIT_MS)
            connection.execute(
                "PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 0; PRAGMA wal_autocheckpoint = 256"
            ).fetchall()
            if (version := connection.pragma("user_version")) > VERSION:
                raise NotUndoable(f"a later release of Keepline wrote {path}")
            if not version:
                connection.execute("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL").fetchall()
                connection.execute(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT")
        except BaseException:
            self.close()
            raise

    @classmethod
    def of(cls, database_path: str, bounds: UndoBounds) -> "UndoLog":
        path = path_of(database_path, bounds)
        for folder in (os.path.dirname(bounds.folder), bounds.folder, os.path.dirname(path)):
            os.makedirs(folder, 0o700, exist_ok=True)
        return cls(path)

    def close(self) -> None:
        self._connection.close(True)

    def add(
        self, save: Callable[[Callable[[bytes], None]], Record], past: PastWrite, owner: str, inode: int
    ) -> tuple[int, str]:
        """`save` is given a function that takes each chunk. Returns the entry's number, and the undo id."""
        connection = self._connection
        with self.adding():
            number = connection.execute("SELECT coalesce(max(number), 0) + 1 FROM writes").get
            places = iter(range(number << 32, number + 1 << 32))

            def keep(data: bytes) -> None:
                connection.execute("INSERT INTO chunks VALUES (?, ?)", (next(places), data))

            record = _encode(save(keep))
            undo_id = past.undo_id or f"{number}-{os.urandom(4).hex()}"
            values = number, undo_id, time.time(), owner, str(inode), past.undoes, _encode(past), record
            connection.execute("INSERT INTO writes VALUES (?, ?, 0, ?, ?, ?, ?, ?, ?)", values)
        return number, undo_id

    def adding(self) -> contextlib.AbstractContextManager[None]:
        """What is added is on the disk once the outermost of these ends."""
        if self._connection.in_transaction:
            return contextlib.nullcontext()
        self._connection.pragma("synchronous", "FULL")
        return self._transaction()

    def mark_committed(self, entries: list[tuple[int, str]]) -> None:
        self._connection.pragma("synchronous", "NORMAL")  # a mark that is lost is found out again
        with self._transaction():
            self._connection.executemany("UPDATE writes SET is_committed = 1 WHERE number = ? AND undo_id = ?", entries)

    def remove(self, numbers: list[int]) -> None:
        with self._transaction():
            self._connection.executemany(f"DELETE FROM chunks WHERE {_CHUNKS_OF}", zip(numbers))
            self._connection.executemany("DELETE FROM writes WHERE number = ?", zip(numbers))

    def in_doubt(self) -> list[Entry]:
        sql = """SELECT number, undo_id, inode, record FROM writes
                 WHERE number > coalesce((SELECT max(number) FROM writes WHERE is_committed), 0)"""
        return [*map(_entry, self._connection.execute(sql).fetchall())]

    def entries(self, undo_id: str, limits: UndoLimits) -> list[Entry]:
        """The write's transactions, in order, if the caller may see it and none has been removed."""
        first = _first_number(undo_id)
        sql = f"SELECT number, undo_id, inode, record FROM writes WHERE number >= :first AND undo_id = :id AND {_SEEN}"
        found = self._connection.execute(sql, {"first": first, "id": undo_id, **_seen_by(limits)}).fetchall()
        return [*map(_entry, found)] if found and found[0][0] == first else []

    def chunks(self, number: int) -> Iterator[Chunk]:
        for (data,) in self._connection.execute(f"SELECT data FROM chunks WHERE {_CHUNKS_OF}", (number,)):
            yield msgspec.msgpack.decode(data, type=Chunk)

    def newest(self, limits: UndoLimits, inode: int) -> Iterator[PastWrite]:
        """The writes that have not been undone, newest first."""
        undone, listed = set[str](), set[str]()
        sql = f"SELECT undo_id, undoes, summary, {_SEEN} AND inode = :inode FROM writes ORDER BY number DESC"
        oldest = self._connection.execute("SELECT min(number) FROM writes").get
        for undo_id, undoes, summary, is_seen in self._connection.execute(
            sql, {"inode": str(inode), **_seen_by(limits)}
        ):
            if undo_id not in undone and undoes:
                undone.add(undoes)
            if is_seen and undo_id not in undone and undo_id not in listed and _first_number(undo_id) >= oldest:
                listed.add(undo_id)
                yield msgspec.structs.replace(msgspec.msgpack.decode(summary, type=PastWrite), undo_id=undo_id)

    def undone_by(self, undo_id: str) -> str | None:
        """The undo of this write that has not itself been undone."""
        sql = "SELECT undo_id, undoes FROM writes WHERE number > ? AND undoes NOT NULL ORDER BY number DESC"
        undone: dict[str, str] = {}
        for own, undoes in self._connection.execute(sql, (_first_number(undo_id),)):
            if own not in undone:
                undone[undoes] = own
        return undone.get(undo_id)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Keeps a sweep from taking a record away in mid-use."""
        with self._connection:
            yield

    def size(self) -> int:
        return int(self._connection.execute("PRAGMA page_count").get * self._connection.execute("PRAGMA page_size").get)

    def trim(self, oldest_time: float, most_bytes: int) -> None:
        """In short transactions, so that no write waits long."""
        sql = f"SELECT number FROM (SELECT number, time FROM writes LIMIT {_REMOVED_AT_ONCE}) WHERE time < ?"
        while numbers := [number for (number,) in self._connection.execute(sql, (oldest_time,))]:
            self.remove(numbers)
        sql = f"""SELECT number, length(summary) + length(record)
                         + (SELECT total(length(data)) FROM chunks WHERE {_CHUNKS_OF.replace("?1", "number")})
                  FROM writes LIMIT {_REMOVED_AT_ONCE}"""
        while (excess := self.size() - most_bytes) > 0 and (oldest := ask(self._connection, sql)):
            numbers = []
            for number, size in oldest:
                numbers.append(number)
                if (excess := excess - size) <= 0:
                    break
            self.remove(numbers)
        if self._connection.total_changes():  # only now does the file shrink, and do the rows leave its own log
            self._connection.set_busy_timeout(0)
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            self._connection.set_busy_timeout(_WAIT_MS)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._connection.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._connection.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self._connection.execute("ROLLBACK")


def path_of(database_path: str, bounds: UndoBounds) -> str:
    is_a_tokens = bounds.data_folder and is_within(database_path, [bounds.data_folder])
    token = os.path.relpath(os.path.dirname(database_path), bounds.data_folder).split("/")[0] if is_a_tokens else ""
    return os.path.join(bounds.folder, token, f"{hashlib.sha256(os.fsencode(database_path)).hexdigest()[:32]}.db")


def _seen_by(limits: UndoLimits) -> dict[str, str | float]:
    return {"oldest": time.time() - limits.bounds.max_age_s, "sees_all": limits.sees_all, "owner": limits.owner}


def _first_number(undo_id: str) -> int:
    number = undo_id.partition("-")[0]
    return int(number) if number.isascii() and number.isdigit() and len(number) < 10 else 0


def _entry(row: Any) -> Entry:
    number, undo_id, inode, record = row
    return Entry(number, undo_id, inode, msgspec.msgpack.decode(record, type=Record))
