"""A CREATE TABLE statement, cut into columns and clauses. What is not edited stays as it was written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from keepline.workers.sqlite.lexer import folded, tokens, unquote, words

_TABLE_CLAUSES = {"CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN"}
_COLUMN_CLAUSES = _TABLE_CLAUSES | {"NOT", "NULL", "DEFAULT", "COLLATE", "REFERENCES", "GENERATED", "AS"}
_REMARK = re.compile(r"[ \t]*--[^\n]*")


@dataclass
class Clause:
    kind: str  # its first keyword after any name, or TYPE
    text: str

    @property
    def columns(self) -> list[str]:
        """Of a table's PRIMARY KEY, UNIQUE or FOREIGN KEY, folded."""
        parts = words(self.text)
        inside = parts[parts.index("(") : parts.index(")")]
        return [folded(unquote(name)) for mark, name in pairwise(inside) if mark in "(,"]


@dataclass
class Item:
    """A column, or else constraints of the table."""

    name: str | None  # as written
    clauses: list[Clause]
    lead: str = " "  # spaces and comments
    remark: str = ""  # a comment at the end of its line

    def remove(self, kind: str) -> None:
        self.clauses = [clause for clause in self.clauses if clause.kind != kind]

    def set(self, kind: str, text: str) -> None:
        self.remove(kind)
        if text:
            self.clauses.insert(0 if kind == "TYPE" else len(self.clauses), Clause(kind, text))


class Definition:
    def __init__(self, sql: str) -> None:
        marks = _outermost(sql)
        self._head, self._tail = sql[: marks[0] + 1], sql[marks[-1] :]
        items: list[Item] = []
        for start, end in pairwise(marks):
            text = sql[start + 1 : end]
            if items and (remark := _REMARK.match(text)):  # it follows the comma, and speaks of what came before
                items[-1].remark += remark[0]
                text = text[remark.end() :]
            items.append(_item(text))
        self.columns = {folded(unquote(item.name)): item for item in items if item.name}
        self.constraints = [item for item in items if not item.name]

    def remove_constraint(self, kind: str, column: str | None = None) -> None:
        """The table's constraints of that kind: all, or those on this column alone."""
        for item in self.constraints:
            item.clauses = [c for c in item.clauses if c.kind != kind or (column and c.columns != [column])]

    def __str__(self) -> str:
        items = [*self.columns.values(), *(item for item in self.constraints if item.clauses)]
        text, is_in_comment = self._head, False
        for item in items:
            body = " ".join(filter(None, [item.name, *(clause.text for clause in item.clauses)]))
            text += "\n" * (is_in_comment and not item.lead.startswith("\n")) + item.lead + body
            text += "," * (item is not items[-1]) + item.remark
            is_in_comment = "--" in item.remark.rpartition("\n")[2]
        return text + "\n" * is_in_comment + self._tail


def _outermost(sql: str) -> list[int]:
    """Where the list of columns opens, where its commas are, and where it closes."""
    marks, depth = [], 0
    for token in tokens(sql):
        depth += token[0] == "("
        if depth == 1 and token[0] in ("(", ",", ")"):
            marks.append(token.start())
        depth -= token[0] == ")"
    return marks


def _item(text: str) -> Item:
    parts = [*tokens(text)]
    lead, remark = text[: parts[0].start()], text[parts[-1].end() :].rstrip()
    if parts[0][0].upper() in _TABLE_CLAUSES:
        return Item(None, [*_clauses(text, parts, _TABLE_CLAUSES)], lead, remark)
    return Item(parts[0][0], [*_clauses(text, parts[1:], _COLUMN_CLAUSES)], lead, remark)


def _clauses(text: str, parts: list[re.Match[str]], openers: set[str]) -> Iterator[Clause]:
    said = [part[0].upper() for part in parts]
    starts, depth = [0], 0
    for at, word in enumerate(said):
        own = said[starts[-1] : at]
        core = own[2:] if own[:1] == ["CONSTRAINT"] else own
        goes_on = (
            core in ([], ["DEFAULT"], ["DEFAULT", "-"], ["DEFAULT", "+"], ["NOT"], ["GENERATED", "ALWAYS"])
            or own[-1] == "SET"  # ON DELETE SET NULL
            or (word == "NOT" and said[at + 1 : at + 2] != ["NULL"])  # NOT DEFERRABLE
        )
        if word in openers and not depth and not goes_on:
            starts.append(at)
        depth += (word == "(") - (word == ")")
    for start, end in zip(starts, [*starts[1:], len(parts)], strict=True):
        if start < end:
            kind = said[min(start + 2, end - 1) if said[start] == "CONSTRAINT" else start]
            yield Clause(kind if kind in openers else "TYPE", text[parts[start].start() : parts[end - 1].end()])
