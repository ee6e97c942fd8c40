"""The audit log misses nothing: through kills, restarts, floods and a disk that takes no more."""

import contextlib
import fcntl
import json
import os
import resource
import signal
import sqlite3
import threading

import pytest

from support.client import MODERN
from support.devices import router
from support.inventory import entry, group
from support.network import HandshakeRejected, Served, bearer
from support.shared_daemon import SharedDaemon
from support.waiting import PATIENCE_S, eventually, free_port

AUDITED = "[audit]\nenabled = true\n"
ENDLESS = "WITH RECURSIVE endless(i) AS (SELECT 1 UNION ALL SELECT i FROM endless) SELECT count(*) FROM endless"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    config = entry("sw1", free_port(), groups=["lab"], password="a-stored-password")
    with contextlib.closing(SharedDaemon(tmp_path_factory.mktemp("audit"), config)) as daemon:
        yield daemon


def lines(home, files="audit.jsonl"):
    return [json.loads(line) for path in home.state.glob(files) for line in path.read_bytes().strip().splitlines()]


def intents(home):
    return "".join(path.read_text() for path in home.state.glob("audit-intents.*"))


def picked(records, *names):
    return [tuple(record.get(name) for name in names) for record in records]


def never_ending(peer):
    while True:
        peer.receive()


def kill(mcp):
    os.kill(mcp.process.pid, signal.SIGKILL)
    mcp.process.wait()


def test_calls_that_a_kill_cuts_short_are_unknown_and_whole(home, device):
    seen_first = []
    script = "description a port of no great interest\n" * 200 + "write erase"

    def erase(peer):
        seen_first.append(intents(home))
        never_ending(peer)

    box = device(router({b"description a port of no great interest": b"", b"write erase": erase}))
    mcp, bystander = home.launch(config=AUDITED), home.launch()
    mcp.start("sqlite_execute", db_path="a.db", sql=(sql := f"CREATE TABLE t AS {ENDLESS}"))
    mcp.start("telnet_run", session_id=mcp.connect(box), command=script)
    assert "write erase" in eventually(lambda: seen_first)[0]
    home.run("call", "telnet_list")  # another server, which leaves a live one's intents alone
    assert not any(record["outcome"] == "unknown" for record in lines(home))
    kill(mcp)
    home.run("call", "telnet_list")
    bystander.call("telnet_list")
    unknown = [record for record in lines(home) if record["outcome"] == "unknown"]
    assert picked(unknown, "tool", "text") == [("sqlite_execute", sql), ("telnet_run", script)]
    assert not list(home.state.glob("audit-intents.*"))


def test_a_command_that_outlasts_a_restart_is_unknown(home, device):
    mcp, box = home.launch("relay"), device(router({b"reload": never_ending}))
    mcp.start("telnet_run", session_id=mcp.connect(box), command="reload")
    eventually(lambda: b"reload" in box.peer().typed)
    home.run("restart")
    home.run("call", "telnet_list")
    runs = [record for record in lines(home) if record["tool"] == "telnet_run"]
    assert picked(runs, "text", "outcome") == [("reload", "unknown")]


def test_a_fleet_names_each_device_that_it_reached(home, device):
    (secret := home.folder / "password").write_text("from-a-file-9")
    secret.chmod(0o600)
    box = device(router({b"echo from-a-file-9": b"", b"reload": never_ending}))
    keys = {"password": {"file": str(secret)}, "login": False}
    mcp = home.launch(config=AUDITED + group("sw", box.port, 3, **keys) + entry("down", free_port(), groups=["sw"]))
    mcp.call("fleet_run", devices=["sw"], commands=["echo from-a-file-9"])
    run_id = mcp.call("fleet_run", devices=["sw1"], commands=["echo from-a-file-9"], db_path="f.db", background=True)
    waited, started, ended = eventually(lambda: len(found := lines(home)) == 3 and found)
    assert sorted(waited["devices"]) == ["sw0", "sw1", "sw2"] and waited["text"] == "echo " + "*" * 13
    assert picked([started, ended], "tool", "run_id", "status", "devices") == [
        ("fleet_run", run_id["run_id"], None, None),
        ("fleet_background", run_id["run_id"], "finished", ["sw1"]),
    ]
    assert "from-a-file" not in str(lines(home))

    commands = ["echo from-a-file-9", "reload"]
    mcp.call("fleet_run", devices=["sw?"], commands=commands, concurrency=2, db_path="f.db", background=True)
    eventually(lambda: sum(b"reload" in peer.typed for peer in box.peers) == 2)
    assert "reload" in intents(home) and "from-a-file" not in intents(home)
    kill(mcp)
    home.run("call", "telnet_list")
    [cut] = [record for record in lines(home) if record["outcome"] == "unknown"]
    assert sorted(cut["devices"]) == ["sw0", "sw1"] and cut["text"].endswith("\nreload")


def test_a_write_records_its_rows_and_no_value(daemon, tmp_path):
    mcp, db = daemon.client(), {"db_path": str(tmp_path / 'odd "],name.db')}
    mcp.call("sqlite_execute", **db, sql='CREATE TABLE "a""],b"(x)')
    sql = 'INSERT INTO "a""],b" VALUES (?), (2) RETURNING x'
    undo_id = mcp.call("sqlite_execute", **db, sql=sql, params=["private"])["undo_id"]
    mcp.call("sqlite_delete", **db, table='a"],b', all_rows=True, dry_run=True)
    mcp.call("sqlite_export", **db, table='a"],b', file=str(tmp_path / "out.csv"))
    mcp.call("sqlite_undo", **db)
    mcp.call("sqlite_undo", **db, undo_id=undo_id)
    mcp.error("sqlite_execute", **db, sql="BEGIN; CREATE TABLE u(x); COMMIT; SELECT nothing")
    mcp.call("sqlite_execute", **db, sql=(long := f"-- {'x' * 5000}\nDROP TABLE u"))
    records, counts = daemon.audit()[1:], {"table": 'a"],b', "inserted": 0, "updated": 0, "deleted": 0}
    assert picked(records[:-1], "change", "status", "effects") == [
        (True, None, [counts | {"inserted": 2}]),
        (None, "dry_run", None),
        (True, None, None),
        (None, None, None),
        (True, None, [counts | {"deleted": 2}]),
        (True, "partly_committed", None),
    ]
    assert records[0]["undo_id"] == undo_id and records[-1]["text"] == long and records[-1]["dropped"]
    assert "private" not in str(records) and not intents(daemon.home).strip()


def test_a_cancelled_write_is_ok_only_if_it_was_committed(daemon, tmp_path):
    mcp, path = daemon.client(), str(tmp_path / "a.db")
    mcp.call("sqlite_execute", db_path=path, sql="CREATE TABLE t(x)")
    for number in range(40):
        write = mcp.start("sqlite_execute", db_path=path, sql=f"INSERT INTO t VALUES ({number})")
        for _ in range(number % 4):
            mcp.call("telnet_list")
        mcp.cancel(write)
        mcp.call("sqlite_execute", db_path=path, sql="DELETE FROM t WHERE 0")
    stored = {row[0] for row in mcp.call("sqlite_query", db_path=path, sql="SELECT x FROM t")["rows"]}
    logged = {record.get("text") for record in daemon.audit() if record["outcome"] == "ok"}
    assert stored == {number for number in range(40) if f"INSERT INTO t VALUES ({number})" in logged}


def test_what_a_viewer_tried_is_kept_without_its_secrets(daemon, device, tmp_path):
    session = daemon.client().connect(box := device(lambda peer: peer.send(b"Password: ")))
    daemon.client().read_until(session, "Password")
    viewer = daemon.client(read_only=True, folder=tmp_path)
    viewer.error("sqlite_execute", db_path="shop.db", sql="DROP TABLE cust")
    viewer.error("sqlite_execute", db_path="shop.db", sql="DROP TABLE cust", nonsense=1)
    viewer.error("sqlite_insert", db_path="shop.db", table="t", rows=[{"x": "private"}] * 3000)
    viewer.error("telnet_send", session_id=session, command="hunter2\nreload")
    viewer.error("fleet_run", devices=["lab"], commands=["echo a-stored-password"])
    assert picked(daemon.audit()[2:], "target", "text") == [
        (str(tmp_path / "shop.db"), "DROP TABLE cust"),
        ("shop.db", "DROP TABLE cust"),
        (str(tmp_path / "shop.db"), "table t; 3000 rows"),
        (f"{session} (127.0.0.1 port {box.port})", "********\nreload"),
        ("lab", "echo " + "*" * 17),
    ]


def test_a_password_that_waited_for_its_prompt_is_in_no_intent(daemon, device):
    seen, is_queued = [], threading.Event()

    def unlock(peer):
        assert is_queued.wait(PATIENCE_S)
        peer.send(b"Password: ")
        peer.read_line(echo=False)
        seen.append(intents(daemon.home))

    mcp = daemon.client()
    session = mcp.connect(device(router({b"unlock": unlock})))
    calls = [mcp.start("telnet_run", session_id=session, command=line) for line in ("unlock", "sesame")]
    mcp.call("telnet_list")
    is_queued.set()
    assert [call.value()["status"] for call in calls] == ["question", "done"]
    assert "********" in seen[0] and "sesame" not in seen[0] + str(daemon.audit())


def test_calls_keep_their_order_while_an_intent_waits_for_the_disk(daemon, device, tmp_path):
    mcp, db = daemon.client(), str(tmp_path / "a.db")
    session = mcp.connect(box := device(never_ending))
    mcp.call("sqlite_execute", db_path=db, sql="CREATE TABLE t(x)")
    with open(daemon.home.state / "audit.jsonl") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        calls = [mcp.start("telnet_list")]  # the log's thread now waits for the lock
        mcp.request("ping")
        for number in range(20):
            calls.append(mcp.start("telnet_send", session_id=session, command=str(number)))
            calls.append(mcp.start("sqlite_insert", db_path=db, table="t", rows=[{"x": number}]))
        mcp.request("ping")
        assert box.peer().typed == b""
    for call in calls:
        call.value()
    eventually(lambda: box.peer().typed.split() == [b"%d" % number for number in range(20)])
    assert mcp.call("sqlite_query", db_path=db, sql="SELECT x FROM t")["rows"] == [[number] for number in range(20)]


def test_a_viewers_flood_leaves_the_changes(home):
    config = AUDITED + "max_bytes = 8192\nkeep_files = 2"
    home.launch(config=config).call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t(x)")
    viewer = home.launch("--read-only")
    for number in range(300):
        viewer.error("sqlite_query", db_path="a.db", sql=f"SELECT no_{number} -- {'x' * 1000}")
    eventually(lambda: not (home.state / "audit-rotated.jsonl").exists())
    kept = str(lines(home, "audit*"))
    assert "CREATE TABLE t(x)" in kept and "no_299 " in kept and "no_0 " not in kept


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_a_token_is_logged_with_its_address_and_still_once_it_is_revoked(home, revision):
    served = Served(home)
    token = served.token("robot")
    for transport in ("http", "websocket"):
        with contextlib.closing(served.client(transport, token, revision=revision)) as mcp:
            mcp.call("telnet_list")
    served.revoke("robot")
    drop = {"name": "sqlite_execute", "arguments": {"db_path": "a.db", "sql": "DROP TABLE cust"}}
    for secret in (token, "kl_mistyped"):
        assert served.post(secret, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": drop}).status == 401
    with pytest.raises(HandshakeRejected):
        served.client("websocket", token)
    assert picked(records := lines(home), "owner", "via", "tool", "text", "outcome") == [
        ("robot", "http", "telnet_list", None, "ok"),
        ("robot", "websocket", "telnet_list", None, "ok"),
        ("robot", "http", "sqlite_execute", "DROP TABLE cust", "denied"),
        ("(unknown)", "http", "authenticate", None, "denied"),
        ("robot", "websocket", "authenticate", None, "denied"),
    ]
    assert {record["address"] for record in records} == {"127.0.0.1"} and "kl_" not in str(records)


def test_a_revoked_token_is_still_named_after_a_restart(home):
    served = Served(home)
    token = served.token("robot")
    served.revoke("robot")
    served.token("robot")
    home.run("restart")
    drop = {"name": "sqlite_execute", "arguments": {"db_path": "a.db", "sql": "DROP TABLE cust"}}
    assert served.post(token, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": drop}).status == 401
    assert picked(lines(home), "owner", "text")[-1] == ("robot", "DROP TABLE cust")


def test_a_write_that_fails_whole_is_no_change(home):
    mcp = home.launch(config=AUDITED)
    mcp.call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t(x)")
    mcp.error("sqlite_execute", db_path="a.db", sql="INSERT INTO t VALUES (1), (2)", max_changes=1)
    mcp.error("sqlite_execute", db_path="a.db", sql="SELECT nope")
    mcp.error("sqlite_execute", db_path="a.db", sql="BEGIN; INSERT INTO t VALUES (1); COMMIT; SELECT nope")
    assert picked(lines(home), "change") == [(True,), (None,), (None,), (True,)]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process")
def test_changes_are_refused_while_the_log_takes_no_more_and_the_rest_goes_on(home, device):
    box = device(never_ending)
    served = Served(home, config=entry("sw", box.port))
    token, db = served.token(), {"db_path": str(home.folder / "a.db")}

    def signs():
        metrics = served.fetch("GET", "/metrics", headers=bearer(token)).text
        health = served.fetch("GET", "/healthz")
        assert health.status == 200
        is_failing = "keepline_audit_failing 1.0" in metrics
        return mcp.call("server_status").get("audit_error"), health.text.split()[0], is_failing

    with contextlib.closing(served.client("socket")) as mcp:
        session, pid = mcp.connect(box), mcp.call("server_status")["pid"]
        mcp.call("sqlite_execute", **db, sql=f"CREATE TABLE t(x) -- {'x' * 20_000}")
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, ((home.state / "audit.jsonl").stat().st_size + 30, before[1]))
        mcp.call("sqlite_query", **db, sql="SELECT 1")  # only 30 bytes of its line fit
        refusals = [
            mcp.error("telnet_send", session_id=session, command="reload"),
            mcp.error("telnet_run", session_id=session, command="reload"),
            mcp.error("telnet_connect", host="127.0.0.1", port=box.port, password="hunter2"),
            mcp.error("fleet_run", devices=["sw"], commands=["reload"], db_path=str(home.folder / "fleet.db")),
            mcp.error("sqlite_execute", **db, sql="DROP TABLE t"),
            mcp.error("sqlite_export", **db, table="t", file=str(home.folder / "out.csv")),
        ]
        assert {refusal["code"] for refusal in refusals} == {"audit_failed"}
        assert signs() == ("File too large", "degraded:", True)
        mcp.call("telnet_send", session_id=session, key="ctrl-c")
        mcp.call("telnet_read", session_id=session)
        assert mcp.call("telnet_disconnect", session_id=session)["was_open"]
        assert box.peer().ended.wait(PATIENCE_S) and [peer.typed for peer in box.peers] == [b"\x03"]
        assert len(lines(home)) == 3 and not {"fleet.db", "out.csv"} & set(os.listdir(home.folder))

        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
        eventually(lambda: signs() == (None, "ok", False))
        mcp.call("sqlite_insert", **db, table="t", rows=[{"x": 1}])
    outcomes = picked(lines(home), "text", "outcome")
    assert ("<ctrl-c>", "ok") in outcomes and ("DROP TABLE t", "audit_failed") in outcomes
    with contextlib.closing(sqlite3.connect(db["db_path"])) as connection:
        assert connection.execute("SELECT x FROM t").fetchall() == [(1,)]
