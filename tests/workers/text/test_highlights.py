import pytest

from keepline.protocol.text import DrawScreen
from keepline.workers.text.highlights import MOST_HIGHLIGHTS
from keepline.workers.text.screen import draw_screen
from support.streams import FilledSession

BLUE_SCREEN = "\x1b[44m\x1b[2J\x1b[H"


def highlighted(text):
    session = FilledSession(text.encode(), columns=40, rows=10)
    return [(item.row, item.column, item.text) for item in draw_screen(DrawScreen(), session.job()).highlighted]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        pytest.param("\x1b[1;31mred\x1b[m and \x1b[4mlined\r\n$ ", [], id="colours of letters"),
        pytest.param("\x1b[7malone", [(0, 0, "alone")], id="the only text"),
        pytest.param("one\r\n한글\x1b[7m two  \x1b[m\r\nthree", [(1, 5, "two")], id="reverse video"),
        pytest.param("\x1b[7mone\r\x1b[mone\r\n\x1b[7mtwo", [(1, 0, "two")], id="the choice has moved"),
        pytest.param("\x1b[7ma\r\nb\r\nc", [(0, 0, "a"), (1, 0, "b"), (2, 0, "c")], id="several rows"),
        pytest.param("Name: \x1b[7m     \x1b[m \x1b[7m──", [], id="no text"),
        pytest.param(BLUE_SCREEN + "Main \x1b[47;30mBoot\x1b[44m Exit", [(0, 5, "Boot")], id="a BIOS's tab"),
        pytest.param(BLUE_SCREEN + "one\r\n\x1b[0mtwo\x1b[K", [(1, 0, "two")], id="black on a blue screen"),
        pytest.param("\x1b[?5h\x1b[2J\x1b[Hone\r\n\x1b[7mtwo", [(1, 0, "two")], id="a reversed screen"),
        pytest.param("one\r\n\x1b[7mtwo\x1b[?5h\x1b[?5l", [(1, 0, "two")], id="a flash for a bell"),
        pytest.param(
            BLUE_SCREEN + "\x1b[42mTitle\x1b[K\r\n\x1b[44mone\r\n\x1b[42mtwo\x1b[K",
            [(0, 0, "Title"), (2, 0, "two")],
            id="a row between two bars",
        ),
        pytest.param(
            BLUE_SCREEN + "\x1b[47m\x1b[2;5H+-----+\x1b[3;5H| one |\x1b[4;5H| \x1b[44mtwo\x1b[47m |\x1b[5;5H+-----+",
            [(3, 6, "two")],
            id="the screen's colour within a box",
        ),
    ],
)
def test_text_that_stands_out_is_found(text, found):
    assert highlighted(text) == found


def test_a_picture_gives_no_endless_list():
    assert len(highlighted("\x1b[41ma\x1b[42mb\x1b[43mc" * 130)) == MOST_HIGHLIGHTS
