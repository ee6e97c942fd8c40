"""One job. After a restart its call is made again from the start, and its notes say what is done already."""

import hashlib
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.supervisor.access.rights import Rights
from keepline.supervisor.jobs.fleet.control import Control
from keepline.supervisor.jobs.journal import Header, Journal, Notes
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.fifo_lock import FifoLock
from keepline.supervisor.runtime.tasks import Cancellation
from keepline.supervisor.runtime.threads import in_own_thread

T = TypeVar("T")
Outcome = msgspec.Raw | ToolError | None  # none if it was cancelled


def lost() -> ToolError:
    message = "Keepline ended during the call, and cannot go on with it; check whether it took effect"
    return ToolError("worker_crashed", message, outcome="unknown")


class Job:
    def __init__(self, header: Header, notes: Notes | None = None, journal: Journal | None = None) -> None:
        self.header = header
        self.notes = notes or {}
        self.journal = journal
        self.is_resumed = self.is_begun = journal is not None  # a call becomes a job only when it has to
        self.is_lasting = False  # another daemon can go on with it
        self.arguments: dict[str, Any] = {}
        self.cancellation = Cancellation()  # of its call
        self.holding = trio.CancelScope()
        self.writing = FifoLock()
        self.on_begun: Callable[[], None] = lambda: None
        self.fleet: Control | None = None
        self.status = ""
        self.questions: dict[str, dict[str, Any]] = {}
        self.updated_at = time.time()
        self.changed = trio.Event()  # set, and replaced, when a task's status changes
        self._answers: dict[str, dict[str, Any]] = {}

    @property
    def id(self) -> str:
        return self.header.id

    @property
    def rights(self) -> Rights:
        assert self.header.rights
        return self.header.rights

    def recall(self, name: str, kind: type[T]) -> T | None:
        note = self.notes.get(name)
        return None if note is None or bytes(note) == b"null" else msgspec.json.decode(note, type=kind)

    async def note(self, name: str, value: object) -> None:
        """Comes before whatever must not be done twice. It waits only once there is a journal."""
        self.notes[name] = encoded = msgspec.Raw(msgspec.json.encode(value))
        if not self.is_begun:
            return
        with trio.CancelScope(shield=True):
            async with self.writing:
                try:
                    if self.journal:
                        await in_own_thread(self.journal.append, name, encoded)
                except OSError as error:
                    self.cease_lasting(error)

    def cease_lasting(self, cause: object) -> None:
        """Without its arguments, no later daemon will go on with it, from notes that are not whole."""
        if self.is_lasting or not self.journal:
            log.warning("job %s will not outlast this Keepline: %s", self.id, cause)
        self.is_lasting = False
        self.holding.cancel()

    def was_confirmed(self, question: str) -> bool:
        return _yes_to(question) in self.notes

    async def note_confirmed(self, question: str) -> None:
        await self.note(_yes_to(question), True)

    async def ask(self, key: str, question: dict[str, Any]) -> dict[str, Any]:
        self.questions[key] = question
        self.note_change()
        try:
            while key not in self._answers:
                await self.changed.wait()
            return self._answers.pop(key)
        finally:
            self.questions.pop(key, None)

    def answer(self, answers: dict[str, Any]) -> None:
        """An answer to no open question is ignored."""
        for key in answers.keys() & self.questions.keys():
            del self.questions[key]
            self._answers[key] = answers[key] if isinstance(answers[key], dict) else {}
            self.note_change()

    def note_change(self) -> None:
        self.updated_at = time.time()
        self.changed.set()
        self.changed = trio.Event()


def _yes_to(question: str) -> str:
    return f"yes {hashlib.sha256(question.encode(errors='replace')).hexdigest()}"
