"""The rows of an inventory's CSV file. The header is known by its `name` and `host`, and shows the separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator

from keepline.protocol.text_files import read_text

_SEPARATORS = ",;\t|"
_ENDINGS = ("```", "\x1a")  # a chat's code fence, and the end-of-file mark of DOS


def read_rows(path: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its filled cells by column. `Password env` is the column `password_env`."""
    lines = io.StringIO(read_text(path)).readlines()
    start, separator, columns = _header(path, lines)
    for column, count in Counter(filter(None, columns)).items():
        if count > 1:
            raise ValueError(f'{path}, line {start}: {count} columns are called "{column}"; rename or remove one')
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            if any(cells[len(columns) :]):
                raise csv.Error(f"{len(cells)} fields, but the header has {len(columns)}")
            if any(cells) and cells[0] not in _ENDINGS:
                yield line, {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
            line = start + reader.line_num + 1
    except csv.Error as error:
        advice = "put a value that holds the separator or a quote in quotes, and double its own"
        raise ValueError(f"{path}, line {line}: {error}; {advice}") from None


def _header(path: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """The number of its last line, the separator, and the columns. Titles above it are passed over."""
    for at in (at for at, line in enumerate(lines) if "name" in line.lower()):
        for separator in _SEPARATORS:
            reader = csv.reader(lines[at : at + 100], delimiter=separator, skipinitialspace=True)
            columns = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in next(reader)]
            if {"name", "host"} <= set(columns):
                return at + reader.line_num, separator, columns
    first = next(filter(None, map(str.strip, lines)), "")
    raise ValueError(f'{path} needs a line that names the columns "name" and "host"; it begins with "{first[:80]}"')
