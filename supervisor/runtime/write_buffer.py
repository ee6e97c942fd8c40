"""The writing end of a pipe or socket. A message is queued whole, so cancelling a call never leaves half of one."""

import os
import select
from collections import deque

import trio

ROOMY_BYTES = 1 << 20


class WriteBuffer:
    """Writes at once where there is room; otherwise one task writes the rest. The descriptor is non-blocking."""

    def __init__(self, descriptor: int, nursery: trio.Nursery) -> None:
        self.descriptor = descriptor
        self._nursery = nursery
        self._queue: deque[memoryview] = deque()
        self._moved = trio.lowlevel.ParkingLot()
        self.waiting_bytes = 0
        self.is_broken = False

    def write(self, data: bytes) -> None:
        written = 0 if self._queue else self._write_some(data)
        if written < len(data) and not self.is_broken:
            if not self._queue:
                self._nursery.start_soon(self._drain)
            self._queue.append(memoryview(data)[written:])
            self.waiting_bytes += len(data) - written

    @property
    def is_congested(self) -> bool:
        return self.waiting_bytes > ROOMY_BYTES

    async def has_room(self, most: int = ROOMY_BYTES) -> None:
        while self.waiting_bytes > most:
            await self._moved.park()

    def has_reader(self) -> bool:
        poller = select.poll()
        poller.register(self.descriptor, 0)  # a hang-up is always reported
        return not self.is_broken and not poller.poll(0)

    def close(self) -> None:
        """Call it before closing the descriptor."""
        self.is_broken = True
        trio.lowlevel.notify_closing(self.descriptor)

    def _write_some(self, data: bytes | memoryview) -> int:
        try:
            return 0 if self.is_broken else os.write(self.descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.is_broken = True
            return 0

    async def _drain(self) -> None:
        try:
            while self._queue and not self.is_broken:
                await trio.lowlevel.wait_writable(self.descriptor)
                while self._queue and (written := self._write_some(self._queue[0])):
                    self.waiting_bytes -= written
                    if rest := self._queue.popleft()[written:]:
                        self._queue.appendleft(rest)
                if self.waiting_bytes <= ROOMY_BYTES:
                    self._moved.unpark_all()
        except (trio.ClosedResourceError, OSError):  # epoll refuses a regular file, which falls short only when full
            self.is_broken = True
        finally:
            self._queue.clear()
            self.waiting_bytes = 0
            self._moved.unpark_all()
