import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepline.protocol.text import DrawScreen, Span
from keepline.workers.text.screen import draw_screen
from support.streams import FilledSession


def screen(data, end=None, colour=False, **window):
    session = FilledSession(data, **window)
    return draw_screen(DrawScreen(end, colour), session.job())


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"", ""),
        (b"old\x1b[2J\x1b[3;5H2. Ports\x1b[1;1HMain\x1b[2;5H1. System", "Main\n    1. System\n    2. Ports"),
        (b"one\r\ntwo\r\n\x1b[H\x1b[2Jnew   \r\n\r\n", "new"),
        (b"\x1b[2;3H\x1b[2Jhere", "\n  here"),
        (b"$ vi\r\n\x1b[?1049h\x1b[2J\x1b[Hediting", "editing"),
        (b"$ vi\r\n\x1b[?1049h\x1b[2J\x1b[Hediting\x1b[?1049l$ ", "$ vi\n$"),
        (b"\x1b)0\x1b[H\x1b[2J\x0elqk\x0f ok \x1b(0x\x1b(Bx", "┌─┐ ok │x"),
        (b"a\r\nb\r\nc\x1b[1;1H\x1b[2M", "c"),
        (b"a\r\n\r\nc\x1b[1;1H\x1b[M", "\nc"),
        (b"a\r\nb\x1b[1;1H\x1b[Lnew", "new\na\nb"),
        (b"abcdef\x1b[3D\x1b[K!\x1b[2b", "abc!!!"),
        (b"a\x1b[>4;2mb\x1b[38:5:1mc\x1b[?1;2;3Ad\x1bP+q\x1b\\e\x01f\x1b[1 qg\x1b[9Kh", "abcdefgh"),
        ("한글\u200b ok\x1b[1;6H!".encode(), "한글 !k"),
        (b"plain\nlines\n", "plain\nlines"),
        (b"\r\x1b[9999B\x1b[6nbanner\r\n> ", "banner\n>"),
    ],
)
def test_the_screen_shows_what_a_terminal_would(data, text):
    assert screen(data).text == text


@pytest.mark.parametrize(("window", "shown"), [({}, 50), ({"columns": 80, "rows": 24}, 24)])
def test_a_scrolling_shell_shows_its_last_screenful(window, shown):
    drawn = screen(b"\x1b[H\x1b[2J" + b"".join(b"line %d\r\n" % n for n in range(90_000)) + b"$ ", **window)
    assert drawn.text.split("\n") == [*(f"line {n}" for n in range(90_001 - shown, 90_000)), "$"]
    assert drawn.cursor == (shown - 1, 2)


def test_a_program_that_fills_a_tall_window_keeps_its_heading():
    rows = screen(b"\x1b[H\x1b[2Jtop\r\n" + b"process\x1b[K\r\n" * 300).text.split("\n")
    assert (rows[0], len(rows)) == ("top", 301)


def test_a_status_line_outside_the_scrolling_region_stays():
    data = b"\x1b[2J\x1b[Hstatus\x1b[2;4r\x1b[2;1H" + b"".join(b"\r\n%d" % n for n in range(100))
    assert screen(data, columns=20, rows=4).text == "status\n97\n98\n99"


def test_the_screen_of_an_earlier_moment():
    assert screen(b"before\x1b[2J\x1b[Hafter", end=6).text == "before"


def test_spans_carry_colours_and_attributes():
    drawn = screen(b"\x1b[1;33m\x1b[H\x1b[2Jwarn\x1b[0m ok\r\n\x1b[48;5;196;4m \x1b[m  ", colour=True)
    assert drawn.lines == [[Span("warn", "yellow", bold=True), Span(" ok")], [Span(" ", bg="#ff0000", underline=True)]]


_sequences = st.builds("\x1b[{}{}".format, st.text("0129;?", max_size=6), st.sampled_from("@ABCDEFGHJKLMPSTXbdfghlmnr"))
_others = st.sampled_from(
    ["\x1b", "\x1b#8", "\x1b7", "\x1b8", "\x1bM", "\x1b[?6h", "\x1b[?5h", "\x1b[4h", "\r\n", "\t"]
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(_sequences | _others | st.text(max_size=8), max_size=30))
def test_no_output_breaks_the_screen(pieces):
    drawn = screen("".join(pieces).encode() + b"\x18\x07\x1b[m", colour=True, columns=10, rows=5)
    assert len(drawn.lines) <= 5 and drawn.cursor[0] < 5 and "\x1b" not in drawn.text
