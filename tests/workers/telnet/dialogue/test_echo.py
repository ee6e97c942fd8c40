"""The echo goes, and nothing else does."""

import pytest

from support.simulated_line import KEY, WILL_ECHO, SimulatedLine, cli, does, hidden

LOG = "[   41.220871] usb 1-1: new device"


def bare(answers):
    """It does not echo even the Enter."""
    while True:
        yield b"dev> "
        command = ""
        while (key := (yield KEY)) != "\r":
            command += key
        yield answers[command].encode() + b"\r\n"


@pytest.mark.parametrize("first", [[], ["a"]])
@pytest.mark.parametrize(("command", "reply"), [("on", "ON"), ("get tem", "get temperature"), ("pin", "***")])
def test_a_reply_that_resembles_its_command_is_kept(first, command, reply):
    line = SimulatedLine(bare({"a": "1", command: reply}))
    assert [line.run(each).output for each in (*first, command, command, command)][-3:] == [reply] * 3


def test_a_reply_that_equals_its_command_is_kept_once_the_device_is_known_not_to_echo():
    line = SimulatedLine(bare({"a": "1", "on": "on"}))
    assert [line.run(each).output for each in ("a", "on", "on", "on")] == ["1", "on", "on", "on"]


def test_a_device_that_offers_to_echo_need_not():
    assert SimulatedLine(cli({"on": b"ON\r\n"}, echo=hidden), offers=WILL_ECHO).run("on").output == "ON"


def test_a_device_may_stop_echoing_and_start_again():
    echoes = [True, False, False, True, True, True]
    line = SimulatedLine(cli({"x": b"Unknown command: x\r\n"}, echo=lambda text: text * echoes.pop(0)))
    results = [line.run("x") for _ in range(6)]
    assert {result.status for result in results} == {"error"}
    assert [result.output.count("\n") for result in results] == [0] * 6


@pytest.mark.parametrize("cut", [1, 999])
@pytest.mark.parametrize(
    "shown",
    [
        "cat /et{log}\r\nc/name",
        "{log}\r\ncat /etc/name",
        "cat /etc/name{log}\r\n",
        "cat /et\r\n{log}\r\nr1#cat /etc/name",
        "cat /etc/name\r\n{log}\r\nr1#cat /etc/name",
        "c{log}\r\nat /etc/name",
    ],
)
def test_a_log_line_in_the_very_first_echo_is_unread(shown, cut):
    line = SimulatedLine(cli({"cat /etc/name": b"board\r\n"}, echo=lambda _: shown.format(log=LOG)), cuts=[cut])
    result = line.run("cat /etc/name")
    assert (result.output, result.unread) == ("board", LOG)


@pytest.mark.parametrize(
    "shown", ["Bob says hi\r\n{}", "Bob says hi{}", "show interfaces all\r\nBob says hi\r\n brief"]
)
def test_any_message_before_the_end_of_an_echo_is_unread(shown):
    command = "show interfaces all brief"
    line = SimulatedLine(cli({command: b"up\r\n"}, echo=shown.format), offers=WILL_ECHO)
    result = line.run(command)
    assert (result.status, result.output, result.unread) == ("done", "up", "Bob says hi")


@pytest.mark.parametrize("shown", ["a^Ab^[c", "abc", "a\x01b^[c"])
def test_control_keys_may_be_shown_or_not(shown):
    line = SimulatedLine(cli({"a\x01b\x1bc": b"ok\r\n"}, echo=lambda _: shown))
    assert line.run("a\x01b\x1bc").output == "ok"


@pytest.mark.parametrize(
    ("key", "shown", "output"),
    [
        ("ctrl-z", b"^Z[1]+ Stopped\r\n", "[1]+ Stopped"),
        ("ctrl-\\", b"^\\Quit\r\n", "Quit"),
        ("y", b"y\r\nok\r\n", "ok"),
    ],
)
def test_the_echo_of_a_key_is_removed(key, shown, output):
    line = SimulatedLine(cli({"go": does(KEY, shown)}))
    line.run("go", timeout_s=1)
    assert line.run(key=key).output == output


def test_readline_draws_the_end_of_a_full_row_again():
    line = SimulatedLine(
        cli({"echo abc": b"abc\r\n"}, echo=lambda text: text + " \r\x1b[A" + "\x1b[C" * 10 + "\x1b[Kc")
    )
    assert line.run("echo abc").output == "abc"


def test_a_colour_between_the_bytes_of_a_character_does_not_spoil_it():
    word = "青銅".encode("big5")
    line = SimulatedLine(cli({"go": word[:1] + b"\x1b[1;33m" + word[1:] + b"\r\n"}), encoding="big5", cuts=[1])
    assert line.run("go").output == "青銅"


def test_the_echo_of_a_command_too_long_to_keep_is_removed_by_a_later_run():
    line = SimulatedLine(cli({"a": b"", "x" * 3000: does(b"one\r\n", 3, b"two\r\n")}))
    line.run("a")
    line.run("x" * 3000, cancel_after_s=1)
    assert line.run().output == "one\ntwo"
