"""Logging in through the whole server. The many wordings and failures are in tests/workers."""

import json
import os
import signal
import threading

from support.devices import router, saying

LOGIN = (b"ops", b"correct horse")
OPS = {"username": "ops", "password": "correct horse"}


def test_connecting_logs_in_and_gives_the_banner(mcp, device):
    box = device(router(banner=b"Keep out\r\n", login=LOGIN))
    result = mcp.call("telnet_connect", host="127.0.0.1", port=box.port, **OPS)
    assert (result["output"], result["prompt"], result["platform"]) == ("Keep out", "r1#", "generic")
    assert mcp.call("telnet_read", session_id=result["session_id"])["data"] == ""


def test_a_rejected_password_is_typed_once_and_leaves_no_session(mcp, device):
    box = device(router(login=(b"ops", b"another")))
    error = mcp.error("telnet_connect", host="127.0.0.1", port=box.port, **OPS)
    assert error["code"] == "login_failed" and error["rejected"] and "Login incorrect" in error["message"]
    assert box.peer().ended.wait(30) and box.peer().typed == b"ops\r\ncorrect horse\r\n"
    assert mcp.call("telnet_list", include_inactive=True)["sessions"] == []


def test_a_login_that_stalls_quotes_the_device(mcp, device):
    box = device(saying(b"All lines are busy\r\n"))
    error = mcp.error("telnet_connect", host="127.0.0.1", port=box.port, login_timeout_s=1, **OPS)
    assert error["code"] == "timeout" and "All lines are busy" in error["message"]


def test_a_password_that_the_device_echoes_reaches_no_result(mcp, device):
    def careless(peer):
        peer.send(b"Password: ")
        peer.send(b"Hello, %s\r\n" % peer.read_line())
        router()(peer)

    result = mcp.call("telnet_connect", host="127.0.0.1", port=device(careless).port, password="correct horse")
    assert result["output"] == "Hello, *************" and "horse" not in json.dumps(result)


def test_a_later_login_outlives_its_worker_and_types_the_password_once(mcp, device):
    asked, release = threading.Event(), threading.Event()

    def slow(peer):
        peer.send(b"Password: ")
        peer.read_line(echo=False)
        asked.set()
        release.wait(60)
        router()(peer)

    box = device(slow)
    session = mcp.connect(box, login=False, **OPS)
    call = mcp.start("telnet_run", session_id=session, login=True)
    assert asked.wait(30)
    os.kill(mcp.session(session)["pid"], signal.SIGKILL)
    release.set()
    assert (call.value()["prompt"], box.peer().typed) == ("r1#", b"correct horse\r\n")
