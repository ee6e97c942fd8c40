"""The table that an import meets: refused, appended to or replaced."""

from msgspec import Struct

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Import
from keepline.workers.sqlite.connections import quote
from keepline.workers.sqlite.writes.write import Write

_REFERRERS = """SELECT DISTINCT m.name FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
                WHERE m.type = 'table' AND m.name != ?1 AND k."table" = ?1 COLLATE NOCASE"""
_DEPENDENTS = """SELECT name FROM sqlite_master
                 WHERE tbl_name = ?1 COLLATE NOCASE AND type IN ('index', 'trigger') AND sql IS NOT NULL"""


class Existing(Struct):
    types: dict[str, str]  # as declared, by column
    generated: set[str]

    def notes(self, filled: set[str]) -> list[str]:
        absent = [name for name in self.types if name not in filled and name not in self.generated]
        notes = [f"not in the file, so new rows get their defaults: {', '.join(absent)}"] if absent else []
        return notes + [f'column "{name}" is generated, so nothing is stored in it' for name in sorted(self.generated)]


def make_way(write: Write, call: Import, notes: list[str]) -> Existing | None:
    """The table to append to, or None when one is to be created."""
    connection = write.database.connection
    sql = "SELECT name, type FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type != 'trigger'"
    if not (found := connection.execute(sql, (call.table,)).fetchall()):
        return None
    name, kind = map(str, found[0])
    if kind != "table":
        raise ToolError("sql_error", f'the {kind} "{name}" already exists; import into a table of another name')
    if call.if_exists == "fail":
        raise ToolError("sql_error", f'table "{name}" already exists; give if_exists "append" or "replace"')
    if call.if_exists == "append":
        sql = "SELECT name, type, hidden FROM pragma_table_xinfo(?) WHERE hidden != 1"
        columns = [
            (str(column), str(declared), hidden) for column, declared, hidden in connection.execute(sql, (name,))
        ]
        return Existing({c: declared for c, declared, _ in columns}, {c for c, _, hidden in columns if hidden})
    # Dropping a parent would cascade into its children, and its successor would have no key for them to refer to.
    if referrers := [row[0] for row in connection.execute(_REFERRERS, (name,))]:
        raise ToolError(
            "constraint_failed",
            f'"{name}" cannot be replaced while foreign keys in {", ".join(referrers)} refer to it; import into a new '
            "table, and copy the rows over with sqlite_execute",
        )
    dependents = [row[0] for row in connection.execute(_DEPENDENTS, (name,))]
    write.run_ddl(f"DROP TABLE {quote(name)}")
    notes.append(f'replaced table "{name}"' + (f", which also drops {', '.join(dependents)}" if dependents else ""))
    return None
