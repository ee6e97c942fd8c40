"""One sheet of a workbook as batches, with dates as ISO 8601."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import Any, BinaryIO

from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.files import Import
from keepline.workers.sqlite.files.batches import Batch
from keepline.workers.sqlite.files.headings import OPENING_ROWS, find_heading, loose_name, usable_names
from keepline.workers.sqlite.files.xlsx_cells import open_workbook, read_rows
from keepline.workers.sqlite.files.xlsx_writer import APPLICATION, MAX_ROWS

_Row = tuple[int, list[Any]]
_BATCH_CELLS = 20_000
_MAX_UNPACKED_BYTES = 2 << 30
_MAX_LOADED_BYTES = 200 << 20  # openpyxl streams the sheets, but holds the other XML parts whole
_MAX_RATIO = 150  # real sheets pack 5 to 30 times
_ALWAYS_SMALL_BYTES = 16 << 20
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+(\d+))"')
_NEVER_CALCULATED = re.compile(rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_ZERO_RESULT = re.compile(rb'<c r="([A-Z]+\d+)"[^>]*><f[^<]*(?:</f>)?<v>0</v>')
_AWAITS_CALCULATION = re.compile(rb'fullCalcOnLoad="(1|true)"')
# openpyxl has no error of its own for a damaged file.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError),
    *(LookupError, ValueError, TypeError, AttributeError, OverflowError),
)


@contextmanager
def _reporting_damage(where: Callable[[], str] = str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except _DAMAGE as error:
        message = f"not a readable xlsx workbook{where()} ({error!s:.100}); save it again as .xlsx, or check the format"
        raise ToolError("bad_file", message) from None


class XlsxSource:
    def __init__(self, file: BinaryIO, call: Import, check: Callable[[], None], notes: list[str]) -> None:
        self._check = check
        self._first_row = call.header_row or 1
        if file.read(4) == b"\xd0\xcf\x11\xe0":
            raise ToolError("bad_file", "this is an old .xls or an encrypted workbook; save it as .xlsx, unencrypted")
        with _reporting_damage():
            archive = zipfile.ZipFile(file)
            _refuse_bomb(archive)
            book = open_workbook(file)
            # What Keepline exported has no stray spaces: they are data.
            self._trim = call.trim and not (book.properties.creator or "").startswith(APPLICATION)
            self._sheet = self._choose(book.worksheets, call.sheet, notes)
            opening = [(number, _as_text(values)) for number, values in self._opening(self._sheet)]
            self._heading = find_heading(opening, call.header_row, notes)
            notes += self._hazards(archive)

    def batches(self, notes: list[str]) -> Iterator[Batch]:
        names, unnamed = self._heading.names, self._heading.unnamed
        rows = (row for row in self._rows(self._sheet, notes) if row[0] > self._heading.line)
        yield Batch([], names, [], unnamed)
        last = self._heading.line
        while True:
            with _reporting_damage(lambda: f" after row {last}"):  # noqa: B023
                group = list(islice(rows, _BATCH_CELLS // len(names)))
            if not group:
                return
            last = group[-1][0]
            columns: list[Sequence[Any]] = list(zip_longest(*(values for _, values in group)))
            if (extra := len(columns) - len(names)) > 0:
                unnamed = unnamed | set(range(len(names), len(columns)))
                names = usable_names(names + [""] * extra, [])
            columns += [[None] * len(group)] * -extra
            yield Batch([number for number, _ in group], names, columns, unnamed)

    def _choose(self, sheets: Sequence[Any], wanted: str | None, notes: list[str]) -> Any:
        titles = [sheet.title for sheet in sheets]
        if not sheets:
            raise ToolError("bad_file", "the workbook has no sheet that can be read; save it as an ordinary .xlsx")
        if wanted is not None:
            alike = [sheet for sheet in sheets if loose_name(sheet.title) == loose_name(wanted)]
            if not alike:
                hint = suggest(wanted, titles) or f"; the sheets are {', '.join(titles)}"
                raise ToolError("invalid_argument", f'the workbook has no sheet "{wanted}"{hint}')
            return next((sheet for sheet in alike if sheet.title == wanted), alike[0])
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
        with_table = (sheet for sheet in visible if sum(len(values) > 1 for _, values in self._opening(sheet)) > 1)
        chosen = next(with_table, None) or next(filter(self._opening, visible), visible[0])
        others = ", ".join(f'"{title}"' for title in titles if title != chosen.title)
        notes.append(
            f'sheet: "{chosen.title}"' + (f"; not imported: {others} (give sheet for those)" if others else "")
        )
        return chosen

    def _opening(self, sheet: Any) -> list[_Row]:
        return list(islice(self._rows(sheet, []), OPENING_ROWS))

    def _rows(self, sheet: Any, notes: list[str]) -> Iterator[_Row]:
        """Those that are not empty, each up to its last value."""
        trimmed = False
        for number, cells in read_rows(sheet):
            self._check()
            if number > MAX_ROWS:
                raise ToolError("bad_file", f'sheet "{sheet.title}" goes past row {MAX_ROWS:,}, which no workbook does')
            values = cells if number >= self._first_row else []
            if self._trim:
                bare = [(value.strip(" ") or None) if type(value) is str else value for value in values]
                trimmed, values = trimmed or bare != values, bare
            while values and values[-1] is None:
                values.pop()
            if values:
                yield number, values
        notes += ["removed spaces around text; trim=false keeps them"] * trimmed

    def _hazards(self, archive: zipfile.ZipFile) -> list[str]:
        """Cells that show a value in a spreadsheet, but have none in the file. openpyxl does not tell."""
        found: dict[str, str] = {}
        # XlsxWriter, and so pandas, saves 0 for each formula, and asks the spreadsheet to calculate them all.
        settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
        has_stand_ins = _AWAITS_CALCULATION.search(settings)
        with archive.open(self._sheet._worksheet_path) as part:
            text = b""
            while block := part.read(1 << 20):
                self._check()
                text = text[-8192:] + block
                if b"<f" in text and (formula := _NEVER_CALCULATED.search(text)):
                    what = "formulas that no spreadsheet has calculated yet are NULL; open and save the workbook"
                    found.setdefault(what, formula[1].decode())
                if has_stand_ins and (formula := _ZERO_RESULT.search(text)):
                    what = "formulas saved as 0 may never have been calculated; recalculate and save the workbook"
                    found.setdefault(what, formula[1].decode())
                for cells, last_row in _MERGED.findall(text) if b"mergeCell" in text else ():
                    if int(last_row) > self._heading.line:
                        found.setdefault(
                            "merged cells have their value in the first, and NULL in the rest", cells.decode()
                        )
        return [f"{what} (first at {where})" for what, where in found.items()]


def _refuse_bomb(archive: zipfile.ZipFile) -> None:
    """The stated sizes can be trusted, since zipfile reads no further than they say."""
    parts = archive.infolist()
    unpacked, packed = sum(part.file_size for part in parts), sum(part.compress_size for part in parts)
    loaded = sum(part.file_size for part in parts if not re.search("/(worksheets|media|pivotCache)/", part.filename))
    too_dense = unpacked > max(_ALWAYS_SMALL_BYTES, _MAX_RATIO * packed)
    if too_dense or unpacked > _MAX_UNPACKED_BYTES or loaded > _MAX_LOADED_BYTES:
        message = f"the workbook unpacks from {packed:,} to {unpacked:,} bytes, too much to read; save the sheet as CSV"
        raise ToolError("bad_file", message)


def _as_text(values: list[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in values]
