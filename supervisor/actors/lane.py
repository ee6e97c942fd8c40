"""Turns, in the order of arrival."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

import trio


class Lane:
    """A fair semaphore with no checkpoint when it is free, so a call has its place before any later call can run."""

    def __init__(self, width: int = 1) -> None:
        self._width = width
        self._inside = 0
        self._queue = trio.lowlevel.ParkingLot()

    def __len__(self) -> int:
        return self._inside + len(self._queue)

    async def __aenter__(self) -> None:
        if self._inside < self._width:
            self._inside += 1
        else:
            await self._queue.park()

    async def __aexit__(self, *_: object) -> None:
        if not self._queue.unpark():
            self._inside -= 1


class Lanes:
    """A lane for each key, for as long as it is in use."""

    def __init__(self, width: int = 1) -> None:
        self._width = width
        self._lanes: dict[Hashable, Lane] = {}

    @asynccontextmanager
    async def turn(self, key: Hashable) -> AsyncIterator[Lane]:
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = Lane(self._width)
        try:
            async with lane:
                yield lane
        finally:
            if not lane and self._lanes.get(key) is lane:
                del self._lanes[key]
