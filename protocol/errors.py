"""The one way a call fails: a code for programs, and a message that names the cause and the way out."""

from bisect import bisect
from collections.abc import Iterable
from typing import Any, Literal

_NEIGHBOURS = 100

ErrorCode = Literal[
    "invalid_argument",
    "limit_exceeded",
    "timeout",
    "denied",
    "declined",
    "worker_crashed",
    "internal_error",
    "audit_failed",
    "connect_failed",
    "session_not_found",
    "session_exists",
    "connection_closed",
    "login_failed",
    "device_busy",
    "session_busy",
    "bad_path",
    "not_a_database",
    "bad_file",
    "no_such_table",
    "no_such_column",
    "sql_error",
    "constraint_failed",
    "read_only",
    "database_busy",
    "conflict",
    "wrong_node",
]


class ToolError(Exception):
    """`details` are extra fields that the caller sees beside the code."""

    def __init__(self, code: ErrorCode, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def as_object(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, **self.details}


def suggest(wrong: str, known: Iterable[str]) -> str:
    """`; did you mean "x"?` for the nearest known name, or nothing when none is near."""
    import difflib  # only a failing call pays for it

    by_folded = {name.casefold(): name for name in known}
    wrong = wrong[:200].casefold()
    # Comparing is slow. A slip leaves the start or the end of a name intact, so it sorts near its name by one of them.
    by_end = _neighbours(wrong[::-1], [name[::-1] for name in by_folded])
    near = difflib.get_close_matches(wrong, {*_neighbours(wrong, by_folded), *(name[::-1] for name in by_end)})
    near.sort(key=lambda name: sorted(name) != sorted(wrong))  # difflib thinks little of swapped letters
    return f'; did you mean "{by_folded[near[0]]}"?' if near else ""


def _neighbours(name: str, others: Iterable[str]) -> list[str]:
    at = bisect(ordered := sorted(others), name)
    return ordered[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
