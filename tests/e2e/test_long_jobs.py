"""Three long jobs from start to end, with time scaled down."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from support.devices import router
from support.inventory import entry
from support.waiting import eventually, free_port

LOGIN = (b"ops", b"hunter2222")
CREDENTIALS = {"username": "ops", "password": "hunter2222"}


def test_a_firmware_upgrade(mcp, device):
    def reload(peer):
        peer.send(b"Proceed with reload? [confirm]")
        peer.read_line()
        old.close()

    old = device(router({b"reload": reload}, login=LOGIN), port=(port := free_port()))
    session = mcp.connect(old, **CREDENTIALS)
    confirming = [{"expect": r"\[confirm\]", "key": "enter"}]
    assert mcp.call("telnet_run", session_id=session, command="reload", answers=confirming)["status"] == "closed"
    again = {"host": "127.0.0.1", "port": port, "wait_s": 50, **CREDENTIALS}
    waiting = mcp.submit("tools/call", name="telnet_connect", arguments=again, _meta={"progressToken": 1})
    mcp.hear(lambda said: "still trying" in str(said))
    upgraded = router({b"show version": b"v2\r\n"}, login=LOGIN)
    new = device(lambda peer: peer.hang_up() if len(new.peers) == 1 else upgraded(peer), port=port)
    assert mcp.call("telnet_run", session_id=waiting.value()["session_id"], command="show version")["output"] == "v2"
    assert mcp.error("telnet_connect", **again | {"password": "outdated1"})["code"] == "login_failed"
    assert len(new.peers) == 3


def test_a_soak_test_on_a_console(mcp, device):
    def console(lap):
        return router({b"soak": b"lap %d\r\n" % lap + b"all is well\r\n" * 100_000}, login=LOGIN)

    box = device(console(0), port=(port := free_port()))
    session = mcp.connect(box, reconnect=True, record=True, **CREDENTIALS)
    for lap in range(3):
        result = mcp.call("telnet_run", session_id=session, command="soak")
        assert result["status"] == "done" and ("gap_s" in result) == (lap > 0)
        assert box.peer().typed.count(b"soak") == 1
        os.kill(mcp.session(session)["pid"], signal.SIGKILL)
        box.close()
        eventually(lambda: mcp.session(session).get("reconnecting"))
        assert mcp.error("telnet_send", session_id=session, command="soak")["code"] == "connection_closed"
        box = device(console(lap + 1), port=port)
        assert eventually(lambda: (now := mcp.session(session))["active"] and now)["reconnects"] == lap + 1
    box.close()
    changed = device(router(login=(b"ops", b"changed")), port=port)
    eventually(lambda: "given up" in mcp.session(session).get("close_reason", ""))
    assert len(changed.peers) == 1
    mcp.call("telnet_disconnect", session_id=session)
    assert mcp.call("telnet_history", session_id=session, grep="^lap")["text"].split() == [
        word for lap in "012" for word in ("lap", lap)
    ]


def test_a_ci_farm_through_a_restart(home, device):
    boards = [device(router({b"test": b"pass\r\n"})) for _ in range(4)]
    config = "".join(entry(f"b{n}", board.port, groups=["rack"], max_sessions=1) for n, board in enumerate(boards))
    first = home.launch("relay", config=config)
    held = [first.call("telnet_connect", device="rack") for _ in range(3)]
    abandoned = first.call("telnet_connect", device="rack", idle_timeout_s=12)
    assert first.error("telnet_connect", device="b0")["code"] == "device_busy"
    first.close()
    home.run("restart")

    mcp = home.launch("relay")
    assert [board["in_use"] for board in mcp.call("telnet_devices")["devices"]][:3] == [1, 1, 1]
    busy = mcp.error("telnet_connect", device="b0")
    assert busy["code"] == "device_busy" and busy["since"] <= held[1]["connected_at"]
    queue = [mcp.start("telnet_connect", device="b0", wait_s=50) for _ in range(3)]
    mcp.cancel(queue.pop(0))
    mcp.call("telnet_list")
    holder = held[0]
    while queue:
        mcp.call("telnet_disconnect", session_id=holder["session_id"])
        holder = queue.pop(0).value()
        assert not any(later.done() for later in queue)
    for session in (holder, *held[1:]):
        mcp.call("telnet_disconnect", session_id=session["session_id"])

    def job(own):
        with contextlib.closing(own):
            board = own.call("telnet_connect", device="rack", wait_s=50)
            assert sum(each["device"] == board["device"] for each in own.call("telnet_list")["sessions"]) == 1
            output = own.call("telnet_run", session_id=board["session_id"], command="test")["output"]
            own.call("telnet_disconnect", session_id=board["session_id"])
            return output

    with ThreadPoolExecutor(10) as jobs:
        assert list(jobs.map(job, [home.launch("relay") for _ in range(10)])) == ["pass"] * 10
    assert mcp.call("telnet_connect", device=abandoned["device"], wait_s=50)["device"] == "b3"


def test_a_gap_that_spans_a_restart_is_reported_whole(home, device):
    mcp, box = home.launch("relay", config="[telnet]\nmax_backoff_s = 0.05"), device(router())
    session = mcp.connect(box, reconnect=True)
    box.close()
    eventually(lambda: mcp.session(session).get("reconnecting"))
    away_since = time.time()
    home.run("restart")
    away_s = time.time() - away_since
    device(router(), port=box.port)
    eventually(lambda: mcp.session(session)["active"])
    assert mcp.call("telnet_read", session_id=session)["gap_s"] >= away_s
