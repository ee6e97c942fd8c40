"""Taking connections from a listener that stays a plain socket, since it must outlive this process's event loop."""

import socket

import trio

_PAUSE_S = 0.1


async def accepted(listener: socket.socket) -> socket.socket:
    listener.setblocking(False)
    while True:
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint_if_cancelled()  # a daemon that is leaving must leave the queue to its successor
        try:
            return listener.accept()[0]
        except BlockingIOError:
            await trio.lowlevel.wait_readable(listener)
        except OSError:  # out of descriptors: the client waits in the queue
            await trio.sleep(_PAUSE_S)
