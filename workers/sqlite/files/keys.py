"""An import's primary key: the one that a new table gets, or the keys by which rows meet those of an old one."""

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


def check_keys(database: Database, call: Import, names: list[str]) -> None:
    """Without a key among the file's columns, an upsert would add every row once more."""
    columns = ask_pragma(database, "table_xinfo", call.table)
    primary = [name for _, name, _, _, _, in_key, _ in columns if in_key]
    if call.primary_key and set(key_columns(call, names)) != set(primary):
        has = f"has the primary key {', '.join(primary)}" if primary else "has no primary key"
        message = f'table "{call.table}" {has}; leave primary_key out, or change the key with sqlite_alter_table'
        raise ToolError("invalid_argument", message)
    indexes = [index for _, index, is_unique, *_ in ask_pragma(database, "index_list", call.table) if is_unique]
    unique = [part[2] for index in indexes for part in ask_pragma(database, "index_xinfo", index) if part[5]]
    computed = [None, *(name for _, name, *_, is_generated in columns if is_generated)]  # from any of the others
    if call.on_conflict != "fail" and {*primary, *unique}.isdisjoint([*names, *computed]):
        if keys := ", ".join(dict.fromkeys([*primary, *unique])):
            cause = f'the file has no column of the keys of "{call.table}" ({keys}); add one'
        else:
            cause = f'table "{call.table}" has no key; give it one with primary_key or sqlite_alter_table'
        raise ToolError("invalid_argument", f"on_conflict matches rows by a key, but {cause}")
