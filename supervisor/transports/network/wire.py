"""HTTP/1.1 on one connection, for an ASGI application. llhttp parses it.

One task reads for the connection's whole life, so that a hang-up is noticed at no cost to a request. A response that
is ready at once goes out in one write.
"""

import functools
import time
from collections import deque
from email.utils import formatdate
from http import HTTPStatus
from urllib.parse import unquote

import httptools
import trio
from starlette.types import ASGIApp, Message, Scope

from keepline.supervisor.transports.network.replies import Headers, Rejection, header
from keepline.supervisor.transports.network.upgraded import Upgraded

WIRE = "keepline.wire"  # in a scope
_MOST_HEAD_BYTES = 1 << 16
_READ_BYTES = 1 << 16
_END = None  # of a request

_Event = Scope | bytes | Rejection | None


class _Parser:
    """From bytes to events: a request's head as a scope, the pieces of its body, and its end."""

    def __init__(self) -> None:
        self.events: deque[_Event] = deque()
        self.after_upgrade: bytes | None = None
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: Headers = []
        self._scope: Scope = {}
        self._eventless_bytes = 0

    def feed(self, data: bytes) -> None:
        """Raises `Rejection`."""
        self._eventless_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            raise Rejection(400, f"this is not an HTTP/1.1 request: {error}") from None
        if self._eventless_bytes > _MOST_HEAD_BYTES:
            raise Rejection(431, f"the request's headers are over {_MOST_HEAD_BYTES} bytes")

    def _upgrade(self, rest: bytes) -> None:
        scope = self._scope
        self.events.pop()  # llhttp ends the request at its head
        if scope["method"] == "GET" and (header(scope["headers"], b"upgrade") or "").lower() == "websocket":
            scope["type"], self.after_upgrade = "websocket", rest
        elif scope["method"] == "CONNECT":
            self.events.pop()
            raise Rejection(405, "this is no proxy")
        else:  # such as to HTTP/2, which Java offers with every request
            self.events.pop()
            line = b"%b %b HTTP/1.1" % (scope["method"].encode(), scope["target"])
            kept = [b": ".join(pair) for pair in scope["headers"] if pair[0] != b"upgrade"]
            self._parser = httptools.HttpRequestParser(self)
            self._parser.feed_data(b"\r\n".join([line, *kept, b"", b""]))
            self.feed(rest)

    def on_message_begin(self) -> None:
        self._target, self._headers = b"", []

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        url = httptools.parse_url(self._target)
        self._scope = {
            "type": "http",
            "http_version": self._parser.get_http_version(),
            "method": self._parser.get_method().decode(),
            "target": self._target,
            "path": unquote((url.path or b"/").decode("latin-1")),
            "query_string": url.query or b"",
            "headers": self._headers,
            "keep_alive": self._parser.should_keep_alive(),
        }
        self._headers, self._eventless_bytes = [], 0  # trailers must not pass for headers
        self.events.append(self._scope)

    def on_body(self, piece: bytes) -> None:
        self._eventless_bytes = 0
        self.events.append(piece)

    def on_message_complete(self) -> None:
        self.events.append(_END)


class Wire:
    def __init__(self, stream: trio.abc.Stream, patience_s: float) -> None:
        self._stream = stream
        self._patience_s = patience_s  # for a request's head, which makes it the longest that a connection may idle
        self._parser = _Parser()
        self._events = self._parser.events
        self._arrived, self._taken = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()
        self.is_gone = False
        self._until_hangup: trio.CancelScope | None = None
        self._begin({})

    def _begin(self, scope: Scope) -> None:
        self._scope = scope
        self._start: Message | None = None
        self._has_sent_head = self._is_chunked = self._is_read = self._is_answered = self._was_invited = False

    async def serve(self, app: ASGIApp) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read)
            while isinstance(event := await self._next_head(), dict):
                if event["type"] == "websocket":
                    await Upgraded(self._stream, event, self._parser.after_upgrade or b"").serve(app)
                    break
                self._begin(event)
                event[WIRE] = self
                await app(event, self._receive, self._send)
                self._take_body()
                if not (self._is_answered and self._is_read and event["keep_alive"]) or self.is_gone:
                    break
            if isinstance(event, Rejection):
                await self._write(closing_response(event))
            nursery.cancel_scope.cancel()

    async def _read(self) -> None:
        try:
            while data := await self._stream.receive_some(_READ_BYTES):
                self._parser.feed(bytes(data))
                self._arrived.unpark_all()
                if self._parser.after_upgrade is not None:
                    return
                while self._events:
                    await self._taken.park()
        except Rejection as rejection:
            self._events.append(rejection)
            self._arrived.unpark_all()
            return
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        self._hang_up()

    def _hang_up(self) -> None:
        self.is_gone = True
        self._arrived.unpark_all()
        if self._until_hangup:
            self._until_hangup.cancel()

    @property
    def has_whole_body(self) -> bool:
        """Whether `receive` would give all the rest of it at once."""
        return not self._is_read and _END in self._events

    def until_hangup(self) -> trio.CancelScope:
        self._until_hangup = trio.CancelScope()
        if self.is_gone:
            self._until_hangup.cancel()
        return self._until_hangup

    async def _next_head(self) -> _Event:
        with trio.move_on_after(self._patience_s):
            if self._events:  # requests that are sent in a row leave others their turns
                await trio.lowlevel.checkpoint()
            while not self._events and not self.is_gone:
                await self._arrived.park()
        event = self._events.popleft() if self._events else None
        if not self._events:
            self._taken.unpark_all()
        return event

    def _take_body(self) -> bytes:
        pieces = []
        while not self._is_read and self._events and isinstance(piece := self._events[0], bytes | None):
            self._events.popleft()
            self._is_read = piece is _END
            pieces.append(piece or b"")
        self._taken.unpark_all()
        return b"".join(pieces)

    async def _receive(self) -> Message:
        while True:
            if not self._is_read and ((body := self._take_body()) or self._is_read):
                return {"type": "http.request", "body": body, "more_body": not self._is_read}
            if not self._is_read and self._events and not self._has_sent_head:  # its chunks are malformed
                rejection = self._events.popleft()
                assert isinstance(rejection, Rejection)
                await self._write(closing_response(rejection))
                self._hang_up()
            if self.is_gone:
                return {"type": "http.disconnect"}
            if not (self._was_invited or self._is_read or self._has_sent_head):
                self._was_invited = True
                if (header(self._scope["headers"], b"expect") or "").lower() == "100-continue":
                    await self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
                    continue
            await self._arrived.park()

    async def _send(self, message: Message) -> None:
        """The head waits for the first piece of the body, which may be empty."""
        if message["type"] == "http.response.start":
            self._start = message
            return
        body, head = message.get("body", b""), b""
        self._is_answered = is_last = not message.get("more_body")
        if not self._has_sent_head:
            self._has_sent_head, head = True, self._head(len(body) if is_last else None)
        if self._scope["method"] == "HEAD":
            body = b""
        elif self._is_chunked:
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n" * is_last
        if head or body:
            await self._write(head + body)

    def _head(self, length: int | None) -> bytes:
        assert self._start
        scope, status, headers = self._scope, self._start["status"], [*self._start["headers"]]
        given = dict(headers)
        if b"content-length" not in given and status not in (204, 304):
            if length is not None:
                headers.append((b"content-length", b"%d" % length))
            elif scope["http_version"] == "1.1":
                self._is_chunked = True
                headers.append((b"transfer-encoding", b"chunked"))
        if b"connection" in given:
            scope["keep_alive"] = False
        elif not scope["keep_alive"] or scope["http_version"] != "1.1":
            scope["keep_alive"] = False
            headers.append((b"connection", b"close"))
        return _head(status, headers)

    async def _write(self, data: bytes) -> None:
        try:
            if not self.is_gone:
                await self._stream.send_all(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self._hang_up()


def closing_response(rejection: Rejection) -> bytes:
    body = rejection.body()
    headers = [*rejection.headers, (b"content-length", b"%d" % len(body)), (b"connection", b"close")]
    return _head(rejection.status, headers) + body


def _head(status: int, headers: Headers) -> bytes:
    return b"\r\n".join([_first_lines(status, int(time.time())), *map(b": ".join, headers), b"", b""])


@functools.lru_cache(maxsize=16)
def _first_lines(status: int, now: int) -> bytes:
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ndate: {formatdate(now, usegmt=True)}".encode()
