"""Rows as a workbook (ECMA-376), streamed straight into the archive.

openpyxl would stage each sheet in a temporary file, round doubles to 16 digits and refuse control characters.
"""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from html import escape
from typing import BinaryIO
from unicodedata import east_asian_width

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.files.spreadsheet_text import as_text
from keepline.workers.sqlite.files.zip_part import write_part
from keepline.workers.sqlite.lexer import quote_text
from keepline.workers.sqlite.values import Row, SqlValue

APPLICATION = "Keepline"
MAX_ROWS = 1_048_576
_LAYOUT_VERSION = 1
_MAX_CELL_CHARACTERS = 32_767
_MAX_SHEET_BYTES = 2**31 - (64 << 20)  # beyond it a part needs Zip64, which spreadsheets read badly
_NARROWEST, _WIDEST, _MARGIN, _FILTER_BUTTON = 8, 60, 2, 3  # so a column's width always has two digits
_GENERAL_DIGITS = 11  # with no format, a longer number is shown rounded, or as 1.2E+11
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_NOT_IN_A_NAME = re.compile(r"[\[\]:*?/\\\x00-\x1f]|^'|'$")

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_OFFICE = f"{_SCHEMAS}/officeDocument/2006/relationships"
_XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_FROZEN_HEADER = (
    '<sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
)
_STYLES = (
    f'<styleSheet {_MAIN}><fonts count="2"><font><sz val="11"/><name val="Calibri"/></font>'
    '<font><b/><sz val="11"/><name val="Calibri"/></font></fonts><fills count="2">'
    '<fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
    '<borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs>'
    '<cellXfs count="5"><xf xfId="0"/><xf xfId="0" applyAlignment="1"><alignment vertical="top"/></xf>'
    '<xf xfId="0" fontId="1" applyFont="1" applyAlignment="1"><alignment vertical="top" wrapText="1"/></xf>'
    '<xf xfId="0" applyAlignment="1"><alignment vertical="top" wrapText="1"/></xf>'
    '<xf xfId="0" numFmtId="1" applyNumberFormat="1" applyAlignment="1"><alignment vertical="top"/></xf></cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)
_PLAIN, _HEADER, _WRAPPED, _ALL_DIGITS = "1234"  # places in cellXfs; LibreOffice ignores the alignment at place 0
_PROPERTIES = (
    f'<cp:coreProperties xmlns:cp="{_SCHEMAS}/package/2006/metadata/core-properties" '
    f'xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:creator>{APPLICATION}</dc:creator>'
    f"<cp:version>{_LAYOUT_VERSION}</cp:version></cp:coreProperties>"
)


def sheet_name_for(table: str) -> str:
    return _NOT_IN_A_NAME.sub("_", table[:31]) or "Sheet1"


def check_sheet_names(names: list[str]) -> None:
    for at, name in enumerate(names):
        if name != sheet_name_for(name) or name.lower() in map(str.lower, names[:at]):
            rule = "1 to 31 characters, none of []:*?/\\, and unlike the others"
            raise ToolError("invalid_argument", f'"{name}" in sheets cannot name a sheet; a name is {rule}')


def write_workbook(
    file: BinaryIO, sheets: Iterable[tuple[str, list[str], Iterable[list[Row]]]], notes: set[str]
) -> None:
    """Each sheet is its name, its columns' names and its rows."""
    filled: dict[str, str] = {}  # each sheet's last cell, by its title
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for title, names, batches in sheets:
            sheet = _Sheet(names, notes)
            write_part(archive, file, f"xl/worksheets/sheet{len(filled) + 1}.xml", sheet.head, sheet.body(batches))
            filled[title] = f"${sheet.letters[-1]}${sheet.rows}"
        for path, text in _fixed_parts(filled).items():
            archive.writestr(path, _XML + text)


class _Sheet:
    """Its size and its columns' widths come first in the XML, but are known only after the last row."""

    def __init__(self, names: list[str], notes: set[str]) -> None:
        self.letters = [_letters(place) for place in range(len(names))]
        self.rows = 0
        self._names = names
        self._notes = notes
        self._widths = [min(_WIDEST, _width(name) + _FILTER_BUTTON) for name in names]

    def head(self) -> bytes:
        """Always of the same length."""
        columns = "".join(
            f'<col min="{place}" max="{place}" width="{max(_NARROWEST, width) + _MARGIN}" customWidth="1"/>'
            for place, width in enumerate(self._widths, 1)
        )
        dimension = f'<dimension ref="A1:{self.letters[-1]}{self.rows}"/>'.ljust(
            len('<dimension ref="A1:XFD1048576"/>')
        )
        return f"{_XML}<worksheet {_MAIN}>{dimension}{_FROZEN_HEADER}<cols>{columns}</cols><sheetData>".encode()

    def body(self, batches: Iterable[list[Row]]) -> Iterator[bytes]:
        yield self._row(tuple(self._names)).encode()
        size = 0
        for rows in batches:
            if self.rows + len(rows) > MAX_ROWS:
                way_out = "export to CSV, or split it into sheets"
                raise ToolError("limit_exceeded", f"a sheet holds {MAX_ROWS:,} rows; {way_out}")
            if (size := size + len(data := "".join(map(self._row, rows)).encode())) > _MAX_SHEET_BYTES:
                raise ToolError("limit_exceeded", "the sheet would unpack to over 2 GB; export to CSV")
            yield data
        yield f'</sheetData><autoFilter ref="A1:{self.letters[-1]}{self.rows}"/></worksheet>'.encode()

    def _row(self, row: Row) -> str:
        self.rows += 1
        cells = [self._cell(place, value) for place, value in enumerate(row) if value is not None]
        return f'<row r="{self.rows}">{"".join(cells)}</row>'

    def _cell(self, place: int, value: SqlValue) -> str:
        reference = f"{self.letters[place]}{self.rows}"
        if (type(value) is int and abs(value) < 10**15) or (type(value) is float and math.isfinite(value)):
            width, style = len(digits := repr(value)), _PLAIN
            if width > _GENERAL_DIGITS:
                width, style = (width, _ALL_DIGITS) if type(value) is int else (_GENERAL_DIGITS, _PLAIN)
            if width > self._widths[place]:
                self._widths[place] = width
            return f'<c r="{reference}" s="{style}"><v>{digits}</v></c>'
        if type(value) is int:
            self._notes.add("integers of more than 15 digits are text cells, since a spreadsheet would round them")
        text = as_text(value, self._notes)
        if len(text) > _MAX_CELL_CHARACTERS:
            limit = f"a cell holds {_MAX_CELL_CHARACTERS:,}; shorten it with substr(), or export to CSV or JSON"
            raise ToolError("limit_exceeded", f"cell {reference} would have {len(text):,} characters, and {limit}")
        has_lines = "\n" in text
        width = max(map(_width, text.split("\n"))) if has_lines else _width(text)
        if width > self._widths[place]:
            self._widths[place] = min(width, _WIDEST)
        style = _HEADER if self.rows == 1 else _WRAPPED if has_lines or width > _WIDEST else _PLAIN
        text = _NOT_XML.sub(_coded, escape(text, quote=False)).replace("\r", "&#13;")
        return f'<c r="{reference}" s="{style}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'


def _width(line: str) -> int:
    """In digits, of which a Hangul or Han character takes two. It stops counting once past the widest column."""
    if line.isascii() or len(line) > _WIDEST:
        return len(line)
    return len(line) + list(map(east_asian_width, line)).count("W")


def _coded(character: re.Match[str]) -> str:
    return f"_x{ord(character[0]):04X}_"


def _letters(place: int) -> str:
    return (_letters(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def _fixed_parts(filled: dict[str, str]) -> dict[str, str]:
    numbers = range(1, len(filled) + 1)
    spreadsheet = "application/vnd.openxmlformats-officedocument.spreadsheetml"
    content_types = {
        "/xl/workbook.xml": f"{spreadsheet}.sheet.main+xml",
        "/xl/styles.xml": f"{spreadsheet}.styles+xml",
        "/docProps/core.xml": "application/vnd.openxmlformats-package.core-properties+xml",
        **{f"/xl/worksheets/sheet{number}.xml": f"{spreadsheet}.worksheet+xml" for number in numbers},
    }
    overrides = "".join(f'<Override PartName="{part}" ContentType="{kind}"/>' for part, kind in content_types.items())
    sheets = "".join(f'<sheet name="{escape(t)}" sheetId="{n}" r:id="rId{n}"/>' for n, t in enumerate(filled, 1))
    filters = "".join(  # a spreadsheet finds a filter's range under this name
        f'<definedName name="_xlnm._FilterDatabase" localSheetId="{at}" hidden="1">'
        f"{escape(quote_text(title))}!$A$1:{last}</definedName>"
        for at, (title, last) in enumerate(filled.items())
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{overrides}</Types>',
        "_rels/.rels": _relationships(
            (f"{_OFFICE}/officeDocument", "xl/workbook.xml"),
            (f"{_SCHEMAS}/package/2006/relationships/metadata/core-properties", "docProps/core.xml"),
        ),
        "xl/_rels/workbook.xml.rels": _relationships(
            *((f"{_OFFICE}/worksheet", f"worksheets/sheet{number}.xml") for number in numbers),
            (f"{_OFFICE}/styles", "styles.xml"),
        ),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_OFFICE}"><bookViews><workbookView/></bookViews>'
        f"<sheets>{sheets}</sheets><definedNames>{filters}</definedNames></workbook>",
        "xl/styles.xml": _STYLES,
        "docProps/core.xml": _PROPERTIES,
    }


def _relationships(*links: tuple[str, str]) -> str:
    items = (f'<Relationship Id="rId{n}" Type="{kind}" Target="{to}"/>' for n, (kind, to) in enumerate(links, 1))
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(items)}</Relationships>'
