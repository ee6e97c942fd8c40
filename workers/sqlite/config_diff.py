"""What changed in a device's configuration, with each line under the sections that hold it.

Sections are known by indentation, which every vendor prints, also those that use braces or closing words.
"""

import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from keepline.workers.sqlite.line_diff import common_lines

_DEEPEST = 64  # lines further in are siblings, which bounds the recursion
_QUOTED_VALUE = re.compile(r'\s*set \S+ "')  # FortiOS prints the later lines of a certificate with no indent
_ESCAPE = re.compile(r"\\.")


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
    for old_index, new_index in common_lines([each.line for each in old], [each.line for each in new]):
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
