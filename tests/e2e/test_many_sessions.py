"""What lets a server hold many sessions: workers that are forked ahead, replaced after a restart, and renewed."""

import os
import queue
import signal
import subprocess

import pytest

from support.client import PATIENCE_S
from support.daemons import interrupt
from support.devices import echoing, router, saying
from support.inventory import group
from support.spares import spare_workers
from support.waiting import eventually, is_alive

MANY = 60


def echo_of(mcp, session, word):
    mcp.call("telnet_send", session_id=session, command=word)
    return mcp.call("telnet_read", session_id=session, until=f"{word}\r\n", wait_s=30)["data"]


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_a_frozen_or_dead_spare_worker_costs_a_new_session_nothing(home, device, fault):
    mcp, box = home.launch(), device(echoing)
    mcp.call("sqlite_query", db_path="a.db", sql="SELECT 1")
    mcp.connect(box)
    spares = spare_workers(mcp)
    for pid in spares:
        os.kill(pid, fault)
    sessions = [mcp.connect(box) for _ in spares]
    for session in sessions:
        assert (echo_of(mcp, session, "alive"), mcp.session(session)["restarts"]) == ("alive\r\n", 0)
    assert ({mcp.session(session)["pid"] for session in sessions} == spares) == (fault == signal.SIGSTOP)


@pytest.mark.parametrize("mode", [(), ("relay",)], ids=["stdio", "daemon"])
@pytest.mark.parametrize("platform", ["generic", "cisco_ios"])  # the second logs out, so its connection drops
def test_a_fleet_run_passes_its_workers_on_with_nothing_of_their_last_device(home, device, mode, platform):
    arrived, names, visits = queue.Queue(), queue.Queue(), []

    def whoami(peer):
        arrived.put(peer)
        return names.get(timeout=PATIENCE_S)

    box = device(router({b"whoami": whoami, b"exit": lambda peer: peer.hang_up()}, login=(b"ops", b"hunter2222")))
    config = group("r", box.port, 6, username="ops", password="hunter2222", platform=platform, record=True)
    mcp = home.launch(*mode, config=config)
    run = mcp.start("fleet_run", devices=["r"], commands=["whoami"], concurrency=1)
    for number in range(6):
        arrived.get(timeout=PATIENCE_S)
        (pid,) = (session["pid"] for session in mcp.call("telnet_list")["sessions"])
        visits.append((pid, len(os.listdir(f"/proc/{pid}/fd"))))
        if number == 5:
            outsider = mcp.session(mcp.connect(device(echoing)))["pid"]
        names.put(b"visit %d\r\n" % number)
    assert [result["output"] for result in run.value()["results"]] == [f"visit {number}" for number in range(6)]
    used = {pid for pid, _ in visits}
    assert len(used) <= 3 and outsider not in used
    assert len({descriptors for _, descriptors in visits}) == 1
    eventually(lambda: not any(map(is_alive, used)))


def test_many_sessions_are_all_there_at_once_after_restarts_and_no_old_worker_is_left(home, device):
    mcp, box = home.launch("relay"), device(echoing)
    sessions = [mcp.connect(box) for _ in range(MANY)]
    old = [each["pid"] for each in mcp.call("telnet_list")["sessions"]]
    for session in sessions:
        mcp.call("telnet_send", session_id=session, command="unread")
    for how in ("restart", "kill"):
        interrupt(home, mcp, how)
    # These arrive while the daemon starts, so most find an old worker.
    listing = mcp.start("telnet_list")
    closing = [mcp.start("telnet_disconnect", session_id=session) for session in sessions[::3]]
    reading = [mcp.start("telnet_read", session_id=session, until="\n", wait_s=30) for session in sessions[1::3]]
    assert sorted(each["session_id"] for each in listing.value()["sessions"]) == sorted(sessions)
    assert all(pending.value()["was_open"] for pending in closing)
    assert {pending.value()["data"] for pending in reading} == {"unread\r\n"}
    eventually(lambda: all(each.get("pid") for each in mcp.call("telnet_list")["sessions"]))
    eventually(lambda: not any(map(is_alive, old)))
    assert {echo_of(mcp, session, "after") for session in sessions[2::3]} == {"unread\r\nafter\r\n"}
    assert {each["restarts"] for each in mcp.call("telnet_list")["sessions"]} == {0} and len(box.peers) == MANY


@pytest.mark.parametrize("command", [(), ("relay",)])
def test_an_idle_worker_that_has_served_is_renewed_and_nothing_else_changes(home, device, command):
    mcp, box = home.launch(*command, config="[telnet]\nrenew_idle_s = 1"), device(echoing)
    unused, watched, used = (mcp.connect(box) for _ in range(3))
    before = {session: mcp.session(session)["pid"] for session in (unused, used)}
    mcp.call("telnet_watch", session_id=watched, name="panic", pattern="panic")
    before[watched] = mcp.session(watched)["pid"]
    mcp.call("telnet_send", session_id=used, command="unread")
    eventually(lambda: mcp.session(used).get("pid") not in (None, before[used]) and not is_alive(before[used]))
    assert (echo_of(mcp, used, "after"), mcp.session(used)["restarts"]) == ("unread\r\nafter\r\n", 0)
    assert [mcp.session(session)["pid"] for session in (unused, watched)] == [before[unused], before[watched]]
    assert mcp.call("telnet_events")["events"] == [] and len(box.peers) == 3


@pytest.fixture
def busy_core():
    core = {min(os.sched_getaffinity(0))}
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as spinner:
        try:
            os.sched_setaffinity(spinner.pid, core)
            yield core
        finally:
            spinner.kill()


def test_a_call_finds_all_that_a_starved_worker_has_left_unread_and_that_the_device_has_hung_up(mcp, device, busy_core):
    session = mcp.connect(box := device(saying(b"")))
    os.sched_setaffinity(pid := mcp.call("telnet_list")["sessions"][0]["pid"], busy_core)
    os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))  # it waits for the spinner's turn to end

    def received():
        return mcp.call("telnet_list")["sessions"][0]["received_bytes"]

    def chatter():
        for _ in range(48):  # each a chunk of its own, which is more than a worker takes at once
            before = received()
            box.peer().send(b"log\r\n")
            eventually(lambda before=before: received() > before)

    chatter()
    box.peer().send(b"last")
    assert mcp.call("telnet_read", session_id=session, wait_s=0)["data"] == "log\r\n" * 48 + "last"
    chatter()
    box.peer().hang_up()
    assert mcp.error("telnet_send", session_id=session, command="x")["code"] == "connection_closed"
