import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepline.protocol.rendering import decoded, render, text_decoder, unfinished_escape, with_line_ends

EDITS = ["ab", "c d", "\r", "\b", "\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[3D", "\x1b[2C", "\x1b[4G", "\x1b[2P", "\x1b[2X"]
MOVES = ["\x1bD", "\x1bM", "\x1b[E", "\x1b[A", "\x1b[2d", "\x1b[2J", "\x1bc", "\f"]
edited_text = st.lists(st.sampled_from([*EDITS, "\x1b[2@", "\x1b[1;31m", "\x07", "\r\n"]), max_size=20).map("".join)


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("a  \r\nb\tc\r\r\nd\n\re", "a  \nb\tc\nd\ne"),
        ("\x1b]0;title\x07\x1b[?2004h\x1b(B\x1b[1;32mr1#\x1b[0m \x1b[6n", "r1# "),
        ("10%\r100%\r\n", "100%\n"),
        ("--More--\r        \rab\r\n", "ab\n"),
        ("_\bb\0\x7f", "b"),
        ("old\x1b[2J\x1b[1;1HMenu\x1b[2;3H1.\x1b[2;6HPorts", "old\nMenu\n  1. Ports"),
        ("a\x1bEb", "a\nb"),
        ("\x1b[4;1HC:>\x1b[5;1H\x1b[K\x1b[4;4Hdir", "C:>dir"),
        ("$ \x1b7\x1b[999C\x1b[6n\x1b8", "$ "),
        ("[a@r1] > \r\x1b[9999B[a@r1] > ", "[a@r1] > "),
        ("cut\x1b[1;3", "cut"),
        ("\x1b]never ended\nnext", "never ended\nnext"),
    ],
)
def test_text_is_what_a_person_would_have_seen(text, seen):
    assert render(text) == seen


@settings(derandomize=True, max_examples=200, deadline=None)
@given(edited_text)
def test_lines_look_as_they_do_in_a_terminal_emulator(text):
    screen = pyte.Screen(120, 22)
    pyte.Stream(screen).feed(text)
    lines = [line.rstrip() for line in render(text).split("\n")]
    assert lines == [line.rstrip() for line in screen.display[: len(lines)]]


@settings(derandomize=True)
@given(edited_text, edited_text)
def test_text_may_be_cut_at_any_line_end(first, second):
    assert render(first + "\n") + render(second) == render(first + "\n" + second)


@settings(derandomize=True)
@given(
    st.lists(st.sampled_from([*EDITS, "\x1bE", "\x1b[H", "\x1b[2;3H", "\x1b[1;3H", "\n", *MOVES]), max_size=20).map(
        "".join
    )
)
def test_line_ends_are_put_where_lines_are_seen_to_end(text):
    assert [render(line) for line in with_line_ends(text).split("\n")] == render(text).split("\n")


def test_jumps_of_the_cursor_cannot_blow_the_text_up():
    assert len(render("\x1b[999999999Cx" * 1000)) < 2000


def test_a_very_long_line_loses_nothing():
    assert render("abc\bd" * 20_000) == "abd" * 20_000
    assert render("a\b" + "한" * 20_000 + "\t" * 9000 + "z") == "한" * 20_000 + "\t" * 9000 + "z"


@pytest.mark.parametrize("sequence", ["\x1b[1;32m", "\x1b]0;title\x07", "\x1b]0;t\x1b\\", "\x1b(B", "\x1b7"])
def test_an_escape_is_unfinished_until_its_last_byte(sequence):
    lengths = [unfinished_escape("\x1b[mtext" + sequence[:cut]) for cut in range(len(sequence) + 1)]
    assert lengths == [*range(len(sequence)), 0]


WORDS = {
    "big5": "青功a劍",
    "gbk": "中丂a文",
    "gb18030": "中😀a",
    "cp949": "한똠a글",
    "shift_jis": "ソ表a",
    "utf-8": "é한a😀",
}
COLOURS = st.lists(st.sampled_from([b"\x1b[1;33m", b"\x1b[m", b"\x1b(B", b"\x1b[K"]), max_size=2).map(b"".join)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(list(WORDS)), st.data())
def test_codes_within_a_character_come_out_after_it_however_the_bytes_are_cut(encoding, choices):
    data, wanted = b"", ""
    for character in WORDS[encoding]:
        wanted += character
        for byte in character.encode(encoding):
            codes = choices.draw(COLOURS)
            data, wanted = data + bytes([byte]) + codes, wanted + codes.decode()
    size, decoder = choices.draw(st.integers(1, len(data))), text_decoder(encoding)
    assert "".join(decoder.decode(data[at : at + size]) for at in range(0, len(data), size)) == wanted
    assert decoder.pending_bytes == 0


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"\xab\x1b[m\r\nok", "\ufffd\x1b[m\r\nok"),
        (b"\xab\x1b[5;1HCut", "\ufffd\x1b[5;1HCut"),
        (b"\xab\x1b[m", "\ufffd\x1b[m"),
        (b"\xab\x1b[1", "\ufffd\x1b[1"),
        (b"\xab" + b"\x1b[m" * 500 + b"C", "\ufffd" + "\x1b[m" * 500 + "C"),
    ],
    ids=["line end", "jump", "end", "end in a code", "endless codes"],
)
def test_half_a_character_that_stays_so_takes_nothing_with_it(data, text):
    assert decoded(data, "big5") == text
