"""`sqlite_import`: a file into a table, streamed, in one transaction.

Rows are stored at once, under the types that the first of them suggest. If a later row disagrees, the rest is only
looked at, and the file is then stored again under the types that fit all of it. Most files are read just once.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import compress
from operator import length_hint
from typing import Any

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Import, ImportedColumn, ImportResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite.connections import quote
from keepline.workers.sqlite.files.batches import Batch
from keepline.workers.sqlite.files.json_reader import half_a_character
from keepline.workers.sqlite.files.keys import check_filled, check_keys, key_columns
from keepline.workers.sqlite.files.planning import Planner
from keepline.workers.sqlite.files.sources import Source, open_source
from keepline.workers.sqlite.files.storage import Storage, bound
from keepline.workers.sqlite.files.tables import make_way
from keepline.workers.sqlite.schema import find_table
from keepline.workers.sqlite.upserts import RowWriter
from keepline.workers.sqlite.writes.effects import Counts
from keepline.workers.sqlite.writes.write import Write, writing


def import_file(call: Import, job: Job) -> ImportResult:
    notes: list[str] = []
    with open_source(call, job, notes) as source, writing(call, job) as write:
        write.database.reusable = False
        existing = make_way(write, call, notes)
        planner = Planner(call, source, existing, write.database.connection)
        load = _Load(write, call, planner, creates=existing is None)
        with nullcontext(Counts()) if existing else write.filling(call.table) as counts:
            notes += load.run(source)
            counts.inserted = load.inserted
    types = existing.types if existing else {storage.name: storage.type for storage in load.plan}
    columns = [ImportedColumn(storage.name, types[storage.name]) for storage in load.plan]
    result = ImportResult(table=call.table, inserted=load.inserted, columns=columns, notes=notes)
    result.updated = load.updated if call.on_conflict == "update" else None
    return write.report(result)


class _Load:
    def __init__(self, write: Write, call: Import, planner: Planner, creates: bool) -> None:
        self.plan: list[Storage] = []
        self.inserted = self.updated = self._rows = 0
        self._keys: list[list[str]] = []
        self._upserts: RowWriter | None = None
        self._write = write
        self._database = write.database
        self._call = call
        self._planner = planner
        self._creates = creates

    def run(self, source: Source) -> list[str]:
        """Stores the rows, and gives the notes on them."""
        self._write.run_savepoint("SAVEPOINT first_guess")
        for _ in range(2):
            notes: list[str] = []
            with closing(source.batches(notes)) as batches:
                held = self._store(batches)
            conclusions = self._planner.conclude(self._planner.plan())
            if held:
                if not self.plan and self._creates:
                    raise ToolError(
                        "bad_file", "the file has no rows and names no columns, so there is no table to make"
                    )
                return notes + conclusions + self._conflict_notes()
            self._write.run_savepoint("ROLLBACK TO first_guess")
        raise ToolError("bad_file", "the file changed while it was being read; try again once it is complete")

    def _conflict_notes(self) -> list[str]:
        notes = self._upserts.notes if self._upserts else []
        if skipped := self._rows - self.inserted - self.updated:
            notes.append(f"{skipped} row(s) were skipped, by on_conflict or by the table's own rules")
        if self._creates and self.updated:
            notes.append(f"{self.updated} row(s) repeat the key of an earlier row in the file, and replaced its values")
        return notes

    def _store(self, batches: Iterator[Batch]) -> bool:
        """Whether the first plan held to the end."""
        self.plan = []
        self.inserted = self.updated = self._rows = 0
        started, held = False, True
        for batch in batches:
            self._planner.see(batch)
            if not held or not batch.lines:
                continue
            plan = self._planner.plan()
            if not started:
                self._start(plan)
                started = True
            held = plan == self.plan and bool(plan)
            if held:
                self._insert(batch)
        if not started:
            self._start(self._planner.plan())
        return (held or not self._planner.plan()) and self._planner.plan() == self.plan

    def _start(self, plan: list[Storage]) -> None:
        self.plan = plan
        if not plan:
            return
        call, names = self._call, [storage.name for storage in plan]
        key = key_columns(call, names)
        if self._creates:
            parts = [f"{quote(s.name)} {s.type}".rstrip() + " NOT NULL" * (s.name in key) for s in plan]
            parts += [f"PRIMARY KEY ({', '.join(map(quote, key))})"] if key else []
            self._database.connection.execute(f"CREATE TABLE {quote(call.table)} ({', '.join(parts)})")
        if call.primary_key or call.on_conflict != "fail":
            self._keys = check_keys(self._database, call, names)
        if call.on_conflict != "fail":
            self._upserts = RowWriter(self._database, find_table(self._database, call.table), call.on_conflict)

    def _insert(self, batch: Batch) -> None:
        columns = [
            bound(storage, self._planner.columns[storage.place], batch.columns[storage.place], batch.lines)
            if storage.place < len(batch.columns)  # a column may first appear further down
            else [None] * len(batch.lines)
            for storage in self.plan
        ]
        by_name = {storage.name: values for storage, values in zip(self.plan, columns, strict=True)}
        check_filled(self._keys, by_name, batch.lines)
        unread = iter(columns[0])
        rows = zip(unread, *columns[1:], strict=True)
        try:
            if self._upserts:
                self._upsert(self._upserts, rows, batch.given)
            else:
                self._add(rows, len(batch.lines))
        except (apsw.ConstraintError, apsw.MismatchError, UnicodeEncodeError) as error:
            line = batch.lines[-1 - length_hint(unread)]
            if isinstance(error, UnicodeEncodeError):
                raise half_a_character(line) from None
            known = self._database.explain(error)
            raise ToolError(known.code, f"line {line}: {known.message}", **known.details) from None
        self._rows += len(batch.lines)

    def _add(self, rows: Iterator[Sequence[Any]], count: int) -> None:
        names = ", ".join(quote(storage.name) for storage in self.plan)
        sql = f"INSERT INTO {quote(self._call.table)} ({names}) VALUES ({', '.join('?' * len(self.plan))})"
        # A table's own ON CONFLICT clause or trigger may ignore a row, so only those that come back are counted.
        sql += "" if self._creates else " RETURNING 1"
        stored = self._database.connection.executemany(sql, rows).fetchall()
        self.inserted += count if self._creates else len(stored)

    def _upsert(self, writer: RowWriter, rows: Iterator[Sequence[Any]], given: list[set[int]]) -> None:
        names = tuple(storage.name for storage in self.plan)
        for at, row in enumerate(rows):
            if given:  # a key that a JSON row leaves out must not wipe the value that is there
                own = [storage.place in given[at] for storage in self.plan]
                writer.write(tuple(compress(names, own)), list(compress(row, own)))
            else:
                writer.write(names, row)
        self.inserted, self.updated = writer.inserted, writer.updated
