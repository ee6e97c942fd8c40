import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench import fuzz
from keepline.protocol.frames import MAX_FRAME_BYTES, FrameError, FrameReader, frame


@given(st.lists(st.text() | st.lists(st.integers(0, 9))), st.integers(1, 50))
def test_messages_come_out_whole_and_in_order_however_they_are_cut(messages, size):
    wire, reader = b"".join(map(frame, messages)), FrameReader()
    bodies = [body for at in range(0, len(wire), size) for body in reader.feed(wire[at : at + size])]
    assert [msgspec.json.decode(body) for body in bodies] == messages


def test_a_frame_cut_short_by_a_death_gives_nothing():
    assert FrameReader().feed(frame("whole") + frame("half")[:-1]) == [b'"whole"']


def test_a_length_past_the_limit_is_refused_before_its_body_comes():
    assert FrameReader().feed(MAX_FRAME_BYTES.to_bytes(4)) == []
    with pytest.raises(FrameError):
        FrameReader().feed((MAX_FRAME_BYTES + 1).to_bytes(4))


def test_random_streams_in_pieces_agree_with_the_model():
    for case in itertools.islice(fuzz.random_cases("frames", seed=1), 2000):
        fuzz.frames(case)
