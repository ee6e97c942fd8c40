"""What gVisor and macOS refuse, played by a `sitecustomize` module that every real process imports."""

import os
import pwd
import signal

import pytest

from support.devices import echoing, router
from support.waiting import eventually

GVISOR = """
import errno, fcntl, socket, termios

def getsockopt(self, level, option, *size, real=socket.socket.getsockopt):
    value = real(self, level, option, *size)
    return value[:104] + bytes({padding}) if (level, option) == (socket.IPPROTO_TCP, socket.TCP_INFO) else value

def ioctl(file, request, *rest, real=fcntl.ioctl):
    if request == termios.TIOCOUTQ:
        raise OSError(errno.ENOPROTOOPT, "Protocol not available")
    return real(file, request, *rest)

socket.socket.getsockopt, fcntl.ioctl = getsockopt, ioctl
"""
MACOS = """
import resource

def setrlimit(which, limits, real=resource.setrlimit):
    if which == resource.RLIMIT_DATA:
        raise ValueError("current limit exceeds maximum limit")
    real(which, limits)

resource.setrlimit = setrlimit
"""
NO_LOOKUP_IN_THE_SUPERVISOR = """
import pwd, sys

if "keepline.workers.spawner" not in sys.orig_argv:
    pwd.getpwnam = None
"""


def inject(home, source):
    (folder := home.folder / "injected").mkdir()
    (folder / "sitecustomize.py").write_text(source)
    home.env["PYTHONPATH"] = str(folder)


def round_trip(mcp, session, word):
    mcp.call("telnet_send", session_id=session, command=word)
    return mcp.read_until(session, f"{word}\r\n")


@pytest.mark.parametrize("padding", [32, 0], ids=["zero counts", "no counts"])
def test_a_session_outlives_its_worker_where_the_kernel_counts_no_bytes(home, device, padding):
    inject(home, GVISOR.format(padding=padding))
    mcp, box = home.launch(), device(echoing)
    session = mcp.connect(box)
    for word in ("one", "two", "three"):
        assert round_trip(mcp, session, word) == f"{word}\r\n"
        os.kill(pid := mcp.session(session)["pid"], signal.SIGKILL)
        eventually(lambda pid=pid: mcp.session(session).get("pid") != pid)
    assert round_trip(mcp, session, "four") == "four\r\n"
    assert [peer.wire for peer in box.peers] == [b"one\r\ntwo\r\nthree\r\nfour\r\n"]


def test_a_send_that_is_lost_with_its_worker_there_is_no_success(home, device):
    inject(home, GVISOR.format(padding=32))
    mcp, box = home.launch(), device(echoing)
    session = mcp.connect(box, char_delay_s=0.05)
    call = mcp.start("telnet_send", session_id=session, command="x" * 1000)
    eventually(lambda: box.peers and box.peer().wire)
    os.kill(mcp.session(session)["pid"], signal.SIGKILL)
    assert call.error()["outcome"] == "unknown"


def test_a_session_outlives_a_restart_where_the_kernel_counts_no_bytes(home, device):
    inject(home, GVISOR.format(padding=32))
    mcp, box = home.launch("relay"), device(router({b"show": b"up\r\n"}))
    session = mcp.connect(box)
    assert mcp.call("telnet_run", session_id=session, command="show")["output"] == "up"
    pid = mcp.session(session)["pid"]
    home.run("restart")
    eventually(lambda: mcp.session(session).get("pid") not in (pid, None))
    assert mcp.call("telnet_run", session_id=session, command="show")["output"] == "up"
    assert [peer.typed.count(b"show") for peer in box.peers] == [2]


def test_sqlite_works_and_keeps_its_own_memory_limit_where_the_kernel_sets_none(home):
    inject(home, MACOS)
    mcp = home.launch(config="[sqlite]\nmemory_bytes = 33554432")
    assert mcp.call("sqlite_query", db_path="a.db", sql="SELECT 1")["rows"] == [[1]]
    assert mcp.error("sqlite_query", db_path="a.db", sql="SELECT length(randomblob(1e8))")["code"] == "limit_exceeded"


def test_only_a_worker_looks_up_a_users_home(home):
    inject(home, NO_LOOKUP_IN_THE_SUPERVISOR)
    user = pwd.getpwuid(os.getuid())
    path = f"~{user.pw_name}/{os.path.relpath(home.folder / 'a.db', os.path.realpath(user.pw_dir))}"
    mcp = home.launch()
    mcp.call("sqlite_execute", db_path=path, sql="CREATE TABLE t(x)")
    assert mcp.call("sqlite_list_tables", db_path="a.db")["tables"] == ["t"]
