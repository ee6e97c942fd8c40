from hypothesis import given
from hypothesis import strategies as st

from keepline.supervisor.cli.terminal import HarmlessOutput

HARMLESS = ["text", "한", "\r\n", "\x1b[1;31m", "\x1b[2J", "\x1b[?25l"]
HARMFUL = ["\x1b]0;title\x07", "\x1b]52;c;eA==\x1b\\", "\x1b[6n", "\x1b[c", "\x1bP$q\x1b\\", "\x05", "\x9b"]


@given(st.lists(st.sampled_from(HARMLESS + HARMFUL)), st.integers(1, 9))
def test_only_harmless_sequences_pass_wherever_the_text_is_cut(pieces, size):
    text, output = "".join(pieces), HarmlessOutput()
    shown = "".join(output.filter(text[at : at + size]) for at in range(0, len(text), size))
    assert shown == "".join(piece for piece in pieces if piece in HARMLESS)
