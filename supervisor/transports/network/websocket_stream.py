"""The stream under a WebSocket, which trio-websocket and Keepline both write to.

trio-websocket sends a message as one frame, and framing a long one would stall every other client. So it keeps the
handshake, the receiving and the control frames, while messages leave from here in fragments.
"""

import codecs
import contextlib

import h11
import trio
from wsproto import events
from wsproto.connection import Connection, ConnectionType

from keepline.supervisor.runtime.write_buffer import Outbox
from keepline.supervisor.transports.network.replies import header

_CLOSE_FRAME = b"\x88"  # its first byte, RFC 6455 §5.2


class SharedStream(trio.abc.Stream):
    """Frames go whole, and none follows a close frame."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.outbox = Outbox()
        self.handshake = trio.CancelScope()
        self.accepted = trio.Event()
        self._stream = stream
        self._head = b""
        self._sending = trio.StrictFIFOLock()
        self._has_sent_close = False
        self._framer = Connection(ConnectionType.SERVER)
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    async def read_host(self) -> str | None:
        """trio-websocket offers every header but this one. It is given the head afterwards, and answers a bad one."""
        parser, event = h11.Connection(h11.SERVER), None
        with contextlib.suppress(h11.RemoteProtocolError):
            while (event := parser.next_event()) is h11.NEED_DATA:
                if not (data := await self._stream.receive_some()):
                    raise trio.BrokenResourceError
                self._head += data
                parser.receive_data(bytes(data))
        return header(list(event.headers), b"host") if isinstance(event, h11.Request) else None

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if head := self._head:
            self._head = b""
            return head
        if not self.accepted.is_set():
            await self.accepted.wait()
        return await self._stream.receive_some(max_bytes)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        async with self._sending:
            await self._send(data)

    async def send_close(self, code: int, reason: str | None = None) -> None:
        await self.send_all(Connection(ConnectionType.SERVER).send(events.CloseConnection(code, reason)))

    async def flush(self) -> None:
        """A cancellation loses nothing that waits."""
        while self.outbox.waiting_bytes:
            async with self._sending:
                if text := self._decoder.decode(self.outbox.take()):
                    fragment = events.TextMessage(text.removesuffix("\n"), message_finished=text[-1] == "\n")
                    await self._send(self._framer.send(fragment))

    async def keep_flushing(self) -> None:
        while True:
            await self.outbox.is_filled()
            await self.flush()

    async def until_hung_up(self) -> None:
        """Closing on what is unread would reset our last words away."""
        while await self._stream.receive_some():
            pass

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        """It is trio-websocket's only sign of a bad handshake. The socket stays open for our last words."""
        self.handshake.cancel()

    async def _send(self, data: bytes | bytearray | memoryview) -> None:
        if not self._has_sent_close:
            if data[:1] == _CLOSE_FRAME:
                self._has_sent_close = True
                self.outbox.close()
            with trio.CancelScope(shield=True):  # half a frame would spoil the rest; the socket bounds the wait
                await self._stream.send_all(data)
