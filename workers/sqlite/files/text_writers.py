"""Rows as CSV, TSV, JSON or JSON Lines."""

import codecs
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import msgspec

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Export
from keepline.workers.sqlite.files.headings import usable_names
from keepline.workers.sqlite.files.spreadsheet_text import as_text
from keepline.workers.sqlite.values import Row, SqlValue, are_plain, to_json

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_encoder = msgspec.json.Encoder()


def write_json(file: BinaryIO, names: list[str], batches: Iterable[list[Row]], by_line: bool) -> None:
    """An object on each line, in both formats."""
    keys = names if len(set(names)) == len(names) else usable_names(names, [])
    before = b"[\n"
    for rows in batches:
        lines = _json_lines(keys, rows)
        file.write(lines if by_line else before + lines[:-1].replace(b"\n", b",\n"))
        before = b",\n"
    if not by_line:
        file.write(b"\n]\n" if before == b",\n" else b"[]\n")


def _json_lines(keys: list[str], rows: list[Row]) -> bytes:
    if are_plain(rows):
        try:
            return _encoder.encode_lines([dict(zip(keys, row, strict=True)) for row in rows])
        except TypeError:  # the encoder knows no `RawText`
            return _tagged_lines(keys, rows)
    return _tagged_lines(keys, rows)


def _tagged_lines(keys: list[str], rows: list[Row]) -> bytes:
    return _encoder.encode_lines([dict(zip(keys, map(to_json, row), strict=True)) for row in rows])


class DelimitedWriter:
    """As Excel wants it: a byte-order mark and CRLF. Unlike the csv module, it quotes spaces at a field's ends."""

    def __init__(self, call: Export, usual: str, notes: set[str]) -> None:
        self._separator = call.delimiter or usual
        self._encoding = call.encoding or "utf-8-sig"
        self._escapes = call.escape_formulas
        self._notes = notes
        # Every usual separator is quoted, since a spreadsheet set to another would start a new cell at it.
        special = re.escape(self._separator) + r'",;\t|\r\n'
        self._needs_quotes = re.compile(rf"[{special}]|^ | \Z|\A\Z").search
        self._needs_care = re.compile(rf"[{special}]|\0[\s\0=+@＝＋－＠-]| \0").search

    def write(self, file: BinaryIO, names: list[str], batches: Iterable[list[Row]]) -> None:
        encode = codecs.getincrementalencoder(self._encoding)().encode
        try:
            file.write(encode(self._lines([tuple(names)])))
            for rows in batches:
                file.write(encode(self._lines(rows)))
            file.write(encode("", True))
        except UnicodeEncodeError as error:
            message = f"encoding {self._encoding} has no {error.object[error.start]!r}; leave encoding out, for UTF-8"
            raise ToolError("invalid_argument", message) from None

    def _lines(self, rows: list[Row]) -> str:
        columns = [self._column(values) for values in zip(*rows, strict=True)]
        return "\r\n".join(map(self._separator.join, zip(*columns, strict=True))) + "\r\n"

    def _column(self, values: Sequence[Any]) -> Sequence[str]:
        kinds = set(map(type, values))
        if kinds == {str} and not self._needs_care("\0" + "\0".join(values) + "\0"):
            return values
        if kinds <= {int, float} and self._separator in ",;\t|" and math.isfinite(sum(values)):
            return list(map(repr, values))
        return ["" if value is None else self._field(value) for value in values]

    def _field(self, value: SqlValue) -> str:
        text = value if type(value) is str else as_text(value, self._notes)
        if self._escapes and _FORMULA.match(text) and not (isinstance(value, int | float) and math.isfinite(value)):
            self._notes.add("text that would run as a formula starts with '; escape_formulas=false turns that off")
            text = "'" + text
        return '"' + text.replace('"', '""') + '"' if self._needs_quotes(text) else text
