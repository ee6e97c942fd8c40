"""Cuts a script, in its own order, into transactions and the statements that no transaction can hold."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite import lexer
from keepline.workers.sqlite.pragmas import Pragma, parse_pragma
from keepline.workers.sqlite.statements import Bindings, bindings


class Step(NamedTuple):
    number: int  # what an error calls it: its place in the script, or its entry's in a transaction
    place: int  # among all the call's statements
    verb: str
    sql: str
    values: Bindings
    pragma: Pragma | None
    is_late: bool = False  # a PRAGMA inside a transaction, where SQLite ignores foreign_keys

    @property
    def controls_transaction(self) -> bool:
        if self.verb == "ROLLBACK":
            return not any(token[0].upper() == "TO" for token in islice(lexer.tokens(self.sql), 4))
        return self.verb in ("BEGIN", "COMMIT", "END")

    @property
    def is_permanent(self) -> bool:
        return self.verb == "VACUUM" or bool(self.pragma and self.pragma.is_permanent)

    @property
    def changes_the_file(self) -> bool:
        """Of a permanent one."""
        return self.pragma.name != "wal_checkpoint" if self.pragma else "INTO" not in lexer.words(self.sql.upper())

    @property
    def is_setting(self) -> bool:
        return self.verb in ("PRAGMA", "VACUUM", "ATTACH", "DETACH")

    @property
    def needs_transaction(self) -> bool:
        return not self.is_setting or bool(self.pragma and self.pragma.is_transactional)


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
        Step(number, number, verb, text, share, parse_pragma(text) if verb == "PRAGMA" else None)
        for number, ((verb, text), share) in enumerate(zip(statements, shares, strict=True))
    ]


def plan(steps: Sequence[Step], as_one: bool) -> list[list[Step]]:
    """Segments, each either one permanent statement or a transaction, without the script's own BEGIN and COMMIT.

    `as_one` joins the script's own transactions, so that they can be judged, and taken back, together.
    """
    segments: list[list[Step]] = [[]]
    begun: Step | None = None
    start = 0  # of the script's own transaction, within the last segment
    for step in steps:
        if step.is_permanent:
            if begun:
                raise _misplaced(step)
            segments += [[step], []]
        elif not step.controls_transaction:
            is_late = step.pragma and (begun or not all(earlier.is_setting for earlier in segments[-1][start:]))
            segments[-1].append(step._replace(is_late=True) if is_late else step)
            continue
        elif step.verb == "BEGIN" and begun:
            raise _bad_script(step, "BEGIN comes inside the script's own transaction; end that with COMMIT first")
        else:
            begun = step if step.verb == "BEGIN" else None
            if step.verb == "ROLLBACK":
                segments[-1].insert(start, step._replace(verb="SAVEPOINT", sql="SAVEPOINT script"))
                segments[-1].append(step._replace(sql="ROLLBACK TO script"))
            if not as_one:
                segments.append([])
        start = len(segments[-1])
    if begun:
        raise _bad_script(begun, "the script ends inside its own transaction, so nothing was run; end it with COMMIT")
    if not any(step.controls_transaction for step in steps):  # so it is all or nothing
        working = [at for at, segment in enumerate(segments) if not all(step.is_setting for step in segment)]
        if len(working) > 1:
            raise _misplaced(segments[working[0] + 1][0])
    return [segment for segment in segments if segment]


def _misplaced(step: Step) -> ToolError:
    message = f"{step.sql[:60]} cannot run inside a transaction; put it first or last, or in a call of its own"
    return ToolError("invalid_argument", message, statement=step.number)


def _bad_script(step: Step, message: str) -> ToolError:
    return ToolError("sql_error", message, statement=step.number)


def is_dump(steps: Sequence[Step]) -> bool:
    """Whether it opens as the sqlite3 shell's .dump does. That quotes a file's old schema, and must load as it is."""
    return len(steps) > 2 and (steps[0].sql, steps[1].sql) == ("PRAGMA foreign_keys=OFF;", "BEGIN TRANSACTION;")
