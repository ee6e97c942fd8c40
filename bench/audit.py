"""What the audit log costs: the same work through two daemons, one with the log and one without."""

import contextlib
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from bench.client import Client
from bench.daemon import running_daemon
from bench.timing import Work, check, interleaved

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.real_servers import FRR_PASSWORD, real_server

_ROUNDS, _EACH = 100, 20


def measure() -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(real_server("frr"))
        daemons = {
            name: stack.enter_context(running_daemon(f"[audit]\nenabled = {enabled}"))
            for name, enabled in (("on", "true"), ("off", "false"))
        }
        clients = {name: stack.enter_context(daemon.relay()) for name, daemon in daemons.items()}
        figures = _compared("command", {name: _command(client, port) for name, client in clients.items()})
        figures |= _compared("write", {name: _write(client) for name, client in clients.items()})
        logged = (daemons["on"].folder / "state/audit.jsonl").read_text()
        check(logged.count('"text":"show version"') == (_ROUNDS + 1) * _EACH, "a line for each command")
        return figures


def _compared(work: str, contenders: dict[str, Work]) -> dict[str, float]:
    times = interleaved(contenders, rounds=_ROUNDS, each=_EACH)
    on, off = statistics.median(times["on"]), statistics.median(times["off"])
    return {f"audit.{work}_on_ms": on, f"audit.{work}_off_ms": off, f"audit.{work}_ratio": on / off}


def _command(client: Client, port: int) -> Work:
    session = client.call("telnet_connect", host="127.0.0.1", port=port, password=FRR_PASSWORD)["session_id"]

    def work() -> Callable[[], None]:
        result = client.call("telnet_run", session_id=session, command="show version")
        return lambda: check(result["status"] == "done" and "FRRouting" in result["output"], "the command's output")

    return work


def _write(client: Client) -> Work:
    client.call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t(x)")

    def work() -> Callable[[], None]:
        result = client.call("sqlite_execute", db_path="a.db", sql="INSERT INTO t VALUES (1)")
        return lambda: check(result["changes"] == 1, "the rows written")

    return work
