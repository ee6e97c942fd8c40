"""Says which tables a failed foreign key concerns. SQLite names none."""

import contextlib
from collections.abc import Iterator
from itertools import islice, pairwise

import apsw

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.lexer import folded, quote, unquote, words
from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.writes.capture import Capture, Touched
from keepline.workers.sqlite.writes.catalog import Catalog
from keepline.workers.sqlite.writes.effects import Counts
from keepline.workers.sqlite.writes.record import NotUndoable
from keepline.workers.sqlite.writes.rows import Rows

_ROWS_TRIED = 1000


def refused_statement(database: Database, capture: Capture) -> ToolError:
    """SQLite has put the statement's rows back, and the capture has yet to forget them."""
    catalog = Catalog(connection := database.connection)
    referring, lacking = [], []
    # An INSERT of one row fails before the hook sees it.
    into = (unquote(name) for word, name in pairwise(words(database.sql[:1000])) if word.upper() == "INTO")
    latest = {("main", name): (Counts(inserted=1), Touched()) for name in islice(into, 1)} | capture.latest
    for (schema, name), (counts, touched) in latest.items():
        with contextlib.suppress(NotUndoable, apsw.SQLError):
            if schema == "main" and (table := catalog.table(name)):
                rows = Rows(connection, catalog, table)
                if counts.deleted or counts.updated:
                    found = dict.fromkeys(_referring(rows, catalog, touched, is_deleted=bool(counts.deleted)))
                    referring += [f"rows of {', '.join(found)} still refer to a row of {name}"] * bool(found)
                if (counts.inserted or counts.updated) and rows.foreign_keys:
                    parents = " or ".join(dict.fromkeys(key.parent for key in rows.foreign_keys))
                    lacking.append(f"a row of {name} would have no parent in {parents}")
    ways_out = ["delete or change those rows first"] * bool(referring) + ["add the parent first"] * bool(lacking)
    cause = ", or ".join(dict.fromkeys(referring + lacking)) or "a row would have no parent"
    return _refusal(f"{cause}; {', or '.join(ways_out) or 'add parents first, and remove them last'}")


def refused_commit(connection: apsw.Connection) -> ToolError:
    found: list[tuple[str, ...]] = []
    with contextlib.suppress(apsw.SQLError):  # some other key fits no parent's columns
        found = [*islice(connection.execute("PRAGMA foreign_key_check"), _ROWS_TRIED)]
    return _refusal(f"at the commit, {describe_violations(found) or 'a row would have no parent'}; mend those rows too")


def describe_violations(found: list[tuple[str, ...]]) -> str:
    """Of the rows of PRAGMA foreign_key_check."""
    rowids: dict[tuple[str, str], list[object]] = {}
    for child, rowid, parent, _ in found:
        rowids.setdefault((child, parent), []).append(rowid)
    parts = (
        f"{len(own)} rows of {child} have no parent in {parent}" + f" (such as rowid {own[0]})" * (own[0] is not None)
        for (child, parent), own in islice(rowids.items(), 10)
    )
    return readable(", and ".join(parts))


def _referring(parent: Rows, catalog: Catalog, touched: Touched, is_deleted: bool) -> Iterator[str]:
    places = parent.layout.key_places
    keys = [tuple(row[at] for at in places) for row in touched.rows] if places else [*zip(touched.rowids)]
    for child in catalog.children_of(parent.table.name):
        for key in Rows(parent.connection, catalog, child).foreign_keys:
            follows = is_deleted and key.on_delete in ("CASCADE", "SET NULL")
            if folded(key.parent) == folded(parent.table.name) and key.match and not follows:
                sql = f"""SELECT 1 FROM {parent.name} AS parent WHERE {parent.has_key}
                          AND EXISTS (SELECT 1 FROM main.{quote(child.name)} AS child WHERE {key.match})"""
                if len(keys) > _ROWS_TRIED or any(parent.connection.executemany(RawText(sql), keys)):
                    yield child.name


def _refusal(cause: str) -> ToolError:
    message = readable(f"FOREIGN KEY constraint failed: {cause}")
    return ToolError("constraint_failed", message, sqlite_code="SQLITE_CONSTRAINT_FOREIGNKEY")
