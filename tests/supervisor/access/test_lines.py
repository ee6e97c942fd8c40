import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepline.protocol.dialogue import command_lines
from keepline.protocol.errors import ToolError
from keepline.supervisor.access.lines import Input, Lines, judge
from keepline.supervisor.config.keys import Role

PIECES = st.sampled_from(["show ", "reload", "\r", "\n", "\r\n", "\x08", "\x15", "\x00", "\u010d", "\u2028", " "])
COMMANDS = st.lists(PIECES, max_size=6).map("".join)


def needing_a_yes(roles, command, *, enter=True):
    return any([*judge(roles, Lines(command, enter=enter), "utf-8", half_typed=False)])


@given(st.lists(COMMANDS, max_size=3))
def test_the_lines_that_are_judged_are_those_that_runs_type(commands):
    typed = [Input(line) for command in commands for line in command_lines(command)]
    assert (list(Lines.of_runs(commands)), Lines.of_runs(commands).last_two()) == (typed, typed[-2:])


def seen_by_a_seven_bit_device(command, enter):
    *lines, rest = re.split(rb"\r\n|[\r\n]", bytes(byte & 0x7F for byte in command.encode()) + b"\n" * enter)
    assert not rest
    return lines


@given(COMMANDS, st.booleans())
def test_what_commands_lets_through_is_whole_allowed_lines(command, enter):
    with contextlib.suppress(ToolError):
        needing_a_yes([Role(commands=["show .*"])], command, enter=enter)
        assert all(re.fullmatch(rb"show [ -~]*", line) for line in seen_by_a_seven_bit_device(command, enter))


@given(COMMANDS, st.booleans())
def test_what_needs_no_yes_holds_no_line_to_confirm(command, enter):
    if not needing_a_yes([Role(confirm=["reload.*"])], command, enter=enter):
        assert not any(line.strip().startswith(b"reload") for line in seen_by_a_seven_bit_device(command, enter))


def test_a_line_must_pass_every_role():
    roles = [Role(commands=["show .*"]), Role(commands=[".* version"], confirm=["show version"])]
    assert needing_a_yes(roles, "show version")
    with pytest.raises(ToolError, match="version"):
        needing_a_yes(roles, "show run")


def test_a_refusal_says_which_line_without_quoting_it():
    def refusal(command):
        with pytest.raises(ToolError) as refused:
            needing_a_yes([Role(commands=["show .*"])], command)
        return refused.value.message

    assert refusal("show a\nhunter2").startswith("line 2 is not allowed")
    assert "hunter2" not in refusal("hunter2")
    assert refusal("").startswith("line 1, a bare Enter,")
