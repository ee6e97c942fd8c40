"""Clients of a daemon that runs short of memory or descriptors, or that stops."""

import contextlib
import json
import os
import resource
import socket

import pytest

from support.client import MODERN, PATIENCE_S
from support.network import HandshakeRejected, Served
from support.waiting import eventually

ENVELOPE = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}


def test_results_past_the_bound_are_made_again_once_the_client_reads(home):
    served, calls = Served(home, config="[limits]\nresult_bytes = 3000000"), range(6)
    query = {"db_path": str(home.folder / "a.db"), "sql": "SELECT hex(zeroblob(1000000))", "max_bytes": 2_500_000}
    call = {"jsonrpc": "2.0", "method": "tools/call"}
    call["params"] = {"name": "sqlite_query", "arguments": query, "_meta": ENVELOPE}

    def runs():
        return (home.state / "audit.jsonl").read_text().count('"sqlite_query"')

    with contextlib.closing(served.client("socket")) as bystander, socket.socket(socket.AF_UNIX) as deaf:
        bystander.call("sqlite_list_tables", db_path=query["db_path"])
        deaf.settimeout(PATIENCE_S)
        deaf.connect(str(home.state / "keepline.sock"))
        deaf.sendall(b"".join(json.dumps(call | {"id": number}).encode() + b"\n" for number in calls))
        eventually(lambda: (home.state / "audit.jsonl").exists() and runs() >= 2)
        with deaf.makefile("rb") as lines:
            replies = [json.loads(lines.readline()) for _ in calls]
    assert {reply["id"]: reply["result"]["structuredContent"]["rows"] for reply in replies} == {
        number: [["0" * 2_000_000]] for number in calls
    }
    eventually(lambda: len(calls) < runs() < 2 * len(calls))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_with_no_descriptor_left_a_new_client_is_told_so(home):
    served = Served(home)
    with contextlib.closing(served.client("ws", token := served.token())) as older:
        pid = older.call("server_status")["pid"]
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (max(map(int, os.listdir(f"/proc/{pid}/fd"))) + 1, limits[1]))
        with contextlib.ExitStack() as crowd:

            def is_refused():
                try:
                    crowd.enter_context(contextlib.closing(served.client("ws", token)))
                except HandshakeRejected as rejection:
                    return rejection.args[0] == 503
                return False

            eventually(is_refused)
            assert (response := served.post(token)).status == 503 and "ulimit -n" in response.text
            assert "ulimit -n" in home.run("ps", status=2).stderr
            assert older.call("telnet_list") == {"sessions": []}
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert served.post(token).status == 200


def test_a_server_that_stops_ends_each_subscription_with_its_result(home):
    served = Served(home)
    clients = [served.client(transport, revision=MODERN) for transport in ("http", "ws", "socket")]
    clients += [home.launch("relay", revision=MODERN), stdio := home.launch(revision=MODERN)]
    listening = [client.submit("subscriptions/listen", notifications={}) for client in clients]
    for client in clients:
        client.hear(lambda message: "acknowledged" in str(message))
    home.run("stop")
    stdio.process.stdin.close()
    for client, pending in zip(clients, listening, strict=True):
        result = pending.message()["result"]
        assert (result["resultType"], result["_meta"]["io.modelcontextprotocol/subscriptionId"]) == (
            "complete",
            pending.id,
        )
        if client is not clients[0]:
            assert client.hear(lambda message: "cancelled" in str(message))["params"] == {"requestId": pending.id}
        client.close()
