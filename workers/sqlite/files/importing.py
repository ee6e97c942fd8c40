"""`sqlite_import`: a file into a table, streamed, in one transaction.

Rows are stored at once, under the types that the first of them suggest. If a later row disagrees, the rest is only
looked at, and the file is then stored again under the types that fit all of it. Most files are read just once.
"""

from collections.abc import Iterator
from contextlib import closing, nullcontext
from operator import length_hint

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Import, ImportedColumn, ImportResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite.connections import quote
from keepline.workers.sqlite.files.batches import Batch
from keepline.workers.sqlite.files.json_reader import half_a_character
from keepline.workers.sqlite.files.planning import Planner
from keepline.workers.sqlite.files.sources import Source, open_source
from keepline.workers.sqlite.files.storage import Storage, bound
from keepline.workers.sqlite.files.tables import make_way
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
    return write.report(ImportResult(table=call.table, inserted=load.inserted, columns=columns, notes=notes))


class _Load:
    def __init__(self, write: Write, call: Import, planner: Planner, creates: bool) -> None:
        self.plan: list[Storage] = []
        self.inserted = 0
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
                return notes + conclusions
            self._write.run_savepoint("ROLLBACK TO first_guess")
        raise ToolError("bad_file", "the file changed while it was being read; try again once it is complete")

    def _store(self, batches: Iterator[Batch]) -> bool:
        """Whether the first plan held to the end."""
        self.plan, self.inserted = [], 0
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
        if self._creates and plan:
            columns = ", ".join(f"{quote(storage.name)} {storage.type}".rstrip() for storage in plan)
            self._database.connection.execute(f"CREATE TABLE {quote(self._call.table)} ({columns})")

    def _insert(self, batch: Batch) -> None:
        columns = [
            bound(storage, self._planner.columns[storage.place], batch.columns[storage.place], batch.lines)
            if storage.place < len(batch.columns)  # a column may first appear further down
            else [None] * len(batch.lines)
            for storage in self.plan
        ]
        names = ", ".join(quote(storage.name) for storage in self.plan)
        sql = f"INSERT INTO {quote(self._call.table)} ({names}) VALUES ({', '.join('?' * len(columns))})"
        unread = iter(columns[0])
        # A table's own ON CONFLICT clause or trigger may ignore a row, so only those that come back are counted.
        sql += "" if self._creates else " RETURNING 1"
        try:
            stored = self._database.connection.executemany(sql, zip(unread, *columns[1:], strict=True)).fetchall()
        except (apsw.ConstraintError, apsw.MismatchError, UnicodeEncodeError) as error:
            line = batch.lines[-1 - length_hint(unread)]
            if isinstance(error, UnicodeEncodeError):
                raise half_a_character(line) from None
            known = self._database.explain(error)
            raise ToolError(known.code, f"line {line}: {known.message}", **known.details) from None
        self.inserted += len(batch.lines if self._creates else stored)
