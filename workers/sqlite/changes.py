"""Counts what a transaction changes, and refuses it past `max_changes` or where a person must agree first."""

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.workers.sqlite.rawtext import lenient

# A virtual table keeps its index in tables of its own. Only these have one row for each of its rows.
_INDEX_TABLES = """SELECT name FROM pragma_table_list
                   WHERE type = 'shadow' AND name NOT GLOB '*_content' AND name NOT GLOB '*_rowid'"""


class Tally:
    """A context manager for the inside of a transaction. It gives its verdict on a clean exit."""

    def __init__(self, connection: apsw.Connection, limits: JobLimits, dry_run: bool, max_changes: int | None) -> None:
        self.changes = 0  # by the statements themselves
        self.total = 0  # with triggers and cascades
        self.drops = False
        self._connection = connection
        self._limits = limits
        self._dry_run = dry_run
        self._max_changes = max_changes
        self._watching = limits.confirm_rows is not None and not dry_run
        self._overwritten = 0
        self._uncounted: set[str] = set()

    def __enter__(self) -> "Tally":
        if self._watching:
            with lenient:
                self._uncounted = {name for (name,) in self._connection.execute(_INDEX_TABLES)}
            self._connection.preupdate_hook(self._see_row)
            # Setting an authorizer has every cached statement compiled anew, and only then does a DELETE of a
            # whole table report its rows.
            self._connection.set_authorizer(self._see_action)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._watching:
            self._connection.preupdate_hook(None)
            self._connection.set_authorizer(None)
        if kind is None:
            self._judge()

    def add(self, changes: int, total: int) -> None:
        self.changes += changes
        self.total += max(changes, total)
        if self._max_changes is not None and self.total > self._max_changes:
            message = (
                f"at least {self.total} rows would change, triggers and cascades included, and max_changes is "
                f"{self._max_changes}, so nothing was changed; narrow the condition, or raise max_changes"
            )
            raise ToolError("limit_exceeded", message, total_changes=self.total)

    @property
    def total_if_more(self) -> int | None:
        return self.total if self.total > self.changes else None

    def _see_row(self, update: apsw.PreUpdate) -> None:
        if update.opcode != apsw.SQLITE_INSERT and update.table_name not in self._uncounted:
            self._overwritten += 1

    def _see_action(self, action: int, first: str | None, second: str | None, third: str | None, _: object) -> int:
        drops_column = action == apsw.SQLITE_ALTER_TABLE and third is not None
        self.drops |= drops_column or action in _DROPS
        return apsw.SQLITE_OK

    def _judge(self) -> None:
        if self._dry_run and self._connection.status(apsw.SQLITE_DBSTATUS_DEFERRED_FKS)[0]:
            message = "FOREIGN KEY constraint failed: a deferred key would refuse the commit"
            raise ToolError("constraint_failed", message, sqlite_code="SQLITE_CONSTRAINT_FOREIGNKEY")
        if not self._watching:
            return
        rows = self._overwritten
        if (self.drops and not self._limits.may_drop) or rows > (self._limits.confirm_rows or 0):
            effect = f"{'drop part of the schema and ' * self.drops}update or delete {rows} rows"
            message = f"this would {effect}, which needs a person's yes; nothing was changed"
            raise ToolError("declined", message, drops=self.drops, rows=rows)


_DROPS = {
    apsw.SQLITE_DROP_TABLE,
    apsw.SQLITE_DROP_VIEW,
    apsw.SQLITE_DROP_INDEX,
    apsw.SQLITE_DROP_TRIGGER,
    apsw.SQLITE_DROP_VTABLE,
}
