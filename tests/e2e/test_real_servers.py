import pytest

from support.real_servers import FRR_ENABLE_PASSWORD, FRR_PASSWORD, SHELL_PROMPTS

shells = pytest.mark.parametrize("name", SHELL_PROMPTS)


@pytest.fixture
def connect(mcp, port_of):
    """Gives a function that runs a command on the named server."""

    def connect(name, **arguments):
        session = mcp.call("telnet_connect", host="127.0.0.1", port=port_of(name), **arguments)["session_id"]
        return lambda command=None, **more: mcp.call("telnet_run", session_id=session, command=command, **more)

    return connect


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


@pytest.mark.parametrize("platform", ["generic", "frr"])
def test_a_router_is_logged_in_to_configured_and_paged(connect, platform):
    run = connect("frr", password=FRR_PASSWORD, enable_password=FRR_ENABLE_PASSWORD, platform=platform, rows=24)
    assert run("configure terminal\nrouter bgp 65000")["prompt"] == "r1(config-router)#"
    assert run("exit\nhostname core-r1\nend")["prompt"] == "core-r1#"
    assert "router bgp 65000" in run("show running-config")["output"].split("\n")
    listing = run("list")["output"]
    assert listing.count("\n") > 100 and listing == run("terminal length 0\nlist")["output"]
    assert run("show version\nbogus\nlist")["failed_line"] == 2


def test_asking_a_router_for_help_runs_nothing(connect):
    run = connect("frr", password=FRR_PASSWORD, enable_password=FRR_ENABLE_PASSWORD, platform="frr")
    assert "terminal" in run("configure ?")["output"]
    assert "configure" not in run("show history")["output"]


@pytest.mark.parametrize("secrets", [{"password": "wrong"}, {"password": FRR_PASSWORD, "enable_password": "wrong"}])
def test_a_router_rejects_a_wrong_password(mcp, port_of, secrets):
    error = mcp.error("telnet_connect", host="127.0.0.1", port=port_of("frr"), **secrets)
    assert error["code"] == "login_failed" and error["rejected"]


def test_a_server_that_negotiates_heavily(connect):
    run = connect("telnetlib3")
    assert "quit" in run("help")["output"]
    assert outcome(run("bogus")) == ("error", "no such command.")
    assert outcome(run("quit")) == ("closed", "Goodbye.")
