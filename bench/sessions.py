"""What a process for every session costs: memory, idle time, opening, intake, recovery, and leaks."""

import os
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from bench.client import Client, keepline, proportional_bytes
from bench.device import LINE, simulated_device
from bench.memory import children_of
from bench.timing import Work, check, interleaved, percentile

_SESSIONS = 2000
_CYCLES = 10_000
_IDLE_S = 10


def measure() -> dict[str, float]:
    with simulated_device() as port:
        return _crowd(port) | _intake(port) | _recovery(port) | _cycles(port)


def connect(client: Client, port: int) -> str:
    return client.call("telnet_connect", host="127.0.0.1", port=port)["session_id"]


def _pids(client: Client) -> list[int]:
    status = client.call("server_status")
    workers = [*status["sqlite_workers"], *client.call("telnet_list")["sessions"]]
    return [status["pid"], status["spawner_pid"], *(worker["pid"] for worker in workers)]


def _cpu_s(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def _command(client: Client, session: str) -> Work:
    def work() -> Callable[[], None]:
        result = client.call("telnet_run", session_id=session, command="hello")
        return lambda: check(result["output"] == "HELLO", "a command's output")

    return work


def _visit(client: Client, port: int) -> Work:
    def work() -> Callable[[], None]:
        session = connect(client, port)
        return lambda: check(client.call("telnet_disconnect", session_id=session)["was_open"], "a new session")

    return work


def _crowd(port: int) -> dict[str, float]:
    with keepline() as crowded:
        started_at = time.perf_counter()
        sessions = [connect(crowded, port) for _ in range(_SESSIONS)]
        figures = {"sessions.opened_per_s": _SESSIONS / (time.perf_counter() - started_at)}
        # Each has done some work, since a page that a worker has touched is no longer shared.
        for at in range(0, _SESSIONS, 200):
            runs = [
                crowded.start("telnet_run", session_id=session, command="hello") for session in sessions[at : at + 200]
            ]
            check(all(crowded.result(run)["output"] == "HELLO" for run in runs), "every session's first command")
        pids = _pids(crowded)
        figures["sessions.mb_each"] = sum(map(proportional_bytes, pids)) / _SESSIONS / 1e6
        before = _cpu_s(pids)
        time.sleep(_IDLE_S)
        figures["sessions.idle_percent_of_core"] = (_cpu_s(pids) - before) / _IDLE_S * 100
        with keepline() as lone:
            commands = {"lone": _command(lone, connect(lone, port)), "crowded": _command(crowded, sessions[0])}
            visits = {"lone": _visit(lone, port), "crowded": _visit(crowded, port)}
            for name, contenders, each in (("latency", commands, 100), ("connect", visits, 10)):
                alone, among = map(statistics.median, interleaved(contenders, rounds=20, each=each).values())
                figures |= {f"sessions.{name}_ms": alone, f"sessions.{name}_crowded_ratio": among / alone}
        return figures


def _intake(port: int) -> dict[str, float]:
    size = 10_000_000 * len(LINE)
    with keepline() as client:
        session, started_at = connect(client, port), time.perf_counter()
        client.call("telnet_send", session_id=session, command=f"dump {size}")
        while client.call("telnet_list")["sessions"][0]["received_bytes"] < size:
            time.sleep(0.01)
        elapsed_s = time.perf_counter() - started_at
        tail = client.call("telnet_read", session_id=session, until="sim#", wait_s=10)["data"]
        check(tail.encode().endswith(LINE * 1000 + b"sim#"), "the end of the stream")
    return {"sessions.intake_mb_per_s": size / elapsed_s / 1e6}


def _recovery(port: int) -> dict[str, float]:
    """From the SIGKILL to the answer to the next command."""
    times = []
    with keepline() as client:
        command = _command(client, connect(client, port))
        command()
        for _ in range(200):
            pid = client.call("telnet_list")["sessions"][0]["pid"]
            started_at = time.perf_counter()
            os.kill(pid, signal.SIGKILL)
            command()()
            times.append((time.perf_counter() - started_at) * 1000)
        check(client.call("telnet_list")["sessions"][0]["restarts"] == len(times), "every kill was counted")
    return {"recovery.ms": statistics.median(times), "recovery.p99_ms": percentile(times, 0.99)}


def _cycles(port: int) -> dict[str, float]:
    def holdings() -> tuple[int, int, float]:
        time.sleep(0.5)  # for the last worker to be gone
        supervisor, spawner = pids = _pids(client)[:2]
        descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (supervisor, spawner))
        return descriptors, len(children_of(spawner)), sum(map(proportional_bytes, pids)) / 1e6

    with keepline() as client:
        visit, marks = _visit(client, port), []
        for count in (500, _CYCLES):
            for _ in range(count):
                visit()()
            marks.append(holdings())
    names = ("cycles.more_descriptors", "cycles.more_processes", "cycles.more_mb")
    return {name: after - before for name, before, after in zip(names, *marks, strict=True)}
