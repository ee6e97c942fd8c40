"""One open, signed-in page, as the views see it."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

import msgspec
import trio

from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.core import Core
from keepline.supervisor.tools.call import Call, Client
from keepline.supervisor.tools.pipeline import guarded, is_allowed


@dataclass(eq=False)
class Page:
    core: Core
    caller: Caller
    send: Callable[[bytes], Awaitable[None]]
    shown: dict[str, bytes] = field(default_factory=dict)
    audited: set[Hashable] = field(default_factory=set)
    disk: trio.CapacityLimiter = field(default_factory=lambda: trio.CapacityLimiter(2))  # threads that read for it

    def new_call(self) -> Call:
        return Call(self.core, self.caller, Client())

    def may_call(self, tool: str) -> bool:
        return is_allowed(self.caller, TOOLS[tool])

    async def begin_watching(self, tool: str, name: str, target: str | None = None) -> None:
        """A live view borrows a tool's rights, and is one call in the audit log however long it stays open."""
        if (name, target) not in self.audited:
            call = self.new_call()
            call.target = target
            async with guarded(call, TOOLS[tool], name):
                self.audited.add((name, target))

    async def tell(self, kind: str, body: object = None) -> None:
        await self.send(_message(kind, body))

    async def show(self, kind: str, body: object) -> None:
        """Tells the page, unless that is what it shows already."""
        shown = self.shown  # a change of view during the wait replaces it
        if (message := _message(kind, body)) != shown.get(kind):
            await self.send(message)
            shown[kind] = message


def _message(kind: str, body: object) -> bytes:
    return msgspec.json.encode({"kind": kind, "body": body})
