"""One command on a real router's command line (frr), beside mctelnet and netmiko."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench import peers
from bench.client import Client, keepline
from bench.timing import Work, check, interleaved, summary

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.real_servers import FRR_PASSWORD, real_server

_COMMAND = "show version"
_ANSWER = re.compile(r"FRRouting.*configured with:.*'\s*(?:r1> ?)?", re.DOTALL)  # from its first line to its last

# netmiko is a library, so it runs in a process of its own and times itself, with no pipe in the figure.
_NETMIKO = """
import json, sys, time
from netmiko import ConnectHandler

router = ConnectHandler(device_type="generic_termserver_telnet", host="127.0.0.1", port=int(sys.argv[1]), fast_cli=True)
router.read_until_pattern("Password:")
router.write_channel(sys.argv[2] + "\\n")
router.read_until_pattern("r1>")
for command in sys.stdin:
    started_at = time.perf_counter()
    router.write_channel(command)  # its fastest way: send_command would poll less often
    output = router.read_until_pattern("r1>")
    print(json.dumps([(time.perf_counter() - started_at) * 1000, output]), flush=True)
"""


def measure() -> dict[str, float]:
    programs, quiet = peers.telnet_peers(), os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    with (
        real_server("frr") as port,
        keepline() as ours,
        contextlib.closing(Client([str(programs / "mctelnet")], env=quiet)) as theirs,
        subprocess.Popen(
            [programs / "python", "-c", _NETMIKO, str(port), FRR_PASSWORD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as netmiko,
    ):
        own_times: list[float] = []
        contenders = {"keepline": _keepline(ours, port), "mctelnet": _mctelnet(theirs, port)}
        times = interleaved(contenders | {"netmiko": _netmiko(netmiko, own_times)}, rounds=10, each=50)
        return summary("command", times | {"netmiko": own_times[50:]})


def _keepline(client: Client, port: int) -> Work:
    session = client.call("telnet_connect", host="127.0.0.1", port=port, password=FRR_PASSWORD)["session_id"]

    def work() -> Callable[[], None]:
        result = client.call("telnet_run", session_id=session, command=_COMMAND)
        return lambda: check(result["status"] == "done" and _ANSWER.fullmatch(result["output"]), "Keepline's output")

    return work


def _mctelnet(client: Client, port: int) -> Work:
    """At its best: send without waiting, then read up to the prompt."""
    found = re.search(r"\b[0-9a-f]{8}\b", str(client.call("connect", host="127.0.0.1", port=port)))
    assert found, "mctelnet gave no connection id"

    def run(line: str) -> str:
        client.call("send", connection_id=found[0], text=line, read_response=False)
        return str(client.call("read", connection_id=found[0], wait_for="r1>"))

    def work() -> Callable[[], None]:
        output = run(_COMMAND)
        return lambda: check(_ANSWER.search(output) and "r1>" in output, "mctelnet's output")

    run(FRR_PASSWORD)
    return work


def _netmiko(process: subprocess.Popen[str], own_times: list[float]) -> Work:
    def work() -> Callable[[], None]:
        assert process.stdout
        print(_COMMAND, file=process.stdin, flush=True)
        elapsed_ms, output = json.loads(process.stdout.readline())
        own_times.append(elapsed_ms)
        return lambda: check(_ANSWER.search(output) and "r1>" in output, "netmiko's output")

    return work
