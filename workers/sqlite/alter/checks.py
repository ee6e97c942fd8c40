"""What sqlite_alter_table refuses, because SQLite would let it lose or change something in silence."""

import contextlib
from collections.abc import Iterator
from itertools import pairwise

import apsw

from keepline.protocol.errors import ToolError
from keepline.protocol.sqlite import AlterTable
from keepline.workers.sqlite.lexer import folded, quote
from keepline.workers.sqlite.rawtext import readable
from keepline.workers.sqlite.values import affinity
from keepline.workers.sqlite.writes.catalog import Catalog, SchemaObject, ask, ask_pragma
from keepline.workers.sqlite.writes.references import describe_violations
from keepline.workers.sqlite.writes.rows import Layout

_IS_NUMERIC_TEXT = "typeof({0}) = 'text' AND +{0} = CAST({0} AS NUMERIC)"
_IS_CODE = "trim({0}) REGEXP '^(0[0-9]|[+]|([0-9]+E|[0-9][0-9]+e)[0-9]+$)'"  # as in an import: 007, +82, 12E3
_LOSES_DIGITS = "trim({0}) NOT GLOB '*[.eE]*' AND CAST(CAST(CAST({0} AS {1}) AS INTEGER) AS TEXT) != trim({0})"
_LOSSES = {
    "TEXT": "typeof({0}) = 'real' AND CAST(CAST({0} AS TEXT) AS REAL) != {0}",
    **dict.fromkeys(("INTEGER", "NUMERIC"), f"{_IS_NUMERIC_TEXT} AND ({_IS_CODE} OR {_LOSES_DIGITS})"),
    "REAL": f"(typeof({{0}}) = 'integer' OR {_IS_NUMERIC_TEXT}) AND ({_IS_CODE} OR {_LOSES_DIGITS})",
}


def changes_key(connection: apsw.Connection, call: AlterTable) -> bool:
    described = sorted((row[5], folded(row[1])) for row in ask_pragma(connection, "table_info", call.table) if row[5])
    key, dropped = [name for _, name in described], {*map(folded, call.drop or ())}
    return [*map(folded, call.primary_key)] != key if call.primary_key else not dropped.isdisjoint(key)


def check_dependents(connection: apsw.Connection, catalog: Catalog, table: SchemaObject, call: AlterTable) -> None:
    name = folded(table.name)
    for child in catalog.children_of(name) if changes_key(connection, call) else ():
        keys = ask_pragma(connection, "foreign_key_list", child.name)
        if any(folded(parent) == name and target is None for _, _, parent, _, target, *_ in keys):
            raise _refusal(f"{child.name} refers to its primary key; first have it name the column, with references")
    for each in catalog.depending_on({name}) if call.order or call.drop else ():
        if _goes_by_position(each, name):
            raise _refusal(f"the {each.kind} {each.name} takes its columns by position; first have it name them")
    gone = {*map(folded, (*(call.drop or ()), *(call.rename or ())))}
    for index in catalog.text_indexes_of(table.name):
        if used := gone.intersection(word.strip("'") for word in map(folded, index.spelling)):
            raise _refusal(f"the full-text index {index.name} reads {', '.join(sorted(used))}; drop that index first")


def _goes_by_position(user: SchemaObject, table: str) -> bool:
    said = user.spelling
    has_star = any(word == "*" and before in ("select", "distinct", ",", ".") for before, word in pairwise(said))
    if user.kind == "view":
        names_its_own = "(" in said[: said.index("as")]
        return has_star and (names_its_own or not {"union", "except", "intersect"}.isdisjoint(said))
    inserts = any(said[at : at + 2] == ["into", table] and said[at + 2] != "(" for at in range(len(said) - 2))
    return user.kind == "trigger" and (inserts or (has_star and "insert" in said[said.index("begin") :]))


def check_values(connection: apsw.Connection, table: SchemaObject, call: AlterTable) -> None:
    for name, declared in (call.types or {}).items():
        if (kind := affinity(declared)) in _LOSSES:
            loses = _LOSSES[kind].format(quote(name), kind)
            for (value,) in ask(
                connection, f"SELECT {quote(name)} FROM main.{quote(table.name)} WHERE {loses} LIMIT 1"
            ):
                way_out = "keep the type, or convert such values yourself with UPDATE and CAST first"
                raise _refusal(f"as {declared}, {value!r:.60} in {name} would lose digits or its sign; {way_out}")
    for name in call.primary_key or ():
        if ask(connection, f"SELECT 1 FROM main.{quote(table.name)} WHERE {quote(name)} IS NULL LIMIT 1"):
            raise _refusal(f"{name} holds NULL, which no primary key may; fill those rows first")


def merging(connection: apsw.Connection, table: SchemaObject, call: AlterTable) -> Iterator[str]:
    for name, declared in (call.types or {}).items():
        if affinity(declared) in ("INTEGER", "NUMERIC", "REAL"):
            column = quote(name)
            sql = f"""SELECT min({column}), max({column}) FROM main.{quote(table.name)}
                      WHERE {_IS_NUMERIC_TEXT.format(column)} GROUP BY CAST({column} AS NUMERIC)
                      HAVING min({column}) != max({column}) LIMIT 1"""
            for one, other in ask(connection, sql):
                yield readable(f"{name} has {one!r:.60} and {other!r:.60}, which become one number")


def left_as_text(connection: apsw.Connection, table: SchemaObject, call: AlterTable) -> Iterator[str]:
    renamed = {folded(old): new for old, new in (call.rename or {}).items()}
    for old, declared in (call.types or {}).items():
        name = renamed.get(folded(old), old)
        if affinity(declared) in ("INTEGER", "NUMERIC", "REAL") and folded(old) not in map(folded, call.drop or ()):
            texts = f"FROM main.{quote(table.name)} WHERE typeof({quote(name)}) = 'text'"
            [(count, example)] = ask(connection, f"SELECT count(*), min({quote(name)}) {texts}")
            if count:
                yield readable(f"{count} values of {name} are no numbers, and stay text, such as {example!r:.60}")


def renumbering(
    connection: apsw.Connection, catalog: Catalog, table: SchemaObject, holder: str, old: Layout, new: Layout
) -> list[str]:
    """For a new INTEGER PRIMARY KEY, which is the rowid."""
    rowid, key = quote(old.columns[0]), quote(new.columns[0])
    if ask(connection, f"SELECT 1 FROM {holder} WHERE {key} IS NULL LIMIT 1"):
        raise _refusal(f"{new.columns[0]} holds NULL, for which SQLite would make up a key; fill those rows first")
    if not ask(connection, f"SELECT 1 FROM {holder} WHERE {rowid} != CAST({key} AS INTEGER) LIMIT 1"):
        return []
    for index in catalog.text_indexes_of(table.name):
        raise _refusal(f"the key would become the rowid, which {index.name} goes by; give it the type INT instead")
    return [readable(f"{new.columns[0]} is now an INTEGER PRIMARY KEY, so its values are the rowids")]


@contextlib.contextmanager
def keeping_references(connection: apsw.Connection, catalog: Catalog, table: SchemaObject) -> Iterator[None]:
    """Foreign keys are off meanwhile. What was broken before may stay so."""
    related = {each.name for each in (table, *catalog.children_of(table.name))}
    before = {name: _violations(connection, name) for name in related}
    yield
    for name, old in before.items():
        new = _violations(connection, name)
        if isinstance(new, str) and not isinstance(old, str):
            raise _refusal(f"a foreign key would have no primary key or unique column to refer to ({new})")
        if isinstance(new, list) and isinstance(old, list) and len(new) > len(old):
            raise _refusal(f"{describe_violations([*{*new} - {*old}] or new)}; mend those rows first")


def _violations(connection: apsw.Connection, table: str) -> list[tuple[str, ...]] | str:
    try:
        return ask_pragma(connection, "foreign_key_check", table)
    except apsw.SQLError as error:
        return str(error)


def _refusal(cause: str) -> ToolError:
    return ToolError("constraint_failed", readable(f"{cause}. Nothing was changed"))
