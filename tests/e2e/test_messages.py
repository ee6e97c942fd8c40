"""MCP on a stream: the handshake, malformed messages, limits, and the end of the server."""

import json
import os
import signal
import subprocess

import pytest

from support.client import KEEPLINE, MODERN
from support.devices import saying
from support.waiting import eventually, is_alive

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def is_reply(message):
    return "method" not in message


def line(request_id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode()


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-06-18", MODERN])
def test_each_revision_is_spoken(daemon, revision):
    mcp = daemon.client(revision)
    hello = mcp.request("server/discover")["result"] if revision == MODERN else mcp.hello
    assert revision in (hello.get("protocolVersion"), *hello.get("supportedVersions", ()))
    assert "telnet_run" in hello["instructions"]
    assert mcp.call("telnet_list") == {"sessions": []}


@pytest.mark.parametrize(
    ("text", "code", "request_id"),
    [
        (b'{"jsonrpc": "2.0", "id": "x", "meth', -32700, None),
        (b'{"jsonrpc": "2.0", "id": "x", "method": "\xc3"}', -32700, None),
        (b'{"jsonrpc": "2.0", "id": "x", "method": "ping", "params": {"a": "\\ud800"}}', -32700, "x"),
        (b'"hello"', -32600, None),
        (b'{"id": "x", "method": "ping"}', -32600, "x"),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', -32600, None),
        (b'{"jsonrpc": "2.0", "id": "x", "method": "ping", "params": [1]}', -32600, "x"),
        (b"[" + line("x", "ping") + b"]", -32600, None),
        (line("x", "ping", deep=json.loads("[" * 70 + "]" * 70)), -32600, "x"),
        (line("x", "ping", long="a" * (17 << 20)), -32600, "x"),
        (line("x", "ping", _meta={"a": "a" * 300_000}), -32600, "x"),
        (line("x", "tools/call", name="telnet_list", _meta={"a": "a" * 300_000}), -32600, "x"),
        (line("x", "no/such"), -32601, "x"),
        (line("x", "tools/call", name="telnet_fly"), -32602, "x"),
        (line("x", "tools/call", name="telnet_list", arguments=[]), -32602, "x"),
        (line("x", "tools/call", name="telnet_list", _meta=[]), -32602, "x"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_a_malformed_message_gets_its_error_and_the_server_goes_on(mcp, text, code, request_id):
    mcp.write(text)
    reply = mcp.hear(is_reply)
    assert (reply["error"]["code"], reply.get("id")) == (code, request_id)
    assert mcp.request("ping")["result"] == {}


def test_a_batch_gets_one_reply_without_its_notifications_and_cancelled_calls(daemon):
    mcp = daemon.client("2025-03-26")
    endless = line("b", "tools/call", name="sqlite_query", arguments={"db_path": "a.db", "sql": FOREVER})
    cancel = b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "b"}}'
    mcp.write(
        b"[%s]" % b",".join([line("a", "ping"), endless, b"7", line("c", "tools/call", name="telnet_list"), cancel])
    )
    replies = {reply["id"]: reply for reply in mcp.hear(is_reply)}
    assert replies.keys() == {"a", "c", None}
    assert replies["c"]["result"]["structuredContent"] == {"sessions": []}
    mcp.write(b"[]")
    assert mcp.hear(is_reply)["error"]["code"] == -32600


def test_a_long_list_may_come_as_json_text(mcp, tmp_path):
    table = {"db_path": str(tmp_path / "a.db"), "table": "t"}
    mcp.call("sqlite_create_table", **table, columns=[{"name": "a"}])
    rows = json.dumps([{"a": number} for number in range(20_000)])
    assert mcp.call("sqlite_insert", **table, rows=rows)["inserted"] == 20_000
    assert mcp.error("sqlite_insert", **table, rows=rows[:-1])["code"] == "invalid_argument"


def test_calls_past_the_limit_are_refused_and_cancellations_are_still_read(home, device):
    mcp = home.launch(config="[limits]\ncalls_in_flight = 3\nwait_s = 100\nresult_bytes = 4096")
    session = mcp.connect(device(saying(b"")))
    waiting = [mcp.start("telnet_read", session_id=session, wait_s=100) for _ in range(3)]
    assert "limits.calls_in_flight" in mcp.error("telnet_list")["message"]
    mcp.cancel(waiting[1])
    eventually(lambda: not mcp.start("telnet_list").message()["result"]["isError"])
    assert "limits.wait_s" in mcp.error("telnet_read", session_id=session, wait_s=101)["message"]
    huge = mcp.error("sqlite_query", db_path="a.db", sql="SELECT zeroblob(5000)", max_bytes=10_000)
    assert huge["code"] == "limit_exceeded"


def test_a_file_of_calls_is_answered_to_its_last_unterminated_line(home, tmp_path):
    hello = line(0, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "", "version": ""})
    arguments = [{"db_path": "a.db", "sql": f"SELECT {n}"} for n in range(1, 30)]
    calls = [line(n, "tools/call", name="sqlite_query", arguments=given) for n, given in enumerate(arguments, 1)]
    (tmp_path / "calls").write_bytes(b"\r\n".join([hello, b"", *calls]))
    with (tmp_path / "calls").open() as source, (tmp_path / "replies").open("w") as sink:
        subprocess.run(KEEPLINE, stdin=source, stdout=sink, env=home.env, cwd=tmp_path, check=True)
    replies = [json.loads(reply) for reply in (tmp_path / "replies").read_text().splitlines()[1:]]
    assert {r["id"]: r["result"]["structuredContent"]["rows"] for r in replies} == {n: [[n]] for n in range(1, 30)}


@pytest.mark.parametrize("ending", ["end of input", signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_the_server_ends_no_child_is_left(home, device, ending):
    mcp, box = home.launch(), device(saying(b""))
    frozen = mcp.session(mcp.connect(box))["pid"]
    endless = mcp.start("sqlite_query", db_path="a.db", sql=FOREVER, timeout_s=600)
    eventually(lambda: any(worker["busy"] for worker in mcp.call("server_status")["sqlite_workers"]))
    status = mcp.call("server_status")
    os.kill(frozen, signal.SIGSTOP)
    if ending == "end of input":
        mcp.process.stdin.close()
        assert "input ended" in endless.message()["error"]["message"]
    else:
        mcp.process.send_signal(ending)
    assert mcp.process.wait(30) == (-9 if ending == signal.SIGKILL else 0)
    children = [frozen, status["spawner_pid"], *(worker["pid"] for worker in status["sqlite_workers"])]
    eventually(lambda: not any(map(is_alive, children)))
    assert box.peer().ended.wait(30)
