import copy
import json
import os
import random
import resource
import signal
import stat
import tempfile
import time
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.protocol.text import SweepRecordings
from keepline.workers.jobs import Job
from keepline.workers.recording.reader import Transcript
from keepline.workers.recording.retention import sweep_recordings
from keepline.workers.recording.writer import Recorder, RecorderState
from support.streams import FilledSession

NOISE = [b"ok\r\n", "한글".encode(), "한글".encode("euc-kr"), b"\xff", b"\xe2\x82", b'","b","', b"\x1b[1m", b"\0" * 300]


def recorded(folder):
    return b"".join(chunk.data for chunk in Transcript(str(folder)).chunks(0, 2**62))


def events(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()[1:]]


def age(folder, seconds):
    for path in folder.iterdir():
        os.utime(path, (time.time() - seconds,) * 2)


def test_a_recording_is_private_asciicast(tmp_path):
    folder = tmp_path / "owner" / "s"
    session = FilledSession(b"caf\xc3", b"\xa9\r\n", folder=folder, columns=80, rows=24)
    session.recorder.mark("dropped")
    [path] = folder.iterdir()
    header = json.loads(path.read_text().splitlines()[0])
    assert (header["version"], header["width"], header["height"], header["keepline"]["format"]) == (2, 80, 24, 1)
    assert [event[1:] for event in events(path)] == [["o", "caf"], ["o", "é\r\n"], ["m", "dropped"]]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, folder, folder.parent)] == [0o600, 0o700, 0o700]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from(NOISE) | st.binary(max_size=6), max_size=30).map(b"".join),
    st.integers(1, 400),
    st.sampled_from(["utf-8", "euc-kr", "shift_jis", "ascii", "latin-1", "gb18030", "iso2022_jp"]),
)
def test_the_exact_bytes_come_back_however_they_were_cut(data, step, encoding):
    data += b" " * 20 + b"Z\r\n"
    with tempfile.TemporaryDirectory() as folder:
        FilledSession(*(data[at : at + step] for at in range(0, len(data), step)), folder=folder, encoding=encoding)
        assert recorded(folder) == data


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from([*NOISE, b"x" * 9000]), st.none() | st.floats(0, 1)), max_size=20))
def test_a_death_at_any_point_of_a_write_loses_and_repeats_nothing(steps):
    with tempfile.TemporaryDirectory() as folder:
        session = FilledSession(folder=folder, max_bytes=1 << 30).close()
        state, position = RecorderState(), 0
        recorder = Recorder(session.settings, state, pytest.fail)
        for data, torn_at in [*steps, (b"\r\n", None)]:
            if torn_at is not None:
                committed = msgspec.msgpack.encode(state)
                before = copy.copy(state)
                recorder.append(data, position)
                recorder.close()
                os.truncate(state.segment.path(folder), before.size + int((state.size - before.size) * torn_at))
                state = msgspec.msgpack.decode(committed, type=RecorderState)
                recorder = Recorder(session.settings, state, pytest.fail)
            recorder.append(data, position)
            position += len(data)
        recorder.close()
        assert recorded(folder) == b"".join(data for data, _ in steps) + b"\r\n"
        assert all(events(path) for path in Path(folder).iterdir())


def test_writers_killed_among_rotations_leave_what_the_ring_holds(tmp_path):
    stream = b"".join("줄 %d\r\n".encode() % n for n in range(400_000))
    session = FilledSession(folder=tmp_path, max_bytes=256 << 10)
    session.recorder.close()
    ring, chance = session.ring, random.Random(1)

    def resume():
        state = msgspec.msgpack.decode(ring.state(), type=RecorderState) if ring.state() else RecorderState()
        return state, Recorder(session.settings, state, pytest.fail)

    for _ in range(40):
        goal = min(ring.end + chance.randrange(1, 20_000), len(stream))
        if not (pid := os.fork()):
            try:
                state, recorder = resume()
                while data := stream[ring.end : ring.end + 101]:
                    recorder.append(data, ring.end)
                    ring.commit(data, msgspec.msgpack.encode(state))
            finally:
                os._exit(0)
        while ring.end < goal:
            os.sched_yield()
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    state, recorder = resume()
    recorder.close()
    transcript = Transcript(str(tmp_path))
    first = transcript.segments[0].position
    assert first > 0 and recorded(tmp_path) + state.cut_character == stream[first : ring.end]


def test_rotation_keeps_the_newest_within_the_size_limit(tmp_path):
    stream = b"".join(b"line %d\r\n" % n for n in range(30_000))
    FilledSession(stream, folder=tmp_path, max_bytes=64 << 10)
    assert 48 << 10 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 64 << 10
    assert len(recorded(tmp_path)) > 30_000 and stream.endswith(recorded(tmp_path))


def test_a_live_recording_lets_go_of_what_is_too_old(tmp_path, monkeypatch):
    session = FilledSession(b"old\r\n", folder=tmp_path, max_age_s=100)
    later = time.time() + 200
    monkeypatch.setattr(time, "time", lambda: later)
    session.receive(b"new\r\n")
    assert recorded(tmp_path) == b"new\r\n"


def test_a_reused_name_keeps_the_earlier_recording_and_reads_the_latest(tmp_path):
    FilledSession(b"first", folder=tmp_path, opened_at=1000.5).close()
    FilledSession(b"second", folder=tmp_path, opened_at=1000.6).close()
    assert [events(path)[0][2] for path in sorted(tmp_path.iterdir())] == ["first", "second"]
    assert recorded(tmp_path) == b"second"


def test_a_write_that_fails_leaves_a_gap_with_one_warning(tmp_path):
    session = FilledSession(b"kept\r\n", folder=tmp_path, capacity=1000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        session.receive(b"lost\r\n" * 500)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    session.receive(b"later\r\n")
    [warning], paths = session.warnings, sorted(tmp_path.iterdir())
    assert "File too large" in warning
    assert [[event[2] for event in events(path)] for path in paths] == [["kept\r\n"], ["later\r\n"]]
    history = session.history()
    assert history.text.startswith("kept\n") and history.text.endswith("later\n") and history.dropped_bytes == 2007
    assert session.history(times=True).dropped_bytes == 2007
    assert session.history(end=106).dropped_bytes == 100


@pytest.mark.parametrize("kept", [b"kept\r\n", b"kept\r\n\x1b[", b"kept\r\n\xed\x95"])
def test_a_lost_end_is_counted_and_takes_one_empty_file(tmp_path, kept):
    session = FilledSession(kept, folder=tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        for _ in range(10):
            session.receive(b"x" * 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [bool(path.stat().st_size) for path in sorted(tmp_path.iterdir())] == [True, False]
    history = session.close().history()
    assert history.text.startswith("kept\n") and history.end == len(kept) + 10_000
    assert 10_000 <= history.dropped_bytes <= 10_002 and session.history(start=-50).dropped_bytes == 50


def test_a_folder_that_cannot_be_made_is_a_warning(tmp_path):
    (tmp_path / "file").touch()
    session = FilledSession(b"hello", folder=tmp_path / "file" / "s")
    assert len(session.warnings) == 1 and session.history().text == "hello"


def test_a_damaged_segment_costs_only_its_own_rest(tmp_path):
    session = FilledSession(*(b"line %03d\r\n" % n for n in range(500)), folder=tmp_path, max_bytes=64 << 10).close()
    first = min(tmp_path.iterdir())
    first.write_bytes(first.read_bytes().replace(b'line 002\\r\\n"]', b"\0\0\0"))
    history = session.history()
    assert history.text.startswith("line 000\nline 001\n") and history.text.endswith("line 499\n")
    assert history.dropped_bytes == 10 * (500 - history.text.count("\n")) > 0


def test_a_later_format_is_refused_by_name(tmp_path):
    session = FilledSession(b"hello", folder=tmp_path).close()
    [path] = tmp_path.iterdir()
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(ToolError, match="format 2"):
        session.history()


def test_the_sweep_removes_only_expired_recordings_of_closed_sessions(tmp_path):
    sessions = {name: FilledSession(b"x", folder=tmp_path / "me" / name) for name in ("old", "recent", "open")}
    sessions["old"].close()
    sessions["recent"].close()
    age(tmp_path / "me" / "old", 200)
    age(tmp_path / "me" / "open", 200)
    assert sweep_recordings(SweepRecordings(str(tmp_path), 100), Job(JobLimits())) == 1
    assert sorted(os.listdir(tmp_path / "me")) == ["open", "recent"]
    assert sweep_recordings(SweepRecordings(str(tmp_path / "missing"), 100), Job(JobLimits())) == 0
