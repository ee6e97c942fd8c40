"""The queue for devices, through restarts of the daemon."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.client import KEEPLINE, MODERN, PATIENCE_S
from support.devices import router
from support.inventory import entry, group
from support.network import Served
from support.waiting import eventually, free_port


def calls_in_flight(served, token):
    metrics = served.fetch("GET", "/metrics", headers={"Authorization": f"Bearer {token}"}).text
    return float(metrics.partition("\nkeepline_calls_in_flight ")[2].split()[0])


def test_fifty_jobs_share_twenty_boards_and_keep_their_order_through_a_restart(home, device):
    boards = [device(router({b"test": b"pass\r\n"})) for _ in range(20)]
    config = "".join(entry(f"b{n}", board.port, groups=["rack"], max_sessions=1) for n, board in enumerate(boards))
    served = Served(home, config=config)
    tokens, asking = [served.token() for _ in range(50)], {"device": "rack", "session_id": "job", "wait_s": 300}
    jobs = [served.client("http", token, revision=MODERN) for token in tokens]
    with ThreadPoolExecutor(20) as threads:
        held = list(threads.map(lambda job: job.call("telnet_connect", **asking)["device"], jobs[:20]))
    assert len(set(held)) == 20
    waits = {}
    for number in range(20, 50):
        client = served.client(("http", "ws")[number % 2], tokens[number]) if number % 3 else jobs[number]
        waits[number] = client.start("telnet_connect", **asking)
        eventually(lambda: calls_in_flight(served, tokens[0]) == len(waits))

    home.run("restart")
    for number in reversed(range(20, 50)):
        error = waits[number].error()
        assert (error["outcome"], error["call_again"]) == ("not_applied", True)
        waits[number] = jobs[number].start("telnet_connect", **asking)
    for number, job in enumerate(jobs):
        assert job.call("telnet_run", session_id="job", command="test")["output"] == "pass"
        job.call("telnet_disconnect", session_id="job")
        if following := waits.pop(number + 20, None):
            held.append(following.value()["device"])
            assert held[-1] == held[number] and not any(later.done() for later in waits.values())
    assert sum(len(board.peers) for board in boards) == 50


def test_the_relay_and_the_command_line_wait_on_through_restarts(home, device):
    board, port = device(router()), free_port()
    served = Served(home, config=group("rack", board.port, 1, max_sessions=1) + entry("rebooting", port))
    token, mcp = served.token(), home.launch("relay")
    mcp.call("telnet_connect", device="rack", session_id="holder")
    asking = {"device": "rack", "wait_s": 300}
    command = [*KEEPLINE, "call", "telnet_connect", json.dumps(asking | {"session_id": "first"})]
    with subprocess.Popen(command, env=home.env, stdout=subprocess.PIPE) as first:
        eventually(lambda: calls_in_flight(served, token) == 1)
        cancelled, second = (mcp.start("telnet_connect", session_id=name, **asking) for name in ("gone", "second"))
        upgrade = mcp.start("telnet_connect", device="rebooting", wait_s=300)
        for _ in range(2):
            eventually(lambda: calls_in_flight(served, token) == 4)
            home.run("restart")
        eventually(lambda: calls_in_flight(served, token) == 4)
        mcp.cancel(cancelled)
        mcp.call("telnet_disconnect", session_id="holder")
        assert json.loads(first.communicate(timeout=PATIENCE_S)[0])["session_id"] == "first" and not second.done()
    mcp.call("telnet_disconnect", session_id="first")
    assert second.value()["session_id"] == "second"
    device(router(), port=port)
    assert upgrade.value()["device"] == "rebooting"
