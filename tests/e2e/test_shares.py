"""One token cannot use up the daemon, and its secret can be changed without a gap."""

import contextlib
import json
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.client import PATIENCE_S
from support.devices import echoing
from support.home import Home
from support.network import ACCEPTS, HandshakeRejected, Served, bearer, open_http
from support.waiting import eventually

MIB = 1 << 20
CONFIG = f"""
[sqlite]
max_workers = 8
[limits]
connections = 40
message_bytes = {MIB}
result_bytes = {8 * MIB}
[shares]
memory_bytes = {4 * MIB}
workers = 3
disk_bytes = {4 * MIB}
[roles.lone]
shares = {{ connections = 1 }}
"""
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("shares"))) as home:
        yield Served(home, config=CONFIG)


@pytest.fixture
def client(served):
    with contextlib.ExitStack() as stack:
        yield lambda token=None, way="ws": stack.enter_context(contextlib.closing(served.client(way, token)))
    with contextlib.closing(served.client("socket")) as admin:
        eventually(lambda: not any(held(admin, name, what) for name in shares(admin) for what in RETURNED))


RETURNED = ("connections", "memory_bytes", "workers")


def shares(client):
    return {share["token"]: share for share in client.call("server_status")["shares"]}


def held(client, name, what):
    return shares(client)[name]["used"][what]


def test_a_token_leaves_as_many_connections_as_it_takes(served, client):
    greedy, second = served.token("greedy"), served.token()
    for token, most in ((greedy, 20), (second, 10), (served.token(role="lone"), 1)):
        for _ in range(most):
            client(token)
        with pytest.raises(HandshakeRejected, match="429"):
            client(token)
    assert "shares.connections" in served.post(greedy).text
    assert list(shares(client(served.token("modest")))) == ["modest"]
    page = served.fetch("GET", "/metrics", headers=bearer(served.token(role="admin"))).text
    [used] = [family for family in text_string_to_metric_families(page) if family.name == "keepline_share_used"]
    assert [s.value for s in used.samples if s.labels == {"token": "greedy", "resource": "connections"}] == [20]
    assert "greedy" not in served.fetch("GET", "/metrics", headers=bearer(second)).text


@pytest.mark.parametrize("way", ["ws", "http"])
def test_a_tokens_calls_hold_only_its_share_of_memory_over_all_its_connections(served, client, way):
    token, admin = served.token(name := f"bulky-{way}"), client(way="socket")
    arguments = {"db_path": "a.db", "sql": f"{FOREVER} WHERE ? NOT NULL", "params": ["x" * 900_000], "timeout_s": 600}
    calls = [(own := client(token, way), own.start("sqlite_query", **arguments)) for _ in range(8)]
    eventually(lambda: sum(call.done() for _, call in calls) == 5)
    assert all("shares.memory_bytes" in call.error()["message"] for _, call in calls if call.done())
    assert 2_700_000 < held(admin, name, "memory_bytes") < 3 * MIB
    assert client().call("sqlite_query", db_path="a.db", sql="SELECT length(?)", params=arguments["params"])


def test_half_sent_messages_count_too(served, client):
    token, admin = served.token("slow"), client(way="socket")
    text = json.dumps({"jsonrpc": "2.0", "id": "big", "method": "ping", "params": {"_meta": {"x": "x" * 150_000}}})
    frame = b"\x81\xff" + len(text).to_bytes(8) + bytes(4) + text.encode()
    senders = [client(token) for _ in range(6)]
    for sender in senders:
        sender.socket.sendall(frame[:-1])
    eventually(lambda: held(admin, "slow", "memory_bytes") == 4 * MIB)
    for sender in senders:
        sender.socket.sendall(frame[-1:])
    assert all(sender.call("telnet_list") for sender in senders)


def test_two_tokens_long_queries_leave_workers_for_a_third(served, client):
    admin = client(way="socket")
    for name in ("one", "two"):
        noisy = client(served.token(name))
        for number in range(12):
            tool = "sqlite_execute" if number % 2 else "sqlite_query"
            noisy.start(tool, db_path=f"{number}.db", sql=FOREVER, timeout_s=600)
    eventually(lambda: held(admin, "one", "workers") >= 3 and held(admin, "two", "workers") >= 2)
    assert client().call("sqlite_query", db_path="a.db", sql="SELECT 1")["rows"] == [[1]]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("execute", {"sql": "PRAGMA max_page_count = 999999; INSERT INTO t VALUES (zeroblob(3000000))"}),
        ("execute", {"sql": "ATTACH 'o.db' AS o; CREATE TABLE o.t AS SELECT zeroblob(3000000)"}),
        ("execute", {"sql": ";".join(f"VACUUM INTO 'copy{number}.db'" for number in range(9))}),
        ("export", {"sql": "SELECT hex(zeroblob(2000000))", "file": "out.csv"}),
    ],
)
def test_no_way_of_writing_passes_the_share_of_the_disk(client, tool, arguments):
    own = client()
    own.call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t AS SELECT zeroblob(500000)")
    assert "shares.disk_bytes" in own.error(f"sqlite_{tool}", db_path="a.db", **arguments)["message"]
    [share] = shares(own).values()
    assert 500_000 < share["used"]["disk_bytes"] < share["allowed"]["disk_bytes"] == 4 * MIB


def test_a_full_share_can_be_read_and_emptied(served, client):
    own, where = client(served.token("full")), {"db_path": "a.db"}
    own.call("sqlite_execute", **where, sql="CREATE TABLE t AS SELECT randomblob(1500000)")
    (served.home.state / "data/full/ballast").write_bytes(bytes(3 * MIB))
    grow = "INSERT INTO t VALUES (zeroblob(100000))"
    eventually(lambda: own.start("sqlite_execute", **where, sql=grow, dry_run=True).message()["result"]["isError"])
    assert own.error("sqlite_query", db_path="new.db", sql="SELECT 1")["code"] == "limit_exceeded"
    assert own.call("sqlite_query", **where, sql="SELECT count(*) FROM t")["rows"] == [[1]]
    assert "share" in own.call("sqlite_execute", **where, sql="DELETE FROM t; VACUUM")["not_undoable"]
    eventually(lambda: not own.start("sqlite_execute", **where, sql=grow).message()["result"]["isError"])


def test_undo_records_and_recordings_give_way(served, client, device):
    own = client(served.token("busy"))
    own.call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t AS SELECT 1 AS x")
    for _ in range(60):
        write = own.call("sqlite_execute", db_path="a.db", sql="UPDATE t SET x = randomblob(100000)")
    for number in range(3):
        session = own.connect(box := device(echoing), record=True)
        box.peer().send(b"0123456789\r\n" * 200_000 + b"end%d" % number)
        own.call("telnet_read", session_id=session, until=f"end{number}", wait_s=PATIENCE_S, max_bytes=2 * MIB)
    assert "end2" in own.call("telnet_history", session_id=session, grep="end")["text"]
    assert held(own, "busy", "disk_bytes") < 4 * MIB
    own.call("sqlite_undo", db_path="a.db", undo_id=write["undo_id"])


def test_a_rotated_token_overlaps_and_shows_its_last_use(served, client, device):
    def rows():
        return [row.split() for row in served.home.run("token", "list").stdout.splitlines() if row.startswith("ci ")]

    old = served.token("ci")
    assert rows()[0][-1] == "never"
    session = (before := client(old)).connect(device(echoing))
    new = served.home.run("token", "rotate", "ci").stdout.strip()
    for each in (before, client(old, "http"), client(new)):
        assert each.call("telnet_list")["sessions"][0]["session_id"] == session
    eventually(lambda: [(row[3] == "never", row[4] == "never") for row in rows()] == [(False, False), (True, False)])
    newest = served.home.run("token", "rotate", "ci", "--overlap", "0s").stdout.strip()
    assert before.ended.wait(PATIENCE_S)
    assert [served.post(token).status for token in (old, new, newest)] == [401, 401, 200]


def test_a_token_is_revoked_on_a_full_disk(served):
    gone, kept = served.token("gone"), served.token()
    (draft := served.home.state / "tokens.json.new").symlink_to("/dev/full")
    try:
        served.home.run("token", "revoke", "gone")
    finally:
        draft.unlink()
    assert [served.post(token).status for token in (gone, kept)] == [401, 200]
    assert "gone" not in served.home.run("token", "list").stdout


def test_a_deaf_connection_holds_its_tokens_others_no_longer_than_their_timeout(served, client):
    token, admin = served.token("deaf"), client(way="socket")
    arguments = {"db_path": "a.db", "sql": "SELECT hex(zeroblob(3500000))", "max_bytes": 8 * MIB}
    call = {
        "jsonrpc": "2.0",
        "id": 2,
        "method": "tools/call",
        "params": {"name": "sqlite_query", "arguments": arguments},
    }
    session = {"Mcp-Session-Id": served.post(token).headers["Mcp-Session-Id"]}
    with contextlib.closing(open_http(served.http_port, None)) as deaf:
        deaf.connect()
        deaf.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.request("POST", "/mcp", json.dumps(call), ACCEPTS | bearer(token) | session)
        eventually(lambda: "deaf" in shares(admin) and held(admin, "deaf", "memory_bytes") > 6 * MIB)
        assert "unread" in (other := client(token)).error("sqlite_query", **arguments, timeout_s=2)["message"]
    assert other.call("sqlite_query", **arguments)["rows"]
