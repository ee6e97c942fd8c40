"""One request in flight, and what its client's requests share."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import trio

from keepline.supervisor.access.audit.records import client_address
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.access.shares import Account
from keepline.supervisor.frontend.asking import KnownRoots
from keepline.supervisor.frontend.jsonrpc import CANCELLED, Message, RequestId, notification
from keepline.supervisor.frontend.sink import Sink
from keepline.supervisor.frontend.subscriptions import Feed
from keepline.supervisor.runtime.fifo_lock import FifoLock
from keepline.supervisor.runtime.tasks import Cancellation
from keepline.supervisor.runtime.write_buffer import Outbox
from keepline.supervisor.tools.call import ClientRefused


@dataclass(eq=False)
class Holdings:
    """The memory that is held for one stream, or for one token over all its connections."""

    account: Account | None = None
    request_bytes: int = 0
    outboxes: set[Outbox] = field(default_factory=set)
    catching_up: FifoLock = field(default_factory=FifoLock)

    def count(self, request_bytes: int) -> None:
        self.request_bytes += request_bytes
        if self.account:
            self.account.add("memory_bytes", request_bytes)

    def in_the_way(self, room: int, own: Outbox) -> Outbox | None:
        """Another that must be read first, if more than `room` is unread."""
        others = (outbox for outbox in self.outboxes if outbox is not own and outbox.is_congested)
        return next(others, None) if self.unread_bytes > room else None

    @property
    def unread_bytes(self) -> int:
        return sum(outbox.waiting_bytes for outbox in self.outboxes)


@dataclass(eq=False)
class Link:
    """What lasts from one request of a client to the next."""

    caller: Caller
    holdings: Holdings
    sink: Sink | None = None  # for what belongs to no request
    feed: Feed | None = None
    will_repeat: bool = False
    known_roots: KnownRoots = field(default_factory=KnownRoots)
    questions: dict[str, trio.MemorySendChannel[Message]] = field(default_factory=dict)
    question_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        if self.sink:
            await self.sink.notify(method, params)

    def hear(self, response: Message) -> None:
        if isinstance(question_id := response.get("id"), str) and question_id in self.questions:
            self.questions.pop(question_id).send_nowait(response)


@dataclass(eq=False, slots=True)
class Request:
    """It is its own `Channel` back to the client."""

    link: Link
    sink: Sink
    id: RequestId
    method: str
    params: dict[str, Any]
    size: int
    is_modern: bool
    capabilities: dict[str, Any]
    cancellation: Cancellation = field(default_factory=Cancellation)
    address: str | None = field(default_factory=client_address.get)
    give_back: Callable[[], None] | None = None

    @property
    def will_repeat(self) -> bool:
        return self.link.will_repeat

    @property
    def known_roots(self) -> KnownRoots:
        return self.link.known_roots

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        questions, question_id = self.link.questions, f"keepline-{next(self.link.question_numbers)}"
        questions[question_id], answers = trio.open_memory_channel[Message](1)
        self.sink.send({"jsonrpc": "2.0", "id": question_id, "method": method, "params": params})
        try:
            answer = await answers.receive()
        finally:
            if questions.pop(question_id, None):
                self.sink.send(notification(CANCELLED, {"requestId": question_id}))
        if not isinstance(result := answer.get("result"), dict):
            raise ClientRefused(error.get("message") if isinstance(error := answer.get("error"), dict) else "no result")
        return result

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        await self.sink.notify(method, params)

    @property
    def is_congested(self) -> bool:
        return self.sink.outbox.is_congested

    async def has_room(self) -> None:
        await self.sink.outbox.has_room()
