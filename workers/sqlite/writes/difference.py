"""How an open transaction has changed the database: the touched parts as they are, against how they were.

How they were is read through a second connection, which does not see the transaction. So nothing has to be saved
ahead of a statement, and it makes no difference by which steps a script arrived.
"""

import contextlib
import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import apsw

from keepline.protocol.writes import Effect
from keepline.workers.sqlite.functions import add_functions
from keepline.workers.sqlite.lexer import folded, quote
from keepline.workers.sqlite.pages import shortened
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.values import Row
from keepline.workers.sqlite.virtual_tables import is_text_index, module_of
from keepline.workers.sqlite.writes.capture import Capture
from keepline.workers.sqlite.writes.catalog import Catalog, SchemaObject, ask, schema_version
from keepline.workers.sqlite.writes.effects import Place
from keepline.workers.sqlite.writes.record import Change, Chunk, NotUndoable, Record, fingerprint, pack
from keepline.workers.sqlite.writes.rows import Rows

_KEYS_A_CHUNK = 2048
_SAMPLE_ROWS, _SAMPLE_COLUMNS, _SAMPLE_CELL_BYTES = 3, 20, 100
_SETTINGS = "SELECT k FROM main.{} WHERE k != 'version'"
_T = TypeVar("_T")


class Start(NamedTuple):
    """What is cheap to read as a transaction begins."""

    catalog: Catalog
    sequences: dict[str, Any]
    pragmas: dict[str, int]


def read_start(connection: apsw.Connection, known: Catalog | None) -> Start:
    catalog = known if known and known.version == schema_version(connection) else Catalog(connection)
    pragmas = {name: connection.execute(f"PRAGMA main.{name}").get for name in ("user_version", "application_id")}
    return after_row_changes(connection, Start(catalog, {}, pragmas))


def after_row_changes(connection: apsw.Connection, start: Start) -> Start:
    """They move nothing but the sequences."""
    if not start.catalog.has_sequences:
        return start
    return start._replace(sequences=dict(ask(connection, "SELECT name, seq FROM main.sqlite_sequence")))


def too_large(most_bytes: int) -> NotUndoable:
    return NotUndoable(
        f"what it replaces is over {most_bytes} bytes (undo.write_bytes, or a token's share of the disk)"
    )


class Difference:
    def __init__(
        self,
        connection: apsw.Connection,
        capture: Capture,
        start: Start,
        end: Start,
        snapshot: Callable[[], apsw.Connection],
    ) -> None:
        self._connection, self._capture, self._snapshot = connection, capture, snapshot
        self._start, self._end = start, end
        self._old, self._new = start.catalog, end.catalog

    @property
    def is_empty(self) -> bool:
        is_same_schema = self._old is self._new or self._old.objects == self._new.objects
        indexes = (table for table in map(self._new.table, self._capture.touched) if table and is_text_index(table.sql))
        return is_same_schema and not (self._capture.has_changes or any(indexes)) and self._start[1:] == self._end[1:]

    def remade(self, kind: str, place: Place) -> bool:
        """Whether something that was dropped is there again as it was. A table's rows are not."""
        old, new = (side.objects.get((kind == "trigger", folded(place[1]))) for side in (self._old, self._new))
        is_same = old and new and old.spelling == new.spelling
        return bool(is_same and place[0] == "main" and kind not in ("table", "column"))

    def add_samples(self, table: str, effect: Effect) -> None:
        with contextlib.suppress(NotUndoable, apsw.SQLError, apsw.BusyError, MemoryError):
            old, new = self._old.table(table), self._new.table(table)
            is_whole = folded(table) in self._whole
            keys = [] if is_whole or not new else [*islice(self._keys(self._now(new)), _SAMPLE_ROWS)]
            if new:
                now = self._now(new)
                effect.after = _shown(now, now.first(_SAMPLE_ROWS) if is_whole else now.at(keys))
            if old and (effect.updated or effect.deleted):
                then = self._then(old)
                effect.before = _shown(then, then.first(_SAMPLE_ROWS) if is_whole else then.at(keys))

    def digest_of_replaced(self, check: Callable[[], None]) -> str:
        """Of what it updates, deletes and drops, as that was. New values stay out, since they may hold the time."""
        effects = self._capture.effects
        counts = [(place, each.updated, each.deleted) for place, each in effects.counts.items()]
        digest = hashlib.sha256(ascii((sorted(each for each in counts if any(each[1:])), effects.dropped)).encode())
        overwritten = {name for name, touched in self._capture.touched.items() if touched.has_old_rows}
        for name in sorted(overwritten | self._whole):
            with contextlib.suppress(NotUndoable, apsw.SQLError):
                if not (old := self._old.table(name)) or not old.holds_rows:
                    continue
                then = self._then(old)
                by_key = (pack(row) for keys in _in_batches(self._keys(then)) for row in then.at(keys))
                for packed in then.batches() if name in self._whole else by_key:
                    check()
                    digest.update(packed)
        return digest.hexdigest()

    def save(self, keep: Callable[[Chunk], None], most_bytes: int) -> Record:
        """Hands the rows to `keep`, and returns the rest. Raises `NotUndoable`."""
        capture = self._capture
        if capture.obstacle:
            raise NotUndoable(capture.obstacle)
        record = Record(
            sequences=_differing(self._start.sequences, self._end.sequences),
            pragmas=_differing(self._start.pragmas, self._end.pragmas),
        )
        if capture.inverses and all(capture.inverses) and not capture.touched and self._has_the_same_counters():
            record.inverses = [*filter(None, reversed(capture.inverses))]
            altered = (self._new.table(inverse.table) for inverse in record.inverses)
            record.shapes = {table.name: self._new.shape(table.name) for table in altered if table}
            record.sequences = {}
            return record
        if self._whole or self._old is not self._new:
            self._save_schema(record)
            for chunk in self._whole_tables(record):
                keep(chunk)
        for name in capture.touched:
            if name in self._whole or not (table := self._new.table(name)):
                continue
            if is_text_index(table.sql):
                record.text_indexes.append(table.name)
                continue
            if capture.is_full:
                raise too_large(most_bytes)
            record.shapes[table.name] = self._new.shape(name)
            for chunk in self._changed_rows(table, most_bytes):
                keep(chunk)
        return record

    def _has_the_same_counters(self) -> bool:
        return Counter(self._start.sequences.values()) == Counter(self._end.sequences.values())

    @functools.cached_property
    def _whole(self) -> set[str]:
        """The tables whose rows cannot be compared one by one."""
        whole = set(self._capture.reshaped)
        if self._old is not self._new:
            changed = _differing(self._old.objects, self._new.objects).values()
            whole |= {folded(each.name) for pair in changed for each in pair if each and each.kind == "table"}
        for name, touched in self._capture.touched.items():
            if touched.has_unknown_rows and (table := self._new.table(name)) and self._now(table).layout.key_places:
                whole.add(name)
        return whole

    def _save_schema(self, record: Record) -> None:
        changed = _differing(self._old.objects, self._new.objects)
        # Dropping a table or a view drops its indexes and triggers.
        owners = self._whole | {name for (is_trigger, name) in changed if not is_trigger}
        record.before, record.after = (
            [each for key, each in side.objects.items() if key in changed or folded(each.table) in owners]
            for side in (self._old, self._new)
        )
        made = {folded(each.name) for each in record.after if each.kind in ("table", "view")}
        record.dependents = sorted({each.key for each in self._new.depending_on(made)})
        needed = {name for each in record.before for name in each.needs} - owners
        staying = filter(None, (self._new.objects.get((False, name)) for name in sorted(needed)))
        record.shapes = {each.name: self._new.shape(each.name) for each in staying if each.kind != "index"}
        _check_can_be_made(record.before, self._old)

    def _whole_tables(self, record: Record) -> Iterator[Chunk]:
        related = {child.key: child for name in self._whole for child in self._old.children_of(name)}
        for table in (each for each in record.before if each.holds_rows):
            related[table.key] = table
            if module_of(table.sql) == "fts5" and ask(
                self._snapshot(), _SETTINGS.format(quote(f"{table.name}_config"))
            ):
                raise NotUndoable(f'the settings of "{table.name}" would be lost')
            yield from (Chunk(table.name, rows=batch) for batch in self._then(table).batches())
        for table in related.values():
            for orphans in _in_batches(self._then(table).orphans()):
                yield Chunk(table.name, orphans=orphans)
        record.digests = {table.name: self._now(table).digest() for table in record.after if table.holds_rows}

    def _changed_rows(self, table: SchemaObject, most_bytes: int) -> Iterator[Chunk]:
        now = self._now(table)
        then = self._then(table) if self._capture.touched[folded(table.name)].has_old_rows else None
        for keys in _in_batches(self._keys(now)):
            changes = {key: Change(pack(key), None, fingerprint(pack(row))) for key, row in _by_key(now, keys)}
            size = 0
            for key, row in _by_key(then, keys) if then else ():
                change = changes.get(key) or changes.setdefault(key, Change(pack(key), None, None))
                change.before = pack(row)
                if (size := size + len(change.before)) > most_bytes:
                    raise too_large(most_bytes)
            differing = [each for each in changes.values() if not each.before or fingerprint(each.before) != each.after]
            yield Chunk(table.name, differing, orphans=[*then.orphans(keys)] if then and then.foreign_keys else [])

    def _keys(self, rows: Rows) -> Iterator[Row]:
        if not (touched := self._capture.touched.get(folded(rows.table.name))):
            return iter(())
        if places := rows.layout.key_places:
            keys = (tuple(_bindable(row[place]) for place in places) for row in touched.rows)
            return iter(dict.fromkeys(keys))
        return zip(sorted(set(touched.rowids)))

    def _now(self, table: SchemaObject) -> Rows:
        return Rows(self._connection, self._new, table)

    def _then(self, table: SchemaObject) -> Rows:
        return Rows(self._snapshot(), self._old, table)


def _check_can_be_made(objects: list[SchemaObject], catalog: Catalog) -> None:
    """A table can be dropped, and not made again, if it needs a collation or a function of another program's."""
    if not (needed := [each for each in objects if each.kind in ("table", "index")]):
        return
    tables = dict.fromkeys(filter(None, (catalog.table(each.table) for each in needed)))
    with contextlib.closing(apsw.Connection(":memory:")) as scratch:
        add_functions(scratch)
        for each in (*tables, *(each for each in needed if each.kind == "index")):
            try:
                scratch.execute(RawText(each.sql))
            except apsw.SQLError as error:
                raise NotUndoable(f'the {each.kind} "{each.name}" could not be made again ({error})') from None


def _differing(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, tuple[Any, Any]]:
    if old == new:
        return {}
    return {key: (old.get(key), new.get(key)) for key in (*old, *new) if old.get(key) != new.get(key)}


def _by_key(rows: Rows, keys: list[Row]) -> Iterator[tuple[Row, Row]]:
    width = len(rows.layout.key)
    return ((row[:width], row) for row in rows.at(keys))


def _bindable(value: Any) -> Any:
    return RawText(value) if isinstance(value, str) else value


def _in_batches(items: Iterator[_T]) -> Iterator[list[_T]]:
    while batch := list(islice(items, _KEYS_A_CHUNK)):
        yield batch


def _shown(table: Rows, rows: Iterable[Row]) -> list[dict[str, Any]] | None:
    cells = slice(table.layout.hides_key, table.layout.hides_key + _SAMPLE_COLUMNS)
    names = [*map(readable, table.layout.columns[cells])]
    return [
        {name: shortened(value, _SAMPLE_CELL_BYTES) for name, value in zip(names, row[cells], strict=True)}
        for row in rows
    ] or None
