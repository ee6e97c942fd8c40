"""Text files and delimited tables, read as people save them. Imports, the inventory and the config file share it.

`encodings` turns bytes into text, `separators` and `headings` find the table in it, and `delimited` streams its rows.
It needs no database, and imports the standard library and, when at a loss, charset-normalizer.
Every failure is a `ToolError`: `bad_path`, or `bad_file` with the line and the cause.
"""

import os

from keepline.protocol.tables.delimited import DelimitedFile
from keepline.protocol.tables.encodings import TextFile, open_regular


def read_text(path: str | os.PathLike[str]) -> str:
    """The whole file, whatever its encoding, without a byte-order mark and with `\\n` line ends."""
    with open_regular(path) as file, TextFile(file, None, []).reading() as text:
        return text.read().replace("\r\n", "\n").replace("\r", "\n")


def read_table(path: str | os.PathLike[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The column names, and each row that is not empty with its line number. A row has a cell for every name."""
    with open_regular(path) as file:
        table = DelimitedFile(TextFile(file, None, []), [])
        rows = [row for lines, cells in table.chunks([]) for row in zip(lines, cells, strict=True)]
    names, unnamed = table.heading.names, table.heading.unnamed
    kept = [at for at in range(len(names)) if at not in unnamed or any(cells[at] for _, cells in rows)]
    return [names[at] for at in kept], [(line, [cells[at] for at in kept]) for line, cells in rows]
