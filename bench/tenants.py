"""A quiet tenant's point queries, alone and beside a noisy tenant. Both are tokens on WebSockets.

The noisy one's client runs at the lowest priority, as if on another machine: only what it makes the daemon do counts.
"""

import contextlib
import multiprocessing
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from multiprocessing.synchronize import Event
from typing import Any

import msgspec
import trio
from trio_websocket import HandshakeError, WebSocketConnection, open_websocket

from bench.client import structured
from bench.daemon import HELLO, running_daemon
from bench.memory import peak_memory
from bench.timing import check, percentile

CALLS = 1000
_PAUSE_S = 0.003
_NOISE_AT_MOST_S = 120
_FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"

Connect = Callable[[], contextlib.AbstractAsyncContextManager[WebSocketConnection]]


def _connecting(port: int, token: str) -> Connect:
    @contextlib.asynccontextmanager
    async def connect() -> AsyncIterator[WebSocketConnection]:
        bearer = [(b"authorization", f"Bearer {token}".encode())]
        async with open_websocket("127.0.0.1", port, "/mcp", use_ssl=False, extra_headers=bearer) as websocket:
            await _ask(websocket, "initialize", HELLO)
            yield websocket

    return connect


async def _ask(websocket: WebSocketConnection, method: str, params: dict[str, Any]) -> Any:
    await websocket.send_message(msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    return msgspec.json.decode(await websocket.get_message())


async def _call(websocket: WebSocketConnection, tool: str, **arguments: Any) -> Any:
    return await _ask(websocket, "tools/call", {"name": tool, "arguments": {"db_path": "a.db", **arguments}})


async def idle_connections(websocket: WebSocketConnection, _: int) -> None:
    await trio.sleep_forever()


async def long_queries(websocket: WebSocketConnection, number: int) -> None:
    await _call(websocket, "sqlite_query", db_path=f"{number}.db", sql=_FOREVER, timeout_s=600)


async def large_calls(websocket: WebSocketConnection, _: int) -> None:
    while True:
        await _call(
            websocket, "sqlite_execute", sql=f"{_FOREVER} WHERE ? > ''", params=["x" * 15_000_000], timeout_s=600
        )


async def filling_the_disk(websocket: WebSocketConnection, _: int) -> None:
    while True:
        await _call(
            websocket, "sqlite_execute", sql="CREATE TABLE IF NOT EXISTS t(x); INSERT INTO t VALUES (zeroblob(5e6))"
        )


async def rapid_calls(websocket: WebSocketConnection, _: int) -> None:
    while True:
        await _call(websocket, "sqlite_query", sql="SELECT 1")


Noise = Callable[[WebSocketConnection, int], Awaitable[None]]
NOISES: dict[Noise, int] = {
    idle_connections: 1023,
    long_queries: 40,
    large_calls: 20,
    filling_the_disk: 4,
    rapid_calls: 20,
}


def _make_noise(noise: Noise, port: int, token: str, begun: Event) -> None:
    async def one(number: int, task_status: Any) -> None:
        try:
            async with _connecting(port, token)() as websocket:
                task_status.started()
                await noise(websocket, number)
        except HandshakeError:  # past its share
            task_status.started()

    async def everything() -> None:
        with trio.move_on_after(_NOISE_AT_MOST_S):
            async with trio.open_nursery() as nursery:
                for number in range(NOISES[noise]):
                    await nursery.start(one, number)
                begun.set()

    os.nice(19)
    trio.run(everything)


async def _quiet_p99_ms(connect: Connect) -> float:
    times_ms = []
    async with connect() as websocket:
        for number in range(CALLS + 20):
            await trio.sleep(_PAUSE_S)
            asked_at = time.perf_counter()
            reply = await _call(websocket, "sqlite_query", sql="SELECT ?", params=[number])
            times_ms.append((time.perf_counter() - asked_at) * 1000)
            check(structured(reply)["rows"] == [[number]], "the quiet tenant's row")
    return percentile(times_ms[20:], 0.99)


def measure() -> dict[str, float]:
    figures = {}
    for noise in NOISES:
        with running_daemon("[shares]\ndisk_bytes = 1_000_000_000") as daemon:
            noisy, quiet = (
                daemon.run("token", "add", name, "--role", "operator").strip() for name in ("noisy", "quiet")
            )
            with daemon.relay() as relay:
                pid = relay.call("server_status")["pid"]
            idle_ms = trio.run(_quiet_p99_ms, _connecting(daemon.ws_port, quiet))
            begun = multiprocessing.Event()
            tenant = multiprocessing.Process(target=_make_noise, args=(noise, daemon.ws_port, noisy, begun))
            with peak_memory(lambda pid=pid: [pid]) as peaks:
                tenant.start()
                try:
                    check(begun.wait(_NOISE_AT_MOST_S), "the noise")
                    beside_ms = trio.run(_quiet_p99_ms, _connecting(daemon.ws_port, quiet))
                    check(tenant.is_alive(), "the noise, to the end")
                finally:
                    tenant.kill()
                    tenant.join()
        own = {"idle_p99_ms": idle_ms, "p99_ms": beside_ms, "ratio": beside_ms / idle_ms, "daemon_peak_mb": peaks[pid]}
        figures |= {f"tenants.{noise.__name__}.{name}": value for name, value in own.items()}
    return figures
