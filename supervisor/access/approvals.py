"""Questions that wait for a person at the web console, because the client could not ask its own user."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio


@dataclass(eq=False)
class Approval:
    owner: str
    tool: str
    question: str
    expires_at: float  # seconds since the epoch
    id: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    is_granted: bool = False
    decided: trio.Event = field(default_factory=trio.Event)


class Approvals:
    def __init__(self, patience_s: float) -> None:
        self.waiting: dict[str, Approval] = {}
        self._patience_s = patience_s
        self._attendants = 0

    @property
    def is_attended(self) -> bool:
        return self._attendants > 0

    @contextmanager
    def attending(self) -> Iterator[None]:
        """For as long as someone who may decide is signed in."""
        self._attendants += 1
        try:
            yield
        finally:
            self._attendants -= 1

    async def ask(self, owner: str, tool: str, question: str) -> bool | None:
        """None if nobody decided in time."""
        approval = Approval(owner, tool, question, time.time() + self._patience_s)
        self.waiting[approval.id] = approval
        try:
            with trio.move_on_after(self._patience_s):
                await approval.decided.wait()
                return approval.is_granted
            return None
        finally:
            self.waiting.pop(approval.id, None)

    def decide(self, approval_id: str, *, grant: bool) -> bool:
        """False if it is no longer waiting."""
        if approval := self.waiting.pop(approval_id, None):
            approval.is_granted = grant
            approval.decided.set()
        return approval is not None
