"""Questions that wait for a person at the web console, because the client could not ask its own user."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from keepline.protocol.errors import ToolError
from keepline.supervisor.access.caller import Caller


@dataclass(eq=False)
class Approval:
    asker: Caller
    tool: str
    target: str | None
    question: str
    expires_at: float  # seconds since the epoch
    id: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    is_granted: bool = False
    decided: trio.Event = field(default_factory=trio.Event)

    def is_seen_by(self, person: Caller) -> bool:
        return person.may_oversee(self.asker.owner, self.asker.role_name, self.tool, self.target)

    def is_up_to(self, person: Caller) -> bool:
        """Nobody may allow a tool, a host or a database that their own role lacks."""
        return self.is_seen_by(person) and not person.is_read_only


class Approvals:
    def __init__(self, patience_s: float) -> None:
        self.waiting: dict[str, Approval] = {}
        self.changed = trio.Event()  # set, and replaced, whenever `waiting` changes
        self._patience_s = patience_s
        self._attendants: list[Caller] = []

    @contextmanager
    def attending(self, person: Caller) -> Iterator[None]:
        """For as long as a signed-in page is connected. What waits already outlasts it, so a reload loses nothing."""
        self._attendants.append(person)
        try:
            yield
        finally:
            self._attendants.remove(person)

    async def ask(self, asker: Caller, tool: str, target: str | None, question: str) -> bool:
        """Raises `declined` if nobody decides in time, and at once if nobody there could."""
        approval = Approval(asker, tool, target, question, time.time() + self._patience_s)
        if not any(map(approval.is_up_to, self._attendants)):
            way_out = "use a client that supports elicitation, or have someone who may decide open `keepline console`"
            raise ToolError("declined", f"this needs a person's yes, and nobody can be asked; {way_out}")
        self.waiting[approval.id] = approval
        self._notify()
        try:
            with trio.move_on_after(self._patience_s):
                await approval.decided.wait()
            if not approval.decided.is_set():
                raise ToolError("declined", "this needs a person's yes, and nobody at the console gave one in time")
            return approval.is_granted
        finally:
            self.waiting.pop(approval.id, None)
            self._notify()

    def decide(self, approval: Approval, *, grant: bool) -> None:
        """The first decision stands."""
        if self.waiting.pop(approval.id, None):
            approval.is_granted = grant
            approval.decided.set()

    def _notify(self) -> None:
        self.changed.set()
        self.changed = trio.Event()
