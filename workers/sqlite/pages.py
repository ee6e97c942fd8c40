"""Rows as JSON, up to a count and a size."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from keepline.workers.sqlite.rawtext import RawText
from keepline.workers.sqlite.values import Row, SqlValue, are_plain, to_json

_FIRST_BATCH_ROWS = 2
_MOST_BATCH_ROWS = 256

encode = msgspec.json.Encoder().encode


class Page(NamedTuple):
    rows: Any  # already JSON, which a result struct passes on as it is
    length: int
    size: int
    left_out: Row | None  # the first row that did not fit


def read_page(
    rows: Iterator[Row], max_rows: int, max_bytes: int, max_cell_bytes: int | None = None, envelope: int = 0
) -> Page:
    """Rows are fetched and encoded in batches, which grow only as far as the rows so far suggest will fit.

    `envelope` bytes are kept free for the rest of the result, unless the first row needs them.
    """
    parts: list[bytes] = []
    count, room, wanted = 0, max_bytes - 1, _FIRST_BATCH_ROWS
    left_out = None
    while True:
        batch = list(islice(rows, wanted))
        is_last = len(batch) < wanted
        if count + len(batch) > max_rows:
            left_out = batch.pop()
        whole = _encode_plain(batch) if batch and max_cell_bytes is None else None
        if whole and len(whole) - 1 <= room - envelope:
            parts.append(whole[1:-1])
            count += len(batch)
            room -= len(whole) - 1
        else:
            for row in batch:
                part = _encode_row(row, room - 1 - (envelope if count else 0), max_cell_bytes)
                if part is None:
                    left_out = row
                    break
                parts.append(part)
                count += 1
                room -= len(part) + 1
        if is_last or left_out is not None:
            break
        likely_to_fit = room * count // (max_bytes - room)
        wanted = min(wanted * 4, _MOST_BATCH_ROWS, likely_to_fit + 1, max_rows - count + 1)
    return Page(msgspec.Raw(b"[%b]" % b",".join(parts)), count, max_bytes - room, left_out)


def _encode_plain(batch: list[Row]) -> bytes | None:
    """None where some value needs a tag."""
    try:
        return encode(batch) if are_plain(batch) else None
    except UnicodeEncodeError:
        return None


def _encode_row(row: Row, room: int, max_cell_bytes: int | None) -> bytes | None:
    if max_cell_bytes is not None:
        part = encode([shortened(value, max_cell_bytes) for value in row])
    elif sum(len(value) for value in row if isinstance(value, str | bytes)) > room:
        return None
    else:
        part = encode([to_json(value) for value in row])
    return part if len(part) <= room else None


def size_of(value: SqlValue) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode(errors="surrogateescape"))
    return len(value) if isinstance(value, bytes) else 0


def shortened(value: SqlValue, max_bytes: int) -> Any:
    if not isinstance(value, str | bytes) or (size := size_of(value)) <= max_bytes:
        return to_json(value)
    start = value[:max_bytes]
    if isinstance(start, str):
        cut = str(RawText.of(start.encode(errors="surrogateescape")[:max_bytes]))
        while not start.startswith(cut):  # a character was cut in two
            cut = cut[:-1]
        start = cut
    return {"$cut": to_json(start), "bytes": size}
