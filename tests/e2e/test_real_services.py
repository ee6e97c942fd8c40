"""memcached and OpenVPN's management port, which have no prompt and no echo."""

import pytest

from support.real_servers import OPENVPN_PASSWORD

MEMCACHED_END = r"^(END|STORED|VERSION .*|\w*ERROR.*)$"
OPENVPN_END = "^(END|SUCCESS:.*|ERROR:.*)$"


@pytest.fixture
def connect(mcp, port_of):
    """Gives a session's id, and a function that runs a command in it."""

    def connect(name, **arguments):
        session = mcp.call("telnet_connect", host="127.0.0.1", port=port_of(name), **arguments)["session_id"]
        return session, lambda command, **more: mcp.call("telnet_run", session_id=session, command=command, **more)

    return connect


def test_a_service_is_sent_nothing_but_the_command(connect):
    _, run = connect("memcached", until=MEMCACHED_END)
    result = run("stats")
    sent = b"stats\r\n"
    assert result["status"] == "done" and f"STAT bytes_read {len(sent)}" in result["output"].split("\n")


def test_the_sessions_until_ends_every_answer(mcp, connect):
    session, run = connect("memcached", until=MEMCACHED_END)
    mcp.call("telnet_send", session_id=session, command="set greeting 0 0 5")  # answered only after the value
    assert run("hello").get("match") == "STORED"
    result = run("get greeting")
    assert (result["status"], result["match"]) == ("done", "END")
    assert result["output"].startswith("VALUE greeting 0 5\nhello")


def test_each_line_waits_for_its_own_answer_and_a_failure_stops_the_rest(connect):
    _, run = connect("memcached", until=MEMCACHED_END)
    result = run("version\nbogus\nget greeting", fail_on="ERROR")
    assert (result["status"], result.get("failed_line"), result.get("device_error")) == ("error", 2, "ERROR")
    assert "STAT cmd_get 0" in run("stats")["output"].split("\n")


def test_a_service_is_logged_in_to_and_its_refusals_are_errors(connect):
    _, run = connect("openvpn", password=OPENVPN_PASSWORD, until=OPENVPN_END)
    assert run("hold").get("match") == "SUCCESS: hold=1"
    result = run("version")
    assert result["status"] == "done" and result["output"].startswith("OpenVPN Version:")
    result = run("bogus")
    assert result["status"] == "error" and result["device_error"].startswith("ERROR: unknown command")


def test_a_service_rejects_a_wrong_password_by_asking_again(mcp, port_of):
    error = mcp.error("telnet_connect", host="127.0.0.1", port=port_of("openvpn"), password="wrong", until=OPENVPN_END)
    assert error["code"] == "login_failed" and error["rejected"]
