"""CSV and TSV as batches of text."""

from collections.abc import Iterator

from keepline.workers.sqlite.files.batches import Batch
from keepline.workers.sqlite.files.delimited import DelimitedFile


class CsvSource:
    def __init__(self, table: DelimitedFile) -> None:
        self._table = table

    def batches(self, notes: list[str]) -> Iterator[Batch]:
        names, unnamed = self._table.heading.names, self._table.heading.unnamed
        for lines, rows, faults in self._table.chunks(notes):
            yield Batch(lines, names, list(zip(*rows, strict=True)), unnamed, faults)
