"""Which character separates the fields."""

import csv
import re
from collections import Counter
from itertools import islice

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.files.headings import OPENING_ROWS, Row

NO_SEPARATOR = "\udfff"  # for a file of one column: no decoded text holds a lone surrogate
NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", NO_SEPARATOR: "none, as there is one column"}


def opening_rows(lines: list[str], first_line: int, separator: str, quoting: bool) -> list[Row]:
    """The first rows that are not empty, read forgivingly: mistakes are reported when the data is read."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar='"' if quoting else None)
    rows: list[Row] = []
    start = first_line
    for cells in islice(reader, 100 * OPENING_ROWS):
        if any(map(str.strip, cells)):
            rows.append((start, cells))
            if len(rows) == OPENING_ROWS:
                break
        start = first_line + reader.line_num
    return rows


def find_separator(lines: list[str], usual: str, quoting: bool) -> str:
    """The one that cuts the most rows into the same number of fields. `usual` is what the format suggests."""
    readings = {separator: opening_rows(lines, 1, separator, quoting) for separator in ",;\t|"}
    scores = {separator: _regularity(rows, separator) for separator, rows in readings.items()}
    best = max(scores.values())
    if not best[0]:
        return NO_SEPARATOR
    tied = [separator for separator, score in scores.items() if score == best]
    if "\t" in tied or (usual == "\t" and scores["\t"][0] == best[0]):
        return "\t"
    if len(tied) > 1 and "," in tied and ", " in lines[0]:
        tied.remove(",")  # punctuation in a name, as in "name;price, EUR"
    if len(tied) > 1:
        choices = " or ".join(f'"{separator}"' for separator in tied)
        raise ToolError("bad_file", f"line 1: the fields could be separated by {choices}; give delimiter to say which")
    return tied[0]


def _regularity(rows: list[Row], separator: str) -> tuple[float, int]:
    """The share of rows that have the usual width, and that width. Zero where the separator makes no table."""
    widths = [len(cells) for _, cells in rows]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 0, 0
    width = max(counts, key=lambda width: (counts[width], -widths.index(width)))
    first = next(at for at, each in enumerate(widths) if each > 1)
    if first and not _is_table_under_title(rows, first, separator):
        return 0, 0
    # A separator that also cuts the first row beats one that only cuts the numbers below it.
    return (counts[width] + (widths[0] > 1)) / len(widths), width


def _is_table_under_title(rows: list[Row], first: int, separator: str) -> bool:
    """The other reading is one column, with that character in some of its values."""
    table = [cells for _, cells in rows[first:]]
    if rows[first][0] > rows[first - 1][0] + 1:
        return 2 * sum(len(cells) > 1 for cells in table) > len(table)
    if len(table) < 2 or 4 * sum(len(cells) > 1 for cells in table) < 3 * len(table):
        return False
    if re.fullmatch(r"[-\d.,]+", separator.join(table[0])):
        return False
    title = rows[0][1][0]
    has_figures = any(re.search(r"\d", cell) for cells in table[1:] for cell in cells)
    return separator == "\t" or " " in title or has_figures or len(table[0]) > 2
