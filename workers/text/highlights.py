"""Finds the text that stands out on a screen, such as a menu's chosen item.

The screen falls into areas of one background, where reverse video counts as a background. Most are only a backdrop:
the screen's own, or a dialog box. Text on any other is highlighted.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from pyte.screens import Char

from keepline.protocol.text import Highlight

MOST_HIGHLIGHTS = 100
_LOWEST_BOX = 3
_BUTTON_STARTS = ("<", "[")
_PLAIN, _REVERSED = "default", "reversed"
_HOT_KEY_OR_BUTTON = re.compile(r".|<.*>")
_WORD = re.compile(r"[^\W_]")
_TEXT = re.compile(r"[^\s\u2500-\u259f]")  # neither blank nor part of a frame


@dataclass(eq=False)
class _Run:
    """Neighbouring cells of a row that have one background."""

    row: int
    start: int
    end: int
    background: str
    text: str = ""


def highlights(rows: list[list[Char]], columns: int, lines: int) -> list[Highlight]:
    """`rows` may leave out the blank cells at the end of each row, and of the screen."""
    runs = [list(_runs(y, row, columns)) for y, row in enumerate(rows)]
    cells = Counter({_PLAIN: (lines - len(rows)) * columns})
    for row in runs:
        for run in row:
            cells[run.background] += run.end - run.start
    [(usual, _)] = cells.most_common(1)
    marked = {run for area in _areas(runs) if not _is_backdrop(area, usual, columns) for run in area}
    found = [item for row in runs for item in _items(row, marked) if _TEXT.search(item.text)]

    # With no colours, dialog reverses its box, leaves every hot key and button plain, and has the chosen ones in bold.
    plain = [item for item in found if item.background == _PLAIN]
    faint = {item for item in plain if not any(cell.bold for cell in rows[item.row][item.start : item.end])}
    if len(faint) < len(plain):
        found = [item for item in found if item not in faint or not _HOT_KEY_OR_BUTTON.fullmatch(item.text)]
    return [
        Highlight(item.row, item.start + len(item.text) - len(item.text.lstrip(" ")), item.text.strip(" "))
        for item in found[:MOST_HIGHLIGHTS]
    ]


def _background(cell: Char) -> str:
    if cell.reverse:
        return _REVERSED if cell.fg == "default" else cell.fg
    return cell.bg


def _runs(y: int, row: list[Char], columns: int) -> Iterator[_Run]:
    start = 0
    for background, group in groupby(row, _background):
        characters = [cell.data for cell in group]
        end = start + len(characters)
        if end == len(row) and background == _PLAIN:
            end = columns
        yield _Run(y, start, end, background, "".join(characters))
        start = end
    if start < columns:
        yield _Run(y, start, columns, _PLAIN)


def _areas(runs: list[list[_Run]]) -> Iterator[list[_Run]]:
    touching = defaultdict[_Run, list[_Run]](list)
    for upper, lower in pairwise(runs):
        left = right = 0
        while left < len(upper) and right < len(lower):
            above, below = upper[left], lower[right]
            if above.background == below.background:
                touching[above].append(below)
                touching[below].append(above)
            left, right = left + (above.end <= below.end), right + (below.end <= above.end)
    seen: set[_Run] = set()
    for first in (run for row in runs for run in row if run not in seen):
        area = [first]
        seen.add(first)
        for run in area:
            area += (new := [other for other in touching[run] if other not in seen])
            seen.update(new)
        yield area


def _is_backdrop(area: list[_Run], usual: str, columns: int) -> bool:
    if area[0].background == usual and any(run.start == 0 or run.end == columns for run in area):
        return True
    # A box has a frame or a margin, where a selection of several rows has words on each.
    rows = {run.row for run in area}
    return len(rows) >= _LOWEST_BOX and rows != {run.row for run in area if _WORD.search(run.text)}


def _items(row: list[_Run], marked: set[_Run]) -> list[_Run]:
    """The marked runs of a row, joined across blanks, such as dialog leaves between an item's tag and its text."""
    items: list[_Run] = []
    gap = ""
    for run in row:
        if run not in marked:
            gap += run.text
            continue
        follows = items and items[-1].background == run.background and gap.isspace()
        if follows and not run.text.startswith(_BUTTON_STARTS):
            last = items.pop()
            items.append(_Run(run.row, last.start, run.end, run.background, last.text + gap + run.text))
        else:
            items.append(run)
        gap = ""
    return items
