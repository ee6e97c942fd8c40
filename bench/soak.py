"""A week of console output in minutes: 1 GB through one recorded session that is dropped again and again."""

import socket
import threading
import time

from bench.client import Client, keepline, proportional_bytes

LAPS = 20
_BLOCKS_IN_A_LAP = 50
_BLOCK = b"".join(b"[%09d] eth0: link is up, queue depth nominal, %047d\r\n" % (n, n) for n in range(10_000))
_LAP_S = 600


def _console(listener: socket.socket, may_drop: threading.Semaphore) -> None:
    for lap in range(LAPS):
        with listener.accept()[0] as line:
            for _ in range(_BLOCKS_IN_A_LAP):
                line.sendall(_BLOCK)
            line.sendall(b"watchdog: lap %d\r\n" % lap)
            may_drop.acquire()
            line.shutdown(socket.SHUT_WR)
            while line.recv(4096):
                continue


def _session_after(client: Client, lap: int) -> dict[str, int]:
    deadline = time.monotonic() + _LAP_S
    while f"lap {lap}\n" not in client.call("telnet_history", session_id="soak", start=-100)["text"]:
        assert time.monotonic() < deadline, f"lap {lap} never ended"
        time.sleep(0.05)
    return dict(client.call("telnet_list")["sessions"][0])


def measure() -> dict[str, float]:
    may_drop, memory_mb = threading.Semaphore(0), []
    with socket.create_server(("127.0.0.1", 0)) as listener, keepline("[telnet]\nmax_backoff_s = 0.1") as client:
        threading.Thread(target=_console, args=(listener, may_drop), daemon=True).start()
        port, started_at = listener.getsockname()[1], time.perf_counter()
        client.call("telnet_connect", host="127.0.0.1", port=port, session_id="soak", record=True, reconnect=True)
        for lap in range(LAPS):
            session = _session_after(client, lap)
            memory_mb.append((proportional_bytes(session["pid"]) + proportional_bytes(client.process.pid)) / 1e6)
            if lap < LAPS - 1:
                may_drop.release()
        recorded_s, megabytes = time.perf_counter() - started_at, session["received_bytes"] / 1e6
        assert session["reconnects"] == LAPS - 1 and megabytes >= LAPS * _BLOCKS_IN_A_LAP * len(_BLOCK) / 1e6, session
        client.call("telnet_disconnect", session_id="soak")
        may_drop.release()

        found, start, started_at = "", 0, time.perf_counter()
        while start is not None:
            page = client.call("telnet_history", session_id="soak", grep=r"watchdog: lap \d+", start=start)
            found, start = found + page["text"], page.get("next_start")
        grep_s = time.perf_counter() - started_at
    assert found.splitlines() == [f"watchdog: lap {lap}" for lap in range(LAPS)], found
    return {
        "soak_mb": megabytes,
        "soak_record_mb_per_s": megabytes / recorded_s,
        "soak_memory_mb": memory_mb[0],
        "soak_memory_growth_mb": max(memory_mb) - memory_mb[0],
        "soak_grep_mb_per_s": megabytes / grep_s,
    }


def main() -> None:
    for name, figure in measure().items():
        print(f"{name:24} {figure:8.1f}")


if __name__ == "__main__":
    main()
