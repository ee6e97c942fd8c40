"""`sqlite_export`: a query's rows, streamed into a file or returned in the result."""

import os
from base64 import b64encode
from collections.abc import Iterator
from itertools import chain, islice
from operator import length_hint
from typing import BinaryIO

from msgspec.structs import replace

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Export, ExportResult, Sheet
from keepline.protocol.paths import PathScope
from keepline.workers.jobs import Job
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.files.backup import back_up, check_worth_replacing
from keepline.workers.sqlite.files.destination import InlineFile, appearing, check_destination
from keepline.workers.sqlite.files.formats import format_of
from keepline.workers.sqlite.files.text_writers import DelimitedWriter, write_json
from keepline.workers.sqlite.files.xlsx_writer import check_sheet_names, sheet_name_for, write_workbook
from keepline.workers.sqlite.joining import existing_database, reading_joined, reading_nothing
from keepline.workers.sqlite.lexer import quote
from keepline.workers.sqlite.rawtext import readable
from keepline.workers.sqlite.statements import select
from keepline.workers.sqlite.values import Row

_MOST_BATCH_CELLS = 8192
_BATCH_BYTES = 1 << 19


def export_file(call: Export, job: Job) -> ExportResult:
    scope = job.limits.paths or PathScope(os.getcwd())
    job.limits = replace(job.limits, paths=replace(scope, may_create=False))  # a mistyped source is not created
    if call.file is None:
        return _export_inline(call, job)
    path = scope.resolve(call.file)
    if not scope.may_create:
        raise ToolError("denied", scope.why_not_create or "this role creates no file; read the rows with sqlite_query")
    if call.file.endswith("/"):
        raise ToolError("bad_path", f"{call.file} names a folder; give the path of a file")
    # A query may need no table. It then runs on an empty database in memory, unless it could replace a file.
    is_sourceless = (
        _is_missing(scope.resolve_database(call.db_path)) and call.sql and not (call.overwrite or call.attach)
    )
    named = [] if is_sourceless else [call.db_path, *(call.attach or {}).values()]
    sources = [existing_database(source, job) for source in named]
    check_destination(path, sources, call.overwrite)
    kind = _checked_format(call)
    reading = reading_nothing(call, job) if is_sourceless else reading_joined(call, job)
    with reading as database, appearing(path, sources, call.overwrite, job) as file:
        if kind == "sqlite":
            check_worth_replacing(database, path)
        result = _write(database, call, kind, file)
    return replace(result, file=readable(path))


def _is_missing(path: str) -> bool:
    """Not for a name that no file could have."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _export_inline(call: Export, job: Job) -> ExportResult:
    call = replace(call, format=call.format or ("xlsx" if call.sheets else "csv"))
    kind = _checked_format(call)
    if kind in ("csv", "tsv"):
        call.encoding = call.encoding or "utf-8"  # a byte-order mark is for files
    with reading_joined(call, job) as database:
        result = _write(database, call, kind, file := InlineFile(call.max_bytes, job.limits.result_bytes))
    if kind in ("json", "jsonl") or call.encoding == "utf-8":
        return replace(result, content=file.getvalue().decode())
    return replace(result, content_base64=b64encode(file.getvalue()).decode())


def _write(database: Database, call: Export, kind: str, file: BinaryIO) -> ExportResult:
    notes: set[str] = set()
    if kind == "sqlite":
        back_up(database, file)
    rows = None if kind == "sqlite" else _write_rows(database, call, kind, file, notes)
    return ExportResult(rows=rows, bytes=file.seek(0, os.SEEK_END), notes=sorted(notes))


def _checked_format(call: Export) -> str:
    kind = format_of(call)
    has_rows = call.sql is not None or call.table is not None or bool(call.sheets)
    if kind == "sqlite" and (has_rows or call.attach):
        raise ToolError("invalid_argument", "format sqlite copies one whole database; leave out sql, table and attach")
    if kind != "sqlite" and not has_rows:
        raise ToolError("invalid_argument", "give sql or table to say what to export (or sheets, for a workbook)")
    if kind in ("json", "jsonl") and (call.encoding or "utf8").lower().replace("-", "") != "utf8":
        raise ToolError("invalid_argument", "JSON is always written as UTF-8; leave encoding out")
    check_sheet_names([sheet.name for sheet in call.sheets or ()])
    return kind


def _write_rows(database: Database, call: Export, kind: str, file: BinaryIO, notes: set[str]) -> int:
    sheets = call.sheets or [
        Sheet(sheet_name_for(call.table or ""), call.sql, call.table, call.params, call.named_params)
    ]
    queries = _Queries(database)
    if kind == "xlsx":
        database.connection.execute("BEGIN")  # every sheet shows a file at the same moment
        write_workbook(file, ((sheet.name, *queries.run(sheet)) for sheet in sheets), notes)
    elif kind in ("json", "jsonl"):
        write_json(file, *queries.run(sheets[0]), by_line=kind == "jsonl")
    else:
        DelimitedWriter(call, "\t" if kind == "tsv" else ",", notes).write(file, *queries.run(sheets[0]))
    return queries.rows


class _Queries:
    def __init__(self, database: Database) -> None:
        self.rows = 0
        self._database = database

    def run(self, sheet: Sheet) -> tuple[list[str], Iterator[list[Row]]]:
        sql = f"SELECT * FROM {quote(sheet.table or '')}" if sheet.sql is None else sheet.sql
        names, rows = select(self._database, sql, sheet.params, sheet.named_params)
        if not names:
            raise ToolError("invalid_argument", "sql gives no columns; write a query, such as a SELECT")
        return names, self._batches(rows, _MOST_BATCH_CELLS // len(names))

    def _batches(self, rows: Iterator[Row], most: int) -> Iterator[list[Row]]:
        """Each is sized by the weight of the one before, so that large values come few at a time."""
        job, count = self._database.job, 1
        while batch := list(islice(rows, count)):
            self.rows += len(batch)
            job.check()
            job.progress(f"{self.rows:,} rows written")
            yield batch
            weight = 1 + sum(map(length_hint, chain.from_iterable(batch)))  # a number has no length, and counts as 0
            count = max(1, min(most, 4 * count, count * _BATCH_BYTES // weight))
