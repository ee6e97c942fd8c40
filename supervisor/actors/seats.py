"""Who is on each device of the inventory, and who is next: a device's `max_sessions`, across all callers."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.times import iso_time
from keepline.supervisor.config.inventory import Device

_RESTARTING = "the Keepline daemon is restarting; make the same call again at once, which keeps its place in any queue"


@dataclass(eq=False)
class Seat:
    device: Device
    since: float = field(default_factory=time.time)


@dataclass(eq=False)
class _Waiter:
    wanted: dict[str, Device]  # as the waiter gave them, since a fleet run amends its devices
    served: trio.Event = field(default_factory=trio.Event)
    seat: Seat | None = None


class Place(msgspec.Struct):
    """What a call is known by when it is made again after a restart."""

    owner: str
    session_id: str | None
    devices: list[str]


@dataclass(eq=False)
class Attempt:
    """A call on its way to a session."""

    place: Place
    kept: _Waiter | None = None  # who has stood in the queue for it since a restart
    scope: trio.CancelScope | None = None  # none until it has been made again


class Seats:
    """A freed seat goes straight to the first waiter that can use it, so a newcomer cannot jump the queue."""

    def __init__(self) -> None:
        self._taken: defaultdict[str, set[Seat]] = defaultdict(set)
        self._queue: list[_Waiter] = []
        self._attempts: list[Attempt] = []  # the oldest first
        self._is_adjourned = False

    def in_use(self, device: Device) -> int:
        return len(self._taken[device.name])

    def occupy(self, seat: Seat) -> Seat:
        self._taken[seat.device.name].add(seat)
        return seat

    def take_free(self, devices: Sequence[Device]) -> Seat | None:
        free = [device for device in devices if self._has_room(device)]
        return self.occupy(Seat(min(free, key=self.in_use))) if free else None

    async def take(self, devices: Sequence[Device], wait_s: float, attempt: Attempt | None = None) -> Seat:
        waiter = (attempt and attempt.kept) or self._join(devices)
        try:
            if not waiter.seat:
                with trio.move_on_after(wait_s):
                    await waiter.served.wait()
            seat, waiter.seat = waiter.seat, None
        finally:
            self._leave(waiter)
        if seat:
            return seat
        since = iso_time(min(seat.since for device in devices for seat in self._taken[device.name]))
        who = devices[0].name if len(devices) == 1 else f"each of the {len(devices)} devices"
        message = f"{who} is at its max_sessions, in use since {since}; queue for it with a longer wait_s"
        raise ToolError("device_busy", message, since=since)

    def release(self, seat: Seat) -> None:
        device = seat.device
        self._taken[device.name].discard(seat)
        waiter = next((waiter for waiter in self._queue if device.name in waiter.wanted), None)
        if waiter and self._has_room(device):
            self._queue.remove(waiter)
            waiter.seat = self.occupy(Seat(waiter.wanted[device.name]))
            waiter.served.set()

    @contextlib.contextmanager
    def attempting(self, place: Place) -> Iterator[Attempt]:
        """A restart ends what runs inside, with an error that tells a client it is safe to call again."""
        if not self._is_adjourned:
            attempt = next((each for each in self._attempts if not each.scope and each.place == place), None)
            if not attempt:
                self._attempts.append(attempt := Attempt(place))
            attempt.scope = trio.CancelScope()
            try:
                with attempt.scope:
                    yield attempt
                    return
            finally:
                self._end(attempt)
        raise ToolError("worker_crashed", _RESTARTING, outcome="not_applied", call_again=True)

    def adjourn(self) -> list[Place]:
        """Ends every attempt, and gives their places in order, for the next daemon to `keep`."""
        self._is_adjourned = True
        for attempt in self._attempts:
            if attempt.scope:
                attempt.scope.cancel()
        return [attempt.place for attempt in self._attempts if attempt.place.devices]

    def keep(self, place: Place, devices: Sequence[Device]) -> None:
        self._attempts.append(Attempt(place, self._join(devices)))

    def drop_unclaimed(self) -> None:
        for attempt in [each for each in self._attempts if not each.scope]:
            self._end(attempt)

    def _end(self, attempt: Attempt) -> None:
        self._attempts.remove(attempt)
        if attempt.kept:
            self._leave(attempt.kept)

    def _join(self, devices: Sequence[Device]) -> _Waiter:
        waiter = _Waiter({device.name: device for device in devices}, seat=self.take_free(devices))
        if not waiter.seat:
            self._queue.append(waiter)
        return waiter

    def _leave(self, waiter: _Waiter) -> None:
        if waiter in self._queue:
            self._queue.remove(waiter)
        if seat := waiter.seat:
            waiter.seat = None
            self.release(seat)

    def _has_room(self, device: Device) -> bool:
        return device.max_sessions is None or self.in_use(device) < device.max_sessions
