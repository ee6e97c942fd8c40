"""Real full-screen menus behind BusyBox's telnetd, driven by keys and by what the screen says is chosen."""

import shutil

import pytest

from support.waiting import eventually


@pytest.fixture
def port(port_of):
    return port_of("busybox")


@pytest.mark.parametrize("terminal", ["vt100", "xterm"])
@pytest.mark.parametrize("program", ["whiptail", "dialog"])
def test_a_menu_is_driven_with_the_cursor_keys(mcp, port, program, terminal):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    session = mcp.call("telnet_connect", host="127.0.0.1", port=port, columns=80, rows=24)["session_id"]

    def is_chosen(item):
        screen = mcp.call("telnet_read", session_id=session, format="screen")
        for each in screen["highlighted"]:
            assert screen["data"].split("\n")[each["row"]][each["column"] :].startswith(each["text"])
        marked = [each["text"] for each in screen["highlighted"] if each["text"] != "<  OK  >"]
        return marked and marked[-1].endswith(item) and all(text[0] == item[0].lower() for text in marked[:-1])

    mcp.read_until(session, "board#")
    menu = f"TERM={terminal} {program} --menu Pick 14 40 4 net Network disk Disks log Logs boot Boot"
    mcp.call("telnet_send", session_id=session, command=f'{menu} 2>choice; echo "chose $(cat choice)."')
    eventually(lambda: is_chosen("Network"))
    for key, item in [("down", "Disks"), ("b", "Boot"), ("up", "Logs")]:
        mcp.call("telnet_send", session_id=session, key=key)
        eventually(lambda item=item: is_chosen(item))
    mcp.call("telnet_send", session_id=session, key="ctrl-m")
    assert "chose log." in mcp.read_until(session, r"chose \w*\.")
