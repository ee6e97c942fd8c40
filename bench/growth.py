"""How time and memory grow when the job is ten times as large. A ratio of 10 is linear."""

import contextlib
import mmap
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from bench.client import KEEPLINE, Client, keepline, proportional_bytes, scratch_home
from bench.device import LINE, simulated_device
from bench.memory import children_of, peak_memory
from bench.sessions import connect
from bench.timing import Work, check, timed

_ROWS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?) SELECT i, 'name ' || i, i * 0.5 FROM n"

Cost = tuple[float, float]  # milliseconds, and the megabytes that the work added


def measure() -> dict[str, float]:
    figures = {}
    for name, cost, size in (
        ("rows", _rows, 30_000),
        ("output", _output, 1_000_000),
        ("sessions", _sessions, 100),
        ("clients", _clients, 10),
    ):
        (small_ms, small_mb), (large_ms, large_mb) = cost(size), cost(size * 10)
        figures |= {f"growth.{name}_ms": small_ms, f"growth.{name}_tenfold_ms": large_ms}
        figures |= {f"growth.{name}_mb": small_mb, f"growth.{name}_tenfold_mb": large_mb}
        figures[f"growth.{name}_time_ratio"] = large_ms / small_ms
    return figures


def _cost(client: Client, work: Work) -> Cost:
    """The memory is what the supervisor's peak and the largest worker's rose by."""
    status = client.call("server_status")

    def held_mb(peaks: dict[int, float]) -> float:
        return peaks.pop(status["pid"]) + max(peaks.values())

    def pids() -> list[int]:
        return [status["pid"], *children_of(status["spawner_pid"])]

    with peak_memory(pids) as after:
        before = dict(after)
        elapsed_ms = statistics.median(timed(work) for _ in range(5))
    return elapsed_ms, held_mb(after) - held_mb(before)


def _rows(count: int) -> Cost:
    def work() -> Callable[[], None]:
        result = client.call(
            "sqlite_query", db_path="a.db", sql=_ROWS, params=[count], max_rows=count, max_bytes=60 << 20
        )
        return lambda: check(result["rows"] == [[i, f"name {i}", i * 0.5] for i in range(1, count + 1)], "the rows")

    with keepline() as client:
        client.call("sqlite_query", db_path="a.db", sql="SELECT 1")
        return _cost(client, work)


def _output(size: int) -> Cost:
    def work() -> Callable[[], None]:
        result = client.call("telnet_run", session_id=session, command=f"dump {size}", max_bytes=2 * size)
        return lambda: check(result["output"] == "\n".join([LINE.decode().strip()] * (size // len(LINE))), "the output")

    with simulated_device() as port, keepline() as client:
        client.call("telnet_run", session_id=(session := connect(client, port)), command="hello")
        return _cost(client, work)


def _sessions(count: int) -> Cost:
    with simulated_device() as port, keepline() as client:
        connect(client, port)
        before, started_at = proportional_bytes(client.process.pid), time.perf_counter()
        for _ in range(count):
            connect(client, port)
        elapsed_ms = (time.perf_counter() - started_at) * 1000
        pids = [client.process.pid, *(session["pid"] for session in client.call("telnet_list")["sessions"])]
        return elapsed_ms, (sum(map(proportional_bytes, pids)) - before) / 1e6


def _resident_bytes(pid: int) -> int:
    """Not PSS, which falls as more relays share the interpreter's pages."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE


def _clients(count: int) -> Cost:
    """Each is a relay to one daemon, and makes 100 queries."""
    with scratch_home() as (folder, env), contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, [*KEEPLINE, "stop"], env=env)

        def relay() -> Client:
            return stack.enter_context(contextlib.closing(Client([*KEEPLINE, "relay"], env=env, cwd=folder)))

        (first := relay()).call("sqlite_query", db_path="a.db", sql="SELECT 1")
        before = _resident_bytes(daemon := first.call("server_status")["pid"])
        clients = [relay() for _ in range(count)]
        started_at = time.perf_counter()
        for n in range(100):
            asked = [(client, client.start("sqlite_query", db_path="a.db", sql=f"SELECT {n}")) for client in clients]
            check(all(client.result(call)["rows"] == [[n]] for client, call in asked), "every client's query")
        return (time.perf_counter() - started_at) * 1000, (_resident_bytes(daemon) - before) / 1e6
