"""What each PRAGMA may do. Many act as soon as they are compiled, so one is judged before SQLite sees it."""

import re
from typing import NamedTuple

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.lexer import quote, quote_text, unquote, words

# Their argument says what to look at, and sets nothing.
_INSPECTING = {
    *("table_info", "table_xinfo", "table_list", "index_info", "index_xinfo", "index_list"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
}
_ACTING_UNASKED = {"optimize", "incremental_vacuum", "wal_checkpoint", "shrink_memory"}
_WHOLE_PROCESS = {"hard_heap_limit", "soft_heap_limit", "temp_store_directory", "data_store_directory"}
_NOT_UNDOABLE = {"journal_mode", "auto_vacuum", "page_size", "wal_checkpoint"}
_OF_THE_TRANSACTION = {
    *("user_version", "application_id", "schema_version", "default_cache_size"),
    *("incremental_vacuum", "optimize", "defer_foreign_keys"),
}
_TRUE = re.compile(r"on|yes|true|0*[1-9][0-9]?", re.IGNORECASE)
_SHAPE = re.compile(r"w(\.w)?(=[+-]?w(\.w)?|\([+-]?w(\.w)?\))?")


class Pragma(NamedTuple):
    schema: str | None
    name: str
    value: str | None

    @property
    def sql(self) -> str:
        """Written anew, so that what runs is exactly what was judged."""
        schema = "" if self.schema is None else f"{quote(self.schema)}."
        if self.value is None:
            return f"PRAGMA {schema}{quote(self.name)}"
        # In quotes, the number of integrity_check(5) would name a table.
        value = self.value if self.value.isascii() and self.value.isdigit() else quote_text(self.value)
        return f"PRAGMA {schema}{quote(self.name)} = {value}"

    @property
    def only_reads(self) -> bool:
        return self.name in _INSPECTING or (self.value is None and self.name not in _ACTING_UNASKED)

    @property
    def is_permanent(self) -> bool:
        """It changes the file, and no transaction can take that back."""
        return self.name in _NOT_UNDOABLE and not self.only_reads

    @property
    def turns_off(self) -> bool:
        return self.value is not None and not _TRUE.fullmatch(self.value)

    @property
    def is_transactional(self) -> bool:
        return self.name in _OF_THE_TRANSACTION and not self.only_reads

    @property
    def opens_schema(self) -> bool:
        return self.name == "writable_schema" and self.value is not None


def parse_pragma(sql: str) -> Pragma:
    parts = words(sql)[1:]
    shape = _SHAPE.fullmatch("".join(part if part in ".=()+-" else "w" for part in parts))
    if not shape or any(part[0] in "?:@" for part in parts):
        message = "syntax error: write PRAGMA name, PRAGMA name = value or PRAGMA name(value), without parameters"
        raise ToolError("sql_error", message, sqlite_code="SQLITE_ERROR")
    schema, (name, *rest) = (unquote(parts[0]), parts[2:]) if shape[1] else (None, parts)
    value = "".join(unquote(part) for part in rest if part not in "=()+") if rest else None
    pragma = Pragma(schema, unquote(name).lower(), value)
    if pragma.name in _WHOLE_PROCESS and value is not None:
        raise ToolError("denied", f"PRAGMA {pragma.name} would change the whole worker, not this call; leave it out")
    return pragma
