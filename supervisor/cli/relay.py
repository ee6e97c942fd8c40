"""`keepline relay`: MCP on stdio, passed to the daemon. To the client, a new daemon looks like the old one."""

import contextlib
import itertools
import os
import select
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from keepline.supervisor.cli.daemon_client import GONE, DaemonClient, bound, is_postponed, reach, reach_or_start
from keepline.supervisor.cli.same_config import OtherConfig
from keepline.supervisor.daemon.options import Options
from keepline.supervisor.runtime.refusal import Refusal

_PIECE_BYTES = 32 << 20  # a longer line is passed on in pieces, for the daemon to refuse
_CALL, _LISTEN, _CANCELLED = "tools/call", "subscriptions/listen", "notifications/cancelled"
_SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
_RequestId = int | str | None


class _Outline(msgspec.Struct):
    id: _RequestId = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"{}")

    @property
    def is_request(self) -> bool:
        return bool(self.method) and self.id is not None

    def param(self, name: str) -> Any:
        try:
            return msgspec.json.decode(self.params, type=dict[str, Any]).get(name)
        except (ValueError, RecursionError):
            return None


_decode = msgspec.json.Decoder(_Outline | list[_Outline]).decode
_own_ids = map("keepline-relay-{}".format, itertools.count(1))  # unlike a generator, safe for two threads
_output = threading.Lock()


def relay(options: Options) -> int:
    passing, is_continuation = _Relay(options), False
    while line := sys.stdin.buffer.readline(_PIECE_BYTES):
        passing.send(line, is_continuation=is_continuation)
        is_continuation = not line.endswith(b"\n")
    passing.finish()
    return 0


class _Relay:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._setup: dict[object, _Outline] = {}  # what a new daemon must be told again
        self._lock = threading.Lock()
        self._is_finishing = self._is_in_mid_line = False
        with self._lock:
            self._connection: _DaemonConnection | None = _DaemonConnection(
                reach_or_start(options), self._follow_restart
            )

    def send(self, line: bytes, *, is_continuation: bool) -> None:
        messages = [] if is_continuation else _outlines(line)
        requests = [message for message in messages if message.is_request]
        if (connection := self._connection) and connection.has_hung_up():
            connection.listener.join()
        with self._lock:
            if not self._connection and not is_continuation and (requests or not messages):
                try:
                    self._resume(reach_or_start(self._options), [])
                except Refusal as refusal:
                    code = "denied" if isinstance(refusal, OtherConfig) else "worker_crashed"
                    _fail(requests, str(refusal), "not_applied", code)
            for message in messages:
                self._remember(message)
            self._is_in_mid_line = not line.endswith(b"\n")
            if self._connection:
                self._connection.send(line, messages)

    def finish(self) -> None:
        with self._lock:
            self._is_finishing, connection = True, self._connection
        if connection:
            connection.finish()

    def _follow_restart(self, ended: "_DaemonConnection") -> None:
        """A client that only listens sends no next message. This starts no daemon, or none could be stopped."""
        with self._lock:
            self._connection, carried = None, ended.give_up()
            with contextlib.suppress(Refusal):
                if not (self._is_finishing or self._is_in_mid_line) and (daemon := reach(self._options)):
                    self._resume(bound(daemon, self._options), carried)
                    return
            _fail(carried, GONE, "unknown")

    def _resume(self, daemon: DaemonClient, carried: list[_Outline]) -> None:
        self._connection = _DaemonConnection(daemon, self._follow_restart)
        self._connection.replay([*self._setup.values(), *carried])

    def _remember(self, message: _Outline) -> None:
        if message.method in ("initialize", "notifications/initialized", "logging/setLevel"):
            self._setup[message.method] = message
        elif message.method == "resources/subscribe":
            self._setup[repr(message.param("uri"))] = message
        elif message.method == "resources/unsubscribe":
            self._setup.pop(repr(message.param("uri")), None)


class _DaemonConnection:
    """One connection to one daemon."""

    def __init__(self, daemon: DaemonClient, on_end: Callable[["_DaemonConnection"], None]) -> None:
        self._daemon = daemon
        self._in_flight: dict[_RequestId, _Outline] = {}
        self._replayed: dict[_RequestId, _Outline] = {}
        self._acknowledged: set[_RequestId] = set()  # the listening requests that the client knows to be open
        self._postponed: list[_RequestId] = []  # the calls that a restart has handed back
        # Each daemon numbers its questions from 1, so a late yes to the last one's could be taken for this one's.
        self._questions: dict[_RequestId, _RequestId] = {}
        self.listener = threading.Thread(target=self._listen, args=(on_end,), daemon=True)
        self.listener.start()

    def has_hung_up(self) -> bool:
        try:
            poller = select.poll()
            poller.register(self._daemon.socket, 0)  # a hang-up is always reported
        except ValueError:  # closed already
            return True
        return bool(poller.poll(0))

    def replay(self, setup: list[_Outline]) -> None:
        for message in setup:
            named = {}
            if message.method == _LISTEN:
                self._acknowledged.add(message.id)
            if message.method in (_LISTEN, _CALL):
                self._in_flight[message.id], named = message, {"id": message.id}
            elif message.is_request:
                named = {"id": next(_own_ids)}
                self._replayed[named["id"]] = message
            self._write(_line({"method": message.method, "params": message.params, **named}))

    def send(self, line: bytes, messages: list[_Outline]) -> None:
        for message in messages:
            if message.is_request:
                self._in_flight[message.id] = message
            elif message.method == _CANCELLED and isinstance(cancelled := message.param("requestId"), int | str):
                self._in_flight.pop(cancelled, None)
            elif not message.method and message.id in self._questions:
                line = _with_id(line, message.id, self._questions.pop(message.id, None))
        self._write(line)

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._daemon.socket.shutdown(socket.SHUT_WR)
        self.listener.join()

    def give_up(self) -> list[_Outline]:
        """Fails the requests in flight, but for those that another daemon can carry on, which it returns."""
        self._daemon.close()
        for question_id in self._questions:
            _emit(_line({"method": _CANCELLED, "params": {"requestId": question_id}}))
        carried = [
            self._in_flight.pop(key) for key in (*self._acknowledged, *self._postponed) if key in self._in_flight
        ]
        _fail([*self._in_flight.values()], GONE, "unknown")
        return carried

    def _write(self, line: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the listener finds the end
            self._daemon.socket.sendall(line)

    def _listen(self, on_end: Callable[["_DaemonConnection"], None]) -> None:
        with contextlib.suppress(ConnectionError):
            while (line := self._daemon.lines.readline()).endswith(b"\n"):
                for message in _outlines(line):
                    line = self._for_the_client(line, message)
                _emit(line)
        on_end(self)

    def _for_the_client(self, line: bytes, message: _Outline) -> bytes:
        """What a replay is answered with becomes news of a change, which may have come while nobody listened."""
        if not message.method:
            if (request := self._in_flight.get(message.id)) and _postpones(line, request):
                self._postponed.append(message.id)
                return b""
            self._in_flight.pop(message.id, None)
            self._acknowledged.discard(message.id)
            if replayed := self._replayed.pop(message.id, None):
                return _updated(replayed.param("uri")) if replayed.method == "resources/subscribe" else b""
        elif message.is_request:
            self._questions[alias := next(_own_ids)] = message.id
            return _with_id(line, message.id, alias)
        elif message.method == _CANCELLED:
            for asked_as, question_id in list(self._questions.items()):
                if question_id == message.param("requestId"):
                    self._questions.pop(asked_as, None)
                    return _line({"method": _CANCELLED, "params": {"requestId": asked_as}})
        elif message.method == "notifications/subscriptions/acknowledged":
            if (subscription := (stamp := message.param("_meta"))[_SUBSCRIPTION_ID]) in self._acknowledged:
                uris = message.param("notifications").get("resourceSubscriptions", ())
                return b"".join(_updated(uri, _meta=stamp) for uri in uris)
            self._acknowledged.add(subscription)
        return line


def _outlines(line: bytes) -> list[_Outline]:
    try:
        decoded = _decode(line.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError):
        return []  # the daemon says what is wrong with it
    return decoded if isinstance(decoded, list) else [decoded]


def _postpones(line: bytes, request: _Outline) -> bool:
    """A batch is answered as a whole, so a call in one is left for the client to make again."""
    is_suspect = request.method == _CALL and line.startswith(b"{") and b"call_again" in line
    return is_suspect and is_postponed(msgspec.json.decode(line).get("result"))


def _with_id(line: bytes, old: _RequestId, new: _RequestId) -> bytes:
    try:
        value = msgspec.json.decode(line.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError):
        return line
    for message in value if isinstance(value, list) else [value]:
        if message.get("id") == old:
            message["id"] = new
    return msgspec.json.encode(value) + b"\n"


def _updated(uri: object, **more: object) -> bytes:
    return _line({"method": "notifications/resources/updated", "params": {"uri": uri, **more}})


def _fail(requests: list[_Outline], reason: str, outcome: str, code: str = "worker_crashed") -> None:
    error = msgspec.json.encode({"error": {"code": code, "message": reason, "outcome": outcome}}).decode()
    failure = {"content": [{"type": "text", "text": error}], "isError": True, "resultType": "complete"}
    for request in requests:
        body = {"result": failure} if request.method == _CALL else {"error": {"code": -32000, "message": reason}}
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
