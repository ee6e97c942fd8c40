"""MCP over WebSocket: one JSON-RPC message to a WebSocket message, into the same connection as any other stream."""

import contextlib
from collections import deque

import trio
from trio_websocket import ConnectionClosed, WebSocketConnection, WebSocketRequest, wrap_server_stream

from keepline.supervisor.frontend.connection import open_connection
from keepline.supervisor.frontend.jsonrpc import Oversized
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.runtime.write_buffer import ROOMY_BYTES
from keepline.supervisor.transports.network.authenticator import Authenticator, Grant
from keepline.supervisor.transports.network.connections import PARTING_S, Peer
from keepline.supervisor.transports.network.origins import check_source
from keepline.supervisor.transports.network.replies import Rejection, header

_SUBPROTOCOL = "mcp"
_GOING_AWAY, _POLICY_VIOLATION = 1001, 1008  # RFC 6455 §7.4.1
_EDGE_BYTES = 256


class _Outbox:
    """The connection's `Sink`."""

    def __init__(self) -> None:
        self._queue: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._filled, self._drained = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()

    def write(self, data: bytes) -> None:
        self._queue.append(data)
        self._waiting_bytes += len(data)
        self._filled.unpark_all()

    @property
    def is_congested(self) -> bool:
        return self._waiting_bytes > ROOMY_BYTES

    async def has_room(self) -> None:
        while self.is_congested:
            await self._drained.park()

    async def drain_into(self, websocket: WebSocketConnection) -> None:
        while True:
            while not self._queue:
                await self._filled.park()
            data = self._queue.popleft()
            await websocket.send_message(str(memoryview(data)[:-1], "utf-8"))
            self._waiting_bytes -= len(data)
            self._drained.unpark_all()


class WebSocketServer:
    def __init__(self, frontend: Frontend, authenticator: Authenticator) -> None:
        self._frontend = frontend
        self._authenticator = authenticator
        self._keys = frontend.core.config.keys

    async def serve(self, peer: Peer, stream: trio.abc.Stream) -> None:
        async with trio.open_nursery() as reading:
            reading.cancel_scope.deadline = trio.current_time() + self._keys.network.client_timeout_s
            # A message somewhat over the limit is refused alone, as on stdio; past twice that, the socket is closed.
            longest = 2 * self._keys.limits.message_bytes
            request = await wrap_server_stream(reading, stream, max_message_size=longest, receive_buffer_size=1 << 16)
            with contextlib.suppress(ConnectionClosed):
                try:
                    grant = await self._admit(request)
                    with peer.in_use():
                        reading.cancel_scope.deadline = float("inf")
                        websocket = await request.accept(
                            subprotocol=_SUBPROTOCOL if request.proposed_subprotocols else None
                        )
                        await self._converse(peer, websocket, grant)
                except Rejection as rejection:
                    await request.reject(rejection.status, extra_headers=[*rejection.headers], body=rejection.body)
            reading.cancel_scope.cancel()

    async def _admit(self, request: WebSocketRequest) -> Grant:
        host = request._event.host  # trio-websocket offers every header but this one
        check_source(host, header(request.headers, b"origin"), self._keys.network)
        if request.path.partition("?")[0].removesuffix("/") != "/mcp":
            raise Rejection(404, "MCP is at /mcp")
        grant = await self._authenticator.admit(header(request.headers, b"authorization"))
        if request.proposed_subprotocols and _SUBPROTOCOL not in request.proposed_subprotocols:
            raise Rejection(400, f'the subprotocol is "{_SUBPROTOCOL}"')
        return grant

    async def _converse(self, peer: Peer, websocket: WebSocketConnection, grant: Grant) -> None:
        outbox = _Outbox()
        try:
            with grant.while_good():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(outbox.drain_into, websocket)
                    nursery.start_soon(self._until_silent, peer, websocket, nursery.cancel_scope)
                    async with open_connection(self._frontend, grant.over_websocket, outbox) as connection:
                        while True:
                            message = await websocket.get_message()
                            await self._authenticator.refresh()
                            await trio.lowlevel.checkpoint_if_cancelled()
                            await connection.receive(self._line(message))
        except* ConnectionClosed:
            pass
        finally:
            peer.hurry()
            with trio.move_on_after(PARTING_S, shield=True):
                code = _POLICY_VIOLATION if grant.withdrawn else _GOING_AWAY
                await websocket.aclose(code, grant.withdrawn or "Keepline is closing this connection")

    def _line(self, message: str | bytes) -> bytes | Oversized:
        line = message.encode() if isinstance(message, str) else bytes(message)
        is_oversized = len(line) > self._keys.limits.message_bytes
        return Oversized(line[:_EDGE_BYTES], line[-_EDGE_BYTES:]) if is_oversized else line

    async def _until_silent(self, peer: Peer, websocket: WebSocketConnection, talking: trio.CancelScope) -> None:
        """A client may be idle for as long as it answers pings."""
        patience_s = self._keys.network.client_timeout_s
        while True:
            while trio.current_time() < peer.moved_at + patience_s:
                await trio.sleep_until(peer.moved_at + patience_s)
            with trio.move_on_after(patience_s) as waiting:
                await websocket.ping()
            if waiting.cancelled_caught and peer.heard_at + patience_s < trio.current_time():
                talking.cancel()
