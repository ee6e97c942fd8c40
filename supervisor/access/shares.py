"""What each token holds of the daemon, against its share. The local user is bound by `[limits]` alone."""

from collections import Counter
from typing import Literal

import msgspec
import trio

from keepline.protocol.shares import DiskShare, allowance
from keepline.protocol.status import Share, Usage
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.config.loading import Config
from keepline.supervisor.runtime.threads import in_own_thread
from keepline.supervisor.runtime.write_buffer import Outbox

Resource = Literal["connections", "memory_bytes", "workers"]

_DISK_ANSWERS_S = 1


class Account:
    """One token's, by its name, so over all its connections and through a rotation."""

    most: Usage
    disk: DiskShare

    def __init__(self, shares: "Shares") -> None:
        self.held = Counter[Resource]()
        self.outboxes: set[Outbox] = set()
        self._shares = shares

    def allowance(self, resource: Resource) -> int:
        return allowance(getattr(self.most, resource), self.held[resource], self._shares.free[resource])

    def has_room(self, resource: Resource, amount: int = 1) -> bool:
        return self.held[resource] + amount <= self.allowance(resource)

    def add(self, resource: Resource, amount: int) -> None:
        """A negative amount gives back."""
        self.held[resource] += amount
        self._shares.free[resource] -= amount
        if amount < 0 and resource == "memory_bytes":
            self._shares.freed.unpark_all()

    async def take_memory(self, amount: int) -> None:
        while not self.has_room("memory_bytes", amount):
            await self._shares.freed.park()
        self.add("memory_bytes", amount)

    def refusal(self, resource: Resource) -> str:
        return f"this token has used up its share of {self.allowance(resource)} (shares.{resource})"


class Shares:
    def __init__(self, config: Config) -> None:
        keys = config.keys
        self.free: dict[Resource, int] = {
            "connections": keys.limits.connections,
            "memory_bytes": max(keys.limits.network_bytes, 8 * keys.limits.message_bytes),
            "workers": keys.sqlite.max_workers,
        }
        self.freed = trio.lowlevel.ParkingLot()
        self._config = config
        self._accounts: dict[str, Account] = {}

    def open(self, caller: Caller) -> Account:
        """For a token that has just been admitted, perhaps under another role than before."""
        keys, state, name = self._config.keys, self._config.state, caller.owner
        account = self._accounts.setdefault(name, Account(self))
        account.most = most = Usage(**msgspec.structs.asdict(keys.shares) | {**caller.roles[0].shares})
        most.memory_bytes = max(most.memory_bytes, 3 * keys.limits.message_bytes)
        account.disk = DiskShare(
            f"{state.data}/{name}", f"{state.undo}/{name}", f"{state.recordings}/{name}", most.disk_bytes
        )
        return account

    def of(self, owner: str) -> Account | None:
        return self._accounts.get(owner)

    async def seen_by(self, caller: Caller) -> list[Share]:
        """Of the tokens that have called since the daemon started."""
        seen = {name: own for name, own in self._accounts.items() if caller.sees_all or name == caller.owner}
        disks = {}
        with trio.move_on_after(_DISK_ANSWERS_S):
            disks = await in_own_thread(lambda: {name: own.disk.use() for name, own in seen.items()}) if seen else {}
        return [
            Share(
                name,
                Usage(
                    own.held["connections"],
                    own.held["memory_bytes"] + sum(outbox.waiting_bytes for outbox in own.outboxes),
                    own.held["workers"],
                    disks[name].total if disks else -1,
                ),
                Usage(
                    own.allowance("connections"),
                    own.allowance("memory_bytes"),
                    own.allowance("workers"),
                    disks[name].allowance if disks else own.most.disk_bytes,
                ),
            )
            for name, own in seen.items()
        ]
