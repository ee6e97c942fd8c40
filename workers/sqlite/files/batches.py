"""What every reader gives: the file's rows, a few at a time, turned into columns."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from msgspec import Struct


class Batch(Struct):
    lines: Sequence[int]  # where each row starts in the file
    names: list[str]  # a later batch may have more, at the end
    columns: list[Sequence[Any]]
    unnamed: set[int]  # the places whose name is made up


class Reader(Protocol):
    def batches(self, notes: list[str]) -> Iterator[Batch]:
        """Starts from the top each time. The first batch may have no rows."""


def without_lines(batch: Batch, unwanted: set[int]) -> Batch:
    if unwanted.isdisjoint(batch.lines):
        return batch
    kept = [at for at, line in enumerate(batch.lines) if line not in unwanted]
    columns: list[Sequence[Any]] = [[cells[at] for at in kept] for cells in batch.columns]
    return Batch([batch.lines[at] for at in kept], batch.names, columns, batch.unnamed)
