import os

import pytest

from support.real_servers import FRR_ENABLE_PASSWORD, FRR_PASSWORD, SHELL_PROMPTS
from support.waiting import eventually

shells = pytest.mark.parametrize("name", SHELL_PROMPTS)


@pytest.fixture
def connect(mcp, port_of):
    """Gives a function that runs a command on the named server."""

    def connect(name, **arguments):
        session = mcp.call("telnet_connect", host="127.0.0.1", port=port_of(name), **arguments)["session_id"]
        return lambda command=None, **more: mcp.call("telnet_run", session_id=session, command=command, **more)

    return connect


@pytest.fixture
def connect_router(connect):
    return lambda platform: connect(
        "frr", password=FRR_PASSWORD, enable_password=FRR_ENABLE_PASSWORD, platform=platform
    )


def outcome(result):
    return result["status"], result["output"]


@shells
def test_a_shell_gives_each_commands_output_and_nothing_else(connect, name):
    run = connect(name, columns=80, rows=24)
    assert run("true")["prompt"] == SHELL_PROMPTS[name]
    for text in [*("x" * length for length in range(60, 85)), "y" * 600, "한글"]:  # the echo wraps at each place
        result = run(f"echo {text}")
        assert (*outcome(result), result.get("unread")) == ("done", text, None)
    assert outcome(run("printf 'no newline'")) == ("done", "no newline")
    assert outcome(run("cat <<END\nhere\nEND")) == ("done", "here")
    assert run("seq 200 | more")["output"].split("\n") == [str(n) for n in range(1, 201)]


@shells
def test_a_shell_complains_asks_and_is_interrupted(connect, name):
    run = connect(name, platform="linux")
    assert run("nonesuch")["device_error"].endswith("nonesuch: not found")
    assert run("read -p 'Sure? [y/n] ' reply; echo got $reply")["prompt"] == "Sure? [y/n]"
    assert outcome(run("y")) == ("done", "got y")
    assert run("sh -c 'echo started; exec sleep 60'", until="started")["status"] == "done"
    assert run(key="ctrl-c")["prompt"] == SHELL_PROMPTS[name]
    assert outcome(run("echo alive")) == ("done", "alive")


@shells
def test_a_login_takes_one_enter_for_each_answer(connect, name):
    """Through ser2net, CRLF would give an empty password."""
    run = connect(name, platform="linux", login=False, username="ops", password="correct horse")
    getty = "read -p 'box login: ' name; stty -echo; read -p 'Password: ' word; stty echo; echo; echo $name ${#word}"
    result = run(getty, login=True)
    assert result["status"] == "done" and result["output"].endswith("ops 13")
    assert outcome(run("echo $PAGER")) == ("done", "cat")


@shells
def test_a_shells_exit_code_decides(connect, name, tmp_path):
    run = connect(name, platform="linux")
    result = run(f"true\nsh -c 'echo 3 failed; exit 7'\ntouch {tmp_path}/later", check_exit=True)
    assert (*outcome(result), result.get("exit_code"), result.get("failed_line")) == ("error", "3 failed", 7, 2)
    for command, output in [
        ("echo 'sh: x: not found'", "sh: x: not found"),
        ("printf 42", "42"),
        ("cat <<END\nhere\nEND", "here"),
    ]:
        result = run(command, check_exit=True)
        assert (*outcome(result), result["exit_code"], result.get("unread")) == ("done", output, 0, None)
    assert not (tmp_path / "later").exists()


@shells
def test_a_command_waits_for_the_one_that_still_runs(mcp, port_of, name, tmp_path):
    session = mcp.call("telnet_connect", host="127.0.0.1", port=port_of(name), platform="linux")["session_id"]
    os.mkfifo(pipe := tmp_path / "pipe")
    mcp.call("telnet_run", session_id=session, command="true")
    assert mcp.call("telnet_run", session_id=session, command=f"cat {pipe}", timeout_s=0.3)["status"] == "running"
    second = mcp.start("telnet_run", session_id=session, command="echo second")
    with pytest.raises(TimeoutError):
        second.result(timeout=0.3)
    pipe.write_text("first\n")
    assert (*outcome(result := second.value()), result.get("unread", "").strip()) == ("done", "second", "first")


@shells
def test_a_command_is_never_typed_into_the_one_that_still_runs(mcp, port_of, name, tmp_path):
    session = mcp.call("telnet_connect", host="127.0.0.1", port=port_of(name), platform="linux")["session_id"]
    notes = tmp_path / "notes"
    mcp.call("telnet_run", session_id=session, command="true")
    assert mcp.call("telnet_run", session_id=session, command=f"cat >{notes}", timeout_s=0.3)["status"] == "running"
    assert mcp.error("telnet_run", session_id=session, command="uptime", timeout_s=0.3)["code"] == "session_busy"
    eventually(notes.exists)
    mcp.call("telnet_send", session_id=session, command="meant for cat")
    assert mcp.call("telnet_run", session_id=session, key="ctrl-d")["prompt"] == SHELL_PROMPTS[name]
    assert notes.read_text() == "meant for cat\n"


@pytest.mark.parametrize("platform", ["generic", "linux"])
def test_a_line_that_busybox_cut_short_stops_the_run(connect, platform, tmp_path):
    run = connect("busybox", platform=platform)
    longest = "x" * (1022 - len("echo "))
    assert outcome(run(f"echo {longest}")) == ("done", longest)
    for excess in (1, 1000):
        result = run(f"echo {longest}{'y' * excess}\ntouch {tmp_path}/later")
        assert (result["status"], result.get("failed_line")) == ("error", 1)
    assert outcome(run(f"ls {tmp_path}")) == ("done", "")


def test_a_line_that_busybox_cut_inside_a_character_does_not_run(connect, tmp_path):
    run = connect("busybox")
    run(f"cd {tmp_path}")
    assert run("echo " + "가" * 334 + "aaaaaaa > notes.new")["status"] == "error"
    assert outcome(run("ls")) == ("done", "")


def test_a_line_past_a_terminals_limit_runs_only_under_a_line_editor(connect):
    run, command = connect("inetutils"), f"echo {'x' * 4500} | wc -c"
    assert outcome(run(command)) == ("error", "")
    run("TERM=xterm bash --norc -i")
    assert outcome(run(command)) == ("done", "4501")


def test_a_router_may_page_in_the_middle_of_a_long_line(connect_router):
    run = connect_router("frr")
    whole = run("show version")["output"].split("\n")[-1]
    run("terminal length 5")
    assert len(whole) > 1000 and run("show version")["output"].split("\n")[-1] == whole


@pytest.mark.parametrize("platform", ["generic", "frr"])
def test_a_router_is_logged_in_to_configured_and_paged(connect, platform):
    run = connect("frr", password=FRR_PASSWORD, enable_password=FRR_ENABLE_PASSWORD, platform=platform, rows=24)
    assert run("configure terminal\nrouter bgp 65000")["prompt"] == "r1(config-router)#"
    assert run("exit\nhostname core-r1\nend")["prompt"] == "core-r1#"
    assert "router bgp 65000" in run("show running-config")["output"].split("\n")
    listing = run("list")["output"]
    assert listing.count("\n") > 100 and listing == run("terminal length 0\nlist")["output"]
    assert run("show version\nbogus\nlist")["failed_line"] == 2


@pytest.mark.parametrize("platform", ["generic", "frr"])
@pytest.mark.parametrize("question", ["configure ?", "configure term?"])
def test_asking_a_router_for_help_runs_nothing(connect_router, platform, question):
    run = connect_router(platform)
    assert "terminal" in run(question)["output"]
    result = run("show history")
    assert (result["status"], result["prompt"]) == ("done", "r1#") and "configure" not in result["output"]


# No line gives a neighbour an address and an AS, since bgpd would then dial it.
@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        ("router bgp 65002", "BGP is already running; AS is 65001"),
        ("neighbor 127.0.0.1 peer-group NONE", "% Configure the peer-group first"),
        ("timers bgp 10 1", "% hold time value must be either 0 or greater than 3"),
        ("bgp confederation peers 65001", "% Local member-AS not allowed in confed peer list"),
        ("update-delay 5 10", "%Failed: update-delay less than the establish-wait!"),
        ("no aggregate-address 192.0.2.0/24", "% There is no aggregate-address configuration."),
        ("bgp as-path access-list A permit (", "can't compile regexp ("),
        ("bgp as-path access-list A permit abc", "Invalid character in as-path access-list abc"),
        ("bgp community alias bad name", "Invalid community format"),
        ("log file /nonexistent/log", "can't open logfile /nonexistent/log"),
        ("ip prefix-list P permit 192.0.2.0/24 le 8", "% Configuration failed."),
    ],
)
def test_a_routers_refusal_stops_the_run(connect_router, line, refusal):
    run = connect_router("frr")
    result = run(f"configure terminal\nrouter bgp 65001\n{line}\nhostname too-far")
    assert (result["status"], result.get("failed_line"), result.get("device_error")) == ("error", 3, refusal)
    assert run("end")["prompt"] == "r1#"


def test_until_hides_no_refusal_of_a_router(connect_router):
    assert connect_router("frr")("show bogus", until="r1#")["status"] == "error"


def test_a_routers_harmless_remarks_are_warnings(connect_router):
    result = connect_router("frr")("configure terminal\nbgp no-rib\nno enable password\nhostname r2\nend")
    assert (result["status"], result["prompt"]) == ("done", "r2#")
    no_rib, no_password = result.get("warnings", [])
    assert no_rib == {"line": 2, "text": "% No-RIB option is already set, nothing to do here."}
    assert no_password["line"] == 3 and "security risk" in no_password["text"]


@pytest.mark.parametrize("secrets", [{"password": "wrong"}, {"password": FRR_PASSWORD, "enable_password": "wrong"}])
def test_a_router_rejects_a_wrong_password(mcp, port_of, secrets):
    error = mcp.error("telnet_connect", host="127.0.0.1", port=port_of("frr"), **secrets)
    assert error["code"] == "login_failed" and error["rejected"]


def test_a_server_that_negotiates_heavily(connect):
    run = connect("telnetlib3")
    assert "quit" in run("help")["output"]
    assert outcome(run("bogus")) == ("error", "no such command.")
    assert outcome(run("quit")) == ("closed", "Goodbye.")
