"""What changed in a device's configuration, with each line under the sections that hold it.

Sections are known by indentation, which every vendor prints, also those that use braces or closing words.
"""

import bisect
import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

_DEEPEST = 64  # lines further in are siblings, which bounds the recursion
_MOST_PAIRS_COMPARED_EXACTLY = 10_000
_QUOTED_VALUE = re.compile(r'\s*set \S+ "')  # FortiOS prints the later lines of a certificate with no indent
_ESCAPE = re.compile(r"\\.")

Pair = tuple[int, int]


class Section(NamedTuple):
    line: str
    children: list["Section"]


def sections(lines: Iterable[str], kept: Container[str]) -> list[Section]:
    """A line that is not in `kept` is left out, but still ends the section before it."""
    top: list[Section] = []
    holders = [(-1, top)]  # the indent and the children of each section that is open
    is_quoted = False
    for whole in lines:
        text = (line := whole.rstrip()).lstrip()
        if is_quoted:
            is_quoted = not _has_odd_quotes(line)
            if whole in kept:
                holders[-1][1].append(Section(line, []))
            continue
        if text in ("", "!"):
            continue
        indent = len(line) - len(text)
        while holders[-1][0] >= indent or len(holders) > _DEEPEST:
            holders.pop()
        # Huawei indents the global lines that follow a "#", so unlike "!" it has to end the section before it.
        if text != "#" and whole in kept:
            holders[-1][1].append(section := Section(line, []))
            holders.append((indent, section.children))
            is_quoted = bool(_QUOTED_VALUE.match(line)) and _has_odd_quotes(line)
    return top


def _has_odd_quotes(line: str) -> bool:
    return _ESCAPE.sub("", line).count('"') % 2 == 1


def changes(old: list[Section], new: list[Section]) -> Iterator[str]:
    old_at = new_at = 0
    for old_index, new_index in _common_lines([each.line for each in old], [each.line for each in new]):
        yield from _marked("-", old[old_at:old_index])
        yield from _marked("+", new[new_at:new_index])
        if (before := old[old_index]) != (after := new[new_index]):
            yield f" {after.line}"
            yield from changes(before.children, after.children)
        old_at, new_at = old_index + 1, new_index + 1
    yield from _marked("-", old[old_at:])
    yield from _marked("+", new[new_at:])


def _marked(mark: str, whole: list[Section]) -> Iterator[str]:
    for section in whole:
        yield mark + section.line
        yield from _marked(mark, section.children)


def _common_lines(old: list[str], new: list[str]) -> list[Pair]:
    """A patience diff. difflib alone takes quadratic time on a long list that has changed all through."""
    common: list[Pair] = []
    gaps = [(0, len(old), 0, len(new))]
    while gaps:
        old_at, old_end, new_at, new_end = gaps.pop()
        while old_at < old_end and new_at < new_end and old[old_at] == new[new_at]:
            common.append((old_at, new_at))
            old_at, new_at = old_at + 1, new_at + 1
        if old_at == old_end or new_at == new_end:
            continue
        went, came = old[old_at:old_end], new[new_at:new_end]
        anchors = [(old_at + i, new_at + j) for i, j in _unique_pairs(went, came) or _repeated_pairs(went, came)]
        for old_index, new_index in anchors:
            gaps.append((old_at, old_index, new_at, new_index))
            old_at, new_at = old_index + 1, new_index + 1
        if anchors:
            gaps.append((old_at, old_end, new_at, new_end))
        common += anchors
    return sorted(common)


def _unique_pairs(old: list[str], new: list[str]) -> list[Pair]:
    in_old, in_new = Counter(old), Counter(new)
    places = {line: index for index, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    return _longest_in_order([(index, places[line]) for index, line in enumerate(old) if line in places])


def _repeated_pairs(old: list[str], new: list[str]) -> list[Pair]:
    if len(old) * len(new) <= _MOST_PAIRS_COMPARED_EXACTLY:
        blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        return [(i + step, j + step) for i, j, length in blocks for step in range(length)]
    # A line's last occurrence is paired with its last, and so on backwards: a common start is gone already.
    places = defaultdict[str, list[int]](list)
    for index, line in enumerate(new):
        places[line].append(index)
    pairs = [(index, places[line].pop()) for index, line in reversed(list(enumerate(old))) if places[line]]
    return _longest_in_order(pairs[::-1])


def _longest_in_order(pairs: list[Pair]) -> list[Pair]:
    """Of pairs that rise in their first index, the most that rise in their second too."""
    ends: list[Pair] = []  # the last pair of the best run of each length
    previous: dict[Pair, Pair | None] = {}
    for pair in pairs:
        length = bisect.bisect(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run, last = [], ends[-1] if ends else None
    while last:
        run.append(last)
        last = previous[last]
    return run[::-1]
