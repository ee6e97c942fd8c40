"""The arguments and results of the SQLite tools. Import and export have a module of their own."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from keepline.protocol.fields import Arguments, MaxBytes, Result
from keepline.protocol.writes import Effect, PastWrite

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Positive = Annotated[int, Meta(ge=1, le=2**53)]

OnConflict = Literal["fail", "ignore", "update"]
TableName = Annotated[str, Meta(description="The table's name as plain text, without quotes.")]
Params = Annotated[
    list[Any] | None,
    Meta(description='Values for each ?, in order. A BLOB is {"$blob": base64}, a huge integer {"$int": "digits"}.'),
]
NamedParams = Annotated[
    Annotated[dict[str, Any], Meta(max_length=50_000)] | None,
    Meta(description="Values for each :name, in place of params."),
]
Attach = Annotated[
    dict[str, str] | None,
    Meta(description='Other databases to read, by name: with {"ref": "ref.db"}, the SQL can use ref.TABLE.'),
]
_MOST_ATTACHED = 10


class DatabaseCall(Arguments, kw_only=True):
    db_path: Annotated[str, Meta(description="The database file. A missing one is created.")]
    timeout_s: Annotated[float, Meta(ge=0.001, description="Seconds after which the work is stopped and undone.")] = 30


class DatabaseResult(Result, kw_only=True):
    db_created: bool = False
    db_path: str | None = None


class WriteCall(DatabaseCall, kw_only=True):
    dry_run: Annotated[bool, Meta(description="Show the effects, with a few rows, and change nothing.")] = False


class WriteResult(DatabaseResult, kw_only=True):
    effects: list[Effect] = []  # noqa: RUF012 (msgspec copies the default)
    dropped: list[str] = []  # noqa: RUF012
    undo_id: str | None = None
    not_undoable: str | None = None
    notes: list[str] = []  # noqa: RUF012
    dry_run: bool = False


class ChangeCall(WriteCall, kw_only=True):
    max_changes: Annotated[
        _Count | None,
        Meta(description="Fail if more rows would change, those of triggers, cascades and DROP included."),
    ] = None


class ChangeResult(WriteResult, kw_only=True):
    changes: int
    total_changes: int | None = None


def one_kind_of_params(params: list[Any] | None, named_params: dict[str, Any] | None) -> None:
    if params and named_params:
        raise ValueError("give params (for ?) or named_params (for :name), not both")


def check_attach(attach: dict[str, str] | None) -> None:
    if len(attach or ()) > _MOST_ATTACHED:
        raise ValueError(f"attach takes at most {_MOST_ATTACHED} files; read the others in another call")
    taken = {"", "main", "temp"}
    for name in attach or ():
        if name.lower() in taken or "\0" in name:
            raise ValueError(f"attach cannot use the name {name[:60]!r}; give each file its own, not main or temp")
        taken.add(name.lower())


class Query(DatabaseCall, kw_only=True):
    """Run one read-only SQL statement and get a page of rows. It cannot change anything.

    If `truncated`, call again with offset=next_offset, and use ORDER BY for stable pages. Put strings in 'single
    quotes', or better in params. Also has REGEXP, regexp_replace(value, pattern, replacement), unicode_upper,
    unicode_lower, casefold, text_diff(old, new, ignore_pattern) for changed lines, and config_diff, which takes the
    same and shows each change in a device's configuration under its sections.
    """

    sql: Annotated[str, Meta(description="One statement that only reads.")]
    params: Params = None
    named_params: NamedParams = None
    max_rows: Annotated[_Positive, Meta(description="Most rows to return.")] = 1000
    max_bytes: MaxBytes = 50000
    max_cell_bytes: Annotated[
        _Positive | None, Meta(description='Shorten a larger value to {"$cut": its start, "bytes": its full size}.')
    ] = None
    offset: Annotated[_Count, Meta(description="Rows to skip.")] = 0
    attach: Attach = None

    def __post_init__(self) -> None:
        one_kind_of_params(self.params, self.named_params)
        check_attach(self.attach)


class QueryResult(DatabaseResult, kw_only=True):
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool
    next_offset: int | None = None


class Execute(ChangeCall, kw_only=True):
    """Run SQL that changes a database: one statement, or a script that is all or nothing.

    A script may have its own BEGIN and COMMIT. No transaction, PRAGMA, TEMP table or ATTACH outlives the
    call. Foreign keys are enforced. Rows come back if the last statement returns any, as with RETURNING.
    """

    sql: Annotated[str, Meta(description="One statement, or several separated by semicolons.")]
    params: Params = None
    named_params: NamedParams = None

    def __post_init__(self) -> None:
        one_kind_of_params(self.params, self.named_params)


class StatementResult(DatabaseResult, kw_only=True):
    changes: int
    total_changes: int | None = None
    dry_run: bool = False  # like the file's fields, it is set only on the result of the whole call
    last_insert_rowid: Any = None  # an SQL integer, so tagged when it is huge
    columns: list[str] | None = None
    rows: list[list[Any]] | None = None
    truncated: bool = False


class ExecuteResult(ChangeResult, kw_only=True):
    last_insert_rowid: Any = None
    columns: list[str] | None = None
    rows: list[list[Any]] | None = None
    truncated: bool = False


class Statement(Arguments):
    sql: Annotated[str, Meta(description="One statement.")]
    params: Params = None
    named_params: NamedParams = None

    def __post_init__(self) -> None:
        one_kind_of_params(self.params, self.named_params)


class Transaction(ChangeCall, kw_only=True):
    """Run several statements, each with its own parameters, as one transaction: all take effect, or none does.

    An error's `statement` says which one failed, counting from 0.
    """

    statements: Annotated[list[Statement], Meta(min_length=1, description="In order, without BEGIN or COMMIT.")]


class TransactionResult(ChangeResult, kw_only=True):
    results: list[StatementResult]


class NewColumn(Arguments):
    name: Annotated[str, Meta(description="The column's name.")]
    type: Annotated[str | None, Meta(description="INTEGER, REAL, TEXT, BLOB or another SQL type name.")] = None
    primary_key: Annotated[bool, Meta(description="Several such columns make one composite key.")] = False
    not_null: Annotated[bool, Meta(description="Refuse NULL.")] = False
    unique: Annotated[bool, Meta(description="Refuse repeated values.")] = False
    default: Annotated[Any, Meta(description="A value, or CURRENT_TIMESTAMP, CURRENT_DATE or CURRENT_TIME.")] = None
    references: Annotated[str | None, Meta(description="A foreign key's parent: table, or table(column).")] = None


class CreateTable(WriteCall, kw_only=True):
    """Create a table from a list of columns. For CHECK, generated columns or indexes, use sqlite_execute."""

    table: TableName
    columns: Annotated[list[NewColumn], Meta(min_length=1, description="The columns, in order.")]
    if_not_exists: Annotated[bool, Meta(description="Succeed, and change nothing, if the table exists.")] = False


class CreateTableResult(WriteResult, kw_only=True):
    table: str
    sql: str
    existed: bool = False


class AlterTable(WriteCall, kw_only=True):
    """Change a table's columns: their types, names, order, keys, NOT NULL and defaults, or drop some.

    Rows, children, indexes, triggers, views, CHECKs and collations are kept, or the call is refused. Name every
    column as it is now. To add a column or rename the table, use ALTER TABLE in sqlite_execute.
    """

    BY_COLUMN: ClassVar = (
        "types",
        "rename",
        "drop",
        "order",
        "primary_key",
        "not_null",
        "unique",
        "defaults",
        "references",
    )

    table: TableName
    types: Annotated[dict[str, str] | None, Meta(description='New types: {"age": "INTEGER"}.')] = None
    rename: Annotated[dict[str, str] | None, Meta(description='New names: {"old": "new"}.')] = None
    drop: Annotated[list[str] | None, Meta(description="Columns to remove, with their values.")] = None
    order: Annotated[list[str] | None, Meta(description="Columns to put first, in this order.")] = None
    primary_key: Annotated[list[str] | None, Meta(description="The columns of the new primary key.")] = None
    not_null: Annotated[dict[str, bool] | None, Meta(description="Whether each of these refuses NULL.")] = None
    unique: Annotated[dict[str, bool] | None, Meta(description="Whether each of these refuses repeats.")] = None
    defaults: Annotated[dict[str, Any] | None, Meta(description="New defaults; null removes one.")] = None
    references: Annotated[
        dict[str, str] | None, Meta(description='Foreign keys: {"user_id": "users(id)"}; "" removes one.')
    ] = None

    def __post_init__(self) -> None:
        if not any(getattr(self, name) for name in self.BY_COLUMN):
            raise ValueError(f"give at least one of {', '.join(self.BY_COLUMN)}")


class AlterTableResult(WriteResult, kw_only=True):
    table: str
    sql: str


class Insert(ChangeCall, kw_only=True):
    """Insert rows, all or none. A column that a row leaves out gets its default."""

    table: TableName
    rows: Annotated[list[dict[str, Any]], Meta(description="One object for each row: column name to value.")]
    on_conflict: Annotated[
        OnConflict,
        Meta(description="When a row's key or unique value exists: fail, skip that row, or update the existing one."),
    ] = "fail"


class InsertResult(WriteResult, kw_only=True):
    inserted: int
    updated: int | None = None
    row_ids: list[Any]
    total_changes: int | None = None


class RowsCall(ChangeCall, kw_only=True):
    table: TableName
    where: Annotated[str | None, Meta(description="An SQL condition, such as: age > ? AND city = ?")] = None
    params: Params = None
    named_params: NamedParams = None
    all_rows: Annotated[bool, Meta(description="Must be true to go without `where`.")] = False

    def __post_init__(self) -> None:
        one_kind_of_params(self.params, self.named_params)
        if bool(self.where and self.where.strip()) == self.all_rows:
            raise ValueError("give either where, to choose the rows, or all_rows: true")


class Update(RowsCall, kw_only=True):
    """Set columns to fixed values in the rows that match. For computed values (n = n + 1), use sqlite_execute."""

    values: Annotated[dict[str, Any], Meta(min_length=1, description="Column name to new value.")]


class Delete(RowsCall, kw_only=True):
    """Delete the rows that match. Use dry_run first to see how many would go, cascades included."""


class Undo(ChangeCall, kw_only=True):
    """Take back one earlier write, and keep the later ones. Without undo_id, list the writes that can be undone.

    Rows, cascades, triggers' effects, imports and schema changes all come back. If later work touched the same rows,
    or depends on them, nothing changes and `conflict` names it. An undo has its own undo_id.
    """

    db_path: Annotated[str, Meta(description="The database file.")]
    undo_id: Annotated[str | None, Meta(description="From the result of the write.")] = None
    limit: Annotated[int, Meta(ge=1, le=200, description="Most writes to list, newest first.")] = 20
    offset: Annotated[_Count, Meta(description="Writes to skip in the list.")] = 0


class UndoResult(WriteResult, kw_only=True):
    writes: list[PastWrite] | None = None
    next_offset: int | None = None


class ListTables(DatabaseCall, kw_only=True):
    """List a database's tables and views. Start here: with `detail`, one quick call maps even a huge database."""

    match: Annotated[str | None, Meta(description="Only those with this text in their name or a column's.")] = None
    detail: Annotated[bool, Meta(description="Add each one's columns, references and estimated rows.")] = False
    max_bytes: MaxBytes = 50000
    offset: Annotated[_Count, Meta(description="Tables to skip: the next_offset of a truncated result.")] = 0


class TableDetail(Result):
    name: str
    rows_estimate: int | None  # unknown for views and virtual tables
    columns: list[str]
    references: list[str]
    error: str | None = None


class ListTablesResult(DatabaseResult, kw_only=True):
    tables: list[str]
    views: list[str]
    details: list[TableDetail] | None = None
    truncated: bool = False
    next_offset: int | None = None


class DescribeTable(DatabaseCall, kw_only=True):
    """Show a table's or view's SQL, columns, indexes, triggers and foreign keys both ways, and on request some rows."""

    table: TableName
    sample_rows: Annotated[int, Meta(ge=0, le=100, description="Rows to show, with large values shortened.")] = 0


class Column(Result):
    name: str
    type: str
    not_null: bool
    default: str | None  # as SQL text
    primary_key: bool
    generated: bool = False


class Index(Result):
    name: str
    table: str
    unique: bool
    columns: list[str | None]  # an expression has no name
    sql: str | None  # an index that a constraint made has none


class ForeignKey(Result):
    columns: list[str]
    table: str
    references: list[str]
    on_update: str
    on_delete: str


class Trigger(Result):
    name: str
    sql: str


class DescribeTableResult(DatabaseResult, kw_only=True):
    table: str
    sql: str
    columns: list[Column]
    indexes: list[Index]
    foreign_keys: list[ForeignKey]
    referenced_by: list[ForeignKey]  # here `table` and `columns` are the child's
    triggers: list[Trigger]
    sample_rows: list[list[Any]] | None = None
    error: str | None = None  # why SQLite cannot read it, as with a view of a table that has gone


class MetaCommand(DatabaseCall, kw_only=True):
    """Run a dot command, as in the sqlite3 shell. It changes nothing."""

    command: Annotated[str, Meta(description=".tables, .schema [NAME], .indexes [TABLE] or .pragma [NAME]")]
    max_bytes: MaxBytes = 50000
    offset: Annotated[_Count, Meta(description="Entries to skip: the next_offset of a truncated result.")] = 0


class MetaCommandResult(DatabaseResult, kw_only=True):
    tables: list[str] | None = None
    sql: str | None = None
    indexes: list[Index] | None = None
    pragmas: dict[str, Any] | None = None
    truncated: bool = False
    next_offset: int | None = None
