"""sqlite_query: one page of one statement that only reads."""

from itertools import islice

from keepline.protocol.errors import ToolError
from keepline.protocol.sqlite import Query, QueryResult
from keepline.workers.jobs import Job
from keepline.workers.sqlite.joining import reading_joined
from keepline.workers.sqlite.pages import encode, read_page, size_of
from keepline.workers.sqlite.statements import bindings, start_reading
from keepline.workers.sqlite.values import Row

_ENVELOPE_BYTES = len('{"columns":,"rows":,"truncated":true,"next_offset":9007199254740992}')


def query(call: Query, job: Job) -> QueryResult:
    max_bytes = min(call.max_bytes, job.limits.result_bytes)
    with reading_joined(call, job) as database:
        running = start_reading(database, call.sql, bindings(call.params, call.named_params))
        columns = running.columns()
        rows = islice(running.rows, call.offset, None) if call.offset else running.rows
        envelope = _ENVELOPE_BYTES + len(encode(columns))
        page = read_page(rows, call.max_rows, max_bytes, call.max_cell_bytes, envelope)
        if page.left_out is not None and not page.length:
            raise _too_large(call, job, columns, page.left_out)
        truncated = page.left_out is not None
        next_offset = call.offset + page.length if truncated else None
        return database.stamp(
            QueryResult(columns=columns, rows=page.rows, truncated=truncated, next_offset=next_offset)
        )


def _too_large(call: Query, job: Job, columns: list[str], row: Row) -> ToolError:
    size, column = max(zip(map(size_of, row), columns, strict=True))
    if call.max_bytes < job.limits.result_bytes:
        limit, way_out = f"max_bytes ({call.max_bytes})", "raise max_bytes, "
    else:
        limit, way_out = f"a result's {job.limits.result_bytes} bytes (the config key limits.result_bytes)", ""
    message = (
        f'the row at offset {call.offset} does not fit in {limit}: its largest value, "{column[:100]}", has {size} '
        f"bytes; {way_out}shorten values with max_cell_bytes, or read it in parts with substr()"
    )
    return ToolError("limit_exceeded", message, column=column[:100], bytes=size)
