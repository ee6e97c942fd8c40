import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepline.protocol.errors import ToolError
from keepline.supervisor.access.lines import inputs_of, needing_a_yes
from keepline.supervisor.config.keys import Role

PIECES = st.sampled_from(["show ", "reload", "\r", "\n", "\r\n", "\x08", "\x15", "\x00", "\u010d", "\u2028", " "])
COMMANDS = st.lists(PIECES, max_size=6).map("".join)


def seen_by_a_seven_bit_device(command, enter):
    *lines, rest = re.split(rb"\r\n|[\r\n]", bytes(byte & 0x7F for byte in command.encode()) + b"\n" * enter)
    assert not rest
    return lines


@given(COMMANDS, st.booleans())
def test_what_commands_lets_through_is_whole_allowed_lines(command, enter):
    with contextlib.suppress(ToolError):
        needing_a_yes([Role(commands=["show .*"])], inputs_of(command, enter=enter), "utf-8", half_typed=False)
        assert all(re.fullmatch(rb"show [ -~]*", line) for line in seen_by_a_seven_bit_device(command, enter))


@given(COMMANDS, st.booleans())
def test_what_needs_no_yes_holds_no_line_to_confirm(command, enter):
    if not needing_a_yes([Role(confirm=["reload.*"])], inputs_of(command, enter=enter), "utf-8", half_typed=False):
        assert not any(line.strip().startswith(b"reload") for line in seen_by_a_seven_bit_device(command, enter))


def test_a_line_must_pass_every_role():
    roles = [Role(commands=["show .*"]), Role(commands=[".* version"], confirm=["show version"])]
    assert needing_a_yes(roles, inputs_of("show version"), "utf-8", half_typed=False) == inputs_of("show version")
    with pytest.raises(ToolError, match="version"):
        needing_a_yes(roles, inputs_of("show run"), "utf-8", half_typed=False)


def test_a_refusal_says_which_line_without_quoting_it():
    def refusal(command):
        with pytest.raises(ToolError) as refused:
            needing_a_yes([Role(commands=["show .*"])], inputs_of(command), "utf-8", half_typed=False)
        return refused.value.message

    assert refusal("show a\nhunter2").startswith("line 2 is not allowed")
    assert "hunter2" not in refusal("hunter2")
    assert refusal("").startswith("line 1, a bare Enter,")
