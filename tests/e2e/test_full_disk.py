"""The state folder on a disk that is really full."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from support.devices import echoing, router
from support.inventory import group
from support.network import Served
from support.small_disk import home_on_small_disk
from support.waiting import eventually, is_alive

RECORDING = "[audit]\nenabled = false\n[telnet]\nbuffer_bytes = 4096\nrecord = true\n"
LINES = [b"%09d\n" % number for number in range(5000)]


@pytest.fixture
def small(tmp_path):
    with home_on_small_disk(tmp_path) as home_and_disk:
        yield home_and_disk


def test_a_daemon_that_cannot_start_says_so_and_fails(small):
    home, disk = small
    disk.fill()
    said = home.run("serve", "--detach", status=1).stderr
    assert "No space left" in said and str(disk.path) in said and "Traceback" not in said
    assert "No space left" in home.run("relay", input="", status=2).stderr
    assert "no daemon runs" in home.run("ps", status=2).stderr
    disk.free()
    home.run("serve", "--detach")
    assert "serves" in eventually(home.logged)


def test_a_daemon_restarts_and_stops_on_a_full_disk(small, device):
    home, disk = small
    mcp = home.launch("relay")
    session = mcp.connect(device(echoing))
    disk.fill()
    home.run("restart")
    assert mcp.session(session)["active"]
    eventually(lambda: mcp.call("server_status").get("audit_error"))
    for _ in range(50):
        mcp.call("telnet_list")
    assert "are lost" in home.run("stop", status=1).stderr


def test_a_restart_hands_on_the_lines_that_wait_for_the_audit_log(small, device):
    home, disk = small
    mcp = home.launch("relay")
    session = mcp.connect(device(echoing))
    disk.fill()
    for _ in range(100):
        mcp.call("telnet_list")
    mcp.call("telnet_disconnect", session_id=session)
    home.run("restart")
    disk.free()
    eventually(lambda: not mcp.call("server_status").get("audit_error"))
    records = [json.loads(line) for line in (home.state / "audit.jsonl").read_text().splitlines()]
    assert [(record["tool"], record["outcome"]) for record in records if record["tool"] != "server_status"] == [
        (tool, "ok") for tool in ("telnet_connect", *["telnet_list"] * 100, "telnet_disconnect")
    ]


def test_a_database_that_nobody_has_open_can_be_read(small):
    home, disk = small
    db = {"db_path": str(disk.path / "a.db")}
    home.run("call", "sqlite_execute", json.dumps(db | {"sql": "CREATE TABLE t AS SELECT 7 AS x"}))
    disk.fill()
    mcp = home.launch()
    calls = [mcp.start("sqlite_query", **db, sql="SELECT x FROM t") for _ in range(20)]
    assert [call.value()["rows"] for call in calls] == [[[7]]] * 20
    disk.free()
    mcp.call("sqlite_execute", **db, sql="DELETE FROM t")
    assert mcp.call("sqlite_query", **db, sql="SELECT x FROM t")["rows"] == []


def test_a_disk_that_another_fills_removes_none_of_a_tokens_recordings(small, device):
    home, disk = small
    served = Served(home, config=RECORDING)
    token = home.run("token", "add", "quiet", "--role", "operator").stdout.strip()
    with closing(served.client("http", token)) as mcp:
        old = mcp.connect(box := device(echoing))
        show(mcp, old, box, LINES * 4)
        mcp.call("telnet_disconnect", session_id=old)
        disk.fill()
        os.truncate(filler := disk.outside / "filler", filler.stat().st_size - 50_000)
        new = mcp.connect(box := device(echoing))
        show(mcp, new, box, LINES[:10])
        assert mcp.session(new)["unrecorded_bytes"] == 100
        disk.free()
        show(mcp, new, box, LINES[:10])
        assert mcp.session(new)["recorded"]
        assert mcp.call("telnet_history", session_id=old, start=0, end=10)["text"] == "000000000\n"


@pytest.mark.parametrize("command", [(), ("relay",)])
def test_a_fleet_whose_table_is_elsewhere_succeeds(small, device, command):
    home, disk = small
    config = "[audit]\nenabled = false\n" + group("r", device(router({b"version": b"v1\r\n"})).port, 3)
    mcp = home.launch(*command, config=config)
    mcp.call("server_status")
    disk.fill()
    assert mcp.call("fleet_run", devices=["r"], commands=["version"], db_path="out.db")["succeeded"] == 3
    with closing(sqlite3.connect(home.folder / "out.db")) as db:
        assert db.execute("SELECT output FROM fleet_results").fetchall() == [("v1",)] * 3
    assert not list(home.state.glob("fleets/*"))


def test_a_fleet_whose_table_fills_the_disk_returns_what_it_could_not_store(small, device):
    home, disk = small

    def version(_):
        disk.fill()
        return b"v1\r\n" * 3000

    mcp = home.launch(config=group("r", device(router({b"version": version})).port, 1))
    error = mcp.error("fleet_run", devices=["r"], commands=["version"], db_path=str(disk.path / "out.db"))
    assert error["code"] == "limit_exceeded" and "could not be stored" in error["message"]
    assert error["succeeded"] == 1 and error["results"][0]["output"].count("v1") == 3000


def show(mcp, session, box, lines):
    before = mcp.session(session)["received_bytes"]
    box.peer().send(data := b"".join(lines))
    eventually(lambda: mcp.session(session)["received_bytes"] == before + len(data))


@pytest.mark.parametrize("kept", [0, 100])
def test_a_recording_that_ends_early_says_how_much_is_missing(small, device, kept):
    home, disk = small
    mcp, box = home.launch("relay", config=RECORDING), device(echoing)
    if not kept:
        disk.fill()
    session = mcp.connect(box)
    show(mcp, session, box, LINES[:kept])
    disk.fill()
    show(mcp, session, box, LINES[kept:3000])
    os.kill(pid := mcp.session(session)["pid"], signal.SIGKILL)
    eventually(lambda: not is_alive(pid))
    home.run("restart")
    show(mcp, session, box, LINES[3000:])
    listed = mcp.session(session)
    assert not listed.get("recorded")
    mcp.call("telnet_disconnect", session_id=session)
    history = mcp.call("telnet_history", session_id=session)
    assert history["text"].startswith(b"".join(LINES[:kept]).decode())
    assert history["dropped_bytes"] == listed["unrecorded_bytes"] == 50_000 - len(history["text"]) > 40_000


def test_a_recording_goes_on_when_there_is_room_again(small, device):
    home, disk = small
    mcp, box = home.launch(config=RECORDING), device(echoing)
    session = mcp.connect(box)
    disk.fill()
    show(mcp, session, box, LINES[:3000])
    disk.free()
    show(mcp, session, box, LINES[3000:])
    listed = mcp.session(session)
    mcp.call("telnet_disconnect", session_id=session)
    history = mcp.call("telnet_history", session_id=session)
    assert listed["recorded"] and history["text"].endswith(b"".join(LINES[3000:]).decode())
    assert history["dropped_bytes"] == listed["unrecorded_bytes"] == 50_000 - len(history["text"]) > 20_000


@pytest.mark.parametrize("name", ["copy.csv", "copy.db"])
def test_an_export_or_backup_that_does_not_fit_leaves_the_old_file(small, name):
    home, disk = small
    mcp = home.launch()
    mcp.call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t AS SELECT 1 AS x")
    export = {"db_path": "a.db", "file": str(disk.path / name), "overwrite": True}
    export |= {"table": "t"} if name.endswith("csv") else {"format": "sqlite"}
    mcp.call("sqlite_export", **export)
    before = (disk.outside / name).read_bytes()
    mcp.call("sqlite_execute", db_path="a.db", sql="INSERT INTO t VALUES (2)")
    disk.fill()
    assert mcp.error("sqlite_export", **export)["code"] == "limit_exceeded"
    assert (disk.outside / name).read_bytes() == before and not list(disk.outside.glob(".*"))
