"""Values that a spreadsheet has no type for, as text."""

from base64 import b64encode

from keepline.workers.sqlite.rawtext import RawText, readable
from keepline.workers.sqlite.values import SqlValue


def as_text(value: SqlValue, notes: set[str]) -> str:
    if isinstance(value, bytes):
        notes.add("BLOBs are written as base64 text; JSON keeps every value exactly")
        return b64encode(value).decode()
    if isinstance(value, RawText):
        notes.add("text that is not valid UTF-8 has U+FFFD for its bad bytes; JSON keeps every value exactly")
        return readable(value)
    return str(value)
