"""Das U-Boot in QEMU. It repeats its last command at a bare Enter, and takes CRLF as two Enters."""

import select
import socket

import pytest

from support.waiting import eventually

platforms = pytest.mark.parametrize("platform", ["u-boot", "generic"])

# U-Boot repeats only some commands, `cp` among them. Each step shifts the words 0, 1, 2, 3, 4 down by one place.
SET_UP_COUNTER = "; ".join(f"mw.l {0x41000000 + 4 * number:x} {number}" for number in range(5))
STEP = "cp.l 41000004 41000000 4"


@pytest.fixture
def connect(mcp, shared_port_of):
    """Gives a session's id, and a function that runs a command in it."""

    def connect(platform="u-boot", port=None, **arguments):
        address = {"host": "127.0.0.1", "port": port or shared_port_of("u-boot")}
        session = mcp.call("telnet_connect", **address, platform=platform, **arguments)["session_id"]
        return session, lambda command=None, **more: mcp.call("telnet_run", session_id=session, command=command, **more)

    return connect


def steps_taken(run):
    return int(run("md.l 41000000 1")["output"].split()[1], 16)


def relay_to(port):
    """A console server, whose connections a test can drop."""

    def script(peer):
        with socket.create_connection(("127.0.0.1", port)) as board:
            other_end = {board: peer.socket, peer.socket: board}
            while data := (source := select.select(list(other_end), [], [])[0][0]).recv(4096):
                other_end[source].sendall(data)

    return script


def test_memory_is_written_and_read(connect):
    _, run = connect()
    result = run("mw.l 41000000 cafef00d\nmd.l 41000000 1")
    assert (result["status"], result["prompt"]) == ("done", "=>")
    assert result["output"].startswith("41000000: cafef00d") and "\n" not in result["output"]


@platforms
def test_a_command_runs_once_and_only_the_callers_own_enter_repeats_it(connect, platform):
    _, run = connect(platform)
    run(f"{SET_UP_COUNTER}\n{STEP}")
    assert steps_taken(run) == 1
    run(STEP)
    run(key="enter")
    assert steps_taken(run) == 3


@platforms
def test_waking_the_console_does_not_repeat_an_earlier_sessions_command(mcp, connect, platform):
    session, run = connect()
    run(f"{SET_UP_COUNTER}\n{STEP}")
    mcp.call("telnet_disconnect", session_id=session)
    _, run = connect(platform)
    assert steps_taken(run) == 1


@platforms
def test_waking_the_console_does_not_run_a_half_typed_line(mcp, connect, platform):
    session, run = connect()
    run(SET_UP_COUNTER)
    mcp.call("telnet_send", session_id=session, command=STEP, enter=False)
    mcp.read_until(session, STEP)
    mcp.call("telnet_disconnect", session_id=session)
    _, run = connect(platform)
    assert steps_taken(run) == 0


@platforms
def test_a_reconnect_repeats_nothing(mcp, connect, device, shared_port_of, platform):
    console = device(relay_to(shared_port_of("u-boot")))
    session, run = connect(platform, console.port, reconnect=True)
    run(f"{SET_UP_COUNTER}\n{STEP}")
    console.peer().hang_up()
    eventually(lambda: (now := mcp.session(session)).get("reconnects") and now["active"])
    assert steps_taken(run) == 1


@pytest.mark.parametrize(
    ("command", "refusal"),
    [
        ("bogus", "Unknown command 'bogus'"),
        ("md", "Usage:"),
        ("printenv nonesuch", '## Error: "nonesuch" not defined'),
        ("bootz 42000000", "Bad magic!"),
        ("dhcp", "No ethernet found."),
        ("iminfo 42000000", "Unknown image format!"),
        ("source 42000000", "Wrong image format"),
        ("fdt addr 42000000", "FDT_ERR_BADMAGIC"),
        ("load virtio 0 42000000 kernel", "** Bad device specification"),
        ("scsi dev 5", "unknown device"),
    ],
)
def test_a_refusal_stops_the_run(connect, command, refusal):
    _, run = connect()
    result = run(f"{SET_UP_COUNTER}\n{command}\n{STEP}")
    assert (result["status"], result.get("failed_line")) == ("error", 2)
    assert refusal in result["device_error"]
    assert steps_taken(run) == 0


def test_a_line_that_was_cut_short_stops_the_run(connect):
    """U-Boot keeps 512 characters, and rings the bell for each of the others."""
    _, run = connect()
    result = run(f"{SET_UP_COUNTER}\necho {'x' * 600}\n{STEP}")
    assert (result["status"], result.get("failed_line")) == ("error", 2)
    assert steps_taken(run) == 0


def test_the_exit_code_finds_a_failure_that_prints_nothing(connect):
    _, run = connect()
    result = run(f"{SET_UP_COUNTER}\n{STEP}\nenv exists nonesuch\n{STEP}", check_exit=True)
    assert (result["status"], result.get("exit_code"), result.get("failed_line")) == ("error", 1, 3)
    assert steps_taken(run) == 1
    result = run("echo Usage: none", check_exit=True)
    assert (result["status"], result["exit_code"], result["output"]) == ("done", 0, "Usage: none")
