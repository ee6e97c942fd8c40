"""A sheet's cells as values. A workbook stores a date as a number, so it takes the cell's format to read one."""

import contextlib
import datetime
import functools
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, cast
from xml.etree.ElementTree import Element, iterparse

from msgspec import Struct
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel
from openpyxl.worksheet._reader import DATA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

Value = int | float | str | None

# Formats that a workbook only numbers, and openpyxl does not know: East Asian and Thai (ECMA-376, part 1, 18.8.30).
_LOCAL_DATES = {*range(27, 37), *range(50, 59), *range(71, 82)}
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)
_TIME_IN_FORMAT = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.|([hs])', re.IGNORECASE)
_ZERO_PADDED = re.compile(r"0+(?:\\?-0+)*")


class _Format(Struct):
    code: str
    is_date: bool
    is_duration: bool


class _BookReader(ExcelReader):
    def read_strings(self) -> None:
        """As they are written. openpyxl would undo _x005F_ here, and what that protects would then look escaped."""
        package: Any = self.package
        if (part := package.find(SHARED_STRINGS)) is not None:
            with self.archive.open(part.PartName[1:]) as source:
                for _, element in iterparse(source):
                    if element.tag == f"{{{SHEET_MAIN_NS}}}si":
                        text: Any = Text.from_tree(cast(Any, element))
                        self.shared_strings.append(text.content)
                        element.clear()


def open_workbook(file: BinaryIO) -> Any:
    reader = _BookReader(file, read_only=True, data_only=True, keep_links=False)
    reader.read()
    return reader.wb


def read_rows(sheet: Any) -> Iterator[tuple[int, list[Value]]]:
    """Each row's number and values. openpyxl's own loop would keep something of every row in memory."""
    format_of = functools.cache(functools.partial(_format, sheet))
    with sheet._get_source() as source:
        parser = WorkSheetParser(source, sheet._shared_strings, data_only=True)
        table = Element(DATA_TAG)
        for event, element in iterparse(source, ("start", "end")):
            if element.tag == DATA_TAG:
                table = element
            elif element.tag == ROW_TAG and event == "end":
                number, cells = parser.parse_row(element)
                parser.row_dimensions.clear()
                table.clear()
                filled = [cell for cell in cells if cell["value"] is not None]
                values: list[Value] = [None] * max((cell["column"] for cell in filled), default=0)
                for cell in filled:
                    shown_as = format_of(cell["style_id"] or 0)
                    values[cell["column"] - 1] = _value(cell["value"], shown_as, sheet.parent.epoch)
                yield number, values


def _format(sheet: Any, style: int) -> _Format:
    is_defined = style < len(sheet.parent._cell_styles)
    cell: Any = ReadOnlyCell(sheet, 1, 1, None, style_id=style if is_defined else 0)
    code = cell.number_format
    return _Format(code, is_date_format(code) or cell.style_array.numFmtId in _LOCAL_DATES, is_timedelta_format(code))


def _value(value: Any, shown_as: _Format, epoch: datetime.datetime) -> Value:
    if isinstance(value, str):
        return (_ESCAPE.sub(lambda code: chr(int(code[1], 16)), value) if "_x" in value else value) or None
    if shown_as.is_date and type(value) in (int, float):
        with contextlib.suppress(OverflowError, ValueError):  # 20240115, typed into a date cell, stays a number
            value = from_excel(value, epoch, timedelta=shown_as.is_duration)
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return value
    if isinstance(value, int | float):
        return _integer(int(value), shown_as.code)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(value).total_seconds(), 60)
        return f"{'-' * (value.days < 0)}PT{int(minutes // 60)}H{int(minutes % 60)}M{seconds:g}S"
    is_midnight = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    if is_midnight and not any(_TIME_IN_FORMAT.findall(shown_as.code)):
        value = value.date()
    return str(value.isoformat())


def _integer(number: int, shown_as: str) -> int | str:
    """A format such as 00000 is how a spreadsheet keeps the zeros of a postal code."""
    if shown_as.startswith("00") and number >= 0 and _ZERO_PADDED.fullmatch(shown_as):
        pattern = shown_as.replace("\\", "")
        if len(digits := str(number).zfill(pattern.count("0"))) == pattern.count("0"):
            return pattern.replace("0", "{}").format(*digits)
    return number if -(2**63) <= number < 2**63 else str(number)
