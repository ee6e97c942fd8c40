import itertools
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench import fuzz
from keepline.supervisor.frontend.jsonrpc import INVALID_REQUEST, PARSE_ERROR, LineReader, Malformed, check, parse

MAX_BYTES, MAX_DEPTH = 1024, 8
LONG = b'"' + b"x" * MAX_BYTES + b'"'


def received(line, max_bytes=MAX_BYTES):
    (line,) = LineReader(max_bytes).feed(line + b"\n")
    return check(parse(line, max_bytes, MAX_DEPTH))


def refusal(line, **limits):
    with pytest.raises(Malformed) as raised:
        received(line, **limits)
    return raised.value.reply["error"]["code"], raised.value.reply["id"]


def request(value):
    return b'{"jsonrpc":"2.0","id":7,"method":"m","params":{"a":%s}}' % value


@given(st.lists(st.sampled_from([b"", b" \r", b"{}", b"x" * MAX_BYTES])), st.integers(1, 3000))
def test_lines_come_out_whole_and_blank_ones_are_skipped(lines, size):
    wire, reader = b"".join(line + b"\n" for line in lines), LineReader(MAX_BYTES)
    read = [line for at in range(0, len(wire), size) for line in reader.feed(wire[at : at + size])]
    assert read == [line for line in lines if line.strip()]


def test_a_line_without_end_costs_bounded_memory_and_spares_the_next():
    reader, piece = LineReader(MAX_BYTES), b"x" * 10_000
    tracemalloc.start()
    assert not any(reader.feed(piece) for _ in range(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert reader.feed(b"\n{}\n")[1:] == [b"{}"]


@pytest.mark.parametrize(
    ("line", "code", "request_id"),
    [
        (b"{", PARSE_ERROR, None),
        (request(b'"\xff"'), PARSE_ERROR, None),
        (request(rb'"\ud800"'), PARSE_ERROR, 7),
        (request(b"NaN"), PARSE_ERROR, 7),
        (request(b"1e999"), PARSE_ERROR, 7),
        (request(LONG), INVALID_REQUEST, 7),
        (b'{"params":%s, "id": "last", "jsonrpc": "2.0"}' % LONG, INVALID_REQUEST, "last"),
        (b'{"params":{"a":%s,"id":5}}' % LONG, INVALID_REQUEST, None),
        (rb'{"params":%s,"not the \"id":5}' % LONG, INVALID_REQUEST, None),
        (b"7", INVALID_REQUEST, None),
        (b'{"id":7,"method":"m"}', INVALID_REQUEST, 7),
        (b'{"jsonrpc":"2.0","id":7}', INVALID_REQUEST, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"m","params":[]}', INVALID_REQUEST, 7),
        *(
            (b'{"jsonrpc":"2.0","id":%s,"method":"m"}' % wrong, INVALID_REQUEST, None)
            for wrong in (b"null", b"true", b"1.5", b"[]")
        ),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_a_bad_message_is_refused_with_its_own_id_or_none(line, code, request_id):
    assert refusal(line) == (code, request_id)


@pytest.mark.parametrize("levels", [MAX_DEPTH - 1, 100_000])
def test_nesting_past_the_limit_is_refused(levels):
    assert refusal(request(b"[" * levels + b"]" * levels), max_bytes=1 << 20) == (INVALID_REQUEST, 7)


@pytest.mark.parametrize(
    "line",
    [
        request(b"[" * (MAX_DEPTH - 2) + b"]" * (MAX_DEPTH - 2)),
        request(b'"' + b"[{" * 99 + b'"'),
        b"\xef\xbb\xbf" + request(b"1") + b"\r",
        b'{"jsonrpc":"2.0","id":7,"result":{}}',
    ],
)
def test_a_message_within_the_limits_is_taken(line):
    assert received(line)["id"] == 7


def test_random_streams_in_pieces_agree_with_the_model():
    for case in itertools.islice(fuzz.random_cases("messages", seed=1), 1000):
        fuzz.messages(case)
