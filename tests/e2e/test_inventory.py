"""The inventory and its secrets, through a real server."""

import base64
import contextlib
import time

import pytest

from keepline.supervisor.config.inventory import read_inventory
from support.devices import Device, router
from support.home import Home
from support.inventory import entry

SECRET = "hunter2222"


def dribbling(peer):
    for byte in f"key {SECRET}.\r\n".encode():
        peer.send(bytes([byte]))
        time.sleep(0.002)  # so that each is a packet


@pytest.fixture(scope="module")
def mcp(tmp_path_factory):
    box = Device(router({b"show": dribbling}, login=(b"ops", SECRET.encode())))
    sources = {
        "env": {"env": "LAB_PASSWORD"},
        "file": {"file": "secret.txt"},
        "command": {"command": ["echo", SECRET]},
        "unset": {"env": "NO_LAB_PASSWORD"},
        "missing": {"file": "missing.txt"},
        "failing": {"command": ["sh", "-c", f"echo {SECRET} >&2; exit 3"]},
    }
    with contextlib.closing(box), contextlib.closing(Home(tmp_path_factory.mktemp("inventory"))) as home:
        home.env["LAB_PASSWORD"] = SECRET
        (home.folder / "secret.txt").write_text(f"{SECRET}\r\n", encoding="utf-16")
        rows = f"Name;Host;Port;Groups;Username;Password env\r\ncsv;127.0.0.1;{box.port};a, b;ops;LAB_PASSWORD\r\n"
        (home.folder / "lab.csv").write_text(rows, encoding="utf-8-sig")
        devices = "".join(entry(name, box.port, username="ops", password=each) for name, each in sources.items())
        yield home.launch(config=f'[telnet]\ninventory = "lab.csv"\n{devices}')


@pytest.mark.parametrize(("name", "form"), [("env", "raw"), ("file", "text"), ("command", "base64"), ("csv", "screen")])
def test_a_secret_from_any_source_logs_in_and_is_masked_in_any_format(mcp, name, form):
    session = mcp.call("telnet_connect", device=name)["session_id"]
    mcp.call("telnet_send", session_id=session, command="show")
    read = mcp.call("telnet_read", session_id=session, until=r"\.\s+r1#", wait_s=30, format=form)
    shown = base64.b64decode(read["data"]).decode() if form == "base64" else read["data"]
    assert "key **********." in shown and SECRET not in str(mcp.call("telnet_history", session_id=session))


@pytest.mark.parametrize(("name", "said"), [("unset", "not set"), ("missing", "missing.txt"), ("failing", "status 3")])
def test_a_secret_that_cannot_be_had_fails_at_once_and_says_why(mcp, name, said):
    error = mcp.error("telnet_connect", device=name, wait_s=600)
    assert error["code"] == "login_failed" and said in error["message"] and SECRET not in str(error)


def test_the_list_has_groups_and_no_secrets(mcp):
    listed = mcp.call("telnet_devices")
    assert listed["devices"][-1]["groups"] == ["a", "b"] and "password" not in str(listed).lower()


@pytest.mark.parametrize("file", ["secret.txt", "lab.csv"])
def test_no_tool_reads_the_inventory_or_a_secrets_file(mcp, file):
    assert mcp.error("sqlite_import", db_path="a.db", file=file, table="t", format="csv")["code"] == "denied"


@pytest.mark.parametrize("name", ["prompt", "until"])
def test_a_bad_pattern_is_refused_before_connecting_and_in_the_inventory(mcp, device, name):
    box = device(router({}))
    error = mcp.error("telnet_connect", host="127.0.0.1", port=box.port, **{name: "("})
    assert error["code"] == "invalid_argument" and f'{name} "("' in error["message"] and not box.peers
    with pytest.raises(ValueError, match=f"devices.r1: {name}"):
        read_inventory({"r1": {"host": "r1", name: "("}}, None, str)
