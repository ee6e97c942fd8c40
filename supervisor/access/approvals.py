"""Questions that wait for a person at the web console, because the client could not ask its own user."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from keepline.supervisor.access.caller import Caller


@dataclass(eq=False)
class Approval:
    owner: str
    tool: str
    question: str
    expires_at: float  # seconds since the epoch
    id: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    is_granted: bool = False
    decided: trio.Event = field(default_factory=trio.Event)

    def is_seen_by(self, person: Caller) -> bool:
        return (person.sees_all or person.owner == self.owner) and person.may_call(self.tool, is_read_only=True)

    def is_up_to(self, person: Caller) -> bool:
        """Nobody may allow a tool that their own role lacks."""
        return self.is_seen_by(person) and not person.is_read_only


class Approvals:
    def __init__(self, patience_s: float) -> None:
        self.waiting: dict[str, Approval] = {}
        self.changed = trio.Event()  # set, and replaced, whenever `waiting` changes
        self._patience_s = patience_s
        self._attendants: list[Caller] = []

    @property
    def is_attended(self) -> bool:
        return any(not person.is_read_only for person in self._attendants)

    @contextmanager
    def attending(self, person: Caller) -> Iterator[None]:
        """For as long as a signed-in page is connected. What waits already outlasts it, so a reload loses nothing."""
        self._attendants.append(person)
        try:
            yield
        finally:
            self._attendants.remove(person)

    async def ask(self, owner: str, tool: str, question: str) -> bool | None:
        """None if nobody decided in time, and at once if nobody there could."""
        approval = Approval(owner, tool, question, time.time() + self._patience_s)
        if not any(map(approval.is_up_to, self._attendants)):
            return None
        self.waiting[approval.id] = approval
        self._notify()
        try:
            with trio.move_on_after(self._patience_s):
                await approval.decided.wait()
            return approval.is_granted if approval.decided.is_set() else None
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
