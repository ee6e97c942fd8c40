"""Opens what an import reads, and gives its rows in batches, without those that the call leaves out."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from keepline.protocol.files import Import
from keepline.protocol.paths import PathScope
from keepline.protocol.text_files import TextFile, open_regular
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.files.batches import Batch, Reader, without_lines
from keepline.workers.sqlite.files.csv_reader import CsvSource
from keepline.workers.sqlite.files.delimited import DelimitedFile
from keepline.workers.sqlite.files.formats import format_of
from keepline.workers.sqlite.files.json_reader import JsonSource

_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|합계|총계|총합|合計|合计|总计):?", re.IGNORECASE)


@contextmanager
def open_source(call: Import, job: Job, notes: list[str]) -> Iterator["Source"]:
    """Call it before the database is opened."""
    path = (job.limits.paths or PathScope(os.getcwd())).resolve(call.file)
    # Closing a file drops this process's locks on it, and the file may be a database that is kept open.
    handles.close_idle(0)
    with open_regular(path) as file:
        yield Source(file, call, job, notes)


class Source:
    def __init__(self, file: BinaryIO, call: Import, job: Job, notes: list[str]) -> None:
        self.separator: str | None = None  # None unless the file is delimited text
        self._file = file
        self._call = call
        self._job = job
        self._reader = self._open_reader(notes)
        self.keeps_types = isinstance(self._reader, JsonSource)

    def batches(self, notes: list[str]) -> Generator[Batch, None, None]:
        """Starts from the top each time."""
        job, file, size = self._job, self._file, os.fstat(self._file.fileno()).st_size
        skipped, nulls = set(self._call.skip_lines or ()), set(self._call.null_values or ())
        null = "" if self.separator else None
        rows, last = 0, None
        for whole in self._reader.batches(notes):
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

    def _open_reader(self, notes: list[str]) -> Reader:
        file, call = self._file, self._call
        kind = format_of(call)
        if kind == "xlsx" or (not call.format and os.pread(file.fileno(), 4, 0) == b"PK\x03\x04"):
            from keepline.workers.sqlite.files.xlsx_reader import XlsxSource

            return XlsxSource(file, call, self._job.check, notes)
        text = TextFile(file, call.encoding, notes)
        if kind in ("json", "jsonl"):
            return JsonSource(text, call, kind == "jsonl", self._job.check, notes)
        usual = "\t" if kind == "tsv" else ","
        table = DelimitedFile(
            text, notes, delimiter=call.delimiter, usual=usual, header_row=call.header_row, trim=call.trim
        )
        self.separator = table.separator
        return CsvSource(table)
