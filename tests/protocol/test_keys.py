import pytest

from keepline.protocol.keys import KEY_BYTES, key_name


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("enter", ["Enter", "return", "\r", "\n"]),
        ("ctrl-c", ["Ctrl+C", "ctrl_c", "\x03"]),
        ("ctrl-@", ["Ctrl+Space", "\0"]),
        ("ctrl-_", ["Ctrl+_", "\x1f"]),
        ("esc", ["Escape", "\x1b"]),
        ("space", [" "]),
        ("pageup", ["PageUp", "page-up", "Page Up", "page_up", "PgUp"]),
        ("pagedown", ["PgDn"]),
        ("shift-tab", ["Shift+Tab"]),
        *((character, []) for character in "Qq+_한"),
    ],
)
def test_a_key_has_one_name(name, spellings):
    assert {key_name(spelling) for spelling in [name, *spellings]} == {name}


def test_every_control_character_has_a_name():
    for code in {*range(32), 127} - set(b"\r\n"):
        assert KEY_BYTES[key_name(chr(code))] == bytes([code])


@pytest.mark.parametrize("key", ["", "yes", "ctrl-1", "\r\n"])
def test_anything_else_is_refused(key):
    with pytest.raises(ValueError, match="a character, enter"):
        key_name(key)
