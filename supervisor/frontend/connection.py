"""One client on one of our own streams: stdio, the Unix socket or a WebSocket.

The SDK's dispatch costs more than a whole point query, so a well-formed `tools/call` takes a direct lane into the
pipeline. Everything else, and any call that is in the least unusual, goes to the SDK.
"""

import contextlib
import functools
import itertools
import math
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import trio
from mcp.server.runner import serve_dual_era_loop
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    PROTOCOL_VERSION_META_KEY,
    SERVER_INFO_META_KEY,
    JSONRPCResponse,
    jsonrpc_message_adapter,
)
from mcp_types.methods import validate_client_request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from keepline.protocol.errors import ToolError
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.events import log
from keepline.supervisor.frontend import jsonrpc
from keepline.supervisor.frontend.allowance import already_in_flight, check_batch, over_limits
from keepline.supervisor.frontend.asking import KnownRoots
from keepline.supervisor.frontend.calls import answer_call, failure
from keepline.supervisor.frontend.jsonrpc import INVALID_REQUEST, Malformed, Message, Oversized, RequestId, error_reply
from keepline.supervisor.frontend.link import Link
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.tools.call import ClientRefused
from keepline.supervisor.tools.table import TOOLS

GRACE_AT_END_S = 5
_SPARE_TASKS = 8
_PLAIN_PARAMS = {"name", "arguments", "_meta"}
_encode = msgspec.json.Encoder().encode


class Sink(Protocol):
    def write(self, data: bytes) -> None:
        """Takes one whole message, with its line end."""

    @property
    def is_congested(self) -> bool: ...

    async def has_room(self) -> None:
        """Returns once it is not congested."""


@dataclass(eq=False)
class _Batch:
    replies: list[Message] = field(default_factory=list)
    open: int = 1


@dataclass(eq=False, slots=True)
class _InFlight:
    method: str
    size: int
    batch: _Batch | None
    scope: trio.CancelScope | None = None  # in the direct lane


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
        self._frontend = frontend
        self._keys = frontend.core.config.keys
        self._to_sdk = to_sdk
        self._nursery = nursery
        self._in_flight: dict[RequestId, _InFlight] = {}
        self._held_bytes = 0
        self._unstarted: deque[tuple[RequestId, dict[str, Any], trio.CancelScope]] = deque()
        self._spare_tasks = trio.lowlevel.ParkingLot()
        self._settled = trio.lowlevel.ParkingLot()
        self._revision: str | None = None  # of the handshake
        self._is_modern: bool | None = None  # the first request decides
        self._capabilities: dict[str, Any] = {}
        self._valid_envelope = b""
        self._stamp = {"resultType": "complete", "_meta": {SERVER_INFO_META_KEY: frontend.server_info_stamp}}
        self._questions: dict[str, trio.MemorySendChannel[Message]] = {}
        self._question_ids = (f"keepline-{number}" for number in itertools.count(1))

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
        self.sink.write(_encode(message) + b"\n")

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

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        question_id = next(self._question_ids)
        self._questions[question_id], answers = trio.open_memory_channel[Message](1)
        self.write({"jsonrpc": "2.0", "id": question_id, "method": method, "params": params})
        try:
            answer = await answers.receive()
        finally:
            if self._questions.pop(question_id, None):
                self.write(
                    {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": question_id}}
                )
        if not isinstance(result := answer.get("result"), dict):
            raise ClientRefused(error.get("message") if isinstance(error := answer.get("error"), dict) else "no result")
        return result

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
            if isinstance(message.get("id"), str) and (question := self._questions.pop(message["id"], None)):
                question.send_nowait(message)
            else:
                self._pass_to_sdk(message)
        elif "id" in message:
            await self._receive_request(message, params, _InFlight(method, size, batch))
        else:
            if method == "notifications/cancelled" and jsonrpc.is_id(request_id := params.get("requestId")):
                if (request := self._in_flight.get(request_id)) and request.scope:  # type: ignore[arg-type]
                    request.scope.cancel()
                    return
            elif method == "notifications/roots/list_changed":
                self.link.known_roots.paths = None
            self._pass_to_sdk(message)

    async def _receive_request(self, message: Message, params: dict[str, Any], request: _InFlight) -> None:
        if (request_id := message["id"]) in self._in_flight:
            raise already_in_flight(request_id)
        meta = {} if params.get("_meta") is None else params["_meta"]
        if self._is_modern is None:
            self._is_modern = request.method != "initialize" and isinstance(meta, dict) and _has_envelope(meta)
        if request.batch:
            request.batch.open += 1
        self._in_flight[request_id] = request
        self._held_bytes += request.size
        if refusal := over_limits(len(self._in_flight), self._held_bytes, self._keys.limits):
            if request.method == "tools/call":
                self._settle_call(request_id, failure(ToolError("limit_exceeded", refusal)))
            else:
                self.settle(request_id, error_reply(request_id, INVALID_REQUEST, refusal))
        elif request.method == "tools/call" and self._is_plain_call(params, meta):
            request.scope = trio.CancelScope()
            self._unstarted.append((request_id, params, request.scope))
            if not self._spare_tasks.unpark():
                self._nursery.start_soon(self._take_calls)
        else:
            self._pass_to_sdk(message)
        if request.method == "initialize":
            while request_id in self._in_flight:
                await self._settled.park()
            if self._revision and isinstance(offered := params.get("capabilities"), dict):
                self._capabilities = offered

    def _is_plain_call(self, params: dict[str, Any], meta: object) -> bool:
        name = params.get("name")
        if not (self._keys.server.direct_calls and isinstance(name, str) and name in TOOLS and isinstance(meta, dict)):
            return False
        if not params.keys() <= _PLAIN_PARAMS or not isinstance(params.get("arguments"), dict | None):
            return False
        if not jsonrpc.is_id(meta.get("progressToken", 0)):
            return False
        if not self._is_modern:
            return self._revision is not None and not _has_envelope(meta)
        return meta.get(PROTOCOL_VERSION_META_KEY) in MODERN_PROTOCOL_VERSIONS and self._is_valid_envelope(meta)

    def _is_valid_envelope(self, meta: dict[str, Any]) -> bool:
        """The SDK judges it, and only once, since a client sends the same one with every call."""
        envelope = {key: value for key, value in meta.items() if key.startswith("io.modelcontextprotocol/")}
        if (encoded := _encode(envelope)) != self._valid_envelope:
            try:
                validate_client_request("tools/call", meta[PROTOCOL_VERSION_META_KEY], {"name": "", "_meta": envelope})
            except ValidationError:
                return False
            self._valid_envelope = encoded
        return True

    async def _take_calls(self) -> None:
        """trio runs ready tasks in any order, so each takes the oldest call. A few stay on, which saves a spawn."""
        while True:
            await self._call_directly(*self._unstarted.popleft())
            if len(self._spare_tasks) >= _SPARE_TASKS:
                return
            await self._spare_tasks.park()

    async def _call_directly(self, request_id: RequestId, params: dict[str, Any], scope: trio.CancelScope) -> None:
        offers = params["_meta"][CLIENT_CAPABILITIES_META_KEY] if self._is_modern else self._capabilities
        channel, frontend = _DirectChannel(self, bool(self._is_modern), offers), self._frontend
        with scope:
            tool = TOOLS[params["name"]]
            result = await answer_call(frontend.core, self.link.caller, channel, frontend.questions, tool, params)
            # Even if a cancellation has just come: what the call consumed is in this reply.
            self._settle_call(request_id, result)
        if scope.cancelled_caught:
            self.settle(request_id, None)

    def _settle_call(self, request_id: RequestId, result: dict[str, Any]) -> None:
        self.settle(
            request_id,
            {"jsonrpc": "2.0", "id": request_id, "result": self._stamp | result if self._is_modern else result},
        )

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


def _has_envelope(meta: dict[str, Any]) -> bool:
    return PROTOCOL_VERSION_META_KEY in meta


@dataclass(slots=True)
class _DirectChannel:
    connection: Connection
    is_modern: bool
    capabilities: dict[str, Any]

    @property
    def known_roots(self) -> KnownRoots:
        return self.connection.link.known_roots

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return await self.connection.ask(method, params)

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        self.connection.write({"jsonrpc": "2.0", "method": method, "params": params})

    @property
    def is_congested(self) -> bool:
        return self.connection.sink.is_congested

    async def has_room(self) -> None:
        await self.connection.sink.has_room()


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
