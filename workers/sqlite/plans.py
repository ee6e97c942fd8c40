"""Decides which statements of a script go inside its one transaction, and which SQLite only takes outside it."""

from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite import lexer
from keepline.workers.sqlite.pragmas import Pragma, parse_pragma
from keepline.workers.sqlite.statements import Bindings, bindings


class Step(NamedTuple):
    number: int  # what an error calls it: its place in the script, or its entry's in a transaction
    verb: str
    sql: str
    values: Bindings
    pragma: Pragma | None

    @property
    def controls_transaction(self) -> bool:
        if self.verb == "ROLLBACK":
            return not any(token[0].upper() == "TO" for token in islice(lexer.tokens(self.sql), 4))
        return self.verb in ("BEGIN", "COMMIT", "END")

    @property
    def is_permanent(self) -> bool:
        return self.verb == "VACUUM" or bool(self.pragma and self.pragma.is_permanent)

    @property
    def is_setting(self) -> bool:
        return self.verb in ("PRAGMA", "VACUUM", "ATTACH", "DETACH")


class Plan(NamedTuple):
    before: list[Step]
    inside: list[Step]
    after: list[Step]


def steps_of(sql: str, params: list[Any] | None, named_params: dict[str, Any] | None) -> list[Step]:
    """A script's statements take their positional values in turn."""
    statements = list(lexer.split(sql))
    if not statements:
        raise ToolError("invalid_argument", "sql holds no statement; write one")
    values = bindings(params, named_params)
    shares: list[Bindings] = [values] * len(statements)
    if isinstance(values, list) and values:
        counts = [max((number for _, number in lexer.parameters(text)), default=0) for _, text in statements]
        if sum(counts) != len(values):
            message = f"the SQL takes {sum(counts)} values and params has {len(values)}; give one for each ?"
            raise ToolError("invalid_argument", message)
        unused = iter(values)
        shares = [list(islice(unused, count)) for count in counts]
    return [
        Step(number, verb, text, share, parse_pragma(text) if verb == "PRAGMA" else None)
        for number, ((verb, text), share) in enumerate(zip(statements, shares, strict=True))
    ]


def plan(steps: Sequence[Step]) -> Plan:
    head = list(takewhile(lambda step: step.is_setting, steps))
    rest = steps[len(head) :]
    closing = list(takewhile(lambda step: step.is_setting, reversed(rest)))[::-1]
    end = len(rest) - len(closing) + len(list(takewhile(lambda step: not step.is_permanent, closing)))
    if stray := next((step for step in rest[:end] if step.is_permanent), None):
        message = f"{stray.sql[:60]} cannot run inside a transaction; put it first or last, or in a call of its own"
        raise ToolError("invalid_argument", message, statement=stray.number)
    undoable = [step for step in head if step.pragma and step.pragma.is_transactional]
    before = [step for step in head if not (step.pragma and step.pragma.is_transactional)]
    return Plan(before, [*undoable, *rest[:end]], list(rest[end:]))


def is_dump(steps: Sequence[Step]) -> bool:
    """Whether it opens as the sqlite3 shell's .dump does. That quotes a file's old schema, and must load as it is."""
    return len(steps) > 2 and (steps[0].sql, steps[1].sql) == ("PRAGMA foreign_keys=OFF;", "BEGIN TRANSACTION;")
