"""The rows of a CSV or TSV file, in chunks. A clean chunk is parsed without a line of Python for each row."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from operator import length_hint
from typing import TextIO

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Import
from keepline.protocol.text_files import TextFile
from keepline.workers.sqlite.files.batches import EMPTY_TEXT
from keepline.workers.sqlite.files.headings import FIGURE, figure_columns, find_heading
from keepline.workers.sqlite.files.quotes import QUOTED, QUOTING_OFF, is_one_field, quotes_sparingly, whole_rows
from keepline.workers.sqlite.files.separators import NAMES, NO_SEPARATOR, find_separator, opening_rows

Chunk = tuple[Sequence[int], list[list[str]]]  # each row's line number, and the rows

MAX_ROW_CHARACTERS = 16 << 20
_CHUNK_CHARACTERS = 1 << 16
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_ENDINGS = ("```", "\x1a")  # a chat's code fence, and the end-of-file mark of DOS
_EMPTY_MARK = "\udffe"  # takes "" through the csv module, which reads it as it reads no field at all

csv.field_size_limit(4 * MAX_ROW_CHARACTERS)


class DelimitedFile:
    """Finds the separator and the header at once, and reads the rows on request."""

    def __init__(self, source: TextFile, call: Import, usual: str, notes: list[str]) -> None:
        """`usual` is the separator that the format suggests."""
        self._source = source
        self._trim, self._quoting = call.trim, call.quoting
        has_quotes = call.quoting is not False
        with source.reading() as text:
            declared, self._first_line = _preamble(text.readline(100))
        self._first_line = call.header_row or self._first_line
        with source.reading() as text:
            _skip_to(text, self._first_line)
            lines = _lines(text.read(4 * _CHUNK_CHARACTERS) + text.readline(MAX_ROW_CHARACTERS))
        if lines and lines[-1].strip() in _ENDINGS:
            lines.pop()
        _refuse_markup("".join(lines[:1]))
        self.separator = call.delimiter or declared or find_separator(lines, usual, has_quotes)
        if not call.delimiter:
            origin = ", from the sep= line" if declared else ""
            notes.append(f"separator: {NAMES.get(self.separator, self.separator)}{origin}")
        opening = opening_rows(lines, self._first_line, self.separator, has_quotes)
        self.heading = find_heading(opening, call.header_row, notes)
        width = len(self.heading.names)
        self._figures = figure_columns(width, [row for row in opening if row[0] > self.heading.line])
        # With one column, an export writes NULL as an empty line. Other programs write "", and mean no empty text.
        is_like_export = (source.encoding == "utf-8-sig" or not call.file) and lines[0].endswith("\r\n")
        self._keeps_empty_rows = call.keep_all_rows or (width == 1 and is_like_export)
        self._has_empty_text = (
            has_quotes and (width > 1 or self._keeps_empty_rows) and quotes_sparingly("".join(lines), self.separator)
        )
        edge = re.escape(self.separator) + r"\r\n"
        quoted = rf"(?<![^{edge}]) *+{QUOTED}" if has_quotes else "(?!)"
        self._padding = re.compile(rf"({quoted})|(?<![ \r\n]) ++(?![^{edge}])")
        self._quoted = re.compile(quoted)
        self._quoted_empty = re.compile(rf'""(?<![^{edge}]"")(?![^{edge}])')

    def chunks(self, notes: list[str]) -> Iterator[tuple[Sequence[int], list[list[str]], dict[int, str]]]:
        """Every row is as wide as the header, or has a fault. `notes` is complete after the last chunk."""
        remarks = _Remarks()
        width = len(self.heading.names)
        header_due = bool(self.heading.line)
        for lines, rows in self._records(self.heading.line or self._first_line, remarks):
            if header_due and rows:
                del rows[0]
                lines, header_due = lines[1:], False  # noqa: PLW2901
            if set(map(len, rows)) == {width} and all(map(any, rows)):
                yield lines, rows, {}
            else:
                yield _squared(lines, rows, width, self._keeps_empty_rows, remarks)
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
                tidy = self._unpadded(raw, remarks)
                is_marked = self._has_empty_text and self._quoted_empty.search(tidy)
                lines = _lines(self._quoted.sub(self._marked, tidy) if is_marked else tidy)
                if not rest and lines[-1].strip() in _ENDINGS:
                    lines.pop()
                    raw = "".join(_lines(raw)[:-1])
                (starts, rows), used = self._parse(lines, line, remarks)
                unfinished = "".join(_lines(raw)[used:]) if used < len(lines) else ""
                line += used
                yield starts, [list(map(_unmarked, row)) for row in rows] if is_marked else rows
            if unfinished:
                raise ToolError("bad_file", f"line {line}: a quote is never closed; close or double it, {QUOTING_OFF}")

    def _marked(self, field: re.Match[str]) -> str:
        return _EMPTY_MARK if self._quoted_empty.match(field.string, field.start()) else field[0]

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
        quote = None if self._quoting is False else '"'
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=quote,
            skipinitialspace=self._trim,
            strict=True,
            escapechar=escape,
        )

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
            if end > used + 1 and not self._quoting:
                self._check_joined(lines[used:end], first + used, remarks)
            used = end
        return (starts, rows), used

    def _check_joined(self, lines: list[str], number: int, remarks: "_Remarks") -> None:
        if not (rows := whole_rows(lines, self.separator, len(self.heading.names))):
            return
        figures = [text for cells in rows for place in self._figures if (text := cells[place].strip('" \r\n'))]
        misfits = [text for text in figures if not FIGURE.fullmatch(text)]
        if (misfits and 2 * len(misfits) >= len(figures)) or is_one_field(lines, self.separator):
            remarks.add("join lines that have a row's number of fields, so check for a stray quote", number)
            return
        raise ToolError(
            "bad_file",
            f"line {number}: a quote joins the lines down to {number + len(lines) - 1} into one row, though they look "
            "like rows; give quoting=false if the quotes are plain text, or quoting=true if it is one row",
        )

    def _with_stray_quotes(self, line: str, number: int, lines_taken: int) -> list[str]:
        """Some programs escape a quote with a backslash, or not at all. The row's width shows whether that is so."""
        if lines_taken == 1:
            try:
                cells = next(self._reader(iter([line]), "\\" if '\\"' in line else None))
            except csv.Error:
                cells = line.rstrip("\r\n").split(self.separator)
            if len(cells) == len(self.heading.names) and ('\\"' in line or not any(map(_is_left_open, cells))):
                return cells
        message = f"line {number}: a quote is not closed at the end of its field; close or double it, {QUOTING_OFF}"
        raise ToolError("bad_file", message)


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


def _squared(
    lines: Sequence[int], rows: list[list[str]], width: int, keeps_empty: bool, remarks: _Remarks
) -> tuple[list[int], list[list[str]], dict[int, str]]:
    kept_lines, kept_rows, faults = [], [], {}
    for line, cells in zip(lines, rows, strict=True):
        is_empty = not any(cell is EMPTY_TEXT or cell.strip() for cell in cells)
        # With one column, a quoted empty field is how most programs write a missing value.
        if is_empty and not keeps_empty and not (width == 1 and len(cells) == 1):
            remarks.add("are empty, left out unless keep_all_rows is given", line)
            continue
        if any(map(str.strip, cells[width:])):
            faults[line] = (
                f"line {line} has {len(cells)} fields, but the header has {width}; quote the values that hold the "
                "separator, or give delimiter, header_row or skip_lines"
            )
        if len(cells) < width and not is_empty:
            remarks.add("have fewer fields than the header, filled with NULL", line)
        kept_lines.append(line)
        kept_rows.append(cells[:width] + [""] * (width - len(cells)))
    return kept_lines, kept_rows, faults


def _unmarked(cell: str) -> str:
    return EMPTY_TEXT if cell == _EMPTY_MARK else cell.replace(_EMPTY_MARK, '""')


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
