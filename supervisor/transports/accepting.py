"""Taking connections from a listener that stays a plain socket, since it must outlive this process's event loop."""

import contextlib
import socket
import ssl
from collections.abc import Callable

import trio

from keepline.supervisor.runtime.system_limits import exhaustion

_PAUSE_S = 0.1
_REFUSE_WITHIN_S = 1
_SILENT_AFTER_S = 0.25


class Acceptor:
    """It keeps a descriptor in reserve, with which to tell a new client that there are no others."""

    def __init__(self, listener: socket.socket, refusal: Callable[[str], bytes], tls: ssl.SSLContext | None) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._refusal = refusal
        self._tls = tls
        self._reserve: socket.socket | None = None

    async def accept(self) -> socket.socket:
        while True:
            with contextlib.suppress(OSError):
                self._reserve = self._reserve or socket.socket(socket.AF_UNIX)
            await trio.lowlevel.wait_readable(self._listener)
            await trio.lowlevel.checkpoint_if_cancelled()  # a daemon that is leaving leaves the queue to its successor
            try:
                return self._listener.accept()[0]
            except BlockingIOError:
                continue
            except OSError as error:
                cause = exhaustion(error)
            if cause and self._reserve:
                self._reserve.close()
                self._reserve = None
                await self._refuse(f"the daemon can take no new client: {cause.message}")
            else:
                await trio.sleep(_PAUSE_S)

    async def _refuse(self, reason: str) -> None:
        with (
            contextlib.suppress(OSError, trio.BrokenResourceError),
            trio.socket.from_stdlib_socket(self._listener.accept()[0]) as connection,
            trio.move_on_after(_REFUSE_WITHIN_S),
        ):
            stream: trio.abc.Stream = trio.SocketStream(connection)
            if self._tls:
                stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
            await stream.send_all(self._refusal(reason))
            while True:  # closing on an unread request would discard the refusal
                with trio.move_on_after(_SILENT_AFTER_S):
                    if await stream.receive_some():
                        continue
                return
