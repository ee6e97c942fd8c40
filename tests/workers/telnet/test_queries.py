import msgspec
import pytest

from keepline.protocol.session import Settings
from keepline.workers.telnet.queries import TerminalQueries

WINDOW = Settings(rows=24, columns=80)


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        pytest.param(b"plain\r\n\x1b[1mbold\x1b[m", b"", id="no query"),
        pytest.param(b"hi\r\nboard# \x1b[6n", b"\x1b[2;8R", id="busybox"),
        pytest.param(b"\x1b7\x1b[r\x1b[999;999H\x1b[6n\x1b8\x1b[6n", b"\x1b[24;80R\x1b[1;1R", id="resize"),
        pytest.param(b"\r\x1b[9999B\x1bZ  \x1b[6n", b"\x1b[?1;2c\x1b[24;3R", id="MikroTik's height"),
        pytest.param(b"\x1b[H\x1b[9999C\x1b[6n  \x1b[6n", b"\x1b[1;80R\x1b[2;2R", id="MikroTik's wrap"),
        pytest.param("ěH\x1b[6n".encode(), b"\x1b[1;3R", id="MikroTik's UTF-8"),
        pytest.param(b"\x1b[c\x1b[5n\x1b[18t", b"\x1b[?1;2c\x1b[0n\x1b[8;24;80t", id="attributes"),
        pytest.param(b"\x1b[?1;2c\x1b[2;8R\x1b[>0;0;0c", b"", id="echoed answers"),
    ],
)
def test_queries_are_answered_wherever_they_are_cut_and_checkpointed(data, answer):
    for cut in range(len(data) + 1):
        queries = TerminalQueries()
        first = queries.answer(data[:cut], WINDOW)
        queries = msgspec.msgpack.decode(msgspec.msgpack.encode(queries), type=TerminalQueries)
        assert first + queries.answer(data[cut:], WINDOW) == answer


def test_a_flood_of_queries_gets_few_answers():
    assert 0 < len(TerminalQueries().answer(b"\x1b[6n" * 100_000, WINDOW)) < 1000


@pytest.mark.parametrize(
    ("data", "is_on"),
    [
        (b"\x1b[?1h\x1b=" + b"menu" * 200, True),
        (b"\x1b[?1049;1;25h", True),
        (b"\x1b[?1h\x1b[?12l\x1b[1l", True),
        (b"\x1b[?1049h\x1b[?21h\x1b[1h", False),
        (b"\x1b[?1h\x1b[?1l", False),
        (b"\x1b[?1h\x1bc", False),
        (b"\x1b[?1h\x1b[!p", False),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_mode_of_the_cursor_keys_is_followed(data, is_on):
    for cut in range(len(data) + 1):
        queries = TerminalQueries()
        queries.answer(data[:cut], WINDOW)
        queries.answer(data[cut:], WINDOW)
        assert queries.application_keys == is_on


def test_a_record_of_the_first_release_is_carried_on():
    stored = b"\x84\xa3row\x03\xa6column\x07\xa5saved\x92\x01\x02\xaaunfinished\xc4\x02\x1b["
    queries = msgspec.msgpack.decode(stored, type=TerminalQueries)
    assert queries.answer(b"6n\x1b8\x1b[6n", WINDOW) == b"\x1b[4;8R\x1b[2;3R"
    assert not queries.application_keys


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        (b"x" * 1005, b"\x1b[13;46R"),
        (b"x" * 100 + b"\r\n$ ", b"\x1b[3;3R"),
        (b"line\r\n" * 5000 + b"$ ", b"\x1b[24;3R"),
    ],
    ids=["a long line", "a line that wrapped", "many lines"],
)
def test_the_cursor_is_found_after_much_output(data, answer):
    assert TerminalQueries().answer(data + b"\x1b[6n", WINDOW) == answer
