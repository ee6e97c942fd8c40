"""A session's queue: one call at a time, in the order of arrival, passing over those whose client is not reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import trio


class Reader(Protocol):
    """Whoever takes a call's result."""

    @property
    def is_congested(self) -> bool: ...

    async def has_room(self) -> None: ...


class Turns:
    def __init__(self) -> None:
        self.tickets: dict[Ticket, None] = {}  # an ordered set
        self.holder: Ticket | None = None

    def pass_on(self) -> None:
        """All of a client's calls are passed over or none is, so they keep their order."""
        for ticket in () if self.holder else self.tickets:
            ticket.wake()
            if not ticket.is_held_back:
                self.holder = ticket
                return


class Ticket:
    """A place in the queue, taken with no checkpoint, so that a call has it before any later call can run."""

    def __init__(self, turns: Turns, reader: Reader | None = None) -> None:
        self._turns = turns
        self._reader = reader
        self._nap: trio.CancelScope | None = None

    def __enter__(self) -> "Ticket":
        self._turns.tickets[self] = None
        self._turns.pass_on()
        return self

    def __exit__(self, *_: object) -> None:
        del self._turns.tickets[self]
        self._give_way()

    @property
    def is_held_back(self) -> bool:
        return self._reader is not None and self._reader.is_congested

    @contextmanager
    def stepping_out(self) -> Iterator[None]:
        """Gives up its place, for one at the back."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    async def turn(self, patience_s: float) -> float | None:
        """How long it waited, or None if its turn did not come in time."""
        if self._turns.holder is self and not self.is_held_back:
            return 0
        since = trio.current_time()
        with trio.move_on_after(patience_s):
            while self._turns.holder is not self or self.is_held_back:
                self._give_way()
                with trio.CancelScope() as self._nap:
                    await (self._reader.has_room() if self._reader and self.is_held_back else trio.sleep_forever())
                    self._turns.pass_on()
            return trio.current_time() - since
        return None

    def wake(self) -> None:
        if self._nap:
            self._nap.cancel()

    def _give_way(self) -> None:
        if self._turns.holder is self:
            self._turns.holder = None
            self._turns.pass_on()
