"""MCP over WebSocket: one JSON-RPC message to a WebSocket message, which goes in fragments if it is long."""

import codecs
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

import trio
from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from keepline.supervisor.frontend.jsonrpc import LineReader
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.frontend.sink import Sink
from keepline.supervisor.runtime.write_buffer import Outbox
from keepline.supervisor.transports.network.authenticator import Authenticator, Grant
from keepline.supervisor.transports.network.connections import PARTING_S, Peer
from keepline.supervisor.transports.network.origins import check_source
from keepline.supervisor.transports.network.replies import Rejection, header
from keepline.supervisor.transports.streams import open_dispatcher

_SUBPROTOCOL = "mcp"


class _WebSocket:
    def __init__(self, peer: Peer, stream: trio.abc.Stream) -> None:
        self.peer = peer
        self.outbox = Outbox()
        self.closing: events.CloseConnection | None = None  # our last word, if the client gave cause for one
        self._stream = stream
        self._wire = WSConnection(ConnectionType.SERVER)
        self._sending = trio.StrictFIFOLock()
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    async def receive(self) -> AsyncGenerator[events.Event, None]:
        """Raises `RemoteProtocolError` for what is no handshake."""
        while data := await self._stream.receive_some(1 << 16):
            self._wire.receive_data(bytes(data))
            for event in self._wire.events():
                yield event

    async def send(self, event: events.Event) -> None:
        async with self._sending:
            await self._send(event)

    async def flush(self) -> None:
        """A cancellation loses nothing that waits."""
        while self.outbox.waiting_bytes:
            async with self._sending:
                if text := self._decoder.decode(self.outbox.take()):
                    await self._send(events.TextMessage(text.removesuffix("\n"), message_finished=text[-1] == "\n"))

    async def keep_flushing(self) -> None:
        while True:
            await self.outbox.is_filled()
            await self.flush()

    async def until_hung_up(self) -> None:
        """Closing on what is unread would reset our last words away."""
        while self._wire.state is not ConnectionState.CLOSED and await self._stream.receive_some():
            pass

    async def _send(self, event: events.Event) -> None:
        is_closing = self._wire.state is ConnectionState.REMOTE_CLOSING
        if not is_closing or isinstance(event, events.CloseConnection):
            with trio.CancelScope(shield=True):  # half a frame would spoil the rest; the socket bounds the wait
                await self._stream.send_all(self._wire.send(event))


class WebSocketServer:
    def __init__(self, frontend: Frontend, authenticator: Authenticator) -> None:
        self._frontend = frontend
        self._authenticator = authenticator
        self._keys = frontend.core.config.keys

    async def serve(self, peer: Peer, stream: trio.abc.Stream) -> None:
        websocket, request = _WebSocket(peer, stream), None
        async with contextlib.aclosing(websocket.receive()) as incoming:
            try:
                with trio.move_on_after(self._keys.network.client_timeout_s):
                    request = await anext(incoming, None)
                if isinstance(request, events.Request):
                    grant = await self._admit(request)
                    with peer.in_use():
                        await websocket.send(events.AcceptConnection(_SUBPROTOCOL if request.subprotocols else None))
                        await self._converse(websocket, incoming, grant)
            except RemoteProtocolError as error:
                await websocket.send(error.event_hint or events.RejectConnection())
            except Rejection as rejection:
                await websocket.send(events.RejectConnection(rejection.status, [*rejection.headers], has_body=True))
                await websocket.send(events.RejectData(rejection.body()))

    async def _admit(self, request: events.Request) -> Grant:
        check_source(request.host, header(request.extra_headers, b"origin"), self._keys.network)
        if request.target.partition("?")[0].removesuffix("/") != "/mcp":
            raise Rejection(404, "MCP is at /mcp")
        grant = await self._authenticator.admit(header(request.extra_headers, b"authorization"))
        if request.subprotocols and _SUBPROTOCOL not in request.subprotocols:
            raise Rejection(400, f'the subprotocol is "{_SUBPROTOCOL}"')
        return grant

    async def _converse(self, websocket: _WebSocket, incoming: AsyncIterator[events.Event], grant: Grant) -> None:
        try:
            with grant.while_good():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(websocket.keep_flushing)
                    nursery.start_soon(self._until_silent, websocket, nursery.cancel_scope)
                    try:
                        await self._read(websocket, incoming, grant)
                    finally:
                        websocket.peer.hurry()
                    nursery.cancel_scope.cancel()
        finally:
            code = CloseReason.POLICY_VIOLATION if grant.withdrawn else CloseReason.GOING_AWAY
            closing = events.CloseConnection(code, grant.withdrawn or "Keepline is closing this connection")
            with trio.move_on_after(PARTING_S, shield=True), contextlib.suppress(trio.BrokenResourceError):
                await websocket.flush()
                await websocket.send(websocket.closing or closing)
                await websocket.until_hung_up()

    async def _read(self, websocket: _WebSocket, incoming: AsyncIterator[events.Event], grant: Grant) -> None:
        max_bytes, size, sink = self._keys.limits.message_bytes, 0, Sink(websocket.outbox)
        reader = LineReader(max_bytes)
        async with open_dispatcher(self._frontend, grant.over_websocket, sink) as dispatcher:
            async for event in incoming:
                if isinstance(event, events.Ping):
                    await websocket.send(event.response())
                elif isinstance(event, events.CloseConnection):
                    websocket.closing = event.response()
                    return
                elif isinstance(event, events.Message):
                    reader.add(data := event.data.encode() if isinstance(event.data, str) else bytes(event.data))
                    # A message somewhat over the limit is refused alone, as on stdio.
                    if (size := size + len(data)) > 2 * max_bytes:
                        websocket.closing = events.CloseConnection(CloseReason.MESSAGE_TOO_BIG, "limits.message_bytes")
                        return
                    if event.message_finished:
                        size = 0
                        await self._authenticator.refresh()
                        await trio.lowlevel.checkpoint()
                        await dispatcher.receive_line(reader.take(), sink)

    async def _until_silent(self, websocket: _WebSocket, talking: trio.CancelScope) -> None:
        """A client may be idle for as long as it answers pings."""
        peer, patience_s = websocket.peer, self._keys.network.client_timeout_s
        while True:
            while trio.current_time() < peer.moved_at + patience_s:
                await trio.sleep_until(peer.moved_at + patience_s)
            pinged_at = trio.current_time()
            await websocket.send(events.Ping())
            await trio.sleep(patience_s)
            if peer.heard_at < pinged_at:
                talking.cancel()
