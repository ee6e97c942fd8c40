"""One client on one of our own streams (stdio, the Unix socket, a WebSocket): its requests in flight, and its batches.

Each request goes to the fast path if that will take it, and otherwise to the SDK.
"""

import contextlib
import functools
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import trio
from mcp.server.runner import serve_dual_era_loop
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp_types import (
    JSONRPCResponse,
    jsonrpc_message_adapter,
)
from pydantic import ValidationError

from keepline.protocol.errors import ToolError
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.frontend import jsonrpc
from keepline.supervisor.frontend.calls import failure
from keepline.supervisor.frontend.fast_path import FastPath, Sink, write
from keepline.supervisor.frontend.in_flight_limits import already_in_flight, check_batch, over_limits
from keepline.supervisor.frontend.jsonrpc import INVALID_REQUEST, Malformed, Message, Oversized, RequestId, error_reply
from keepline.supervisor.frontend.link import Link
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.runtime.events import log

GRACE_AT_END_S = 5


@dataclass(eq=False)
class _Batch:
    replies: list[Message] = field(default_factory=list)
    open: int = 1


@dataclass(eq=False, slots=True)
class _InFlight:
    method: str
    size: int
    batch: _Batch | None
    scope: trio.CancelScope | None = None  # in the fast path


@contextlib.asynccontextmanager
async def open_connection(frontend: Frontend, caller: Caller, sink: Sink) -> AsyncIterator["Connection"]:
    """Leaving it cancels whatever is still in flight."""
    link = Link(caller, takes_raw_json=True)
    to_sdk, sdk_input = trio.open_memory_channel[SessionMessage | Exception](math.inf)
    async with trio.open_nursery() as nursery:
        connection = Connection(frontend, link, sink, to_sdk, nursery)
        nursery.start_soon(
            lambda: serve_dual_era_loop(frontend, sdk_input, _SdkOutput(connection), lifespan_state=link)
        )
        try:
            yield connection
        finally:
            nursery.cancel_scope.cancel()


class Connection:
    def __init__(
        self,
        frontend: Frontend,
        link: Link,
        sink: Sink,
        to_sdk: trio.MemorySendChannel[SessionMessage | Exception],
        nursery: trio.Nursery,
    ) -> None:
        self.link = link
        self.sink = sink
        self._keys = frontend.core.config.keys
        self._to_sdk = to_sdk
        self._in_flight: dict[RequestId, _InFlight] = {}
        self._held_bytes = 0
        self._settled = trio.lowlevel.ParkingLot()
        self._revision: str | None = None  # of the handshake
        self._fast_path = FastPath(frontend, link, sink, self.settle, nursery)

    async def receive(self, line: bytes | Oversized) -> None:
        if self.sink.is_congested:
            await self.sink.has_room()
        try:
            value = jsonrpc.parse(line, self._keys.limits.message_bytes, self._keys.limits.message_depth)
            if isinstance(value, list):
                await self._receive_batch(value, len(line))
            else:
                await self._receive_one(jsonrpc.check(value), len(line), None)
        except Malformed as malformed:
            self.write(malformed.reply)

    async def finish(self) -> None:
        """At the end of input, calls in flight get a few seconds."""
        with trio.move_on_after(GRACE_AT_END_S):
            while any(request.method != "subscriptions/listen" for request in self._in_flight.values()):
                await self._settled.park()
        for request_id, request in list(self._in_flight.items()):
            if request.scope:
                request.scope.cancel()
            self.settle(request_id, error_reply(request_id, jsonrpc.CONNECTION_CLOSED, "the input ended before it did"))

    def write(self, message: Message | list[Message]) -> None:
        write(self.sink, message)

    def settle(self, request_id: RequestId, reply: Message | None) -> None:
        """Ends a request, with no reply if it was cancelled."""
        if (request := self._in_flight.pop(request_id, None)) is None:
            return
        self._held_bytes -= request.size
        if request.method == "initialize" and reply and "result" in reply:
            self._revision = reply["result"]["protocolVersion"]
        self._deliver(reply, request.batch)
        if self._settled:
            self._settled.unpark_all()

    def _deliver(self, reply: Message | None, batch: _Batch | None) -> None:
        if batch:
            batch.replies += [reply] if reply else []
            batch.open -= 1
            if not batch.open and batch.replies:
                self.write(batch.replies)
        elif reply:
            self.write(reply)

    async def _receive_batch(self, messages: list[Any], size: int) -> None:
        check_batch(self._revision, len(messages), self._keys.limits)
        batch = _Batch()
        for message in messages:
            try:
                await self._receive_one(jsonrpc.check(message), size // len(messages), batch)
            except Malformed as malformed:
                batch.replies.append(malformed.reply)
            await trio.lowlevel.checkpoint()
        self._deliver(None, batch)

    async def _receive_one(self, message: Message, size: int, batch: _Batch | None) -> None:
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            if not self._fast_path.hear(message):
                self._pass_to_sdk(message)
        elif "id" in message:
            await self._receive_request(message, params, _InFlight(method, size, batch))
        else:
            if method == "notifications/cancelled" and jsonrpc.is_id(params.get("requestId")):
                if (request := self._in_flight.get(params["requestId"])) and request.scope:
                    request.scope.cancel()
                    return
            elif method == "notifications/roots/list_changed":
                self.link.known_roots.paths = None
            self._pass_to_sdk(message)

    async def _receive_request(self, message: Message, params: dict[str, Any], request: _InFlight) -> None:
        if (request_id := message["id"]) in self._in_flight:
            raise already_in_flight(request_id)
        is_direct = self._fast_path.takes(request.method, params)
        if request.batch:
            request.batch.open += 1
        self._in_flight[request_id] = request
        self._held_bytes += request.size
        if refusal := over_limits(len(self._in_flight), self._held_bytes, self._keys.limits):
            if request.method == "tools/call":
                self._fast_path.answer(request_id, failure(ToolError("limit_exceeded", refusal)))
            else:
                self.settle(request_id, error_reply(request_id, INVALID_REQUEST, refusal))
        elif is_direct:
            request.scope = self._fast_path.start(request_id, params)
        else:
            self._pass_to_sdk(message)
        if request.method == "initialize":
            while request_id in self._in_flight:
                await self._settled.park()
            if self._revision and isinstance(offered := params.get("capabilities"), dict):
                self._fast_path.capabilities = offered

    def _pass_to_sdk(self, message: Message) -> None:
        try:
            checked = jsonrpc_message_adapter.validate_python(message)
        except ValidationError:
            log.debug("a malformed response was ignored")
            return
        metadata = None
        if "method" in message and "id" in message:
            metadata = ServerMessageMetadata(on_request_unanswered=functools.partial(self._give_up, message["id"]))
        self._to_sdk.send_nowait(SessionMessage(checked, metadata))

    async def _give_up(self, request_id: RequestId) -> None:
        self.settle(request_id, None)


class _SdkOutput(trio.abc.AsyncResource):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, JSONRPCResponse):  # its result may hold raw JSON, which pydantic cannot dump
            self._connection.settle(message.id, {"jsonrpc": "2.0", "id": message.id, "result": message.result})
            return
        plain = message.model_dump(by_alias=True, mode="json", exclude_none=True)
        if "error" in plain:
            self._connection.settle(plain["id"], plain)
        else:
            await self._connection.sink.has_room()
            self._connection.write(plain)

    async def aclose(self) -> None:
        return
