"""The rows of a CSV or TSV file, in chunks. A clean chunk is parsed without a line of Python for each row."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from operator import length_hint
from typing import TextIO

from keepline.protocol.errors import ToolError
from keepline.protocol.text_files import TextFile
from keepline.workers.sqlite.files.headings import find_heading
from keepline.workers.sqlite.files.separators import NAMES, NO_SEPARATOR, find_separator, opening_rows

Chunk = tuple[Sequence[int], list[list[str]]]  # each row's line number, and the rows

MAX_ROW_CHARACTERS = 16 << 20
_CHUNK_CHARACTERS = 1 << 16
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_ENDINGS = ("```", "\x1a")  # a chat's code fence, and the end-of-file mark of DOS

csv.field_size_limit(4 * MAX_ROW_CHARACTERS)


class DelimitedFile:
    """Finds the separator and the header at once, and reads the rows on request."""

    def __init__(
        self,
        source: TextFile,
        notes: list[str],
        *,
        delimiter: str | None = None,
        usual: str = ",",
        header_row: int | None = None,
        trim: bool = True,
    ) -> None:
        self._source = source
        with source.reading() as text:
            declared, self._first_line = _preamble(text.readline(100))
        self._first_line = header_row or self._first_line
        with source.reading() as text:
            _skip_to(text, self._first_line)
            lines = _lines(text.read(4 * _CHUNK_CHARACTERS) + text.readline(MAX_ROW_CHARACTERS))
        if lines and lines[-1].strip() in _ENDINGS:
            lines.pop()
        _refuse_markup("".join(lines[:1]))
        self.separator = delimiter or declared or find_separator(lines, usual)
        if not delimiter:
            origin = ", from the sep= line" if declared else ""
            notes.append(f"separator: {NAMES.get(self.separator, self.separator)}{origin}")
        self.heading = find_heading(opening_rows(lines, self._first_line, self.separator), header_row, notes)
        self._trim = trim
        edge = re.escape(self.separator) + r"\r\n"
        self._padding = re.compile(rf'((?<![^{edge}]) *+"[^"]*+(?:""[^"]*+)*+")|(?<![ \r\n]) ++(?![^{edge}])')

    def chunks(self, notes: list[str]) -> Iterator[Chunk]:
        """Every row is as wide as the header. `notes` is complete once the last chunk has been taken."""
        remarks = _Remarks()
        width = len(self.heading.names)
        header_due = bool(self.heading.line)
        for lines, rows in self._records(self.heading.line or self._first_line, remarks):
            if header_due and rows:
                del rows[0]
                lines, header_due = lines[1:], False  # noqa: PLW2901
            if set(map(len, rows)) == {width} and all(map(any, rows)):
                yield lines, rows
            else:
                yield _squared(lines, rows, width, remarks)
        notes += remarks.sentences()

    def _records(self, line: int, remarks: "_Remarks") -> Iterator[Chunk]:
        with self._source.reading() as text:
            _skip_to(text, line)
            unfinished = ""
            while more := text.read(max(_CHUNK_CHARACTERS, len(unfinished))):
                more += (rest := text.readline(MAX_ROW_CHARACTERS))
                if len(rest) == MAX_ROW_CHARACTERS or len(unfinished) > MAX_ROW_CHARACTERS:
                    at = line if unfinished else line + len(_lines(more)) - 1
                    message = f"line {at}: the row is over {MAX_ROW_CHARACTERS:,} characters; is a quote never closed?"
                    raise ToolError("bad_file", message)
                raw = unfinished + more
                lines = _lines(self._unpadded(raw, remarks))
                if not rest and lines[-1].strip() in _ENDINGS:
                    lines[-1] = "\n"
                chunk, used = self._parse(lines, line, remarks)
                unfinished = "".join(_lines(raw)[used:]) if used < len(lines) else ""
                line += used
                yield chunk
            if unfinished:
                raise ToolError(
                    "bad_file", f"line {line}: a quote is never closed; close it, or double it if it is text"
                )

    def _unpadded(self, text: str, remarks: "_Remarks") -> str:
        """Removes the spaces after unquoted fields. The csv module removes those before."""
        ends = (f" {self.separator}", " \n", " \r")
        if not self._trim or self.separator == " " or " " not in text:
            return text
        if not (text.endswith(" ") or any(end in text for end in ends)):
            return text
        unpadded = "".join(filter(None, self._padding.split(text)))
        remarks.trimmed |= len(unpadded) < len(text)
        return unpadded

    def _reader(self, lines: Iterator[str], escape: str | None = None) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self._trim, strict=True, escapechar=escape)

    def _parse(self, lines: list[str], first: int, remarks: "_Remarks") -> tuple[Chunk, int]:
        """The whole rows in `lines`, and how many lines they take."""
        try:
            rows = list(self._reader(iter(lines)))
        except csv.Error:
            rows = []
        if len(rows) == len(lines):
            return (range(first, first + len(rows)), rows), len(lines)
        starts: list[int] = []
        rows, used = [], 0
        remaining = iter(lines)
        reader = self._reader(remaining)
        while used < len(lines):
            try:
                row = next(reader)
            except csv.Error as error:
                if "end of data" in str(error):
                    break
                taken = len(lines) - used - length_hint(remaining)
                row = self._with_stray_quotes(lines[used], first + used, taken)
                remarks.add("have quotes inside a field that are not doubled, kept as text", first + used)
            starts.append(first + used)
            rows.append(row)
            end = len(lines) - length_hint(remaining)
            if end > used + 1 and self._are_whole_rows(lines[used:end]):
                remarks.add("join lines that each look like a row, so check for a stray quote", first + used)
            used = end
        return (starts, rows), used

    def _are_whole_rows(self, lines: list[str]) -> bool:
        """Two ditto marks in a column are valid quoting, and swallow the rows between them."""
        separators = len(self.heading.names) - 1
        return separators > 0 and all(line.count(self.separator) == separators for line in lines)

    def _with_stray_quotes(self, line: str, number: int, lines_taken: int) -> list[str]:
        """Some programs escape a quote with a backslash, or not at all. The row's width shows whether that is so."""
        if lines_taken == 1:
            try:
                cells = next(self._reader(iter([line]), "\\" if '\\"' in line else None))
            except csv.Error:
                cells = line.rstrip("\r\n").split(self.separator)
            if len(cells) == len(self.heading.names) and ('\\"' in line or not any(map(_is_left_open, cells))):
                return cells
        raise ToolError("bad_file", f"line {number}: a quote is not closed at the end of its field; close or double it")


class _Remarks:
    """Oddities that were read past, each with its count and its first line."""

    def __init__(self) -> None:
        self.trimmed = False
        self._seen: dict[str, tuple[int, int]] = {}

    def add(self, what: str, line: int) -> None:
        count, first = self._seen.get(what, (0, line))
        self._seen[what] = count + 1, first

    def sentences(self) -> list[str]:
        said = [f"{count} row(s) {what} (first on line {line})" for what, (count, line) in self._seen.items()]
        return said + ["removed spaces around unquoted fields; trim=false keeps them"] * self.trimmed


def _squared(lines: Sequence[int], rows: list[list[str]], width: int, remarks: _Remarks) -> Chunk:
    kept_lines, kept_rows = [], []
    for line, cells in zip(lines, rows, strict=True):
        # With one column, a quoted empty field is the only way to write a missing value.
        if not any(map(str.strip, cells)) and not (width == 1 and len(cells) == 1):
            remarks.add("are empty, left out", line)
            continue
        if any(map(str.strip, cells[width:])):
            raise ToolError(
                "bad_file",
                f"line {line} has {len(cells)} fields, but the header has {width}; quote the values that hold the "
                "separator, or give delimiter or header_row",
            )
        if len(cells) < width:
            remarks.add("have fewer fields than the header, filled with NULL", line)
        kept_lines.append(line)
        kept_rows.append(cells[:width] + [""] * (width - len(cells)))
    return kept_lines, kept_rows


def _is_left_open(field: str) -> bool:
    return field.lstrip().startswith('"') and field.count('"') % 2 == 1


def _preamble(first_line: str) -> tuple[str | None, int]:
    """The separator that the first line declares, and the line on which the content starts."""
    if declared := _SEP_LINE.fullmatch(first_line):
        return declared[1].replace('"', NO_SEPARATOR), 2
    return None, 2 if first_line.startswith("```") else 1


def _refuse_markup(first_line: str) -> None:
    if re.match(r"\s*<(!doctype|html|\?xml|table)\b", first_line, re.IGNORECASE):
        raise ToolError("bad_file", "line 1: the file is HTML or XML, not a table; save or download it again as CSV")
    if re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', first_line):
        raise ToolError("bad_file", "line 1: the file is JSON; give format json or jsonl")


def _skip_to(text: TextIO, line: int) -> None:
    for _ in range(line - 1):
        text.readline(MAX_ROW_CHARACTERS)


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, this breaks at CR and LF only."""
    return io.StringIO(text, newline="").readlines()
