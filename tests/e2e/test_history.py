"""History, screens, parsing and recordings, through a real server."""

import contextlib
import json
import os
import signal

import pytest

from support.devices import router, saying
from support.home import Home
from support.waiting import eventually

LOG = b"".join(b"line %d\r\n" % n for n in range(40_000))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("history"))) as home:
        (home.folder / "show_fans.textfsm").write_text("Value RPM (\\d+)\n\nStart\n  ^${RPM} -> Record\n")
        yield home


@pytest.fixture(scope="module")
def mcp(own):
    return own.launch(config='[telnet]\nbuffer_bytes = 65536\ntemplates = ["."]')


def whole_history(mcp, session):
    pages = [mcp.call("telnet_history", session_id=session, max_bytes=200_000)]
    while "next_start" in pages[-1]:
        pages.append(mcp.call("telnet_history", session_id=session, start=pages[-1]["next_start"]))
    return "".join(page["text"] for page in pages)


def test_a_runs_positions_find_its_output_in_the_recording_of_a_closed_session(mcp, device):
    session = mcp.connect(
        device(router({b"noise": b"\xff\xff\xfe\r\n", b"mark": b"here\r\n", b"log": LOG})), record=True
    )
    _, marked, _ = (mcp.call("telnet_run", session_id=session, command=each) for each in ("noise", "mark", "log"))
    mcp.call("telnet_disconnect", session_id=session)
    text = mcp.call("telnet_history", session_id=session, start=marked["start"], end=marked["end"])["text"]
    assert "here" in text and "line" not in text and "\ufffd" not in text


def test_a_recording_is_whole_after_its_worker_is_killed(mcp, device):
    session = mcp.connect(device(saying(LOG * 5 + b"END")), record=True)
    os.kill(mcp.session(session)["pid"], signal.SIGKILL)
    mcp.call("telnet_read", session_id=session, until="END", wait_s=30)
    mcp.call("telnet_disconnect", session_id=session)
    assert whole_history(mcp, session) == (LOG * 5).decode().replace("\r", "") + "END"


def test_drops_are_marked_among_timed_lines(mcp, device):
    box = device(saying(b"hello\r\n"))
    session = mcp.connect(box, record=True, reconnect=True)
    mcp.read_until(session, "hello")
    box.peer().hang_up()
    eventually(lambda: mcp.call("telnet_history", session_id=session)["text"] == "hello\nhello\n")
    history = mcp.call("telnet_history", session_id=session, times=True)
    assert [mark["label"].split(":")[0] for mark in history["marks"]] == ["dropped", "reconnected"]
    assert history["text"].count("Z hello\n") == 2


def test_no_secret_reaches_a_recording(mcp, device, own):
    box = device(router({b"show": b"password hunter2222\r\n"}, login=(b"ops", b"hunter2222")))
    session = mcp.connect(box, username="ops", password="hunter2222", record=True)
    mcp.call("telnet_run", session_id=session, command="show")
    [path] = own.state.glob(f"recordings/*/{session}/*.cast")
    shown = "".join(json.loads(line)[2] for line in path.read_text().splitlines()[1:])
    assert "password **********" in shown and "hunter2222" not in shown


def test_own_templates_parse_a_generic_device(mcp, device):
    session = mcp.connect(device(router({b"sh fans": b"900\r\n"})))
    assert mcp.call("telnet_run", session_id=session, command="sh fans", parse=True)["parsed"] == [{"rpm": "900"}]
