"""`keepline relay`: MCP on stdio, passed to the daemon. To the client, a new daemon looks like the old one."""

import contextlib
import os
import select
import socket
import sys
import threading
from typing import Any

import msgspec

from keepline.supervisor.cli.daemon_client import DaemonClient, reach_or_start
from keepline.supervisor.cli.options import Options, Refusal

_PIECE_BYTES = 32 << 20  # a longer line is passed on in pieces, for the daemon to refuse
_REPLAYED = "keepline-relay-replay"
_GONE = (
    "the Keepline daemon went away during the call; sessions survive a restart, so check its effect, then call again"
)
_RequestId = int | str


class _Outline(msgspec.Struct):
    id: _RequestId | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"{}")


_decode = msgspec.json.Decoder(_Outline | list[_Outline]).decode
_output = threading.Lock()


def relay(options: Options) -> int:
    passage: _Passage | None = _Passage(reach_or_start(options))
    setup: dict[object, _Outline] = {}  # what a new daemon must be told again
    is_continuation = False
    while line := sys.stdin.buffer.readline(_PIECE_BYTES):
        messages = [] if is_continuation else _outlines(line)
        requests = [message for message in messages if message.method and message.id is not None]
        if passage and not passage.is_open():
            passage = None
        if not passage and not is_continuation and (requests or not messages):
            try:
                passage = _Passage(reach_or_start(options), [*setup.values()])
            except Refusal as refusal:
                _fail(requests, str(refusal), "not_applied")
        for message in messages:
            _remember(message, setup)
        if passage:
            passage.send(line, messages)
        is_continuation = not line.endswith(b"\n")
    if passage:
        passage.finish()
    return 0


class _Passage:
    """One connection to one daemon."""

    def __init__(self, daemon: DaemonClient, setup: list[_Outline] | None = None) -> None:
        self._daemon = daemon
        self._in_flight: dict[_RequestId | None, _Outline] = {}
        self._has_ended = False
        self._lock = threading.Lock()
        for number, message in enumerate(setup or ()):
            named = {} if message.id is None else {"id": f"{_REPLAYED}-{number}"}
            self._write(_line({"method": message.method, "params": message.params, **named}))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def is_open(self) -> bool:
        poller = select.poll()
        poller.register(self._daemon.socket, 0)  # a hang-up is always reported
        if not self._has_ended and not poller.poll(0):
            return True
        self._listener.join()
        self._daemon.close()
        return False

    def send(self, line: bytes, messages: list[_Outline]) -> None:
        with self._lock:
            for message in messages:
                if message.method == "notifications/cancelled":
                    with contextlib.suppress(TypeError):
                        self._in_flight.pop(_param(message, "requestId"), None)
                elif message.method and message.id is not None:
                    self._in_flight[message.id] = message
            if self._has_ended:
                self._give_up()
        self._write(line)

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._daemon.socket.shutdown(socket.SHUT_WR)
        self._listener.join()

    def _write(self, line: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the listener finds the end
            self._daemon.socket.sendall(line)

    def _listen(self) -> None:
        with contextlib.suppress(ConnectionError):
            while (line := self._daemon.lines.readline()).endswith(b"\n"):
                answered = [message.id for message in _outlines(line) if not message.method]
                with self._lock:
                    for request_id in answered:
                        self._in_flight.pop(request_id, None)
                if not any(str(request_id).startswith(_REPLAYED) for request_id in answered):
                    _emit(line)
        with self._lock:
            self._has_ended = True
            self._give_up()

    def _give_up(self) -> None:
        _fail([*self._in_flight.values()], _GONE, "unknown")
        self._in_flight.clear()


def _outlines(line: bytes) -> list[_Outline]:
    try:
        decoded = _decode(line)
    except (ValueError, RecursionError):
        return []  # the daemon says what is wrong with it
    return decoded if isinstance(decoded, list) else [decoded]


def _param(message: _Outline, name: str) -> Any:
    try:
        return msgspec.json.decode(message.params, type=dict[str, Any]).get(name)
    except ValueError:
        return None


def _remember(message: _Outline, setup: dict[object, _Outline]) -> None:
    if message.method in ("initialize", "notifications/initialized", "logging/setLevel"):
        setup[message.method] = message
    elif message.method == "resources/subscribe":
        setup[repr(_param(message, "uri"))] = message
    elif message.method == "resources/unsubscribe":
        setup.pop(repr(_param(message, "uri")), None)


def _fail(requests: list[_Outline], reason: str, outcome: str) -> None:
    error = msgspec.json.encode({"error": {"code": "worker_crashed", "message": reason, "outcome": outcome}}).decode()
    failure = {"content": [{"type": "text", "text": error}], "isError": True, "resultType": "complete"}
    for request in requests:
        body = {"result": failure} if request.method == "tools/call" else {"error": {"code": -32000, "message": reason}}
        _emit(_line({"id": request.id, **body}))


def _line(message: dict[str, Any]) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n"


def _emit(line: bytes) -> None:
    with _output:
        try:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            os._exit(0)  # the client has gone
