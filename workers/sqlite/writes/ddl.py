"""What a CREATE, ALTER or DROP statement names. SQLite's hooks report neither that nor the rows that go with it."""

from itertools import islice
from typing import NamedTuple

from keepline.workers.sqlite.lexer import folded, tokens, unquote

VERBS = frozenset({"CREATE", "ALTER", "DROP"})


class Ddl(NamedTuple):
    action: str  # create, copy (CREATE TABLE AS), drop, rename, rename column, add column, drop column or alter
    kind: str  # table, view, index or trigger
    schema: str | None
    name: str
    column: str = ""
    new_name: str = ""

    @property
    def made(self) -> str | None:
        """The name, folded, that the statement gives to a table or a view."""
        if self.action == "rename":
            return folded(self.new_name)
        return folded(self.name) if self.action in ("create", "copy") and self.kind in ("table", "view") else None


class _Words:
    def __init__(self, sql: str) -> None:
        self._words = [token[0] for token in islice(tokens(sql), 16)]

    def skip(self, *keywords: str) -> bool:
        if is_there := [word.upper() for word in self._words[: len(keywords)]] == [*keywords]:
            del self._words[: len(keywords)]
        return is_there

    def take(self) -> str:
        return unquote(self._words.pop(0)) if self._words else ""


def parse_ddl(sql: str) -> Ddl:
    """Of a statement that SQLite will refuse, the result means nothing."""
    words = _Words(sql)
    verb = words.take().lower()
    is_temporary = words.skip("TEMP") or words.skip("TEMPORARY")
    _ = words.skip("UNIQUE") or words.skip("VIRTUAL")
    kind = words.take().lower()
    _ = words.skip("IF", "EXISTS") or words.skip("IF", "NOT", "EXISTS")
    schema, name = "temp" if is_temporary else None, words.take()
    if words.skip("."):
        schema, name = name, words.take()
    ddl = Ddl(verb, kind, schema, name)
    if verb != "alter":
        return ddl._replace(action="copy") if kind == "table" and words.skip("AS") else ddl
    if words.skip("RENAME", "TO"):
        return ddl._replace(action="rename", new_name=words.take())
    action = words.take().lower()
    if action == "alter" or words.skip("CONSTRAINT") or words.skip("CHECK"):
        return ddl
    words.skip("COLUMN")
    return ddl._replace(
        action=f"{action} column", column=words.take(), new_name=words.take() if words.skip("TO") else ""
    )
