"""Who is on each device of the inventory, and who is next: a device's `max_sessions`, across all callers."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import trio

from keepline.protocol.errors import ToolError
from keepline.supervisor.config.inventory import Device
from keepline.supervisor.logs import iso_time


@dataclass(eq=False)
class Seat:
    device: Device
    since: float = field(default_factory=time.time)


@dataclass(eq=False)
class _Waiter:
    wanted: dict[str, Device]  # as the waiter gave them, since a fleet run amends its devices
    served: trio.Event = field(default_factory=trio.Event)
    seat: Seat | None = None


class Seats:
    """A freed seat goes straight to the first waiter that can use it, so a newcomer cannot jump the queue."""

    def __init__(self) -> None:
        self._taken: defaultdict[str, set[Seat]] = defaultdict(set)
        self._queue: list[_Waiter] = []

    def in_use(self, device: Device) -> int:
        return len(self._taken[device.name])

    def occupy(self, seat: Seat) -> Seat:
        self._taken[seat.device.name].add(seat)
        return seat

    def take_free(self, devices: Sequence[Device]) -> Seat | None:
        free = [device for device in devices if self._has_room(device)]
        return self.occupy(Seat(min(free, key=self.in_use))) if free else None

    async def take(self, devices: Sequence[Device], wait_s: float) -> Seat:
        if seat := self.take_free(devices):
            return seat
        self._queue.append(waiter := _Waiter({device.name: device for device in devices}))
        try:
            with trio.move_on_after(wait_s):
                await waiter.served.wait()
        except BaseException:
            if waiter.seat:
                self.release(waiter.seat)
            raise
        finally:
            if waiter in self._queue:
                self._queue.remove(waiter)
        if waiter.seat:
            return waiter.seat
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

    def _has_room(self, device: Device) -> bool:
        return device.max_sessions is None or self.in_use(device) < device.max_sessions
