import msgspec
import pytest

from keepline.protocol.errors import ToolError
from keepline.workers.telnet.dialogue.checkpoint import DIALOGUE_VERSION, migrated
from support.simulated_line import WILL_ECHO, SimulatedLine, cli, does

# As the first release left it, in configuration mode on a platform that a run had named.
FIRST_VERSION = {
    "platform": "cisco_ios",
    "prompt": "r1(config)#",
    "habits": {"prompt": "r1#", "echoes": True},
    "settled_at": 11,
    "typed_length": 4,
    "journal": {"request_id": 1, "cursor": 0, "deadline": 9.0, "habits": {}, "entries": [6, 1, 176]},
}


def upgraded(answers, **changes):
    line = SimulatedLine(cli(answers, b"r1(config)#"), offers=WILL_ECHO)
    line.idle(1)
    line.dialogue, line.cursor = migrated(FIRST_VERSION | changes), line.end
    return line


def test_a_session_of_the_first_release_goes_on_with_what_it_had_learned():
    line = upgraded({"x": b"% Widgets come in pairs\r\n"}, typed_at=0)
    result = line.run("x", parse=True)
    assert (result.status, result.platform, line.took) == ("error", "cisco_ios", 0)


def test_a_command_that_the_first_release_left_running_is_waited_for():
    line = upgraded({"slow": does(99)}, typed_at=11)
    line.type_text("slow", enter=True)
    with pytest.raises(ToolError, match="nothing was typed"):
        line.run("x")


def test_a_session_that_had_no_dialogue_starts_one():
    dialogue = migrated({})
    assert dialogue.version == DIALOGUE_VERSION and not (dialogue.device.is_running or dialogue.device.is_greeted)


def test_the_present_version_is_read_as_it_was_written():
    line = SimulatedLine(cli({"slow": does(99)}))
    line.run("\nslow", cancel_after_s=3)
    assert migrated(msgspec.msgpack.decode(msgspec.msgpack.encode(line.dialogue))) == line.dialogue
