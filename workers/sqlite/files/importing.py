"""`sqlite_import`: a file into a table, streamed, in one transaction.

Rows are stored at once, under the types that the first of them suggest. If a later row disagrees, the rest is only
looked at, and the file is then stored again under the types that fit all of it. Most files are read just once.
"""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from operator import length_hint
from typing import BinaryIO

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Import, ImportedColumn, ImportResult
from keepline.protocol.paths import PathScope
from keepline.protocol.text_files import TextFile, open_regular
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.connections import Database, quote, transaction
from keepline.workers.sqlite.files.batches import Batch, Source, without_lines
from keepline.workers.sqlite.files.csv_reader import CsvSource
from keepline.workers.sqlite.files.delimited import DelimitedFile
from keepline.workers.sqlite.files.formats import format_of
from keepline.workers.sqlite.files.json_reader import JsonSource, half_a_character
from keepline.workers.sqlite.files.planning import Planner
from keepline.workers.sqlite.files.storage import Storage, bound
from keepline.workers.sqlite.files.tables import make_way

_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|합계|총계|총합|合計|合计|总计):?", re.IGNORECASE)


def import_file(call: Import, job: Job) -> ImportResult:
    path = (job.limits.paths or PathScope(os.getcwd())).resolve(call.file)
    # Closing a file drops this process's locks on it, and the file may be a database that is kept open.
    handles.close_idle(0)
    notes: list[str] = []
    with open_regular(path) as file:
        source, separator = _open_source(file, call, job, notes)
        with Database(call, job, writes=True) as database:
            database.reusable = False
            with transaction(database, call.dry_run):
                existing = make_way(database.connection, call, notes)
                planner = Planner(call, separator, isinstance(source, JsonSource), existing)
                load = _Load(database, call, planner, creates=existing is None)
                notes += load.run(source, file)
    types = existing.types if existing else {storage.name: storage.type for storage in load.plan}
    columns = [ImportedColumn(storage.name, types[storage.name]) for storage in load.plan]
    result = ImportResult(table=call.table, inserted=load.inserted, columns=columns, notes=notes, dry_run=call.dry_run)
    return database.stamp(result)


def _open_source(file: BinaryIO, call: Import, job: Job, notes: list[str]) -> tuple[Source, str | None]:
    """The reader, and the separator if the file is delimited text."""
    kind = format_of(call)
    if kind == "xlsx" or (not call.format and os.pread(file.fileno(), 4, 0) == b"PK\x03\x04"):
        from keepline.workers.sqlite.files.xlsx_reader import XlsxSource

        return XlsxSource(file, call, job.check, notes), None
    text = TextFile(file, call.encoding, notes)
    if kind in ("json", "jsonl"):
        return JsonSource(text, call, kind == "jsonl", job.check, notes), None
    usual = "\t" if kind == "tsv" else ","
    table = DelimitedFile(
        text, notes, delimiter=call.delimiter, usual=usual, header_row=call.header_row, trim=call.trim
    )
    return CsvSource(table), table.separator


class _Load:
    def __init__(self, database: Database, call: Import, planner: Planner, creates: bool) -> None:
        self.plan: list[Storage] = []
        self.inserted = 0
        self._database = database
        self._call = call
        self._planner = planner
        self._creates = creates

    def run(self, source: Source, file: BinaryIO) -> list[str]:
        """Stores the rows, and gives the notes on them."""
        connection = self._database.connection
        connection.execute("SAVEPOINT first_guess")
        for _ in range(2):
            notes: list[str] = []
            with closing(self._batches(source, file, notes)) as batches:
                held = self._store(batches)
            conclusions = self._planner.conclude(self._planner.plan())
            if held:
                if not self.plan and self._creates:
                    raise ToolError(
                        "bad_file", "the file has no rows and names no columns, so there is no table to make"
                    )
                return notes + conclusions
            connection.execute("ROLLBACK TO first_guess")
        raise ToolError("bad_file", "the file changed while it was being read; try again once it is complete")

    def _batches(self, source: Source, file: BinaryIO, notes: list[str]) -> Generator[Batch, None, None]:
        job, size = self._database.job, os.fstat(file.fileno()).st_size
        skipped, nulls = set(self._call.skip_lines or ()), set(self._call.null_values or ())
        null = "" if isinstance(source, CsvSource) else None
        rows, last = 0, None
        for whole in source.batches(notes):
            job.check()
            batch = without_lines(whole, skipped) if skipped else whole
            if nulls:
                batch.columns = [[null if cell in nulls else cell for cell in cells] for cells in batch.columns]
            rows += len(batch.lines)
            last = batch if batch.lines else last
            job.progress(f"{rows:,} rows read, {min(100, 100 * file.tell() // max(size, 1))}% of the file")
            yield batch
        if last and rows > 1 and any(_TOTALS.fullmatch(str(cells[-1])) for cells in last.columns[:2]):
            line = last.lines[-1]
            notes.append(f"line {line} looks like a row of totals, and is imported; skip_lines=[{line}] leaves it out")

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
