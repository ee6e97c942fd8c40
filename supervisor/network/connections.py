"""Clients' sockets: how many there may be, and how long one may stall. A fault in one ends that one alone."""

import contextlib
import math
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator

import trio

from keepline.supervisor.config.keys import Keys
from keepline.supervisor.daemon.accepting import accepted
from keepline.supervisor.events import log
from keepline.supervisor.network.replies import Rejection

PARTING_S = 0.5
_REFUSAL_S = 2
_REFUSALS_AT_ONCE = 64
_PIECE_BYTES = 1 << 18


class Peer(trio.abc.Stream):
    """A socket that breaks when its client stops taking what is sent."""

    def __init__(self, connection: socket.socket, patience_s: float) -> None:
        self.socket = trio.socket.from_stdlib_socket(connection)
        self.moved_at = self.heard_at = trio.current_time()  # in either direction, and from the client
        self.requests = 0  # in progress
        self.refusal: Rejection | None = None
        self.life = trio.CancelScope()
        self._stream = trio.SocketStream(self.socket)
        self._patience_s = patience_s
        self._sending = trio.CancelScope()
        self._leave_by = math.inf

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Raises `Rejection` if there is no room for it."""
        if self.refusal:
            raise self.refusal
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    def hurry(self) -> None:
        """Bounds its last words, which hypercorn shields from cancellation."""
        self._leave_by = self._sending.deadline = trio.current_time() + PARTING_S

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            self._sending = trio.CancelScope(deadline=min(self._leave_by, trio.current_time() + self._patience_s))
            with self._sending, contextlib.suppress(OSError):
                rest = rest[await self.socket.send(rest[:_PIECE_BYTES]) :]
                self.moved_at = trio.current_time()
                continue
            self.socket.close()
            raise trio.BrokenResourceError

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        data = await self._stream.receive_some(max_bytes)
        self.moved_at = self.heard_at = trio.current_time()
        return data

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


Handler = Callable[[Peer, trio.abc.Stream], Awaitable[None]]


class Connections:
    def __init__(self, keys: Keys, tls: ssl.SSLContext | None) -> None:
        self.peers: set[Peer] = set()
        self._refused: set[Peer] = set()
        self._limit = keys.limits.connections
        self._patience_s = keys.network.client_timeout_s
        self._tls = tls

    async def serve(self, listener: socket.socket, handler: Handler) -> None:
        async with trio.open_nursery() as nursery:
            try:
                while True:
                    if peer := self._admit(await accepted(listener)):
                        nursery.start_soon(self._serve_one, peer, handler)
            finally:
                for peer in self.peers | self._refused:
                    peer.hurry()

    def _admit(self, connection: socket.socket) -> Peer | None:
        if len(self.peers) >= self._limit and (idle := [peer for peer in self.peers if not peer.requests]):
            # Otherwise anyone could shut every client out, with no token, by connecting and saying nothing.
            self.peers.remove(oldest := min(idle, key=lambda peer: peer.moved_at))
            oldest.hurry()
            oldest.life.cancel()
        is_full = len(self.peers) >= self._limit
        if is_full and len(self._refused) >= _REFUSALS_AT_ONCE:
            connection.close()
            return None
        peer = Peer(connection, self._patience_s)
        if is_full:
            peer.refusal = Rejection(503, f"the daemon has {self._limit} connections (limits.connections); try again")
            peer.life.deadline = trio.current_time() + _REFUSAL_S
        (self._refused if is_full else self.peers).add(peer)
        return peer

    async def _serve_one(self, peer: Peer, handler: Handler) -> None:
        stream = trio.SSLStream(peer, self._tls, server_side=True, https_compatible=True) if self._tls else peer
        try:
            with peer.life:
                await handler(peer, stream)
        except* (trio.BrokenResourceError, trio.ClosedResourceError):
            log.debug("a network client went away")
        except* Exception:
            log.exception("a network connection failed")
        finally:
            peer.socket.close()
            self.peers.discard(peer)
            self._refused.discard(peer)
