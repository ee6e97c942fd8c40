"""What every reader gives: the file's rows, a few at a time, turned into columns."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, Protocol

from msgspec import Struct


class _EmptyText(str):
    __slots__ = ()


EMPTY_TEXT = _EmptyText()  # in delimited text, where any other empty cell is NULL


class Batch(Struct):
    lines: Sequence[int]  # where each row starts in the file
    names: list[str]  # a later batch may have more, at the end
    columns: list[Sequence[Any]]
    unnamed: set[int]  # the places whose name is made up
    faults: dict[int, str] = {}  # by line: why the file is refused, unless that row is left out
    given: list[set[int]] = []  # for an upsert from JSON: the places that each row has a key for


class Reader(Protocol):
    def batches(self, notes: list[str]) -> Iterator[Batch]:
        """Starts from the top each time. The first batch may have no rows."""


def without_rows(batch: Batch, places: Collection[int]) -> Batch:
    if not places:
        return batch
    kept = [at for at in range(len(batch.lines)) if at not in places]
    columns: list[Sequence[Any]] = [[cells[at] for at in kept] for cells in batch.columns]
    lines = [batch.lines[at] for at in kept]
    faults = {line: batch.faults[line] for line in lines if line in batch.faults}
    given = [batch.given[at] for at in kept] if batch.given else []
    return Batch(lines, batch.names, columns, batch.unnamed, faults, given)


def at_least(rows: int, batches: Iterable[Batch]) -> Iterator[tuple[Batch, bool]]:
    """Batches of so many rows or more, if the file has them, and whether each is the last."""
    ready, growing = None, None
    for batch in batches:
        growing = _joined(growing, batch) if growing else batch
        if len(growing.lines) >= rows:
            if ready:
                yield ready, False
            ready, growing = growing, None
    if last := _joined(ready, growing) if ready and growing else ready or growing:
        yield last, True


def _joined(first: Batch, second: Batch) -> Batch:
    columns: list[Sequence[Any]] = [
        [*(upper or [None] * len(first.lines)), *(lower or [None] * len(second.lines))]
        for upper, lower in zip_longest(first.columns, second.columns)
    ]
    lines, faults = [*first.lines, *second.lines], first.faults | second.faults
    return Batch(lines, second.names, columns, second.unnamed, faults, first.given + second.given)
