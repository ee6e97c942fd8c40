"""MCP over Streamable HTTP. A client that made a handshake has one dispatcher; in 2026-07-28 each request has its own.

Each token has its own table of clients, so an `Mcp-Session-Id` means nothing to another, and ends with its token.
An OAuth owner's table and calls outlast its access tokens. A stream that has no end of its own does not.
"""

import contextlib
import functools
import secrets
from dataclasses import dataclass, field

import trio
from mcp.server.streamable_http import check_accept_headers
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.requests import Request as HttpRequest

from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.access.members import is_member
from keepline.supervisor.frontend import jsonrpc, long_messages
from keepline.supervisor.frontend.dispatcher import Dispatcher
from keepline.supervisor.frontend.jsonrpc import Malformed, Message
from keepline.supervisor.frontend.request import Link
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.frontend.sink import Sink
from keepline.supervisor.runtime.write_buffer import Outbox
from keepline.supervisor.transports.network.authenticator import Admission, Authenticator, Grant
from keepline.supervisor.transports.network.connections import PARTING_S, Peer
from keepline.supervisor.transports.network.exchange import Exchange
from keepline.supervisor.transports.network.handshakes import Handshakes
from keepline.supervisor.transports.network.life import Life
from keepline.supervisor.transports.network.refusals import note_refusal
from keepline.supervisor.transports.network.replies import GOING_AWAY, Rejection
from keepline.supervisor.transports.network.response import Response
from keepline.supervisor.transports.network.routing import check_routing

_SESSION_ID = b"mcp-session-id"
_ENDED = "this Mcp-Session-Id has ended; initialize again, and your Telnet sessions are there"
# Hanging up is no cancellation before 2026-07-28, so a run or a write goes on. These would work for nobody.
_POINTLESS_UNHEARD = {"telnet_read", *(name for name, tool in TOOLS.items() if tool.is_read_only)}


@dataclass(eq=False)
class _Client:
    dispatcher: Dispatcher
    session_id: str | None = None  # once it has made a handshake
    responses: set[Response] = field(default_factory=set)

    def close(self, reason: str) -> None:
        self.dispatcher.close(reason)
        for response in self.responses:
            response.end()


class Streamable:
    def __init__(
        self,
        frontend: Frontend,
        nursery: trio.Nursery,
        handshakes: Handshakes,
        authenticator: Authenticator,
        life: Life,
    ) -> None:
        self._life = life
        self._authenticator = authenticator
        self._frontend = frontend
        self._nursery = nursery
        self._handshakes = handshakes
        self._tokens: dict[Grant, _TokenClients] = {}

    async def serve(self, exchange: Exchange, admission: Admission, peer: Peer) -> None:
        """Raises `Rejection`."""
        self._life.check(exchange)
        if (grant := admission.grant) not in self._tokens:
            self._tokens[grant] = _TokenClients(
                self._frontend, grant, self._handshakes, self._authenticator, self._life
            )
            self._nursery.start_soon(self._keep, grant)
        if (session_id := exchange.header(_SESSION_ID)) and session_id not in self._tokens[grant].clients:
            self._carry_over(session_id, grant)
        try:
            with grant.while_good():
                await self._tokens[grant].serve(exchange, admission, peer)
        except Malformed as malformed:
            raise Rejection(400, str(malformed), malformed.reply) from None
        if exchange.status is None and admission.ended:
            raise Rejection(401, admission.ended)

    def _carry_over(self, session_id: str, grant: Grant) -> None:
        """An OAuth client whose new access token has another role keeps its handshake."""
        for other, table in self._tokens.items() if is_member(grant.holder.name) else ():
            if other.holder.name == grant.holder.name and (client := table.clients.get(session_id)):
                self._keep_handshake(grant, session_id, client)

    def _keep_handshake(self, grant: Grant, session_id: str, client: _Client) -> None:
        if not ((feed := client.dispatcher.link.feed) and feed.is_set_up):  # what it follows would end in silence
            self._handshakes.keep(grant, session_id, client.dispatcher.hello)

    async def _keep(self, grant: Grant) -> None:
        try:
            with grant.while_good():
                await trio.sleep_forever()
        finally:
            for session_id, client in self._tokens.pop(grant).clients.items():
                if not grant.withdrawn:
                    self._keep_handshake(grant, session_id, client)
                client.close(grant.withdrawn or GOING_AWAY)


class _TokenClients:
    def __init__(
        self, frontend: Frontend, grant: Grant, handshakes: Handshakes, authenticator: Authenticator, life: Life
    ) -> None:
        self.clients: dict[str, _Client] = {}  # the least recently used first
        self._frontend = frontend
        self._grant = grant
        self._life = life
        self._authenticator = authenticator
        self._handshakes = handshakes
        self._keys = frontend.core.config.keys
        self._holdings = frontend.holdings_for(grant.over_http)

    async def serve(self, exchange: Exchange, admission: Admission, peer: Peer) -> None:
        limits, method = self._keys.limits, exchange.scope["method"]
        body = await exchange.body(limits.message_bytes, self._keys.network.client_timeout_s)
        is_modern = exchange.header(b"mcp-protocol-version") not in (None, *HANDSHAKE_PROTOCOL_VERSIONS)
        _check_head(method, exchange.header(b"accept"), exchange.header(b"content-type"), is_modern=is_modern)
        response = Response(exchange, is_modern=is_modern)
        await self._revive(exchange.header(_SESSION_ID))
        if method == "DELETE":
            self._forget(self._known_client(exchange))
            await exchange.respond(200, [], b"")
        elif method == "GET":
            with admission.while_good():
                await self._listen(exchange, self._known_client(exchange), response, admission)
        else:
            with peer.handing_over():
                value = await long_messages.parse(body, limits.message_bytes, limits.message_depth)
                message = {} if isinstance(value, list) else jsonrpc.check(value)
                if is_modern and message:
                    check_routing(message, Headers(scope=exchange.scope), has_node=bool(self._keys.server.node))
                await self._check_scope(message, body)
                is_new = is_modern or (message.get("method") == "initialize" and exchange.header(_SESSION_ID) is None)
                client = self._new_client(is_modern=is_modern) if is_new else self._known_client(exchange, message)
                await client.dispatcher.receive(value, len(body), response)
            is_endless = message.get("method") == "subscriptions/listen"
            del body, value, message  # a call that was refused must not hold them while its client reads
            with admission.while_good() if is_endless else contextlib.nullcontext():
                await self._answer(exchange, client, response, admission)

    async def _check_scope(self, message: Message, body: bytes) -> None:
        params = message.get("params") if message.get("method") == "tools/call" else None
        tool = TOOLS.get(name) if isinstance(params, dict) and isinstance(name := params.get("name"), str) else None
        if tool and (refusal := self._authenticator.scope_refusal(self._grant, tool)):
            await note_refusal(self._frontend.core, refusal.holder, "http", str(refusal), body)
            raise refusal

    def _new_client(self, *, is_modern: bool) -> _Client:
        link = Link(self._grant.over_http, self._holdings)
        return _Client(Dispatcher(self._frontend, link, is_modern=is_modern))

    async def _revive(self, session_id: str | None) -> None:
        if session_id and (hello := self._handshakes.take(self._grant, session_id)):
            client = self.clients[session_id] = self._new_client(is_modern=False)
            client.session_id = session_id
            for message in (
                {"id": 0, "method": "initialize", "params": hello},
                {"method": "notifications/initialized"},
            ):
                await client.dispatcher.receive({"jsonrpc": "2.0", **message}, 0, Sink(Outbox()))

    def _known_client(self, exchange: Exchange, message: Message | None = None) -> _Client:
        if (session_id := exchange.header(_SESSION_ID)) in self.clients:
            client = self.clients[session_id] = self.clients.pop(session_id)
            return client
        status, reason = (404, _ENDED) if session_id else (400, "this needs the Mcp-Session-Id that initialize gives")
        request_id = message.get("id") if message and "method" in message else None
        raise Rejection(status, reason, jsonrpc.error_reply(request_id, jsonrpc.INVALID_REQUEST, reason))

    def _remember(self, client: _Client) -> None:
        """Few clients say goodbye, so the one that has been away longest gives up its place."""
        if len(self.clients) >= (limit := self._keys.limits.connections):
            if not (idle := next((other for other in self.clients.values() if not other.responses), None)):
                raise Rejection(503, f"this token has {limit} clients at work (limits.connections); try again")
            self._forget(idle)
        node = self._keys.server.node  # for a proxy to route by
        client.session_id = (f"{node}-" if node else "") + secrets.token_hex(16)
        self.clients[client.session_id] = client

    def _forget(self, client: _Client) -> None:
        del self.clients[client.session_id or ""]
        client.close(_ENDED)

    async def _listen(self, exchange: Exchange, client: _Client, response: Response, admission: Admission) -> None:
        if (link := client.dispatcher.link).sink:
            raise Rejection(409, "this Mcp-Session-Id already has a stream open")
        link.sink = response
        try:
            await self._respond(exchange, client, response, admission)
        finally:
            link.sink = None

    async def _answer(self, exchange: Exchange, client: _Client, response: Response, admission: Admission) -> None:
        dispatcher = client.dispatcher
        if not client.session_id and dispatcher.revision in HANDSHAKE_PROTOCOL_VERSIONS:
            self._remember(client)
        if response.outbox.waiting_bytes or dispatcher.requests_of(response):
            await self._respond(exchange, client, response, admission)
        else:
            await exchange.respond(202, [], b"")

    async def _respond(self, exchange: Exchange, client: _Client, response: Response, admission: Admission) -> None:
        dispatcher = client.dispatcher

        def is_awaited() -> bool:
            return response.is_open and (dispatcher.link.sink is response or bool(dispatcher.requests_of(response)))

        response.headers.append(self._life.header)
        response.headers += [(_SESSION_ID, client.session_id.encode())] if client.session_id else []
        client.responses.add(response)
        self._holdings.outboxes.add(response.outbox)
        try:
            with exchange.wire.until_hangup():
                while is_awaited():
                    await response.changed()
                    if is_awaited():
                        await response.flush()
                await response.flush(is_last=True)
        finally:
            has_left = exchange.wire.is_gone
            for request in dispatcher.requests_of(response):
                if not has_left:
                    dispatcher.cut_short(request, admission.ended or GOING_AWAY)
                elif request.is_modern or str(request.params.get("name")) in _POINTLESS_UNHEARD:
                    request.cancellation.cancel()
            client.responses.remove(response)
            self._holdings.outboxes.remove(response.outbox)
            if not (
                has_left or response.is_sent
            ):  # left with a bare end of stream, some clients wait out their own timeout
                with trio.move_on_after(PARTING_S, shield=True):
                    await response.flush(is_last=True)
            response.outbox.close()


@functools.lru_cache(maxsize=16)  # a client says the same each time
def _check_head(method: str, accept: str | None, content_type: str | None, *, is_modern: bool) -> None:
    if method not in (allowed := ["POST"] if is_modern else ["GET", "POST", "DELETE"]):
        rejection = Rejection(405, f"in this revision /mcp takes {', '.join(allowed)}")
        rejection.more_headers.append((b"allow", ", ".join(allowed).encode()))
        raise rejection
    headers = [] if accept is None else [(b"accept", accept.encode("latin-1"))]
    takes_json, takes_events = check_accept_headers(HttpRequest({"type": "http", "headers": headers}))
    if method != "DELETE" and not (takes_events and (takes_json or method == "GET")):
        raise Rejection(406, "this needs the header `Accept: application/json, text/event-stream`")
    media_type = (content_type or "").partition(";")[0].partition(",")[0].strip().lower()
    if method == "POST" and media_type != "application/json":
        raise Rejection(415, "this needs the header `Content-Type: application/json`")
