"""Das U-Boot in QEMU. It repeats its last command at a bare Enter, and takes CRLF as two Enters."""

import pytest


@pytest.fixture
def board(shared_port_of):
    return {"host": "127.0.0.1", "port": shared_port_of("u-boot")}


def runner(mcp, session):
    return lambda command=None, **more: mcp.call("telnet_run", session_id=session, command=command, **more)


def test_memory_is_written_and_read_and_an_unknown_command_is_refused(mcp, board):
    run = runner(mcp, mcp.call("telnet_connect", **board, platform="u-boot", newline="cr")["session_id"])
    result = run("mw.l 41000000 cafef00d\nmd.l 41000000 1")
    assert (result["status"], result["prompt"]) == ("done", "=>")
    assert result["output"].startswith("41000000: cafef00d")
    assert run("bogus")["device_error"] == "Unknown command 'bogus' - try 'help'"
