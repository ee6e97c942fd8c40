import msgspec
import pytest

from keepline.protocol.session import Settings
from keepline.workers.telnet.dialogue.queries import TerminalQueries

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
