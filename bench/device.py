"""A lean simulated device in its own process.

It knows `flood` and `chatter`, which never end, `dump BYTES`, and any word.
"""

import contextlib
import selectors
import socket
import subprocess
import sys
from collections.abc import Iterator

from keepline.supervisor.processes.launch import raise_descriptor_limit

LINE = b"Dec 25 10:00:00 core1 kernel: eth0 link is up, 1000 Mbps, full duplex, no flow\r\n"
_BLOCK = memoryview(LINE * 3200)
_PROMPT = b"sim#"
_CHATTER_PAUSE_S = 0.002
_chattering: set[socket.socket] = set()


@contextlib.contextmanager
def simulated_device() -> Iterator[int]:
    """Gives its port."""
    with subprocess.Popen([sys.executable, "-m", "bench.device"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


class _Terminal:
    def __init__(self, connection: socket.socket, selector: selectors.BaseSelector) -> None:
        self._connection = connection
        self._selector = selector
        self._typed = b""
        self._sent = self._wanted = 0
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setblocking(False)
        selector.register(connection, selectors.EVENT_READ, self.serve)
        connection.send(_PROMPT)

    def serve(self) -> None:
        try:
            self._pour() if self._wanted else self._hear()
        except (OSError, EOFError):
            _chattering.discard(self._connection)
            self._selector.unregister(self._connection)
            self._connection.close()

    def _hear(self) -> None:
        if not (data := self._connection.recv(4096)):
            raise EOFError
        *commands, self._typed = (self._typed + data).split(b"\r\n")
        for command in commands:
            word, _, size = command.partition(b" ")
            if word in (b"flood", b"dump"):
                self._connection.send(command + b"\r\n")
                self._sent, self._wanted = 0, int(size or 1 << 60) // len(LINE) * len(LINE)
                self._selector.modify(self._connection, selectors.EVENT_WRITE, self.serve)
            elif word == b"chatter":
                _chattering.add(self._connection)
            else:
                self._connection.send(b"%s\r\n%s\r\n%s" % (command, command.upper(), _PROMPT))

    def _pour(self) -> None:
        if self._sent < self._wanted:
            self._sent += self._connection.send(_BLOCK[self._sent % len(LINE) :][: self._wanted - self._sent])
        else:
            self._wanted = 0
            self._selector.modify(self._connection, selectors.EVENT_READ, self.serve)
            self._connection.send(_PROMPT)


def main() -> None:
    raise_descriptor_limit()
    listener, selector = socket.create_server(("127.0.0.1", 0), backlog=4096), selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ, lambda: _Terminal(listener.accept()[0], selector))
    print(listener.getsockname()[1], flush=True)
    while True:
        for key, _ in selector.select(_CHATTER_PAUSE_S if _chattering else None):
            key.data()
        for connection in _chattering:
            with contextlib.suppress(OSError):
                connection.send(LINE)


if __name__ == "__main__":
    main()
