"""What has changed since a write, among the things that undoing it would change."""

from collections.abc import Iterable, Iterator

import apsw

from keepline.workers.sqlite.lexer import folded, quote
from keepline.workers.sqlite.writes.catalog import Catalog, ask, ask_pragma
from keepline.workers.sqlite.writes.record import Chunk, Inverse, Record, fingerprint, pack, unpack
from keepline.workers.sqlite.writes.rows import Rows


def later_work(
    connection: apsw.Connection, catalog: Catalog, record: Record, chunks: Iterable[Chunk], *, is_exact: bool = False
) -> Iterator[str]:
    """Unless `is_exact`, another row may have been given a deleted row's hidden rowid."""
    if changed := list(dict.fromkeys(_in_schema(catalog, record))):
        yield from changed
        return
    for name, (_, after) in record.pragmas.items():
        if connection.pragma(name) != after:
            yield f"PRAGMA {name} was set again"
    for name, digest in record.digests.items():
        if rows_of(connection, catalog, name).digest() != digest:
            yield f"rows of {name} were added, changed or deleted"
    for chunk in chunks:
        if chunk.changes:
            yield from _in_rows(rows_of(connection, catalog, chunk.table), chunk, is_exact)


def rows_of(connection: apsw.Connection, catalog: Catalog, name: str) -> Rows:
    return Rows(connection, catalog, catalog.objects[False, folded(name)])


def _in_schema(catalog: Catalog, record: Record) -> Iterator[str]:
    for name, shape in record.shapes.items():
        if catalog.shape(name) != shape:
            yield f"{name} was dropped or renamed, or its columns, full-text indexes or triggers changed"
    after = {each.key: each for each in record.after}
    for key, each in after.items():
        if key not in catalog.objects or catalog.objects[key].spelling != each.spelling:
            yield f"the {each.kind} {each.name} was dropped, renamed or altered"
    for each in record.before:
        if each.key not in after and (successor := catalog.objects.get(each.key)):
            yield f"the {successor.kind} {successor.name} has taken the name"
    made, known = {folded(each.name) for each in record.after if each.kind in ("table", "view")}, {*record.dependents}
    for each in catalog.depending_on(made):
        if each.key not in known:
            yield f"the {each.kind} {each.name} was built on it"


def _in_rows(rows: Rows, chunk: Chunk, is_exact: bool) -> Iterator[str]:
    keys = [unpack(change.key) for change in chunk.changes]
    present = {pack(rows.key_of(row)): fingerprint(pack(row)) for row in rows.at(keys)}
    for change, key in zip(chunk.changes, keys, strict=True):
        if (now := present.get(change.key)) == change.after:
            continue
        if change.after:
            yield f"{rows.describe(key)} was {'changed' if now else 'deleted'}"
        elif is_exact or not rows.layout.hides_key or now == fingerprint(change.before or b""):
            yield f"{rows.describe(key)} was inserted"


def in_added_column(connection: apsw.Connection, inverse: Inverse) -> Iterator[str]:
    for _, name, _, _, default, _, is_generated in ask_pragma(connection, "table_xinfo", inverse.table):
        if folded(name) == folded(inverse.added_column) and not is_generated:
            is_filled = f"{quote(name)} COLLATE BINARY IS NOT ({default or 'NULL'})"
            if ask(connection, f"SELECT 1 FROM main.{quote(inverse.table)} WHERE {is_filled} LIMIT 1"):
                yield f"the column {name} of {inverse.table} was filled"
