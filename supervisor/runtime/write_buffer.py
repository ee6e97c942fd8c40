"""What waits to be written. A message is queued whole, so cancelling a call never leaves half of one."""

import os
import select
from collections import deque
from collections.abc import Callable, Iterator

import trio

ROOMY_BYTES = 1 << 20
_JOINED_BYTES = 1 << 16


class Pieces:
    """A long message, made a piece at a time as it is written. Its length is that of the memory it holds."""

    def __init__(self, pieces: Iterator[bytes], held_bytes: int) -> None:
        self.pieces = pieces
        self._held_bytes = held_bytes

    def __len__(self) -> int:
        return self._held_bytes


class _Mark:
    """Follows a message in the queue, so it is taken only once all of that has been written."""

    def __init__(self, on_loss: Callable[[], None]) -> None:
        self.on_loss = on_loss

    def __len__(self) -> int:
        return 1


class Outbox:
    """Its owner takes from it, as fast as the other end reads."""

    def __init__(self) -> None:
        self.waiting_bytes = 0
        self.is_broken = False
        self.expects_more = False  # so a short message may wait for the loop's turn to end, and share a write
        self._queue: deque[bytes | memoryview | Pieces | _Mark] = deque()
        self._filled, self._drained = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()

    def write(self, data: bytes | memoryview | Pieces) -> None:
        if not self.is_broken:
            self._queue.append(data)
            self.waiting_bytes += len(data)
            if self._filled:
                self._filled.unpark_all()

    def unless_written(self, on_loss: Callable[[], None]) -> None:
        """Calls it if the last message does not get out whole."""
        if self.is_broken:
            on_loss()
        elif self._queue:
            self._queue.append(_Mark(on_loss))
            self.waiting_bytes += 1

    def take(self) -> bytes | memoryview:
        """The next message, or the next piece of a long one. It is empty if nothing waits."""
        while self._queue:
            if isinstance(first := self._queue[0], Pieces) and (piece := next(filter(None, first.pieces), b"")):
                return piece
            self.waiting_bytes -= len(self._queue.popleft())
            if self._drained and not self.is_congested:
                self._drained.unpark_all()
            if not isinstance(first, (Pieces, _Mark)):
                return first
        return b""

    async def is_filled(self) -> None:
        while not self._queue:
            await self._filled.park()

    @property
    def is_congested(self) -> bool:
        return self.waiting_bytes > ROOMY_BYTES

    async def has_room(self, most: int = ROOMY_BYTES) -> None:
        while self.waiting_bytes > most:
            await self._drained.park()

    def close(self) -> None:
        """Discards what waits, and whatever is written later."""
        self.is_broken, self.waiting_bytes = True, 0
        while self._queue:
            if isinstance(lost := self._queue.pop(), _Mark):
                lost.on_loss()
        self._drained.unpark_all()


class WriteBuffer(Outbox):
    """Writes to a non-blocking pipe or socket: at once where there is room, and otherwise through one task."""

    def __init__(self, descriptor: int, nursery: trio.Nursery) -> None:
        super().__init__()
        self.descriptor = descriptor
        self._nursery = nursery
        self._is_draining = False

    def write(self, data: bytes | memoryview | Pieces) -> None:
        may_wait = self._queue or (self.expects_more and len(data) < _JOINED_BYTES)
        if not may_wait and not isinstance(data, Pieces) and not (data := self._write_some(data)):
            return
        super().write(data)
        if self._queue and not self._is_draining:
            self._is_draining = True
            self._nursery.start_soon(self._drain)

    def has_reader(self) -> bool:
        poller = select.poll()
        poller.register(self.descriptor, 0)  # a hang-up is always reported
        return not self.is_broken and not poller.poll(0)

    def close(self) -> None:
        """Call it before closing the descriptor."""
        while self._queue and not isinstance(self._queue[0], Pieces) and self._write_or_keep(self._take_joined()):
            pass
        super().close()
        trio.lowlevel.notify_closing(self.descriptor)

    def _write_some(self, data: bytes | memoryview) -> bytes | memoryview:
        """Gives back what did not fit."""
        try:
            return b"" if self.is_broken else memoryview(data)[os.write(self.descriptor, data) :]
        except BlockingIOError:
            return data
        except OSError:
            super().close()
            return b""

    def _take_joined(self) -> bytes | memoryview:
        """A mark comes after what is taken, so it still waits for the write."""
        taken = [self.take()]
        size = len(taken[0])
        while self._queue and isinstance(more := self._queue[0], bytes) and (size := size + len(more)) < _JOINED_BYTES:
            taken.append(self.take())
        return taken[0] if len(taken) == 1 else b"".join(taken)

    def _write_or_keep(self, data: bytes | memoryview) -> bool:
        """Whether all of it went."""
        if rest := self._write_some(data):
            self._queue.appendleft(rest)
            self.waiting_bytes += len(rest)
        return not rest

    async def _drain(self) -> None:
        written = 0
        try:
            while data := self._take_joined():
                if not self._write_or_keep(data):
                    await trio.lowlevel.wait_writable(self.descriptor)
                elif (written := written + len(data)) > ROOMY_BYTES:  # a quick reader must not have every turn
                    written = 0
                    await trio.lowlevel.checkpoint()
        except (trio.ClosedResourceError, OSError):  # epoll refuses a regular file, which falls short only when full
            self.is_broken = True
        finally:
            self._is_draining = False
            if self._queue:  # half a message may have gone, so nothing can follow it
                super().close()
