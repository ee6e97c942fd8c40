"""One daemon for a file of tests, and clients of its socket, each narrowed as a relay would narrow it."""

import contextlib
import json
import socket

from keepline.protocol.sockets import short_path
from support.client import MODERN, Client
from support.home import Home


class SharedDaemon:
    def __init__(self, folder, config):
        self.home = Home(folder)
        self.home.config.write_text(config)
        self.home.run("serve", "--detach")
        self._sockets = []
        self._audited = 0

    def client(self, revision="2025-11-25", *, offers=None, folder=None, **limits):
        self._sockets.append(connection := socket.socket(socket.AF_UNIX))
        with short_path(str(self.home.state / "keepline.sock")) as address:
            connection.connect(address)
        params = {"folder": str(folder or self.home.folder), **limits}
        connection.sendall(json.dumps({"id": 0, "method": "keepline/bind", "params": params}).encode() + b"\n")
        lines = _lines(connection)
        assert "result" in json.loads(next(lines))
        return Client(lambda line: connection.sendall(line + b"\n"), lines, revision=revision, offers=offers)

    def audit(self):
        """The records of the present test."""
        log = self.home.state / "audit.jsonl"
        return [json.loads(line) for line in log.read_bytes()[self._audited :].splitlines()]

    def end_test(self):
        self._hang_up()  # which ends the test's calls
        self.client(MODERN).clean_up()
        self._hang_up()
        self._audited = (self.home.state / "audit.jsonl").stat().st_size

    def close(self):
        self.home.close()

    def _hang_up(self):
        while self._sockets:
            with self._sockets.pop() as connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def for_one_test(running):
    """The body of a fixture, for a file whose fixture `running` is its `SharedDaemon`."""
    yield running
    running.end_test()


def _lines(connection):
    with connection.makefile("rb") as lines, contextlib.suppress(OSError):
        yield from lines
