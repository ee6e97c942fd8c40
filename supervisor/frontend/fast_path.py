"""The fast path: a well-formed `tools/call` goes from the decoder straight into the pipeline.

The SDK's dispatch costs more than a whole point query. Any call that is in the least unusual is left to it.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
import trio
from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY, SERVER_INFO_META_KEY
from mcp_types.methods import validate_client_request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.frontend.asking import KnownRoots
from keepline.supervisor.frontend.calls import answer_call
from keepline.supervisor.frontend.jsonrpc import Message, RequestId, is_id
from keepline.supervisor.frontend.link import Link
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.tools.call import ClientRefused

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


def write(sink: Sink, message: Message | list[Message]) -> None:
    sink.write(_encode(message) + b"\n")


class FastPath:
    def __init__(
        self,
        frontend: Frontend,
        link: Link,
        sink: Sink,
        settle: Callable[[RequestId, Message | None], None],
        nursery: trio.Nursery,
    ) -> None:
        self.link = link
        self.sink = sink
        self.is_modern: bool | None = None  # the first request decides
        self.capabilities: dict[str, Any] | None = None  # from the handshake
        self._frontend = frontend
        self._settle = settle
        self._nursery = nursery
        self._is_open = frontend.core.config.keys.server.direct_calls
        self._unstarted: deque[tuple[RequestId, dict[str, Any], trio.CancelScope]] = deque()
        self._spare_tasks = trio.lowlevel.ParkingLot()
        self._valid_envelope = b""
        self._stamp = {"resultType": "complete", "_meta": {SERVER_INFO_META_KEY: frontend.server_info_stamp}}
        self._questions: dict[str, trio.MemorySendChannel[Message]] = {}
        self._question_ids = (f"keepline-{number}" for number in itertools.count(1))

    def takes(self, method: str, params: dict[str, Any]) -> bool:
        """It must be shown every request."""
        meta = {} if params.get("_meta") is None else params["_meta"]
        has_envelope = isinstance(meta, dict) and PROTOCOL_VERSION_META_KEY in meta
        if self.is_modern is None:
            self.is_modern = has_envelope and method != "initialize"
        if not (self._is_open and method == "tools/call" and _is_plain(params, meta)):
            return False
        if self.is_modern:
            return meta.get(PROTOCOL_VERSION_META_KEY) in MODERN_PROTOCOL_VERSIONS and self._is_valid_envelope(meta)
        return self.capabilities is not None and not has_envelope

    def start(self, request_id: RequestId, params: dict[str, Any]) -> trio.CancelScope:
        self._unstarted.append((request_id, params, scope := trio.CancelScope()))
        if not self._spare_tasks.unpark():
            self._nursery.start_soon(self._take_calls)
        return scope

    def answer(self, request_id: RequestId, result: dict[str, Any]) -> None:
        result = self._stamp | result if self.is_modern else result
        self._settle(request_id, {"jsonrpc": "2.0", "id": request_id, "result": result})

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        question_id = next(self._question_ids)
        self._questions[question_id], answers = trio.open_memory_channel[Message](1)
        write(self.sink, {"jsonrpc": "2.0", "id": question_id, "method": method, "params": params})
        try:
            answer = await answers.receive()
        finally:
            if self._questions.pop(question_id, None):
                self.notify("notifications/cancelled", {"requestId": question_id})
        if not isinstance(result := answer.get("result"), dict):
            raise ClientRefused(error.get("message") if isinstance(error := answer.get("error"), dict) else "no result")
        return result

    def hear(self, response: Message) -> bool:
        """Whether it answers a question of the fast path's."""
        question = self._questions.pop(response["id"], None) if isinstance(response.get("id"), str) else None
        if question:
            question.send_nowait(response)
        return question is not None

    def notify(self, method: str, params: dict[str, Any]) -> None:
        write(self.sink, {"jsonrpc": "2.0", "method": method, "params": params})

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
            await self._call(*self._unstarted.popleft())
            if len(self._spare_tasks) >= _SPARE_TASKS:
                return
            await self._spare_tasks.park()

    async def _call(self, request_id: RequestId, params: dict[str, Any], scope: trio.CancelScope) -> None:
        offers = params["_meta"][CLIENT_CAPABILITIES_META_KEY] if self.is_modern else self.capabilities
        channel, frontend = _FastPathChannel(self, bool(self.is_modern), offers or {}), self._frontend
        with scope:
            tool = TOOLS[params["name"]]
            result = await answer_call(frontend.core, self.link.caller, channel, frontend.questions, tool, params)
            # Even if a cancellation has just come: what the call consumed is in this reply.
            self.answer(request_id, result)
        if scope.cancelled_caught:
            self._settle(request_id, None)


def _is_plain(params: dict[str, Any], meta: object) -> bool:
    name = params.get("name")
    if not (isinstance(name, str) and name in TOOLS and params.keys() <= _PLAIN_PARAMS):
        return False
    has_arguments = isinstance(params.get("arguments"), dict | None)
    return has_arguments and isinstance(meta, dict) and is_id(meta.get("progressToken", 0))


@dataclass(slots=True)
class _FastPathChannel:
    fast_path: FastPath
    is_modern: bool
    capabilities: dict[str, Any]

    @property
    def known_roots(self) -> KnownRoots:
        return self.fast_path.link.known_roots

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return await self.fast_path.ask(method, params)

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        self.fast_path.notify(method, params)

    @property
    def is_congested(self) -> bool:
        return self.fast_path.sink.is_congested

    async def has_room(self) -> None:
        await self.fast_path.sink.has_room()
