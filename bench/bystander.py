"""A bystander's longest wait while another client of the daemon does its worst. Name triggers to run only those."""

import contextlib
import http.client
import os
import resource
import signal
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import trio
from trio_websocket import open_websocket

from bench.client import Client, keepline, proportional_bytes, structured
from bench.daemon import HELLO, Daemon, running_daemon
from bench.device import simulated_device
from bench.timing import Work, check, interleaved

DEVICES = 20_000
STATEMENTS = 100_000
LINES = 300_000
ROWS = 300_000
_HOLD_S = 2  # for which a lasting trigger is watched
_PATIENCE_S = 60
_NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?)"
_LARGE_QUERY = {
    "db_path": "large.db",
    "sql": f"{_NUMBERS} SELECT i, printf('%040d', i) FROM n",
    "params": [ROWS],
    "max_rows": ROWS,
    "max_bytes": 1 << 25,
}


@dataclass
class _Scene:
    """What one trigger works with."""

    daemon: Daemon
    client: Client
    device_port: int
    config: str
    figures: dict[str, float] = field(default_factory=dict)

    @contextlib.contextmanager
    def watched(self, *options: str) -> Iterator[None]:
        command = [sys.executable, "-m", "bench.bystander_client", str(self.device_port), *options]
        env = self.daemon.env | {"PYTHONPATH": str(Path(__file__).parents[1])}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, cwd=self.daemon.folder
        ) as bystander:
            check(bystander.stdout and bystander.stdout.readline(), "the bystander did not start")
            yield
            report = bystander.communicate()[0]
        check(report, "a call of the bystander's failed")
        self.figures["wait_ms"], self.figures["loop_ms"] = map(float, report.split())

    @property
    def pid(self) -> int:
        return int(self.client.call("server_status")["pid"])

    def connect(self, port: int = 0) -> str:
        return str(self.client.call("telnet_connect", host="127.0.0.1", port=port or self.device_port)["session_id"])

    def error(self, tool: str, **arguments: Any) -> dict[str, Any]:
        return _error(self.client.reply(self.client.start(tool, **arguments)))

    def database(self, name: str, script: str) -> sqlite3.Connection:
        connection = sqlite3.connect(self.daemon.folder / name, isolation_level=None)
        connection.executescript(script)
        return connection

    @contextlib.contextmanager
    def deaf_client(self, tool: str, arguments: dict[str, Any], count: int) -> Iterator[None]:
        """Enters once the first of its results has begun to arrive."""
        with socket.socket(socket.AF_UNIX) as deaf, deaf.makefile("rb", buffering=0) as replies:
            deaf.connect(f"{self.daemon.env['KEEPLINE_STATE_DIR']}/keepline.sock")
            deaf.sendall(_line("initialize", HELLO, id=0))
            replies.readline()
            call = {"name": tool, "arguments": arguments}
            calls = [_line("tools/call", call, id=number + 1) for number in range(count)]
            deaf.sendall(b"".join([_line("notifications/initialized", {}), *calls]))
            check(b"error" not in deaf.recv(200, socket.MSG_PEEK), "the deaf client's call failed")
            yield


def _line(method: str, params: dict[str, Any], **more: int) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params, **more}) + b"\n"


def _error(reply: dict[str, Any]) -> dict[str, Any]:
    check(reply["result"]["isError"], "a call that should have failed")
    return dict(msgspec.json.decode(reply["result"]["content"][0]["text"])["error"])


def deaf_client_on_a_session(scene: _Scene) -> None:
    session = scene.connect()
    dump = {"session_id": session, "command": "dump 960000", "max_bytes": 2_000_000}
    with scene.watched(), scene.deaf_client("telnet_run", dump, 2):
        time.sleep(_HOLD_S)
        check(scene.client.call("telnet_run", session_id=session, command="x")["output"] == "X", "the shared session")


def waiting_read(scene: _Scene) -> None:
    client, session = scene.client, scene.connect()
    with scene.watched():
        read = client.start("telnet_read", session_id=session, until="never", wait_s=_HOLD_S + 1)
        run = client.start("telnet_run", session_id=session, command="x", timeout_s=1)
        check(client.next_reply()["id"] == run, "the run waited for the read, past its timeout")
        check(not client.result(read)["matched"], "the read did not wait")


def locked_file(scene: _Scene) -> None:
    holder = scene.database("locked.db", "CREATE TABLE t(x); BEGIN EXCLUSIVE")
    with contextlib.closing(holder), scene.daemon.relay() as other, scene.watched():
        reads = [
            (client, client.start("sqlite_query", db_path="locked.db", sql="SELECT * FROM t", timeout_s=_HOLD_S))
            for client in [scene.client, other] * 16
        ]
        codes = {_error(client.reply(read))["code"] for client, read in reads}
    check("database_busy" in codes and codes <= {"database_busy", "timeout"}, f"the reads ended with {codes}")


def slow_greps(scene: _Scene) -> None:
    session = scene.client.call("telnet_connect", host="127.0.0.1", port=scene.device_port, record=True)["session_id"]
    for _ in range(8):
        scene.client.call("telnet_run", session_id=session, command="dump 960000")
    with scene.daemon.relay() as searcher, scene.watched("text"):
        greps = [searcher.start("telnet_history", session_id=session, grep=r"(\w+\W+){3}[xyz]\d") for _ in range(6)]
        time.sleep(_HOLD_S)
        ping, first = searcher.send("ping", {}), searcher.next_reply()
        check(first["id"] == ping, f"a grep was not slow: {first}")
        for grep in greps:
            searcher.notify("notifications/cancelled", {"requestId": grep})


def long_send(scene: _Scene) -> None:
    def count_lines(listener: socket.socket) -> int:
        with listener.accept()[0] as connection, connection.makefile("rb") as typed:
            return sum(line.endswith(b"line\r\n") for line in typed)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(_PATIENCE_S)
        counted = threads.submit(count_lines, listener)
        session = scene.connect(listener.getsockname()[1])
        try:
            with scene.watched():
                scene.client.call("telnet_send", session_id=session, command="\r\n".join(["line"] * LINES))
        finally:
            scene.client.call("telnet_disconnect", session_id=session)
    check(counted.result() == LINES, f"{counted.result()} lines arrived")


def many_statements(scene: _Scene) -> None:
    scene.database("statements.db", "CREATE TABLE t(x)").close()
    statements = [{"sql": "INSERT INTO t VALUES (?)", "params": [number]} for number in range(STATEMENTS)]
    with scene.watched():
        result = scene.client.call("sqlite_transaction", db_path="statements.db", statements=statements, timeout_s="30")
    check(result["changes"] == STATEMENTS, "the statements' changes")


def many_rows(scene: _Scene) -> None:
    scene.database("rows.db", "CREATE TABLE t(x, y)").close()
    rows = [{"x": number, "y": "some text"} for number in range(STATEMENTS)]
    with scene.watched():
        result = scene.client.call("sqlite_insert", db_path="rows.db", table="t", rows=rows, timeout_s="30")
    check(result["inserted"] == STATEMENTS, "the rows inserted")


def large_result_over_http(scene: _Scene) -> None:
    headers = {"authorization": scene.daemon.bearer, "content-type": "application/json"}
    headers["accept"] = "application/json, text/event-stream"

    def post(body: bytes) -> bytes:
        connection.request("POST", "/mcp", body, headers)
        response = connection.getresponse()
        headers.setdefault("mcp-session-id", response.getheader("mcp-session-id", ""))
        return response.read()

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", scene.daemon.http_port)) as connection:
        post(_line("initialize", HELLO, id=0))
        post(_line("notifications/initialized", {}))
        with scene.watched():
            body = post(_line("tools/call", {"name": "sqlite_query", "arguments": _LARGE_QUERY}, id=1))
    check(len(structured(msgspec.json.decode(body.rpartition(b"data: ")[2]))["rows"]) == ROWS, "the rows over HTTP")


def large_result_over_websocket(scene: _Scene) -> None:
    async def fetch() -> str | bytes:
        options: Any = {
            "extra_headers": [(b"authorization", scene.daemon.bearer.encode())],
            "max_message_size": 1 << 27,
        }
        async with open_websocket("127.0.0.1", scene.daemon.ws_port, "/mcp", use_ssl=False, **options) as websocket:
            await websocket.send_message(_line("initialize", HELLO, id=0))
            await websocket.get_message()
            await websocket.send_message(_line("notifications/initialized", {}))
            await websocket.send_message(_line("tools/call", {"name": "sqlite_query", "arguments": _LARGE_QUERY}, id=1))
            return await websocket.get_message()

    with scene.watched():
        reply = trio.run(fetch)
    check(len(structured(msgspec.json.decode(reply))["rows"]) == ROWS, "the rows over WebSocket")


def device_list(scene: _Scene) -> None:
    with scene.watched():
        check(len(scene.client.call("telnet_devices")["devices"]) == DEVICES, "the devices listed")


def completion(scene: _Scene) -> None:
    params = {"ref": {"type": "ref/prompt", "name": "audit_fleet"}, "argument": {"name": "devices", "value": "sw"}}
    with scene.watched():
        reply = scene.client.reply(scene.client.send("completion/complete", params))
    check(reply["result"]["completion"]["total"] == DEVICES, "the names completed")


def mistyped_name(scene: _Scene) -> None:
    with scene.watched():
        check('"switch-12345"?' in scene.error("telnet_connect", device="swtich-12345")["message"], "the suggestion")


def fleet_selection(scene: _Scene) -> None:
    """The first device's password file is empty, which stops the run."""
    with scene.watched():
        result = scene.client.call("fleet_run", devices=["switch-*"], commands=["x"], concurrency=1, max_failures=1)
    check((result["failed"], result["skipped"]) == (1, DEVICES - 1), "the devices selected")


def console_overview(scene: _Scene) -> None:
    """The overview lists fleet runs, so one over every device comes first."""

    async def watch(cookie: str, key: str) -> Any:
        headers = [(b"cookie", cookie.encode()), (b"origin", f"http://127.0.0.1:{port}".encode())]
        async with open_websocket("127.0.0.1", port, "/live", use_ssl=False, extra_headers=headers) as page:
            for message in ({"type": "hello", "key": key}, {"type": "watch", "view": {"type": "overview"}}):
                await page.send_message(msgspec.json.encode(message).decode())
            shown = {}
            with trio.move_on_after(_HOLD_S + 1):
                while True:
                    told = msgspec.json.decode(await page.get_message())
                    shown[told["kind"]] = told["body"]
        return shown["processes"]["status"]

    port = scene.daemon.http_port
    run = {"devices": ["switch-*"], "commands": ["x"], "concurrency": 1, "max_failures": 1, "db_path": "fleet.db"}
    scene.client.call("fleet_run", **run, background=True)
    while scene.client.call("server_status")["fleets"][-1]["state"] == "running":
        time.sleep(0.1)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", f"/sign-in?{urlsplit(scene.daemon.run('console').strip()).query}")
        signed_in = connection.getresponse().headers
    with scene.watched():
        status = trio.run(watch, signed_in["set-cookie"].partition(";")[0], signed_in["location"].partition("=")[2])
    check(status["fleets"][-1]["skipped"] == DEVICES - 1, "the fleet run in the overview")


def password_files(scene: _Scene) -> None:
    def query(client: Client) -> Work:
        def work() -> Callable[[], object]:
            result = client.call("sqlite_query", db_path="a.db", sql="SELECT 1")
            return lambda: check(result["rows"] == [[1]], "a point query")

        return work

    inventory = Path(msgspec.toml.decode(scene.config)["telnet"]["inventory"])
    refusal = scene.error("sqlite_import", db_path="a.db", table="t", file=str(inventory.with_name("12345.txt")))
    check(refusal["code"] == "denied", "a password file was within reach")
    with scene.watched():
        interleaved({"daemon": query(scene.client)}, rounds=1, each=200)
    with keepline() as without, keepline(scene.config) as with_files:
        times = interleaved({"without": query(without), "with": query(with_files)}, rounds=10, each=50)
    scene.figures["ratio"] = statistics.median(times["with"]) / statistics.median(times["without"])


def huge_prompt(scene: _Scene) -> None:
    session = scene.connect()
    with scene.watched():
        refusal = scene.error("telnet_run", session_id=session, command="x", prompt="sim#|" + "q" * 140_000)
    check(refusal["code"] in ("invalid_argument", "limit_exceeded"), f"the prompt gave {refusal['code']}")
    check(scene.client.call("telnet_run", session_id=session, command="x")["output"] == "X", "the session afterwards")


def oversized_parse(scene: _Scene) -> None:
    numbers = f"[{','.join('1' * 1000)}]"  # the device repeats it, and each number becomes an object
    with running_daemon("[limits]\nresult_bytes = 10000") as daemon, daemon.relay() as client:
        small = _Scene(daemon, client, scene.device_port, "", scene.figures)
        with small.watched():
            result = client.call("telnet_run", session_id=small.connect(), command=numbers, parse=True)
    check(result["output"] == numbers and "result_bytes" in result["parse_error"], "the output of a parse too large")


def dead_spawner(scene: _Scene) -> None:
    descriptors = f"/proc/{scene.pid}/fd"
    while len(os.listdir(descriptors)) < 1100:
        scene.connect()
    spawner = scene.client.call("server_status")["spawner_pid"]
    with scene.watched():
        os.kill(spawner, signal.SIGKILL)
        scene.connect()
    check(scene.client.call("server_status")["spawner_pid"] != spawner, "the spawner was not replaced")


def no_descriptors(scene: _Scene) -> None:
    pid = scene.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    with scene.watched():
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            refusal = scene.error("telnet_connect", host="127.0.0.1", port=scene.device_port)
            time.sleep(_HOLD_S)
        finally:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    check(refusal["code"] == "limit_exceeded" and scene.connect(), f"the connect gave {refusal['code']}")


def large_replies_unread(scene: _Scene) -> None:
    pid = scene.pid
    before = proportional_bytes(pid)
    with scene.watched(), scene.deaf_client("sqlite_query", _LARGE_QUERY, 16):
        while any(worker.get("sql") == _LARGE_QUERY["sql"] for worker in _workers(scene)):
            time.sleep(0.1)
        scene.figures["held_mb"] = (proportional_bytes(pid) - before) / 1e6


def _workers(scene: _Scene) -> list[dict[str, Any]]:
    return list(scene.client.call("server_status")["sqlite_workers"])


def long_diff(scene: _Scene) -> None:
    old = "".join(f"interface {number}\n no shutdown\n" for number in range(10_000))
    texts = [old, old.replace("0\n no shutdown", "0\n shutdown")]
    query = {"db_path": "a.db", "sql": "SELECT text_diff(?, ?)", "params": texts, "max_bytes": 1 << 20}
    with scene.watched():
        [[difference]] = scene.client.call("sqlite_query", **query)["rows"]
    check(difference.count("no shutdown") == 1000, "the lines that differ")


def many_tables(scene: _Scene) -> None:
    # CREATE TABLE takes longer with each table, so the schema is written directly.
    rows = "SELECT 'table', 't' || i, 't' || i, 2, 'CREATE TABLE t' || i || '(x)' FROM n"
    with contextlib.closing(scene.database("tables.db", "CREATE TABLE t0(x); PRAGMA writable_schema = ON")) as maker:
        maker.execute(f"{_NUMBERS} INSERT INTO sqlite_master {rows}", [9999])
    with scene.watched():
        result = scene.client.call("sqlite_list_tables", db_path="tables.db", detail=True, max_bytes=1 << 24)
    check(sum("error" not in table for table in result["details"]) == 10_000, "the tables described")


TRIGGERS = {
    trigger.__name__: trigger
    for trigger in (
        deaf_client_on_a_session,
        waiting_read,
        locked_file,
        slow_greps,
        long_send,
        many_statements,
        many_rows,
        large_result_over_http,
        large_result_over_websocket,
        device_list,
        completion,
        mistyped_name,
        fleet_selection,
        console_overview,
        password_files,
        huge_prompt,
        oversized_parse,
        no_descriptors,
        large_replies_unread,
        long_diff,
        many_tables,
        dead_spawner,  # last, since it leaves hundreds of sessions open
    )
}


def _write_inventory(folder: Path, device_port: int) -> str:
    """Gives the config that names it."""
    rows = ["name,host,port,groups,password_file"]
    for number in range(DEVICES):
        (file := folder / f"{number}.txt").write_text("a password" if number else "")
        rows.append(f"switch-{number},127.0.0.1,{device_port},site-{number % 100},{file}")
    (folder / "devices.csv").write_text("\n".join(rows))
    return f"[telnet]\ninventory = '{folder}/devices.csv'"


@contextlib.contextmanager
def _patience(name: str) -> Iterator[None]:
    """A call that hangs fails the benchmark."""
    signal.signal(signal.SIGALRM, lambda *_: check(False, f"{name} took over {_PATIENCE_S} s"))
    signal.alarm(_PATIENCE_S)
    try:
        yield
    finally:
        signal.alarm(0)


def measure(names: Collection[str] = TRIGGERS) -> dict[str, float]:
    figures: dict[str, float] = {}
    with simulated_device() as device_port, tempfile.TemporaryDirectory(prefix="keepline-") as folder:
        config = _write_inventory(Path(folder), device_port)
        with running_daemon(config) as daemon, daemon.relay() as client:
            for name in names:
                print(f"  {name:40}", end="\r", file=sys.stderr, flush=True)
                with _patience(name):
                    TRIGGERS[name](scene := _Scene(daemon, client, device_port, config))
                figures |= {f"bystander.{name}.{figure}": value for figure, value in scene.figures.items()}
    return figures


def main() -> None:
    for name, value in measure(sys.argv[1:] or TRIGGERS).items():
        print(f"{name:48}{value:12.2f}")


if __name__ == "__main__":
    main()
