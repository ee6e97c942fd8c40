"""Which lines two texts have in common, in near linear time. `text_diff` and `config_diff` share it."""

import bisect
import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator

_MOST_PAIRS_COMPARED_EXACTLY = 10_000

Pair = tuple[int, int]  # a line's index in the old text, and in the new


def changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    old_at = new_at = 0
    for old_index, new_index in [*common_lines(old, new), (len(old), len(new))]:
        yield from (f"-{line}" for line in old[old_at:old_index])
        yield from (f"+{line}" for line in new[new_at:new_index])
        old_at, new_at = old_index + 1, new_index + 1


def common_lines(old: list[str], new: list[str]) -> list[Pair]:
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
