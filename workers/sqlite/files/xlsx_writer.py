"""Rows as a workbook (ECMA-376), streamed straight into the archive.

openpyxl would stage each sheet in a temporary file, round doubles to 16 digits and refuse control characters.
"""

import math
import re
import zipfile
from collections.abc import Iterable
from html import escape
from typing import BinaryIO

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.files.spreadsheet_text import as_text
from keepline.workers.sqlite.values import Row, SqlValue

APPLICATION = "Keepline"
MAX_ROWS = 1_048_576
_LAYOUT_VERSION = 1
_MAX_CELL_CHARACTERS = 32_767
_MAX_SHEET_BYTES = 2**31 - (64 << 20)  # beyond it a part needs Zip64, which spreadsheets read badly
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
    '<cellXfs count="2"><xf xfId="0"/><xf xfId="0" fontId="1" applyFont="1"/></cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)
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
    titles: list[str] = []
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for title, names, batches in sheets:
            titles.append(title)
            with archive.open(f"xl/worksheets/sheet{len(titles)}.xml", "w") as part:
                size = 0
                for text in _sheet(names, batches, notes):
                    if (size := size + len(data := text.encode())) > _MAX_SHEET_BYTES:
                        raise ToolError("limit_exceeded", "the sheet would unpack to over 2 GB; export to CSV")
                    part.write(data)
        for path, text in _fixed_parts(titles).items():
            archive.writestr(path, _XML + text)


def _sheet(names: list[str], batches: Iterable[list[Row]], notes: set[str]) -> Iterable[str]:
    letters = [_letters(place) for place in range(len(names))]

    def row_xml(number: int, row: Row, style: str = "") -> str:
        pairs = zip(letters, row, strict=True)
        cells = [_cell(f"{letter}{number}", style, value, notes) for letter, value in pairs if value is not None]
        return f'<row r="{number}">{"".join(cells)}</row>'

    widths = "".join(
        f'<col min="{place}" max="{place}" width="{min(50, max(14, len(name) + 4))}" customWidth="1"/>'
        for place, name in enumerate(names, 1)
    )
    yield f"{_XML}<worksheet {_MAIN}>{_FROZEN_HEADER}<cols>{widths}</cols><sheetData>"
    yield row_xml(1, tuple(names), ' s="1"')
    written = 1
    for rows in batches:
        if written + len(rows) > MAX_ROWS:
            raise ToolError(
                "limit_exceeded", f"a sheet holds {MAX_ROWS:,} rows; export to CSV, or split it into sheets"
            )
        yield "".join([row_xml(number, row) for number, row in enumerate(rows, written + 1)])
        written += len(rows)
    yield "</sheetData></worksheet>"


def _cell(reference: str, style: str, value: SqlValue, notes: set[str]) -> str:
    if (type(value) is int and abs(value) < 10**15) or (type(value) is float and math.isfinite(value)):
        return f'<c r="{reference}"><v>{value!r}</v></c>'
    if type(value) is int:
        notes.add("integers of more than 15 digits are text cells, since a spreadsheet would round them")
    text = as_text(value, notes)
    if len(text) > _MAX_CELL_CHARACTERS:
        limit = f"a cell holds {_MAX_CELL_CHARACTERS:,}; shorten it with substr(), or export to CSV or JSON"
        raise ToolError("limit_exceeded", f"cell {reference} would have {len(text):,} characters, and {limit}")
    text = _NOT_XML.sub(_coded, escape(text, quote=False)).replace("\r", "&#13;")
    return f'<c r="{reference}"{style} t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'


def _coded(character: re.Match[str]) -> str:
    return f"_x{ord(character[0]):04X}_"


def _letters(place: int) -> str:
    return (_letters(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def _fixed_parts(titles: list[str]) -> dict[str, str]:
    numbers = range(1, len(titles) + 1)
    spreadsheet = "application/vnd.openxmlformats-officedocument.spreadsheetml"
    content_types = {
        "/xl/workbook.xml": f"{spreadsheet}.sheet.main+xml",
        "/xl/styles.xml": f"{spreadsheet}.styles+xml",
        "/docProps/core.xml": "application/vnd.openxmlformats-package.core-properties+xml",
        **{f"/xl/worksheets/sheet{number}.xml": f"{spreadsheet}.worksheet+xml" for number in numbers},
    }
    overrides = "".join(f'<Override PartName="{part}" ContentType="{kind}"/>' for part, kind in content_types.items())
    sheets = "".join(f'<sheet name="{escape(t)}" sheetId="{n}" r:id="rId{n}"/>' for n, t in enumerate(titles, 1))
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
        f"<sheets>{sheets}</sheets></workbook>",
        "xl/styles.xml": _STYLES,
        "docProps/core.xml": _PROPERTIES,
    }


def _relationships(*links: tuple[str, str]) -> str:
    items = (f'<Relationship Id="rId{n}" Type="{kind}" Target="{to}"/>' for n, (kind, to) in enumerate(links, 1))
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(items)}</Relationships>'
