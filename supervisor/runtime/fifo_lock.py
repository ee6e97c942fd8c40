"""Turns, in the order of arrival."""

import trio


class FifoLock:
    """A fair lock with no checkpoint when it is free, so a call has its place before any later call can run."""

    def __init__(self) -> None:
        self._is_taken = False
        self._queue = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> None:
        if self._is_taken:
            await self._queue.park()
        self._is_taken = True

    async def __aexit__(self, *_: object) -> None:
        self._is_taken = bool(self._queue.unpark())
