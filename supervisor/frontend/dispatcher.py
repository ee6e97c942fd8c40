"""One client's messages, on any transport: its era, its requests in flight, their limits, and its batches."""

import functools
from typing import Any

import msgspec
import trio
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    INTERNAL_ERROR,
    PROTOCOL_VERSION_META_KEY,
    SERVER_INFO_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
)
from mcp_types.methods import validate_client_request
from mcp_types.version import LATEST_MODERN_VERSION, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from keepline.protocol.errors import ToolError
from keepline.protocol.repeating import WILL_REPEAT
from keepline.supervisor.access.audit.records import client_address
from keepline.supervisor.frontend import jsonrpc, long_messages, tasks
from keepline.supervisor.frontend.calls import answer_call
from keepline.supervisor.frontend.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    Malformed,
    Message,
    Oversized,
    RequestId,
    error_reply,
)
from keepline.supervisor.frontend.request import Link, Request
from keepline.supervisor.frontend.server import Frontend, SdkSession
from keepline.supervisor.frontend.sink import Sink, tool_failure
from keepline.supervisor.frontend.subscriptions import SUBSCRIPTION_ID
from keepline.supervisor.runtime.events import log

_CALL, _LISTEN = "tools/call", "subscriptions/listen"
_OUR_FAULT = "a fault in Keepline; the server's log has it"
_BATCH_REVISION = "2025-03-26"
_MESSAGES_HELD = 4  # of the largest size
_MOST_CHECKED_BYTES = 1 << 18  # the SDK checks them in one go, while every other client waits
_SMALL_CALLS_BYTES = 1 << 16


class Dispatcher:
    def __init__(self, frontend: Frontend, link: Link, *, is_modern: bool | None = None) -> None:
        self.link = link
        self.revision = LATEST_MODERN_VERSION if is_modern else None
        self.hello: dict[str, Any] = {}  # the handshake's parameters
        self._frontend = frontend
        self._is_modern = is_modern  # unless the transport knows, the first request decides
        self._limits = frontend.core.config.keys.limits
        self._sdk = SdkSession(frontend)
        self._in_flight: dict[RequestId, Request] = {}
        self._settled = trio.lowlevel.ParkingLot()

    async def receive_line(self, line: bytes | Oversized, sink: Sink) -> None:
        """From a stream, which is read no further while its client does not read."""
        await sink.outbox.has_room()
        try:
            value = await long_messages.parse(line, self._limits.message_bytes, self._limits.message_depth)
            await self.receive(value, len(line), sink)
        except Malformed as malformed:
            sink.send(jsonrpc.for_revision(malformed.reply, self.revision))
        except Exception:  # on stdio it would end every session
            log.exception("a message could not be taken")
            sink.send(jsonrpc.for_revision(error_reply(None, INTERNAL_ERROR, _OUR_FAULT), self.revision))

    async def receive(self, value: Any, size: int, sink: Sink) -> None:
        """Starts what a message or a batch asks for. Raises `Malformed`."""
        if not isinstance(value, list):
            await self._receive_one(jsonrpc.check(value), size, sink)
            return
        if self.revision != _BATCH_REVISION:
            raise Malformed(INVALID_REQUEST, f"only revision {_BATCH_REVISION} has batches; send one message at a time")
        limit = self._limits.calls_in_flight
        if not 0 < len(value) <= limit:
            raise Malformed(INVALID_REQUEST, f"a batch holds 1 to {limit} messages (limits.calls_in_flight)")
        batch = _Batch(sink, len(value)) if sink.is_shared else None
        for message in value:
            refusal = None
            try:
                is_request = await self._receive_one(jsonrpc.check(message), size // len(value), batch or sink)
            except Malformed as malformed:
                is_request, refusal = False, malformed.reply
            if batch and not is_request:
                batch.settle("", refusal)
            elif refusal:
                sink.send(refusal)
            await trio.lowlevel.checkpoint()

    def requests_of(self, sink: Sink) -> list[Request]:
        return [request for request in self._in_flight.values() if request.sink is sink]

    async def settled(self) -> None:
        """Returns once nothing is in flight but what only listens."""
        while any(request.method != _LISTEN for request in self._in_flight.values()):
            await self._settled.park()

    def cut_short(self, request: Request, reason: str | None) -> None:
        """Ends a request on our own initiative. With no reason, only a subscription is answered."""
        request.cancellation.cancel()
        if request.method == _LISTEN and request.is_modern:
            self._settle(request, self._reply(request, {"_meta": {SUBSCRIPTION_ID: request.id}}))
            if request.sink.is_shared:
                request.sink.send(jsonrpc.notification(jsonrpc.CANCELLED, {"requestId": request.id}))
        else:
            self._settle(request, error_reply(request.id, jsonrpc.CONNECTION_CLOSED, reason) if reason else None)

    def close(self, reason: str | None = None) -> None:
        for request in list(self._in_flight.values()):
            self.cut_short(request, reason)
        if feed := self.link.feed:
            self.link.feed = None
            feed.close()

    async def _receive_one(self, message: Message, size: int, sink: Sink) -> bool:
        """Whether it is a request."""
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            self.link.hear(message)
        elif "id" in message:
            await self._start(self._admit(message["id"], method, params, size, sink))
            return True
        elif method == jsonrpc.CANCELLED:
            if jsonrpc.is_id(request_id := params.get("requestId")) and request_id in self._in_flight:
                self._in_flight[request_id].cancellation.cancel()
        elif method == WILL_REPEAT:
            self.link.will_repeat = self.link.caller.via == "socket"
        elif method == "notifications/roots/list_changed":
            self.link.known_roots.paths = None
        elif method == "notifications/initialized" and not self._is_modern:
            self._sdk.note_initialized(self.link)
        return False

    def _admit(self, request_id: RequestId, method: str, params: dict[str, Any], size: int, sink: Sink) -> Request:
        if request_id in self._in_flight:
            raise Malformed(INVALID_REQUEST, f"a request with the id {request_id!r} is already in flight")
        if size > _MOST_CHECKED_BYTES and _checked_bytes(method, params, size) > _MOST_CHECKED_BYTES:
            message = f"apart from a tool's arguments, a request may have {_MOST_CHECKED_BYTES} bytes; send less"
            raise Malformed(INVALID_REQUEST, message, request_id)
        has_envelope = isinstance(meta := params.get("_meta"), dict) and PROTOCOL_VERSION_META_KEY in meta
        if self._is_modern is None:
            self._is_modern = has_envelope and method != "initialize"
            self.revision = LATEST_MODERN_VERSION if self._is_modern else None
        if self._is_modern:
            _check_envelope(request_id, method, params)
        elif has_envelope and method != "initialize":
            message = "this connection began with a handshake, so its requests name no protocol version in _meta"
            raise Malformed(INVALID_REQUEST, message, request_id)
        offers = (
            params["_meta"][CLIENT_CAPABILITIES_META_KEY] if self._is_modern else self.hello.get("capabilities", {})
        )
        return Request(self.link, sink, request_id, method, params, size, self._is_modern, offers)

    async def _start(self, request: Request) -> None:
        self._in_flight[request.id] = request
        self.link.holdings.count(request.size)
        if (refusal := self._over_limits()) and request.method == _CALL:
            self._settle(request, self._reply(request, tool_failure(ToolError("limit_exceeded", refusal))))
        elif refusal:
            self._settle(request, error_reply(request.id, INVALID_REQUEST, refusal))
        elif request.method == "initialize":  # what follows it, even unasked, must find it done
            await self._answer(request)
        else:
            self._frontend.core.client_tasks.start(functools.partial(self._answer, request), request.cancellation)

    def _over_limits(self) -> str | None:
        if len(self._in_flight) > (limit := self._limits.calls_in_flight):
            return f"{limit} calls are in flight (limits.calls_in_flight); wait for some to finish"
        held, longest = self.link.holdings.request_bytes, self._limits.message_bytes
        if account := self.link.holdings.account:  # it keeps room to read one more, if only to refuse it
            is_over = held + longest > max(account.allowance("memory_bytes"), longest + _SMALL_CALLS_BYTES)
            return f"{account.refusal('memory_bytes')}; wait for some calls to finish" if is_over else None
        if held > _MESSAGES_HELD * longest:
            return f"the calls in flight hold {_MESSAGES_HELD} times limits.message_bytes; wait for some to finish"
        return None

    async def _answer(self, request: Request) -> None:
        """A result is sent even if a cancellation has just come: it holds what the call consumed."""
        reply = None
        client_address.set(request.address)
        try:
            if not request.cancellation.is_cancelled:  # before its turn came
                reply = self._reply(request, await self._result(request))
        except MCPError as error:
            reply = error_reply(request.id, error.code, error.message, error.data)
        except ValidationError as error:
            reply = error_reply(request.id, INVALID_PARAMS, _complaint(error))
        except Exception:
            log.exception("%s failed", request.method)
            reply = error_reply(request.id, INTERNAL_ERROR, _OUR_FAULT)
        finally:
            self._settle(request, reply)

    async def _result(self, request: Request) -> dict[str, Any]:
        if request.method == _CALL:
            self._sdk.check_call(request)
            return await answer_call(
                self._frontend.core,
                self._frontend.questions,
                request,
                lambda result: self._settle(request, self._reply(request, result)),
            )
        if request.method in tasks.METHODS and request.is_modern:
            core, caller = self._frontend.core, self.link.caller
            return await tasks.answer_about_task(core, caller, request.method, request.params, request.capabilities)
        result = await self._sdk.answer(request)
        if request.method == "initialize":
            self.revision, self.hello = result["protocolVersion"], request.params
        return result

    def _reply(self, request: Request, result: dict[str, Any]) -> Message:
        if request.is_modern:
            meta = {SERVER_INFO_META_KEY: self._frontend.identity} | result.get("_meta", {})
            result = {"resultType": "complete", **result, "_meta": meta}
        return {"jsonrpc": "2.0", "id": request.id, "result": result}

    def _settle(self, request: Request, reply: Message | None) -> None:
        if self._in_flight.get(request.id) is request:
            del self._in_flight[request.id]
            self.link.holdings.count(-request.size)
            if not reply and self.link.will_repeat and request.sink is self.link.sink:  # so that it can forget the call
                reply = error_reply(request.id, jsonrpc.REQUEST_CANCELLED, "the request was cancelled")
            request.sink.outbox.expects_more = bool(self._in_flight) and not request.give_back
            request.sink.settle(request.id, reply)
            if request.give_back:
                request.sink.outbox.unless_written(request.give_back)
            if self._settled:
                self._settled.unpark_all()
        elif request.give_back:
            request.give_back()


class _Batch(Sink):
    """Keeps the replies until every message of the batch is settled."""

    def __init__(self, sink: Sink, messages: int) -> None:
        super().__init__(sink.outbox)
        self._unsettled = messages
        self._replies: list[Message] = []

    def settle(self, request_id: RequestId, reply: Message | None) -> None:
        self._replies += [reply] if reply else []
        self._unsettled -= 1
        if self._replies and not self._unsettled:
            self.send(self._replies)


def _checked_bytes(method: str, params: dict[str, Any], size: int) -> int:
    return len(msgspec.json.encode(params | {"arguments": None})) if method == _CALL else size


def _check_envelope(request_id: RequestId, method: str, params: dict[str, Any]) -> None:
    """In 2026-07-28 each request says in `_meta` what a handshake would have said."""
    route = classify_inbound_request({"method": method, "params": params})
    if isinstance(route, InboundLadderRejection):
        if method != "initialize":
            raise Malformed(route.code, route.message, request_id, route.data)
        versions = {"supported": MODERN_PROTOCOL_VERSIONS, "requested": str(params.get("protocolVersion"))}
        message = f"this connection began in {LATEST_MODERN_VERSION}, which has no handshake"
        raise Malformed(UNSUPPORTED_PROTOCOL_VERSION, message, request_id, versions)
    try:
        validate_client_request("server/discover", route.protocol_version, {"_meta": params["_meta"]})
    except ValidationError as error:
        raise Malformed(INVALID_PARAMS, _complaint(error), request_id) from None


def _complaint(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    place = ".".join(map(str, first["loc"] if first["loc"][:1] == ("params",) else ("params", *first["loc"])))
    return f"{place[:200]} is not valid: {first['msg']}"
