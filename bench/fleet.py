"""A fleet of simulated devices, each slow to answer: logged in, run and stored, at the default concurrency."""

import asyncio
import contextlib
import multiprocessing
import re
import socket
import time

from bench.client import keepline

DEVICES = 1000
ANSWER_S = 0.2
_TELNET_COMMAND = re.compile(rb"\xff(?:\xfa.*?\xff\xf0|[\xfb-\xfe].)", re.DOTALL)


async def _device(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def ask(prompt: bytes) -> bytes:
        writer.write(prompt)
        return _TELNET_COMMAND.sub(b"", await reader.readuntil(b"\r")).strip()

    with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        name = await ask(b"login: ")
        if await ask(name + b"\r\nPassword: ") != b"hunter2222":
            return
        while True:
            writer.write(await ask(b"\r\n" + name + b"#") + b"\r\n")
            await asyncio.sleep(ANSWER_S)
            writer.write(b"version of " + name)


def _simulate(listener: socket.socket) -> None:
    async def serve() -> None:
        await (await asyncio.start_server(_device, sock=listener, backlog=DEVICES)).serve_forever()

    asyncio.run(serve())


def measure() -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0), backlog=DEVICES) as listener:
        simulator = multiprocessing.get_context("fork").Process(target=_simulate, args=(listener,), daemon=True)
        simulator.start()
        shared = f'host = "127.0.0.1"\nport = {listener.getsockname()[1]}\npassword = "hunter2222"\n'
    try:
        with keepline("".join(f'[devices.r{n}]\nusername = "r{n}"\n{shared}' for n in range(DEVICES))) as client:
            started_at = time.perf_counter()
            result = client.call("fleet_run", devices=["*"], commands=["show version"], db_path="fleet.db")
            elapsed_s = time.perf_counter() - started_at
            right = "iif(output = 'version of ' || device, device, NULL)"
            sql = f"SELECT count(*), count(DISTINCT {right}) FROM fleet_results"
            stored = client.call("sqlite_query", db_path="fleet.db", sql=sql)
    finally:
        simulator.kill()
        simulator.join()
    assert result["succeeded"] == DEVICES and stored["rows"] == [[DEVICES, DEVICES]], (str(result)[:1000], stored)
    return {"fleet_1000_s": elapsed_s}


def main() -> None:
    print(f"{DEVICES} devices logged in, run and stored in {measure()['fleet_1000_s']:.1f} s")


if __name__ == "__main__":
    main()
