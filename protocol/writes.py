"""What a write reports of its effects, and the bounds within which it is recorded for undo."""

from typing import Any

from msgspec import Struct

from keepline.protocol.fields import Result


class Effect(Result):
    table: str
    inserted: int
    updated: int
    deleted: int
    before: list[dict[str, Any]] | None = None  # a few of the rows, in a dry run or a question
    after: list[dict[str, Any]] | None = None


class Consequences(Result):
    """What a person is shown before a write that needs a yes."""

    effects: list[Effect] = []  # noqa: RUF012 (msgspec copies the default)
    dropped: list[str] = []  # noqa: RUF012
    not_undoable: str | None = None


class PastWrite(Result):
    undo_id: str
    time: str
    owner: str
    tool: str
    text: str | None
    effects: list[Effect]
    dropped: list[str] = []  # noqa: RUF012
    undoes: str | None = None


class UndoBounds(Struct):
    """Sent to a worker by itself, it asks for a sweep."""

    folder: str
    max_age_s: float  # 0 when undo is turned off
    max_bytes: int
    write_bytes: int
    data_folder: str = (
        ""  # the tokens' folders are in it, and the logs of their databases are kept apart in the same way
    )


class UndoLimits(Struct):
    bounds: UndoBounds
    owner: str
    sees_all: bool
    tool: str
    text: str | None
