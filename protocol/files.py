"""The tools that move tables between a database and a file."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from keepline.protocol.charsets import codec_name
from keepline.protocol.fields import Arguments, Result
from keepline.protocol.sqlite import (
    Attach,
    DatabaseCall,
    DatabaseResult,
    OnConflict,
    WriteCall,
    WriteResult,
    check_attach,
)

Format = Literal["csv", "tsv", "json", "jsonl", "xlsx", "sqlite"]
ColumnType = Literal["TEXT", "INTEGER", "REAL"]

_Timeout = Annotated[float, Meta(ge=0.001, le=3600, description="Seconds before it is stopped and undone.")]
_Params = Annotated[list[Any] | None, Meta(description="Values for the ? placeholders in sql.")]
_NamedParams = Annotated[dict[str, Any] | None, Meta(description="Values for the :name placeholders in sql.")]
_MOST_FROM_END = 100
_SPELLED_DELIMITERS = {"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class Import(WriteCall, kw_only=True):
    """Load a CSV, TSV, JSON, JSON Lines or xlsx file into a table, all or nothing, or restore a backup.

    The encoding, separator, header row, decimal mark and column types are detected; read `notes` in the result to
    see what was decided. A column becomes a number only if nothing is lost, so 01234 stays text. Where a file has
    two readings, the error names the argument that settles it.
    """

    file: Annotated[str | None, Meta(description="Path of the file to read. It may be packed as .gz.")] = None
    content: Annotated[str | None, Meta(description="The CSV, TSV or JSON text itself, in place of file.")] = None
    table: Annotated[str, Meta(description="Table to create or add to. Leave it out to restore a whole backup.")] = ""
    format: Annotated[Format | None, Meta(description="By default, from the file's extension.")] = None
    encoding: Annotated[str | None, Meta(description="Such as utf-8, cp949 or cp1252. Detected by default.")] = None
    delimiter: Annotated[str | None, Meta(description="The character between fields. Detected by default.")] = None
    if_exists: Annotated[
        Literal["fail", "append", "replace"],
        Meta(description="What to do if the table exists. append matches columns by name."),
    ] = "fail"
    primary_key: Annotated[list[str] | None, Meta(description="The columns of a new table's primary key.")] = None
    on_conflict: Annotated[
        OnConflict,
        Meta(description="When a row's key or unique value exists: fail, skip that row, or update the existing one."),
    ] = "fail"
    sheet: Annotated[str | None, Meta(description="xlsx: the sheet's name. By default, the first with a table.")] = None
    key: Annotated[
        str | None,
        Meta(description='JSON: the top-level key that holds the rows, or "" to read the whole object as one row.'),
    ] = None
    orient: Annotated[
        Literal["columns", "index"] | None,
        Meta(description="JSON from pandas: whether the object's keys name columns or rows. Detected by default."),
    ] = None
    quoting: Annotated[
        bool | None,
        Meta(description="CSV: false reads quotes as plain text; true trusts those that join lines into one row."),
    ] = None
    header_row: Annotated[
        Annotated[int, Meta(ge=0, le=10_000)] | None,
        Meta(description="Line of the column names, from 1; 0 if there are none. Detected by default."),
    ] = None
    skip_lines: Annotated[
        list[int] | None, Meta(description="Numbers of lines to leave out, from 1. -1 is the last row.")
    ] = None
    keep_all_rows: Annotated[bool, Meta(description="Keep a row of totals or units, and a CSV's empty rows.")] = False
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        Meta(description="How to read dates such as 01/02/2024, to store them as ISO 8601. Detected by default."),
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Meta(description="The decimal mark. Detected by default.")] = None
    types: Annotated[
        dict[str, ColumnType] | None,
        Meta(description='TEXT, INTEGER or REAL by column name, in place of detection: {"zip": "TEXT"}.'),
    ] = None
    null_values: Annotated[list[str] | None, Meta(description='Texts to store as NULL, such as ["n/a"].')] = None
    trim: Annotated[bool, Meta(description="Remove spaces around a workbook's text and unquoted CSV fields.")] = True
    timeout_s: _Timeout = 600

    def __post_init__(self) -> None:
        self.delimiter = _one_character(self.delimiter)
        self.encoding = _known_codec(self.encoding)
        if bool(self.file) == bool(self.content):
            raise ValueError("give either `file`, a path, or `content`, the text itself")
        if self.content and (self.encoding or self.format == "xlsx"):
            raise ValueError("`content` is text already, so it takes no `encoding` and cannot be xlsx; give `file`")
        if any(line == 0 or line < -_MOST_FROM_END for line in self.skip_lines or ()):
            raise ValueError(f"`skip_lines` counts lines from 1, or the last {_MOST_FROM_END} rows from -1")
        if self.orient and self.key is not None:
            raise ValueError("give only one of `key` and `orient`")


class ImportedColumn(Result):
    name: str
    type: str


class ImportResult(WriteResult, kw_only=True):
    table: str = ""
    inserted: int
    updated: int | None = None
    columns: list[ImportedColumn]
    notes: list[str]


class Sheet(Arguments):
    name: Annotated[str, Meta(description="The sheet's name, up to 31 characters.")]
    sql: Annotated[str | None, Meta(description="The query that fills it.")] = None
    table: Annotated[str | None, Meta(description="A table or view, in place of sql.")] = None
    params: _Params = None
    named_params: _NamedParams = None

    def __post_init__(self) -> None:
        if (self.sql is None) == (self.table is None):
            raise ValueError("each of `sheets` takes either `sql` or `table`")


class Export(DatabaseCall, kw_only=True):
    """Write a table or a query's rows to a CSV, TSV, JSON, JSON Lines or xlsx file, or back up the whole database.

    Give one of `sql`, `table` and `sheets`; format `sqlite`, a consistent copy of the live database, takes none.
    The file appears whole or not at all. CSV opens correctly in Excel; JSON and JSON Lines keep every value exactly.
    """

    db_path: Annotated[str, Meta(description="The database file, which must exist.")]
    file: Annotated[
        str | None, Meta(description="Path of the file to write. Leave it out to get a small export in the result.")
    ] = None
    sql: Annotated[str | None, Meta(description="One query that changes nothing.")] = None
    table: Annotated[str | None, Meta(description="A table or view, in place of sql.")] = None
    params: _Params = None
    named_params: _NamedParams = None
    sheets: Annotated[list[Sheet] | None, Meta(description="xlsx: several queries, one for each sheet.")] = None
    attach: Attach = None
    format: Annotated[Format | None, Meta(description="By default, from the file's extension; with no file, csv.")] = (
        None
    )
    max_bytes: Annotated[int, Meta(ge=1, description="With no file: fail if the export is larger.")] = 50000
    overwrite: Annotated[bool, Meta(description="Replace the file if it exists.")] = False
    encoding: Annotated[
        str | None, Meta(description="CSV and TSV: by default UTF-8 with a byte-order mark; utf-8 leaves the mark out.")
    ] = None
    delimiter: Annotated[str | None, Meta(description="CSV: the character between fields, if not a comma.")] = None
    escape_formulas: Annotated[
        bool, Meta(description="CSV and TSV: put ' before text that a spreadsheet would run as a formula.")
    ] = True
    timeout_s: _Timeout = 600

    def __post_init__(self) -> None:
        self.delimiter = _one_character(self.delimiter)
        self.encoding = _known_codec(self.encoding)
        if sum(source is not None for source in (self.sql, self.table, self.sheets)) > 1:
            raise ValueError("give only one of `sql`, `table` and `sheets`")
        if (self.params or self.named_params) and self.sql is None:
            raise ValueError("`params` and `named_params` go with `sql`")
        check_attach(self.attach)


class ExportResult(DatabaseResult, kw_only=True):
    file: str | None = None
    content: str | None = None  # with no file: UTF-8 text
    content_base64: str | None = None  # with no file: any other bytes
    rows: int | None = None
    bytes: int
    notes: list[str] = []  # noqa: RUF012 (msgspec copies the default)


def _one_character(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    character = _SPELLED_DELIMITERS.get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("`delimiter` must be one character, other than a quote or a line end")
    return character


def _known_codec(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        "a".encode(name := codec_name(encoding), "replace")
    except (LookupError, ValueError):
        raise ValueError(f"`encoding` {encoding!r} is unknown; use one such as utf-8, utf-16 or cp949") from None
    return name
