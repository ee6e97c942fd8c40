"""A connect that fails reaches the server's log, the clients that may hear of it, and the audit log."""

import contextlib
import socket

import pytest

from support.client import MODERN
from support.devices import echoing
from support.inventory import entry, group
from support.shared_daemon import SharedDaemon
from support.waiting import eventually, free_port


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    devices = group("down", free_port(), 3) + entry("ours", free_port()) + entry("theirs", free_port())
    config = devices + '[roles.noc]\ndevices = ["ours"]'
    with contextlib.closing(SharedDaemon(tmp_path_factory.mktemp("failed"), config)) as daemon:
        yield daemon


def failures(mcp):
    logged = [said["params"]["data"] for said in mcp.heard if said.get("method") == "notifications/message"]
    return [data["message"] for data in logged if data["event"] == "connect_failed"]


def test_a_refusal_and_a_timeout_are_logged_everywhere(daemon):
    mcp, before = daemon.client(), daemon.home.logged().count("could not connect")
    mcp.request("logging/setLevel", level="warning")
    mcp.error("telnet_connect", host="127.0.0.1", port=free_port())
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        mcp.error("telnet_connect", host="127.0.0.1", port=full.getsockname()[1], timeout_s=0.2)
    eventually(lambda: len(failures(mcp)) == 2 and daemon.home.logged().count("could not connect") == before + 2)
    assert "refused" in failures(mcp)[0] and "did not answer" in failures(mcp)[1]
    assert [record["outcome"] for record in daemon.audit()] == ["connect_failed", "timeout"]


def test_a_call_hears_of_its_first_and_last_tries_and_of_each_device_of_its_fleet(daemon):
    mcp = daemon.client(MODERN)
    meta = {"io.modelcontextprotocol/logLevel": "warning"}
    mcp.submit("tools/call", name="telnet_connect", arguments={"device": "down0", "wait_s": 1}, _meta=meta).error()
    first, last = failures(mcp)
    assert "down0, and keeps trying" in first and " tries: " in last
    mcp.submit("tools/call", name="fleet_run", arguments={"devices": ["down"], "commands": ["x"]}, _meta=meta).value()
    assert sorted(text.split("connect to ")[1][:5] for text in failures(mcp)[2:]) == ["down0", "down1", "down2"]


def test_a_role_hears_only_of_its_own_devices(daemon):
    admin, noc = daemon.client(), daemon.client(role="noc")
    noc.request("logging/setLevel", level="warning")
    for name in ("theirs", "ours"):
        admin.error("telnet_connect", device=name)
    [heard] = eventually(lambda: failures(noc))
    assert "to ours" in heard


def test_a_reconnection_that_is_refused_is_logged(daemon, device):
    mcp, box = daemon.client(), device(echoing)
    mcp.connect(box, reconnect=True, session_id="soak")
    box.peer()
    box.close()
    said = f"soak could not connect to 127.0.0.1 port {box.port}, and keeps trying"
    eventually(lambda: said in daemon.home.logged())
