"""One HTTP request and its response, over ASGI."""

import trio
from starlette.types import Message, Receive, Scope, Send

from keepline.supervisor.transports.network.replies import Headers, Rejection, by_name
from keepline.supervisor.transports.network.wire import WIRE, Wire

_SLOWEST_BYTES_PER_S = 16 << 10
_DISCARD_FOR_S = 2


class ClientGone(Exception):
    pass


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.status: int | None = None  # once the response has begun
        self._receive = receive
        self._send = send
        self._has_more_body = True
        self._is_gone = False
        self._headers = by_name(scope["headers"])

    @property
    def wire(self) -> Wire:
        wire: Wire = self.scope[WIRE]
        return wire

    def header(self, name: bytes) -> str | None:
        return self._headers.get(name)

    async def receive(self) -> Message:
        if self._is_gone:
            await trio.lowlevel.checkpoint()
            return {"type": "http.disconnect"}
        message = await self._receive()
        self._has_more_body = message.get("more_body", False)
        self._is_gone = message["type"] == "http.disconnect"
        return message

    async def body(self, max_bytes: int, patience_s: float) -> bytes:
        """Raises `Rejection` for one that is too large or too slow."""
        too_large = f"the message is over {max_bytes} bytes (limits.message_bytes); send less at a time"
        if (declared := self.header(b"content-length") or "").isdecimal() and int(declared) > max_bytes:
            raise Rejection(413, too_large)
        body, started_at = bytearray(), trio.current_time()
        if self._has_more_body and self.wire.has_whole_body:  # so it needs no timer
            body += (await self.receive())["body"]
        while self._has_more_body and len(body) <= max_bytes:
            deadline = min(trio.current_time(), started_at + len(body) / _SLOWEST_BYTES_PER_S) + patience_s
            with trio.move_on_at(deadline) as waiting:
                body += (await self.receive()).get("body", b"")
            if waiting.cancelled_caught:
                raise Rejection(408, f"the message did not arrive in {patience_s:g} s (network.client_timeout_s)")
        if len(body) > max_bytes:
            raise Rejection(413, too_large)
        if self._is_gone:
            raise ClientGone
        return bytes(body)

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body)
        with trio.move_on_after(_DISCARD_FOR_S):  # closing on an unread request would reset the response away
            while self._has_more_body:
                await self.receive()
        await self.write(b"", is_last=True)

    async def reject(self, rejection: Rejection) -> None:
        body = rejection.body(self.header(b"mcp-protocol-version"))
        if self.scope["type"] == "http":
            await self.respond(rejection.status, rejection.headers, body)
        else:
            head = {"status": rejection.status, "headers": rejection.headers}
            await self._send({"type": "websocket.http.response.start", **head})
            await self._send({"type": "websocket.http.response.body", "body": body})

    async def start(self, status: int, headers: Headers) -> None:
        """It goes out with the next write."""
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        with trio.CancelScope(shield=True):  # no chunk is left half sent, and the socket bounds the wait
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})


def replaying(body: bytes, then: Receive) -> Receive:
    """For an application that expects to read the body itself."""
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await then()

    return receive
