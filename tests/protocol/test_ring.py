import contextlib
import os
import random
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepline.protocol.ring import CHUNK_BYTES, SETTINGS_BYTES, STATE_BYTES, Ring, UnknownFormat
from keepline.protocol.session import Settings

CAPACITY = 4096
PERIOD = bytes(range(251))
WRITER = """
import sys
from keepline.protocol.ring import CHUNK_BYTES, Ring
ring, pattern = Ring(int(sys.argv[1])), bytes(range(251)) * 600
print(flush=True)
while True:
    ring.commit(pattern[ring.end % 251 :][:CHUNK_BYTES], (ring.end + CHUNK_BYTES).to_bytes(8) * 9000)
"""


@contextlib.contextmanager
def new_ring(**settings):
    descriptor = Ring.create(Settings(**settings), CAPACITY)
    with open(descriptor, "rb"), contextlib.closing(Ring(descriptor)) as ring:
        yield ring, descriptor


@contextlib.contextmanager
def writer_of(descriptor):
    command = [sys.executable, "-c", WRITER, str(descriptor)]
    with subprocess.Popen(command, pass_fds=[descriptor], stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline()
            yield writer
        finally:
            writer.kill()


def expected(start, length):
    return (PERIOD * 20)[start % 251 :][:length]


@given(st.lists(st.sampled_from([0, 1, 100, CAPACITY - 1, CAPACITY, CHUNK_BYTES - 1, CHUNK_BYTES]), max_size=12))
def test_it_holds_the_newest_bytes_and_state_as_it_wraps(sizes):
    stream, chance = b"", random.Random(1)
    with new_ring() as (ring, _):
        for size in sizes:
            stream += (data := chance.randbytes(size))
            ring.commit(data, state := chance.randbytes(size % 99))
            assert (ring.end, ring.state()) == (len(stream), state)
            assert ring.snapshot(0, len(stream) + 9) == (max(0, len(stream) - CAPACITY), stream[-CAPACITY:])


def test_a_writer_stopped_at_any_instant_has_committed_both_data_and_state_or_neither():
    with new_ring() as (ring, descriptor), writer_of(descriptor) as writer:
        for _ in range(100):
            before = ring.end
            while ring.end == before:
                assert writer.poll() is None
            writer.send_signal(signal.SIGSTOP)
            os.waitpid(writer.pid, os.WUNTRACED)
            assert ring.state() == ring.end.to_bytes(8) * 9000
            assert ring.read(ring.start, ring.end) == expected(ring.start, CAPACITY)
            writer.send_signal(signal.SIGCONT)


def test_a_snapshot_leaves_out_what_was_overwritten_while_it_read():
    with new_ring() as (ring, _):
        ring.commit(expected(0, CAPACITY), b"")
        read = ring.read

        def overtaken(start, end):
            ring.commit(b"x" * 1000, b"")
            return read(start, end)

        ring.read = overtaken
        assert ring.snapshot(0, CAPACITY) == (1000, expected(1000, CAPACITY - 1000))


@pytest.mark.parametrize(("data", "state"), [(CHUNK_BYTES + 1, 0), (0, STATE_BYTES + 1)])
def test_a_commit_that_is_too_large_changes_nothing(data, state):
    with new_ring() as (ring, _):
        ring.commit(b"data", b"state")
        with pytest.raises(ValueError, match="do not fit"):
            ring.commit(bytes(data), bytes(state))
        assert (ring.read(0, ring.end), ring.state()) == (b"data", b"state")


def test_another_mapping_sees_the_settings_and_the_cursor():
    with new_ring(name="core1") as (ring, descriptor), contextlib.closing(Ring(descriptor)) as other:
        ring.cursor = 1 << 40
        assert (other.settings().name, other.cursor, other.state()) == ("core1", 1 << 40, b"")


def test_a_later_format_is_refused():
    with new_ring() as (_, descriptor):
        os.pwrite(descriptor, (2).to_bytes(8, sys.byteorder), 8)
        with pytest.raises(UnknownFormat, match="format 2"):
            Ring(descriptor)


def test_settings_too_large_for_their_area_are_refused():
    with pytest.raises(ValueError, match="settings"):
        Ring.create(Settings(prompt="x" * SETTINGS_BYTES), CAPACITY)
