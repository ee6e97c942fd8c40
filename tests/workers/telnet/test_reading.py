import base64

import pytest

from keepline.protocol.session import Settings
from keepline.protocol.telnet import Read, ReadClosed
from keepline.workers.telnet.reading import read, read_closed
from support.streams import FilledSession

TEXTS = {
    "utf-8": "aé한😀z",
    "cp949": "a똠방z",
    "euc_kr": "a한똠z",
    "shift_jis": "aソ表ｱz",
    "euc_jp": "a丂ｱ日z",
    "gb18030": "a中😀z",
    "big5": "a功許z",
    "latin-1": "aÿéz",
}


class Stream:
    """As much of a line as a read needs, with the supervisor's cursor."""

    def __init__(self, data=b"", encoding="utf-8"):
        self.settings, self.data = Settings(encoding=encoding), data
        self.now = self.start = self.cursor = 0
        self.close_reason = None

    @property
    def end(self):
        return len(self.data)

    def read(self, start, end):
        return self.data[start:end]

    def begin(self, **arguments):
        return read(self, Read("s", **arguments), self.cursor)

    def finish(self, task):
        with pytest.raises(StopIteration) as done:
            next(task)
        result, self.cursor = done.value.value
        return result

    def take(self, **arguments):
        return self.finish(self.begin(**arguments))


@pytest.mark.parametrize("form", ["raw", "text"])
@pytest.mark.parametrize("encoding", TEXTS)
def test_a_character_cut_by_the_network_waits_until_it_is_whole(encoding, form):
    stream, pieces = Stream(encoding=encoding), []
    for byte in TEXTS[encoding].encode(encoding):
        stream.data += bytes([byte])
        pieces.append(stream.take(format=form).data)
    assert list(filter(None, pieces)) == list(TEXTS[encoding])


@pytest.mark.parametrize("max_bytes", range(1, 6))
@pytest.mark.parametrize("encoding", TEXTS)
def test_max_bytes_cuts_between_characters_and_always_moves_on(encoding, max_bytes):
    stream, text = Stream(TEXTS[encoding].encode(encoding), encoding), ""
    while stream.cursor < stream.end:
        result = stream.take(max_bytes=max_bytes)
        assert len(result.data) == 1 or 0 < len(result.data.encode(encoding)) <= max_bytes
        assert result.remaining_bytes == stream.end - stream.cursor
        text += result.data
    assert text == TEXTS[encoding]


def test_invalid_bytes_come_with_their_exact_form():
    result = Stream(b"a\xffb").take()
    assert (result.data, base64.b64decode(result.data_base64)) == ("a\ufffdb", b"a\xffb")


def test_base64_gives_even_half_a_character():
    assert base64.b64decode(Stream("한".encode()).take(format="base64", max_bytes=2).data) == "한".encode()[:2]


def test_half_a_character_is_given_up_once_the_connection_has_closed():
    stream = Stream(b"bye\xed\x95")
    stream.close_reason = "gone"
    result = stream.take(wait_s=9)
    assert (result.data, result.active, result.close_reason, stream.cursor) == ("bye\ufffd", False, "gone", 5)


def test_text_holds_back_half_an_escape_sequence():
    stream = Stream(b"red\x1b[3")
    assert stream.take(format="text").data == "red"
    stream.data += b"1m!"
    assert stream.take(format="text").data == "!"


def test_a_wait_does_not_end_on_half_a_character():
    stream = Stream("한".encode()[:1])
    assert next(task := stream.begin(wait_s=5)) == 5
    stream.data = "한".encode()
    assert stream.finish(task).data == "한"


def test_until_gives_all_that_came_by_the_match_or_the_deadline():
    stream = Stream(b"log")
    next(task := stream.begin(wait_s=5, until="login:"))
    stream.data += b"in: more"
    assert ((result := stream.finish(task)).data, result.matched) == ("login: more", True)
    next(task := stream.begin(wait_s=5, until="login:"))
    stream.data, stream.now = stream.data + b"no", 5
    assert ((result := stream.finish(task)).data, result.matched) == ("no", False)


def test_a_match_longer_than_the_look_back_is_found_when_the_stream_pauses():
    stream = Stream(b"BEGIN" + b"x" * 50_000)
    next(task := stream.begin(wait_s=5, until="BEGINx*END"))
    stream.data += b"END"
    stream.now = next(task)
    assert stream.now < 1
    assert stream.finish(task).matched


def test_bytes_that_the_buffer_dropped_are_counted_once():
    stream = Stream(b"0123456789")
    stream.start = 6
    assert ((result := stream.take()).data, result.dropped_bytes) == ("6789", 6)
    assert stream.take().dropped_bytes == 0


def test_a_session_with_no_worker_is_read_from_its_ring():
    session = FilledSession(b"x" * 5000, b"bye", capacity=4096)
    answer = read_closed(ReadClosed(Read("s", until="bye"), 3, "gone"), session.job())
    assert (answer.result.data, answer.result.matched) == ("x" * 4093 + "bye", True)
    assert (answer.result.dropped_bytes, answer.cursor) == (904, 5003)


@pytest.mark.parametrize("max_bytes", [1, 4, None])
def test_a_character_in_two_colours_is_read_whole(max_bytes):
    stream, text = Stream(encoding="big5"), ""
    for byte in b"\xab\x1b[1;33m\x43\xbb\x1b[m\xc9":
        stream.data += bytes([byte])
        text += stream.take(format="text", max_bytes=max_bytes).data
    assert text == "青銅"
    assert Stream(stream.data, "big5").take(until="青.*銅").matched
