"""Opens what an import reads, and gives its rows in batches, without those that are no data."""

import io
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Import
from keepline.protocol.paths import PathScope
from keepline.protocol.text_files import TextFile, open_regular
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.files.batches import Batch, Reader, at_least, without_rows
from keepline.workers.sqlite.files.csv_reader import CsvSource
from keepline.workers.sqlite.files.delimited import DelimitedFile
from keepline.workers.sqlite.files.formats import format_of
from keepline.workers.sqlite.files.gzipped import unpacked
from keepline.workers.sqlite.files.json_reader import JsonSource
from keepline.workers.sqlite.files.margins import is_totals, last_full_row, starts_with_units

_ROWS_TO_JUDGE = 5  # a row of units or totals is known by its neighbours


@contextmanager
def open_source(call: Import, job: Job, notes: list[str]) -> Iterator["Source"]:
    """Call it before the database is opened."""
    if not call.file:
        yield Source(io.BytesIO((call.content or "").encode()), call, job, notes)
        return
    path = (job.limits.paths or PathScope(os.getcwd())).seeking(call.file).resolve(call.file)
    # Closing a file drops this process's locks on it, and the file may be a database that is kept open.
    handles.close_idle(0)
    with open_regular(path) as file:
        yield Source(file, call, job, notes)


class Source:
    def __init__(self, file: BinaryIO, call: Import, job: Job, notes: list[str]) -> None:
        self.separator: str | None = None  # None unless the file is delimited text
        self._file = file
        self._size = max(1, file.seek(0, os.SEEK_END))
        self._call = call
        self._job = job
        file.seek(0)
        self._reader = self._open_reader(notes)
        self.keeps_types = isinstance(self._reader, JsonSource)

    def batches(self, notes: list[str]) -> Generator[Batch, None, None]:
        """Starts from the top each time."""
        rows = 0
        for batch, is_last in self._data(notes):
            kept = self._without_totals(batch, rows, notes) if is_last else batch
            if kept.faults:
                raise ToolError("bad_file", kept.faults[min(kept.faults)])
            rows += len(kept.lines)
            self._job.progress(f"{rows:,} rows read, {min(100, 100 * self._file.tell() // self._size)}% of the file")
            yield kept

    def _data(self, notes: list[str]) -> Iterator[tuple[Batch, bool]]:
        """The rows from under the units down to the totals, and whether each batch is the last."""
        call = self._call
        lines = {line for line in call.skip_lines or () if line > 0}
        from_end = {-line for line in call.skip_lines or () if line < 0}
        unmet = set(lines)
        units_due = not (call.keep_all_rows or self.keeps_types or call.header_row == 0)
        for whole, is_last in at_least(_ROWS_TO_JUDGE + max(from_end, default=0), self._read(notes)):
            places = {at for at, line in enumerate(whole.lines) if line in lines} if lines else set()
            places |= {len(whole.lines) - back for back in from_end if is_last}
            unmet.difference_update(whole.lines if unmet else ())
            batch = without_rows(whole, places)
            if units_due and batch.lines:
                units_due = False
                if starts_with_units(batch):
                    units = ", ".join(str(cells[0]) for cells in batch.columns if cells[0])[:60]
                    notes.append(f"left out line {batch.lines[0]}, a row of units ({units}); keep_all_rows keeps it")
                    batch = without_rows(batch, {0})
            yield batch, is_last
        if unmet:
            notes.append(f"skip_lines names {len(unmet)} line(s) where no row of data starts, such as {min(unmet)}")

    def _read(self, notes: list[str]) -> Iterator[Batch]:
        nulls, null = set(self._call.null_values or ()), "" if self.separator else None
        for batch in self._reader.batches(notes):
            self._job.check()
            if nulls:
                batch.columns = [[null if cell in nulls else cell for cell in cells] for cells in batch.columns]
            yield batch

    def _without_totals(self, batch: Batch, rows_before: int, notes: list[str]) -> Batch:
        if self._call.keep_all_rows or (at := last_full_row(batch)) < 0 or not rows_before + at:
            return batch

        def rows_above() -> Iterator[Batch]:
            for again, is_last in self._data([]):
                yield without_rows(again, range(at, len(again.lines))) if is_last else again

        verdict, line = is_totals(batch, at, rows_above), batch.lines[at]
        if verdict == "sure" and not self.keeps_types:
            notes.append(f"left out line {line}, a row of totals of the rows above it; keep_all_rows keeps it")
            return without_rows(batch, {at})
        if verdict:
            skip = line if batch.lines.count(line) == 1 else at - len(batch.lines)  # JSON may be all on one line
            notes.append(f"line {line} looks like a row of totals, and is imported; skip_lines=[{skip}] leaves it out")
        return batch

    def _open_reader(self, notes: list[str]) -> Reader:
        call = self._call
        kind = format_of(call)
        file = unpacked(self._file, self._job.check)
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        if call.file and (kind == "xlsx" or (is_zip and not call.format)):
            if file is not self._file:
                raise ToolError("bad_file", "a workbook cannot be read inside gzip; unpack it first")
            from keepline.workers.sqlite.files.xlsx_reader import XlsxSource

            return XlsxSource(file, call, self._job.check, notes)
        text = TextFile(file, call.encoding, notes) if call.file else TextFile(file, "utf-8", [])
        if kind in ("json", "jsonl"):
            return JsonSource(text, call, kind == "jsonl", self._job.check, notes)
        table = DelimitedFile(text, call, "\t" if kind == "tsv" else ",", notes)
        self.separator = table.separator
        return CsvSource(table)
