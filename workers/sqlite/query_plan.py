"""How SQLite went about a statement that ran out of time."""

from collections.abc import Mapping, Sequence
from typing import Any

import apsw

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite import lexer
from keepline.workers.sqlite.rawtext import lenient, readable

Values = Sequence[Any] | Mapping[str, Any]

_PLANNED = {"SELECT", "VALUES", *lexer.ROW_CHANGES}  # compiling any other statement may act
_MOST_STEPS = 60
_STEP_CHARACTERS = 200


def compile_plan(connection: apsw.Connection, sql: str, values: Values = ()) -> list[tuple[Any, ...]]:
    """The rows of EXPLAIN QUERY PLAN for the first statement, which is not run."""
    verb, sql = next(lexer.split(sql), ("", ""))
    if verb not in _PLANNED:
        return []
    with lenient:
        return connection.execute(f"EXPLAIN QUERY PLAN {sql}", values, can_cache=False).fetchall()


def with_plan(error: ToolError, connection: apsw.Connection, sql: str, values: Values = ()) -> ToolError:
    """A plan can depend on the statement's values, so without them there is none."""
    if error.code != "timeout" or "plan" in error.details:
        return error
    try:
        steps = compile_plan(connection, sql, values)
    except (apsw.Error, ToolError):  # the timeout is still worth giving
        return error
    depths, plan = dict[int, int](), []
    for step, parent, _, words in steps[:_MOST_STEPS]:
        depths[step] = depths.get(parent, -1) + 1
        plan.append("  " * depths[step] + readable(words)[:_STEP_CHARACTERS])
    if not plan:
        return error
    if len(steps) > _MOST_STEPS:
        plan.append(f"… and {len(steps) - _MOST_STEPS} more steps")
    hint = "In `plan`, a SCAN reads every row, which an index on the columns compared may avoid"
    return ToolError("timeout", f"{error.message}. {hint}", **error.details, plan=plan)
