import re

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.fuzz import reborn
from keepline.workers.telnet.colours import MAX_HELD_CODE_BYTES, ColourBlindMasker
from keepline.workers.telnet.masking import Masker, MaskState

SECRET = "hunter2!x"
CODE = re.compile(rb"\x1b\[[0-9;]*[mK]")


def shown(pieces):
    """A new worker takes each piece."""
    state, output = MaskState(), b""
    for piece in pieces:
        output += ColourBlindMasker(Masker([SECRET], "utf-8", state)).feed(piece)
        assert b"hun" not in msgspec.msgpack.encode(state)
        state = reborn(state)
    return output + ColourBlindMasker(Masker([SECRET], "utf-8", state)).release()


def test_a_secret_that_grep_has_coloured_in_part_is_masked_at_any_cut():
    line = b"pw \x1b[01;31m\x1b[Khunt\x1b[m\x1b[Ker2!x, hun\x1b[0mgry\x1b[A"
    for at in range(len(line)):
        assert shown([line[:at], line[at:]]) == b"pw \x1b[01;31m\x1b[K****\x1b[m\x1b[K*****, hun\x1b[0mgry\x1b[A"


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([b"hun", b"ter", b"2!x", b"hunter2!x", b"\x1b[1m", b"\x1b[K", b" "])), st.integers(1, 9)
)
def test_only_the_secrets_own_bytes_change_however_it_is_coloured_and_cut(parts, size):
    text = b"".join(parts)
    output = shown([text[at : at + size] for at in range(0, len(text), size)])
    assert CODE.sub(b"", output) == CODE.sub(b"", text).replace(SECRET.encode(), b"*" * len(SECRET))
    assert [code.span() for code in CODE.finditer(output)] == [code.span() for code in CODE.finditer(text)]


def test_endless_codes_are_not_held_back():
    masker = ColourBlindMasker(Masker([SECRET], "utf-8", MaskState()))
    text = b"hun" + b"\x1b[m" * MAX_HELD_CODE_BYTES
    assert (masker.feed(text), masker.feed(b"ter2!x")) == (text, b"******")


def test_a_one_off_secret_is_masked_through_colours_whatever_code_an_earlier_line_left_open():
    masker = ColourBlindMasker(Masker([None], "utf-8", MaskState()))
    masker.hide_echo(b"first")
    assert masker.feed(b"fi\x1b[1mrst\r\n\x1b[") + masker.feed(b"m> ") == b"**\x1b[1m***\r\n\x1b[m> "
    masker.hide_echo(b"magic")
    assert masker.feed(b"magic ma\x1b[m") + masker.finish() == b"***** ma\x1b[m"
