"""History, screens and the answers to queries each interpret a device's codes. All three must see the same."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepline.protocol.rendering import character_width
from keepline.protocol.session import Settings
from keepline.protocol.text import DrawScreen
from keepline.workers.telnet.queries import TerminalQueries
from keepline.workers.text.screen import draw_screen
from support.streams import FilledSession

COLUMNS, ROWS = 20, 8
FULL = "0123456789abcdefghij"

# What a device sends, and the screen that results, with ▮ before the cell that the cursor is on.
SAMPLES = {
    "CRLF": ("one\r\ntwo", "one\ntwo▮"),
    "LF alone": ("one\ntwo", "one\ntwo▮"),
    "ESC E": ("one\x1bEtwo", "one\ntwo▮"),
    "ESC D": ("one\x1bDtwo", "one\n   two▮"),
    "ESC M and back": ("\r\none\x1bM\x1bDtwo", "\nonetwo▮"),
    "CSI E": ("one\x1b[2Etwo", "one\n\ntwo▮"),
    "CSI F and back": ("\r\none\x1b[F\x1b[BO", "\nO▮ne"),
    "CSI B and e": ("a\x1b[Bb\x1b[ec", "a\n b\n  c▮"),
    "CSI d": ("one\x1b[3dtwo", "one\n\n   two▮"),
    "CSI ` and a": ("one\x1b[6`x\x1b[2ay", "one  x  y▮"),
    "CSI H, then right": ("one\x1b[2;1H\x1b[4Ctwo", "one\n    two▮"),
    "form feed": ("one\r\ftwo\r\vthree", "one\ntwo\nthree▮"),
    "CSI s and u": ("a\x1b[sbcd\x1b[uX", "aX▮cd"),
    "ESC 7 and 8": ("a\x1b7bcd\x1b8X", "aX▮cd"),
    "restored twice": ("at \x1b[s10%\x1b[u20%\x1b[u30%", "at 30%▮"),
    "measuring the window": ("$ \x1b7\x1b[r\x1b[999;999H\x1b8ls", "$ ls▮"),
    "tab": ("a\tb", "a       b▮"),
    "tab over text": ("0123456789\r\tX", "01234567X▮9"),
    "back over a tab": ("a\t\b\bX", "a     X▮"),
    "tabs by code": ("a\x1b[2Ib\x1b[2Zc", "a       c▮       b"),
    "wide characters": ("한글\x1b[2Dab", "한ab▮"),
    "a wide character erased": ("a한\b\b  \b\bb", "ab▮"),
    "half a wide character": ("한글\rx", "x▮ 글"),
    "an accent": ("e\u0301x\by", "e\u0301y▮"),
    "a vowel sign": ("กัx\bน", "กัน▮"),
    "repeat": ("10\x1b[5b", "1000000▮"),
    "insert mode": ("ac\b\x1b[4hb\x1b[4l", "ab▮c"),
    "insert and delete": ("abcd\r\x1b[2P\x1b[@x", "x▮cd"),
    "a title and other codes": ("\x1b]0;title\x07a\x1b(B\x1b[m\x1b=\x1b[2 q\x7f\x1bP+q\x1b\\b", "ab▮"),
    "a full row": (FULL + "\r\nx", FULL + "\nx▮"),
    "back from a full row": (FULL + "\bX", FULL[:-2] + "X▮j"),
    "wrapping": (FULL + "kl\r\nx", FULL + "\nkl\nx▮"),
    "readline's wrapping": (FULL + " \rkl", FULL + "\nkl▮"),
    "a wide character wraps whole": (FULL[:-1] + "한", FULL[:-1] + "\n한▮"),
}
# History keeps all that was shown, in the order of writing, so its text comes third.
REPAINTED = {
    "cleared": ("\x1b[1;1Hold text\x1b[2J\x1b[1;1Hnew", "new▮", "old text\nnew"),
    "reset": ("old\x1bcnew", "new▮", "old\nnew"),
    "ESC M": ("\r\none\x1bMtwo", "   two▮\none", "\none\n   two"),
    "CSI A": ("\r\none\x1b[Atwo", "   two▮\none", "\none\n   two"),
    "CSI F": ("10%\r\nfile\x1b[F20%", "20%▮\nfile", "10%\nfile\n20%"),
    "a status line": ("$ l\x1b7\x1b[3;1H9:00\x1b8s", "$ ls▮\n\n9:00", "$ l\n9:00\n   s"),
    "margins": ("\x1b[1;2ra\r\nb\r\nc", "b\nc▮", "a\nb\nc"),
    "no wrapping": ("\x1b[?7l" + FULL + "kl\rX", "X▮" + FULL[1:-1] + "l", FULL + "Xl"),
    "the alternate screen": ("$ vi\r\n\x1b[?1049h\x1b[5;1Htext\r\n\x1b[?1049l$", "$ vi\n$▮", "$ vi\ntext\n$"),
}


def width(text):
    return sum(map(character_width, text))


def played(text, encoding="utf-8"):
    """The history, the screen, and the cursor, on which the screen and every answer to a query agree."""
    data, window = text.encode(encoding), {"columns": COLUMNS, "rows": ROWS, "encoding": encoding}
    session = FilledSession(data, **window)
    screen = draw_screen(DrawScreen(), session.job())
    for size in (1, 7, len(data) + 1):
        queries = TerminalQueries()
        for at in range(0, len(data), size):
            queries.answer(data[at : at + size], Settings(**window))
            queries = msgspec.msgpack.decode(msgspec.msgpack.encode(queries), type=TerminalQueries)
        row, column = screen.cursor
        assert queries.answer(b"\x1b[6n", Settings(**window)) == b"\x1b[%d;%dR" % (row + 1, column + 1)
    return session.history().text, screen.text, screen.cursor


def as_drawn(picture):
    *above, line = picture.partition("▮")[0].split("\n")
    return picture.replace("▮", ""), (len(above), width(line))


def rows_of(text):
    """The rows that lines take in the window, but for the blank ones."""
    rows = []
    for line in text.split("\n"):
        rows.append("")
        for character in line:
            if character == "\t":
                character = " " * (8 - width(rows[-1]) % 8)  # noqa: PLW2901
            if width(rows[-1] + character) > COLUMNS:
                rows.append("")
            rows[-1] += character
    return [row.rstrip() for row in rows if row.strip()]


@pytest.mark.parametrize("name", SAMPLES)
def test_all_three_see_the_same(name):
    sent, picture = SAMPLES[name]
    history, screen, cursor = played(sent)
    assert (screen, cursor) == as_drawn(picture)
    assert rows_of(history) == rows_of(screen)


@pytest.mark.parametrize("name", REPAINTED)
def test_history_keeps_what_the_screen_has_lost(name):
    sent, picture, history = REPAINTED[name]
    assert played(sent) == (history, *as_drawn(picture))


@pytest.mark.parametrize("encoding", ["cp949", "big5", "euc_jp", "gb18030"])
def test_wide_characters_take_two_columns_in_any_encoding(encoding):
    assert played("中文\x1b[2Dab", encoding) == ("中ab", "中ab", (0, 4))


def codes(finals):
    return st.builds("\x1b[{}{}".format, st.sampled_from(["", "0", "1", "2", "3"]), st.sampled_from(finals))


def sent(*more):
    texts = st.sampled_from(["ab", "c d", "한", "e\u0301", "\r", "\b", "\t", "\x1b[1m"])
    return st.lists(st.one_of(texts, texts, *more), max_size=25).map("".join)


seeded = settings(derandomize=True, max_examples=150, deadline=None)


@seeded
@given(
    sent(
        codes("@ABCDEFGIKLMPXZ`adersu"),
        st.sampled_from([FULL, "x\x1b[3b", "\n", "\x1bD", "\x1bE", "\x1bM", "\x1b7", "\x1b8", "\x1bc", "\x1b[?7l"]),
        st.sampled_from(["\x1b[3;6r", "\x1b[7;19H", "\x1b[99;99H"]),
    )
)
def test_the_cursor_is_where_the_screen_has_it_after_any_moves(text):
    played("\r" + text)


@seeded
@given(sent(codes("CDGKPXZ`")))
def test_a_line_reads_as_the_screen_shows_it_after_any_edits(text):
    history, screen, _ = played(text)
    assert rows_of(history) == rows_of(screen)
