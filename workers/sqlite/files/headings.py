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
FIGURE = re.compile(r"[-+(]?[$€£₩]?\d[\d.,:/ T-]*[%)]?")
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
        return _no_heading(opening)
    at = 0 if header_row else _header_index(opening)
    line, cells = opening[at]
    if not header_row and _looks_like_data(cells, opening[at + 1 :]):
        message = f"line {line} looks like data; give header_row=0 if no line names the columns, or header_row={line}"
        raise ToolError("bad_file", message)
    if not header_row and _may_be_comment(cells, opening[at + 1 :]):
        message = f"line {line} could be a comment; give header_row={opening[at + 1][0]} if so, or header_row={line}"
        raise ToolError("bad_file", message)
    if not header_row and not at and _continues_below(cells, opening[1:]):
        notes.append(
            f"line {line} is like the rows below it, so it is kept as data; header_row={line} makes it the header"
        )
        return _no_heading(opening)
    if not header_row and (sign := _like_its_column(cells, opening[at + 1 :])):
        notes.append(
            f'line {line} is taken as the header, though "{sign[:40]}" looks like data; if so, give header_row=0'
        )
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


def matching_name(name: str, names: Iterable[str]) -> str | None:
    """The same name, or else the only one that differs just in case or spacing."""
    alike = [other for other in names if loose_name(other) == loose_name(name)]
    same = [other for other in alike if other.lower() == name.lower()]
    return name if name in alike else same[0] if same else alike[0] if len(set(alike)) == 1 else None


def _no_heading(opening: list[Row]) -> Heading:
    width = max(len(cells) for _, cells in opening)
    return Heading(usable_names([""] * width, []), set(range(width)), 0)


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
    words_over_figures = sum(bool(cells[place].strip()) for place in figure_columns(len(cells), rows[at + 1 :]))
    return words_over_figures >= (1 if 2 * widest <= filled or len(above[-1]) < len(cells) else 2)


def _looks_like_data(cells: list[str], below: list[Row]) -> bool:
    places = figure_columns(len(cells), below)
    return bool(places) and all(_is_figure(cells[place]) for place in places)


def _continues_below(cells: list[str], below: list[Row]) -> bool:
    """A year or a date may name a column, but hardly one of years or dates."""
    places = figure_columns(len(cells), below)
    figures = _filled(row[at] for row in [cells, *(row for _, row in below[:20])] for at in places if at < len(row))
    return len(below) > 1 and bool(places) and all(cells[at] for at in places) and all(map(_PERIOD.fullmatch, figures))


def _like_its_column(cells: list[str], below: list[Row]) -> str | None:
    """A name that could as well be one of the values under it."""
    figures = figure_columns(len(cells), below)
    if len(figures) == 1 and FIGURE.fullmatch(lone := cells[figures[0]].strip()):
        return lone
    for place, name in enumerate(map(str.strip, cells)):
        values = _filled(row[place] for _, row in below[:20] if place < len(row))
        is_patterned = re.search(r"[\d@]|://", name) and not _PERIOD.fullmatch(name)
        if name in values or (is_patterned and {_shape(name)} == set(map(_shape, values))):
            return name
    return None


def _shape(text: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text[:100]))


def _may_be_comment(cells: list[str], below: list[Row]) -> bool:
    """Both "# made on Monday, by Ann" and "# id, name" start files. Words over the figures below suggest the first."""
    if not cells[0].startswith("# ") or not below or len(next_cells := below[0][1]) != len(cells):
        return False
    places = figure_columns(len(cells), below[1:])
    return bool(places) and all(next_cells[at].strip() and not FIGURE.fullmatch(next_cells[at]) for at in places)


def figure_columns(width: int, rows: list[Row]) -> list[int]:
    columns = (_filled(cells[place] for _, cells in rows[:20] if place < len(cells)) for place in range(width))
    return [place for place, cells in enumerate(columns) if cells and all(map(FIGURE.fullmatch, cells))]


def _is_figure(cell: str) -> bool:
    return bool(FIGURE.fullmatch(cell.strip())) and not _PERIOD.fullmatch(cell.strip())


def _filled(cells: Iterable[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip())]
