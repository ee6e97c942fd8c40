"""MCP over Streamable HTTP: the SDK's transport, behind the limits that our own streams have.

Each token has a transport of its own, so an `Mcp-Session-Id` means nothing to another, and ends with its token.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import trio
from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import Message as AsgiMessage
from starlette.types import Receive, Scope, Send

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.errors import ToolError
from keepline.supervisor.frontend import jsonrpc
from keepline.supervisor.frontend.calls import failure
from keepline.supervisor.frontend.in_flight_limits import already_in_flight, check_batch, over_limits
from keepline.supervisor.frontend.jsonrpc import INVALID_REQUEST, Malformed, Message, RequestId
from keepline.supervisor.frontend.link import LINK_IN_SCOPE, Context, Link
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.runtime.events import log
from keepline.supervisor.transports.network.authenticator import Grant
from keepline.supervisor.transports.network.connections import PARTING_S
from keepline.supervisor.transports.network.exchange import Exchange, event, replaying
from keepline.supervisor.transports.network.replies import GOING_AWAY, Rejection, cut_short, header

_SESSION_ID = b"mcp-session-id"
_STARTED_IN_SCOPE = "keepline.started"
# Hanging up is no cancellation before 2026-07-28, so a write goes on. These would consume, or work, for nobody.
_POINTLESS_UNHEARD = {"telnet_read", "telnet_run", *(name for name, tool in TOOLS.items() if tool.is_read_only)}


@dataclass(eq=False)
class _Session:
    """A client that made a handshake, or else a single request."""

    link: Link
    sdk_id: bytes | None = None
    revision: object = None
    exchanges: int = 0
    in_flight: set[RequestId] = field(default_factory=set)


class Streamable:
    def __init__(self, frontend: Frontend, nursery: trio.Nursery) -> None:
        self._frontend = frontend
        self._nursery = nursery
        self._transports: dict[Grant, _TokenTransport] = {}
        frontend.middleware.append(_note_start)

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        if grant not in self._transports:
            self._transports[grant] = _TokenTransport(self._frontend, grant)
            self._nursery.start_soon(self._run, grant)
        await self._transports[grant].serve(exchange)

    async def _run(self, grant: Grant) -> None:
        try:
            with grant.while_good():
                await self._transports[grant].run()
        except Exception:
            log.exception("the HTTP transport of %s failed", grant.token.name)  # its next request makes another
        finally:
            del self._transports[grant]


class _TokenTransport:
    def __init__(self, frontend: Frontend, grant: Grant) -> None:
        self._grant = grant
        self._keys = keys = frontend.core.config.keys
        self._sdk = StreamableHTTPSessionManager(
            frontend, session_idle_timeout=None, max_sessions=None, max_request_body_size=2 * keys.limits.message_bytes
        )
        self._is_running = trio.Event()
        self._sessions: dict[str, _Session] = {}  # the least recently used first
        self._id_prefix = f"{keys.server.node}-" if keys.server.node else ""  # for a proxy to route by
        self._held_bytes = 0

    async def run(self) -> None:
        async with self._sdk.run():
            self._is_running.set()
            await trio.sleep_forever()

    async def serve(self, exchange: Exchange) -> None:
        """Raises `Rejection`."""
        unanswered: list[RequestId] = []
        is_cut_short = True
        try:
            with self._grant.while_good():
                await self._is_running.wait()
                body = await exchange.body(self._keys.limits.message_bytes, self._keys.network.client_timeout_s)
                with self._session_for(exchange, len(body)) as session:
                    await self._serve_body(exchange, session, body, unanswered)
                is_cut_short = False
        except Exception as error:
            is_cut_short = False
            if isinstance(error, Malformed):
                raise Rejection(400, str(error), error.reply) from None
            raise
        finally:
            if is_cut_short and not exchange.is_complete:
                with trio.move_on_after(PARTING_S, shield=True):
                    await self._say_why(exchange, unanswered)

    @contextlib.contextmanager
    def _session_for(self, exchange: Exchange, size: int) -> Iterator[_Session]:
        if (session_id := exchange.header(_SESSION_ID)) is None or _is_modern(exchange):
            session = _Session(Link(self._grant.over_http))
        elif session_id in self._sessions:
            session = self._sessions[session_id] = self._sessions.pop(session_id)
        else:
            raise Rejection(404, "this Mcp-Session-Id has ended; initialize again, and your Telnet sessions are there")
        session.exchanges += 1
        self._held_bytes += size
        try:
            yield session
        finally:
            session.exchanges -= 1
            self._held_bytes -= size

    async def _serve_body(self, exchange: Exchange, session: _Session, body: bytes, owed: list[RequestId]) -> None:
        scope, limits = exchange.scope, self._keys.limits
        if scope["method"] != "POST":
            await self._to_sdk(session, scope, replaying(body, exchange.receive), exchange.send)
            if scope["method"] == "DELETE" and exchange.status == 200:
                self._sessions.pop(exchange.header(_SESSION_ID) or "", None)
            return
        value = jsonrpc.parse(body, limits.message_bytes, limits.message_depth)
        if isinstance(value, list):
            await self._serve_batch(exchange, session, value, owed)
            return
        if refusal := self._refusal(session, message := jsonrpc.check(value)):
            await exchange.respond(200, [(b"content-type", b"application/json")], msgspec.json.encode(refusal))
            return
        if message.get("method") == "initialize" and not session.sdk_id:
            session.revision = (message.get("params") or {}).get("protocolVersion")
            await self._make_room(scope)
        with _owing(session, message, owed):
            receive = replaying(body.removeprefix(b"\xef\xbb\xbf"), exchange.receive)
            await self._to_sdk(session, scope, receive, exchange.send)
        if not exchange.is_complete:
            await self._abandon(session, scope, message)

    async def _serve_batch(
        self, exchange: Exchange, session: _Session, values: list[Any], owed: list[RequestId]
    ) -> None:
        """The SDK takes one message to a request, so each gets its own, and their events share one stream."""
        check_batch(session.revision, len(values), self._keys.limits)
        writing = trio.StrictFIFOLock()

        async def write(data: bytes) -> None:
            async with writing:
                if exchange.status is None:
                    await exchange.start_events()
                await exchange.write(data)

        async def serve_one(value: Any, started: trio.Event) -> None:
            async def pass_on(part: AsgiMessage) -> None:
                if data := part.get("body"):
                    await write(event(msgspec.Raw(data)) if data.startswith(b"{") else data)

            try:
                if refusal := self._refusal(session, message := jsonrpc.check(value)):
                    await write(event(refusal))
                    return
                with _owing(session, message, owed):
                    receive = replaying(msgspec.json.encode(message), has_left)
                    await self._to_sdk(session, {**exchange.scope, _STARTED_IN_SCOPE: started}, receive, pass_on)
                if left.is_set():
                    await self._abandon(session, exchange.scope, message)
            except Malformed as malformed:
                await write(event(malformed.reply))
            finally:
                started.set()

        async def has_left() -> AsgiMessage:
            await left.wait()
            return {"type": "http.disconnect"}

        async def notice_leaving() -> None:
            await exchange.receive()
            left.set()

        left = trio.Event()
        async with trio.open_nursery() as watching:
            watching.start_soon(notice_leaving)
            async with trio.open_nursery() as nursery:
                for value in values:
                    nursery.start_soon(serve_one, value, started := trio.Event())
                    await started.wait()
            watching.cancel_scope.cancel()
        await (exchange.end() if exchange.status else exchange.respond(202, [], b""))

    def _refusal(self, session: _Session, message: Message) -> Message | None:
        if not _is_request(message):
            return None
        if str(request_id := message["id"]) in map(str, session.in_flight):  # the SDK tells its streams apart by text
            raise already_in_flight(request_id)
        if not (reason := over_limits(len(session.in_flight) + 1, self._held_bytes, self._keys.limits)):
            return None
        if message["method"] != "tools/call":
            return jsonrpc.error_reply(request_id, INVALID_REQUEST, reason)
        result = failure(ToolError("limit_exceeded", reason)) | ({} if session.sdk_id else {"resultType": "complete"})
        return {"jsonrpc": "2.0", "id": request_id, "result": result}

    async def _to_sdk(self, session: _Session, scope: Scope, receive: Receive, send: Send) -> None:
        async def naming_the_session(part: AsgiMessage) -> None:
            if sdk_id := header(part.get("headers", []), _SESSION_ID):
                part["headers"] = [pair for pair in part["headers"] if pair[0] != _SESSION_ID]
                if not session.sdk_id and part["status"] == 200:
                    session.sdk_id, self._sessions[self._id_prefix + sdk_id] = sdk_id.encode(), session
                if session.sdk_id:
                    part["headers"].append((_SESSION_ID, self._id_prefix.encode() + session.sdk_id))
            await send(part)

        headers = [pair for pair in scope["headers"] if pair[0] not in (_SESSION_ID, b"content-length")]
        headers += [(_SESSION_ID, session.sdk_id)] if session.sdk_id else []
        scope = {**scope, "headers": headers, LINK_IN_SCOPE: session.link}
        await self._sdk.handle_request(scope, receive, naming_the_session)

    async def _abandon(self, session: _Session, scope: Scope, message: Message) -> None:
        tool = (message.get("params") or {}).get("name") if message.get("method") == "tools/call" else None
        if session.sdk_id and _is_request(message) and isinstance(tool, str) and tool in _POINTLESS_UNHEARD:
            cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}
            await self._to_sdk(session, scope, replaying(msgspec.json.encode(cancel), trio.sleep_forever), _ignore)

    async def _make_room(self, scope: Scope) -> None:
        """Few clients say goodbye, so the one that has been away longest gives up its place."""
        if len(self._sessions) < (limit := self._keys.limits.connections):
            return
        if not (idle := next((name for name, session in self._sessions.items() if not session.exchanges), None)):
            raise Rejection(503, f"this token has {limit} clients at work (limits.connections); try again")
        goodbye = {**scope, "method": "DELETE", "headers": []}
        await self._to_sdk(self._sessions.pop(idle), goodbye, replaying(b"", trio.sleep_forever), _ignore)

    async def _say_why(self, exchange: Exchange, unanswered: list[RequestId]) -> None:
        """Left with a bare end of stream, some clients wait out their own timeout."""
        reason = self._grant.withdrawn or GOING_AWAY
        if exchange.status is None:
            reply = cut_short(unanswered[0] if unanswered else None, reason)
            await exchange.reject(Rejection(401 if self._grant.withdrawn else 503, reason, reply))
        elif exchange.is_event_stream:
            await exchange.write(b"".join(event(cut_short(request_id, reason)) for request_id in unanswered))
            await exchange.end()


@contextlib.contextmanager
def _owing(session: _Session, message: Message, owed: list[RequestId]) -> Iterator[None]:
    """A request that is cancelled stays in `owed`."""
    if not _is_request(message):
        yield
        return
    session.in_flight.add(request_id := message["id"])
    owed.append(request_id)
    try:
        yield
        owed.remove(request_id)
    finally:
        session.in_flight.discard(request_id)


async def _note_start(ctx: Context, call_next: CallNext) -> HandlerResult:
    if ctx.request is not None and _STARTED_IN_SCOPE in ctx.request.scope:
        ctx.request.scope[_STARTED_IN_SCOPE].set()
    return await call_next(ctx)


async def _ignore(_: AsgiMessage) -> None:
    return


def _is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def _is_modern(exchange: Exchange) -> bool:
    return exchange.header(b"mcp-protocol-version") not in (None, *HANDSHAKE_PROTOCOL_VERSIONS)
