"""Which row names the columns, and usable names from it. Workbooks and delimited text share this."""

import re
import unicodedata
from collections.abc import Iterable

from msgspec import Struct

from keepline.protocol.errors import ToolError

Row = tuple[int, list[str]]  # the number of its first line, and its cells

MAX_COLUMNS = 2000  # SQLite's own limit
OPENING_ROWS = 100  # how many rows `find_heading` wants to see
_MAX_TITLE_ROWS = 40
_FIGURE = re.compile(r"[-+(]?[$€£₩]?\d[\d.,:/ T-]*[%)]?")
_PERIOD = re.compile(r"(19|20)\d\d([-/.]\d\d?){0,2}")  # years and months do head columns


class Heading(Struct):
    names: list[str]
    unnamed: set[int]  # the places whose name is made up; they are dropped if they hold nothing
    line: int  # 0 where the file has no header


def find_heading(opening: list[Row], header_row: int | None, notes: list[str]) -> Heading:
    """`opening` is the first rows that are not empty, from `header_row` on if that is given."""
    if header_row and (not opening or opening[0][0] != header_row):
        raise ToolError("bad_file", f"line {header_row} is empty or past the end; give another header_row")
    if not opening:
        raise ToolError("bad_file", "the file is empty: line 1 should name the columns")
    if header_row == 0:
        width = max(len(cells) for _, cells in opening)
        return Heading(usable_names([""] * width, []), set(range(width)), 0)
    at = 0 if header_row else _header_index(opening)
    line, cells = opening[at]
    if not header_row and _looks_like_data(cells, opening[at + 1 :]):
        message = f"line {line} looks like data; give header_row=0 if no line names the columns, or header_row={line}"
        raise ToolError("bad_file", message)
    if not header_row and _may_be_comment(cells, opening[at + 1 :]):
        message = f"line {line} could be a comment; give header_row={opening[at + 1][0]} if so, or header_row={line}"
        raise ToolError("bad_file", message)
    if at:
        title = " ".join(_filled(opening[0][1]))[:60]
        notes.append(f'header: line {line}; left out {at} line(s) above it, from "{title}"; header_row overrides this')
        above_line, above = opening[at - 1]
        if above_line == line - 1 and len(above) == len(cells) and len(_filled(above)) > 1:
            cells = [cell or upper for cell, upper in zip(cells, above, strict=True)]  # merged down two rows
    return Heading(usable_names(cells, notes), {at for at, cell in enumerate(cells) if not cell.strip()}, line)


def usable_names(wanted: Iterable[str], notes: list[str]) -> list[str]:
    """No name is empty, and no two differ only in case."""
    tidy = [unicodedata.normalize("NFC", " ".join(re.sub("[\0\ufeff\u200b]", "", name).split())) for name in wanted]
    if len(tidy) > MAX_COLUMNS:
        raise ToolError("limit_exceeded", f"the file has {len(tidy)} columns; SQLite takes at most {MAX_COLUMNS}")
    reserved = {name.lower() for name in tidy}
    names: dict[str, str] = {}
    for place, original in enumerate(tidy, 1):
        name = stem = original or f"column_{place}"
        copy = 1
        while name.lower() in names or (name != original and name.lower() in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        if original and name != original and len(notes) < 20:
            notes.append(f'column {place} repeats the name "{original}", so it is named "{name}"')
        names[name.lower()] = name
    return list(names.values())


def loose_name(name: str) -> str:
    """What two names share if they differ only in case or spacing."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _header_index(rows: list[Row]) -> int:
    """The first row, unless a fuller row of words follows and everything above that reads as a title."""
    header = 0
    for at in range(1, min(len(rows), _MAX_TITLE_ROWS)):
        cells = rows[at][1]
        figures = sum(map(_is_figure, cells))
        if 2 * figures < len(_filled(cells)) and not (figures and at > 1 and header) and _ends_title(rows, header, at):
            header = at
    return header


def _ends_title(rows: list[Row], start: int, at: int) -> bool:
    line, cells = rows[at]
    filled = len(_filled(cells))
    above = [other for _, other in rows[start:at] if not other[0].startswith("# ")]
    if not above:
        return len(rows[start][1]) < len(cells) or len(_filled(rows[start][1])) == 1
    widest = max(len(_filled(other)) for other in above)
    below = rows[at + 1 : at + 21]
    # One wide row among narrow ones is a broken row, not a header.
    if widest >= filled or 2 * sum(len(other) > widest for _, other in below) < len(below):
        return False
    after_gap = line > rows[at - 1][0] + 1 + sum(cell.count("\n") for cell in rows[at - 1][1])
    if any(map(_is_figure, cells)):
        return after_gap and widest == 1
    if after_gap or (widest == 1 and any(len(other) == 1 or other[0].strip() for other in above)):
        return True
    # Group names or export details, right above the header: it shows itself by its words over columns of figures.
    words_over_figures = sum(bool(cells[place].strip()) for place in _figure_columns(len(cells), rows[at + 1 :]))
    return words_over_figures >= (1 if 2 * widest <= filled or len(above[-1]) < len(cells) else 2)


def _looks_like_data(cells: list[str], below: list[Row]) -> bool:
    places = _figure_columns(len(cells), below)
    return bool(places) and all(_is_figure(cells[place]) for place in places)


def _may_be_comment(cells: list[str], below: list[Row]) -> bool:
    """Both "# made on Monday, by Ann" and "# id, name" start files. Words over the figures below suggest the first."""
    if not cells[0].startswith("# ") or not below or len(next_cells := below[0][1]) != len(cells):
        return False
    places = _figure_columns(len(cells), below[1:])
    return bool(places) and all(next_cells[at].strip() and not _FIGURE.fullmatch(next_cells[at]) for at in places)


def _figure_columns(width: int, rows: list[Row]) -> list[int]:
    columns = (_filled(cells[place] for _, cells in rows[:20] if place < len(cells)) for place in range(width))
    return [place for place, cells in enumerate(columns) if cells and all(map(_FIGURE.fullmatch, cells))]


def _is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell.strip())) and not _PERIOD.fullmatch(cell.strip())


def _filled(cells: Iterable[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip())]
