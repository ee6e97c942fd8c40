"""Two daemons behind the real HAProxy, with the configuration that is shipped."""

import contextlib
import os
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import httpx2
import pytest
import trustme
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.client import MODERN
from support.devices import echoing, router
from support.home import Home
from support.network import HttpClient, Served, bearer
from support.waiting import eventually, free_port

HAPROXY = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")
pytestmark = pytest.mark.skipif(not HAPROXY, reason="haproxy is not installed")


class Cluster:
    def __init__(self, folder, stack):
        self.port, self.tls, self.nodes = free_port(), ssl.create_default_context(), {}
        for name in "ab":
            (folder / name).mkdir()
            home = stack.enter_context(contextlib.closing(Home(folder / name)))
            self.nodes[name] = Served(home, config=f'[server]\nnode = "{name}"')
        self.token, self.admin = self.nodes["a"].token("agent"), self.nodes["a"].token(role="admin")
        shutil.copy(folder / "a/state/tokens.json", folder / "b/state")
        (authority := trustme.CA()).configure_trust(self.tls)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "proxy.pem")
        env = {f"KEEPLINE_NODE_{name.upper()}": f"127.0.0.1:{node.http_port}" for name, node in self.nodes.items()}
        env |= {"KEEPLINE_BIND": f"127.0.0.1:{self.port}", "KEEPLINE_PEM": str(folder / "proxy.pem")}
        command = [HAPROXY, "-db", "-f", Path(__file__).parents[2] / "deploy/haproxy.cfg"]
        stack.callback(stack.enter_context(subprocess.Popen(command, env=env)).terminate)
        eventually(self._is_listening)

    def client(self, token=None, **options):
        options |= {"tls": self.tls, "mirrors_session_id": True}
        return contextlib.closing(HttpClient(self.port, token or self.token, **options))

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("nodes"), stack)


async def test_the_official_client_reaches_each_session_on_its_own_node(cluster, device):
    box, nodes = device(router({b"show clock": b"noon\r\n"})), []
    http = httpx2.AsyncClient(headers=bearer(cluster.token), verify=cluster.tls, trust_env=False)
    transport = streamable_http_client(f"https://127.0.0.1:{cluster.port}/mcp", http_client=http)
    async with http, Client(transport) as client:
        await client.list_tools()
        while len(set(nodes)) < 2 and len(nodes) < 60:
            opened = await client.call_tool("telnet_connect", {"host": "127.0.0.1", "port": box.port})
            session = opened.structured_content["session_id"]
            result = await client.call_tool("telnet_run", {"session_id": session, "command": "show clock"})
            assert result.structured_content["output"] == "noon"
            nodes.append(session.partition("-")[0])
    assert set(nodes) == {"a", "b"}


@pytest.mark.parametrize("node", "ab")
def test_a_chosen_name_picks_its_node_for_tools_and_resources(cluster, device, node):
    with cluster.client(revision=MODERN) as client, cluster.client(cluster.admin, revision=MODERN) as admin:
        session = client.connect(box := device(echoing), session_id=f"{node}-my-lab")
        box.peer().send(b"here")
        assert admin.read_until(f"agent/{session}", "here") == "here"
        assert (
            "here"
            in client.request("resources/read", uri=f"keepline://sessions/{session}")["result"]["contents"][0]["text"]
        )
    assert session in cluster.nodes[node].home.run("ps").stdout


def test_a_name_that_could_not_be_routed_is_refused(cluster, device):
    with cluster.client(revision=MODERN) as client:
        error = client.error("telnet_connect", host="127.0.0.1", port=device(echoing).port, session_id="lab")
    assert error["code"] == "invalid_argument" and "routed" in error["message"]


def test_a_token_keeps_to_one_node_for_its_databases(cluster):
    with cluster.client(revision=MODERN) as client:
        assert len({client.call("server_status")["node"] for _ in range(10)}) == 1


def test_a_client_with_a_handshake_stays_on_its_node(cluster, device):
    box = device(echoing)
    with cluster.client() as client:
        nodes = {client.connect(box).partition("-")[0] for _ in range(10)}
        assert nodes == {client.headers["Mcp-Session-Id"].partition("-")[0]}
