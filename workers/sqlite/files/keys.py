"""An import's primary key: the one that a new table gets, or the keys by which rows meet those of an old one."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.files import Import
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.files.headings import matching_name
from keepline.workers.sqlite.schema import ask_pragma


def key_columns(call: Import, names: list[str]) -> list[str]:
    """Those of `names` that the call gives as its primary key."""
    key = []
    for wanted in call.primary_key or ():
        if (name := matching_name(wanted, names)) is None:
            message = f'primary_key names "{wanted}", which the file lacks{suggest(wanted, names)}'
            raise ToolError("invalid_argument", message)
        key.append(name)
    return list(dict.fromkeys(key))


def check_keys(database: Database, call: Import, names: list[str]) -> list[list[str]]:
    """The file's columns of each key. A row that fills none would be added once more by every upsert."""
    columns = ask_pragma(database, "table_xinfo", call.table)
    primary = [name for _, name, _, _, _, in_key, _ in columns if in_key]
    if call.primary_key and set(key_columns(call, names)) != set(primary):
        has = f"has the primary key {', '.join(primary)}" if primary else "has no primary key"
        message = f'table "{call.table}" {has}; leave primary_key out, or change the key with sqlite_alter_table'
        raise ToolError("invalid_argument", message)
    indexes = [index for _, index, is_unique, *_ in ask_pragma(database, "index_list", call.table) if is_unique]
    unique = [[part[2] for part in ask_pragma(database, "index_xinfo", index) if part[5]] for index in indexes]
    computed = [None, *(name for _, name, *_, is_generated in columns if is_generated)]  # from any of the others
    usable = [key for key in (primary, *unique) if not {*key}.isdisjoint([*names, *computed])]
    if call.on_conflict != "fail" and not usable:
        if keys := ", ".join(dict.fromkeys(chain(primary, *unique))):
            cause = f'the file has no column of the keys of "{call.table}" ({keys}); add one'
        else:
            cause = f'table "{call.table}" has no key; give it one with primary_key or sqlite_alter_table'
        raise ToolError("invalid_argument", f"on_conflict matches rows by a key, but {cause}")
    return [[name for name in key if name in names] for key in ([primary] if call.primary_key else usable)]


def check_filled(keys: list[list[str]], columns: dict[str, Sequence[Any]], lines: Sequence[int]) -> None:
    """SQLite would make up an integer, or store a NULL that matches nothing."""
    gaps = [{at for name in key for at, value in enumerate(columns[name]) if value is None} for key in keys]
    if unkeyed := set.intersection(*gaps) if gaps else None:
        at = min(unkeyed)
        name = next(name for name in keys[0] if columns[name][at] is None)
        way_out = "fill it in, or leave the line out with skip_lines"
        raise ToolError("constraint_failed", f'line {lines[at]} has no value for the key "{name}"; {way_out}')
