"""What a task (a read, a run, a login) sees of its session. No socket shows through, so tests can play the device."""

from collections.abc import Generator
from typing import Literal, Protocol

from keepline.protocol.platforms import Platform
from keepline.protocol.session import Secrets, Settings
from keepline.workers.telnet.dialogue.checkpoint import Dialogue

# A task yields the `now` by which it wants to run again, and also runs whenever data arrives or the connection
# drops. It returns its result, and the position to which the caller has then read (None: nothing was consumed).
# Cancelling closes the generator.
Task = Generator[float, None, tuple[object, int | None]]


class Line(Protocol):
    """After each step of a task, `dialogue` and whatever was typed are committed together, or not at all."""

    settings: Settings
    secrets: Secrets
    platforms: dict[str, Platform]  # built in, and the user's own

    @property
    def dialogue(self) -> Dialogue:
        """Changed in place; it outlives the worker. It is reset when the session connects anew."""

    @property
    def now(self) -> float:
        """A monotonic clock."""

    @property
    def start(self) -> int:
        """The position of the oldest byte still held. A waiting task runs before any byte can pass it by."""

    @property
    def end(self) -> int:
        """How many bytes the device has sent, Telnet commands aside."""

    @property
    def connected_at_position(self) -> int:
        """Where the present connection's bytes begin: 0, unless the session has reconnected."""

    @property
    def prompt_mark(self) -> int | None:
        """The position of the last IAC EOR, or IAC GA that was not agreed to be suppressed."""

    @property
    def suppressed_mark(self) -> int | None:
        """The position of the last IAC GA that came although it was."""

    @property
    def offers(self) -> set[int]:
        """The Telnet options that the device has offered, whether or not they were accepted."""

    @property
    def has_typed(self) -> bool:
        """Whether any caller or task has typed on the present connection."""

    @property
    def close_reason(self) -> str | None: ...

    def read(self, start: int, end: int) -> bytes: ...

    def key_bytes(self, key: str) -> bytes:
        """Raises `invalid_argument` for a key that this session cannot press."""

    def type_text(self, text: str, *, enter: bool, is_secret: bool = False) -> None:
        """Up to 16 KiB. Only the dialogue's `typist` calls this and the next two."""

    def type_key(self, key: str) -> None: ...

    def type_secret(self, which: Literal["password", "enable_password"]) -> None:
        """Types it, and Enter. It never enters the shared memory, and its echo is masked."""
