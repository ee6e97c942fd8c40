"""What a process for every session costs: intake, chatter, recovery, and leaks."""

import os
import signal
import statistics
import time
from collections.abc import Callable

from bench.client import Client, keepline, proportional_bytes
from bench.device import LINE, simulated_device
from bench.memory import children_of
from bench.timing import Work, check, percentile, timed

_CYCLES = 10_000
_CHATTERING = 250


def measure() -> dict[str, float]:
    with simulated_device() as port:
        return _intake(port) | _beside_chatter(port) | _recovery(port) | _cycles(port)


def connect(client: Client, port: int) -> str:
    return client.call("telnet_connect", host="127.0.0.1", port=port)["session_id"]


def pids_of(client: Client) -> list[int]:
    status = client.call("server_status")
    return [status["pid"], status["spawner_pid"], *children_of(status["spawner_pid"])]


def command_on(client: Client, session: str) -> Work:
    def work() -> Callable[[], None]:
        result = client.call("telnet_run", session_id=session, command="hello")
        return lambda: check(result["output"] == "HELLO", "a command's output")

    return work


def visit_to(client: Client, port: int) -> Work:
    def work() -> Callable[[], None]:
        session = connect(client, port)
        return lambda: check(client.call("telnet_disconnect", session_id=session)["was_open"], "a new session")

    return work


def intake_mb_per_s(client: Client, session: str, size: int) -> float:
    """For the client's only session."""
    started_at = time.perf_counter()
    client.call("telnet_send", session_id=session, command=f"dump {size}")
    while client.call("telnet_list")["sessions"][0]["received_bytes"] < size:
        time.sleep(0.01)
    elapsed_s = time.perf_counter() - started_at
    tail = client.call("telnet_read", session_id=session, until="sim#", wait_s=10)["data"]
    check(tail.encode().endswith(LINE * 1000 + b"sim#"), "the end of the stream")
    return size / elapsed_s / 1e6


def _intake(port: int) -> dict[str, float]:
    with keepline() as client:
        return {"sessions.intake_mb_per_s": intake_mb_per_s(client, connect(client, port), 10_000_000 * len(LINE))}


def _beside_chatter(port: int) -> dict[str, float]:
    """Another device sends each of many sessions a line, pauses for 2 ms, and starts again. Nobody reads them."""
    with keepline() as client, simulated_device() as chatty_port:
        command, visit = command_on(client, connect(client, port)), visit_to(client, port)
        command()
        chatty = [connect(client, chatty_port) for _ in range(_CHATTERING)]
        client.call_each("telnet_send", [{"session_id": each, "command": "chatter"} for each in chatty])
        started_at, commands, visits = time.monotonic(), [], []
        while time.monotonic() < started_at + 10:
            time.sleep(0.05)
            commands.append(timed(command))
            visits.append(timed(visit))
        received = [each["received_bytes"] for each in client.call("telnet_list")["sessions"]]
        check(sum(size > 100 * len(LINE) for size in received) >= _CHATTERING, "every session had its chatter")
    return {
        "chatter.command_ms": statistics.median(commands),
        "chatter.connect_ms": statistics.median(visits),
        "chatter.lines_per_s": sum(received) / len(LINE) / 10,
    }


def _recovery(port: int) -> dict[str, float]:
    """From the SIGKILL to the answer to the next command."""
    times = []
    with keepline() as client:
        command = command_on(client, connect(client, port))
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
        supervisor, spawner = pids = pids_of(client)[:2]
        descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (supervisor, spawner))
        return descriptors, len(children_of(spawner)), sum(map(proportional_bytes, pids)) / 1e6

    with keepline() as client:
        visit, marks = visit_to(client, port), []
        for count in (500, _CYCLES):
            for _ in range(count):
                visit()()
            marks.append(holdings())
    names = ("cycles.more_descriptors", "cycles.more_processes", "cycles.more_mb")
    return {name: after - before for name, before, after in zip(names, *marks, strict=True)}
