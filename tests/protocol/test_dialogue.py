import msgspec
import pytest

from keepline.protocol.dialogue import Run, command_lines


@pytest.mark.parametrize(
    ("command", "lines"),
    [("", []), ("a", ["a"]), ("a\n", ["a"]), ("\n", [""]), ("a\r\n\nb\rc", ["a", "", "b", "c"]), ("a\fb", ["a\fb"])],
)
def test_a_command_is_split_where_a_device_would_see_enter(command, lines):
    assert command_lines(command) == lines


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": "a", "key": "tab"}, "not both"),
        ({"key": "ctl-c"}, "ctrl-c"),
        ({"login": True, "until": "x"}, "not both"),
        ({"answers": [{"expect": "x"}]}, "either send or key"),
        ({"answers": [{"expect": "x", "send": "y", "repeat_s": 0}]}, "repeat_s"),
        ({"answers": [{"expect": "x", "send": "y"}] * 65}, "the most is 64"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(arguments, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert({"session_id": "s", **arguments}, Run)
