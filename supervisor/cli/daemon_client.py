"""The command line's end of the daemon's Unix socket.

A connection may open with one greeting of Keepline's own (see `transports.unix_socket`).
After `keepline/bind` it is plain MCP.
"""

import contextlib
import socket
import sys
import time
from typing import Any

import msgspec

from keepline.protocol.sockets import short_path
from keepline.supervisor.cli.same_config import check_config
from keepline.supervisor.daemon.options import Options
from keepline.supervisor.runtime.folders import named_config_file
from keepline.supervisor.runtime.refusal import Refusal

GONE = "the Keepline daemon went away during the call; sessions survive a restart, so check its effect, then call again"
_START_WITHIN_S = 30
_INTRODUCED_WITHIN_S = 2
_MISSING_CAPABILITY = -32021
_ENVELOPE = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


class DaemonGone(Refusal):
    pass


class DaemonClient:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.lines = connection.makefile("rb")
        self.bound_by: Options | None = None

    def greet(self, method: str, params: dict[str, Any], options: Options) -> Any:
        """Raises `OtherConfig`, which may also be why the daemon refused, as for a role that it does not have."""
        reply = self._exchange(method, params)
        try:
            if "result" in reply:
                check_config(options, reply["result"].get("config"))
            elif told := reply["error"].get("data", {}).get("config"):
                check_config(options, told)
            return _result_of(reply)
        except Refusal:
            self.close()
            raise

    def request(self, method: str, params: dict[str, Any]) -> Any:
        return _result_of(self._exchange(method, params))

    def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result or the error as JSON, and whether the call succeeded."""
        result = self.request("tools/call", {"name": tool, "arguments": arguments, "_meta": _ENVELOPE})
        if is_postponed(result) and self.bound_by:
            with contextlib.suppress(ConnectionError):
                self.lines.read()  # once this daemon has hung up, a connection waits for its successor
            with contextlib.closing(bound(require(self.bound_by), self.bound_by)) as successor:
                return successor.call(tool, arguments)
        return result["content"][0]["text"], not result["isError"]

    def result(self, tool: str, **arguments: Any) -> Any:
        text, succeeded = self.call(tool, arguments)
        if not succeeded:
            raise Refusal(msgspec.json.decode(text)["error"]["message"])
        return msgspec.json.decode(text)

    def close(self) -> None:
        self.lines.close()
        self.socket.close()

    def _exchange(self, method: str, params: dict[str, Any]) -> Any:
        try:
            self.socket.sendall(
                msgspec.json.encode({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}) + b"\n"
            )
            line = self.lines.readline()
        except ConnectionError:
            line = b""
        if not line.endswith(b"\n"):
            raise DaemonGone(GONE if method == "tools/call" else "the daemon went away before it answered; see its log")
        return msgspec.json.decode(line)


def _result_of(reply: dict[str, Any]) -> Any:
    if not (error := reply.get("error")):
        return reply["result"]
    if error["code"] != _MISSING_CAPABILITY:
        raise Refusal(error["message"])
    text = msgspec.json.encode({"error": {"code": error["data"]["code"], "message": error["message"]}}).decode()
    return {"content": [{"text": text}], "isError": True}  # as the same call fails with no daemon


def is_postponed(result: Any) -> bool:
    """Whether a restart ended this call before it had any effect, so that the next daemon should get it."""
    try:
        return bool(result["isError"] and msgspec.json.decode(result["content"][0]["text"])["error"]["call_again"])
    except (LookupError, TypeError, ValueError):
        return False


def reach(options: Options) -> DaemonClient | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with short_path(path := options.state.socket) as address:
            connection.connect(address)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise Refusal(f"cannot reach the daemon at {path}: {error.strerror or error}") from None
    return DaemonClient(connection)


def require(options: Options) -> DaemonClient:
    if daemon := reach(options):
        return daemon
    raise Refusal(f"no daemon runs in {options.state.path}; start one with `keepline serve` or `keepline relay`")


def introduction(options: Options) -> dict[str, Any]:
    """What the daemon says of itself when it is greeted. Empty if none runs, or none answers in good time."""
    with contextlib.suppress(Refusal, OSError), contextlib.closing(require(options)) as daemon:
        daemon.socket.settimeout(_INTRODUCED_WITHIN_S)
        return dict(daemon.request("keepline/bind", {"folder": "/"}))
    return {}


def bound(daemon: DaemonClient, options: Options) -> DaemonClient:
    daemon.greet("keepline/bind", options.restrictions(), options)
    daemon.bound_by = options
    return daemon


def reach_or_start(options: Options) -> DaemonClient:
    deadline = time.monotonic() + _START_WITHIN_S
    while True:
        try:
            if daemon := reach(options):
                return bound(daemon, options)
            _start(options)
        except DaemonGone:
            time.sleep(0.05)  # it was on its way out
        if time.monotonic() > deadline:
            raise Refusal(f"the daemon did not start in {_START_WITHIN_S} s; see {options.state.log}")


def _start(options: Options) -> None:
    """This connection's own limits are not passed on: they must never become the daemon's."""
    import subprocess

    from keepline.supervisor.daemon.lock import ALREADY_RUNNING

    command = [
        sys.executable,
        "-P",
        "-m",
        "keepline.supervisor",
        "serve",
        "--detach",
        "--state-dir",
        options.state.path,
    ]
    command += ["--config", file] if (file := named_config_file(options.config)) else []
    command += ["--log-level", options.log_level] if options.log_level else []
    started = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/")
    if started.returncode == ALREADY_RUNNING:
        time.sleep(0.05)
    elif started.returncode:
        raise Refusal(f"the daemon could not start: {started.stderr.strip().removeprefix('keepline: ')}")
