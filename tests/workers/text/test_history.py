import re
import tempfile
import time
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepline.protocol.errors import ToolError
from keepline.protocol.text import History, ReadHistory
from keepline.workers.text import blocks
from keepline.workers.text.history import read_history
from support.streams import FilledSession

PIECES = {
    "word ": "word ",
    "\r\n": "\n",
    "\n": "\n",
    "한글": "한글",
    "\x1b[1;31m": "",
    "\x1b]0;title\x07": "",
    "x" * 90: "x" * 90,
}
NUMBERED = b"".join(b"line %d\r\n" % n for n in range(50_000))
seeded = settings(derandomize=True, deadline=None, max_examples=80)


def test_history_is_clean_text_and_consumes_nothing():
    session = FilledSession(b"\x1b[32mup\x1b[0m\r\n10%\r100%\r\nr1#")
    history = session.history()
    assert (history.text, history.start, history.end) == ("up\n100%\nr1#", 0, 26)
    assert (history.next_start, history.dropped_bytes, session.ring.cursor) == (None, None, 0)


@seeded
@given(
    st.lists(st.sampled_from(sorted(PIECES)), max_size=40),
    st.integers(3, 120),
    st.integers(20, 300),
    st.sampled_from(["utf-8", "euc-kr"]),
    st.booleans(),
)
def test_pages_add_up_to_the_whole(pieces, max_bytes, block_bytes, encoding, closed):
    with tempfile.TemporaryDirectory() as folder, patch.object(blocks, "BLOCK_BYTES", block_bytes):
        session = FilledSession(*(piece.encode(encoding) for piece in pieces), folder=folder, encoding=encoding)
        pages = (session.close() if closed else session).pages(max_bytes=max_bytes)
    assert "".join(page.text for page in pages) == "".join(PIECES[piece] for piece in pieces)
    assert all(len(page.text.encode()) <= max_bytes for page in pages)
    assert [page.start for page in pages[1:]] == [page.end for page in pages[:-1]]


@seeded
@given(st.lists(st.integers(0, 9), max_size=60), st.integers(0, 4), st.integers(45, 400), st.integers(40, 200))
def test_grep_shows_each_match_and_its_context_once(kinds, context, max_bytes, block_bytes):
    lines = [f"{n:02d}{'hit' if kind == 0 else '...'}" for n, kind in enumerate(kinds)]
    wanted = [line for n, line in enumerate(lines) if 0 in kinds[max(0, n - context) : n + context + 1]]
    with patch.object(blocks, "BLOCK_BYTES", block_bytes):
        pages = FilledSession("".join(f"{line}\r\n" for line in lines).encode()).pages(
            grep="hit", context=context, max_bytes=max_bytes
        )
    assert [line for page in pages for line in page.text.split() if line != "--"] == wanted


def test_pages_end_with_a_line():
    pages = FilledSession(NUMBERED).pages()
    assert len(pages) > 5 and all(page.text.endswith("\n") for page in pages)


def test_groups_of_context_are_set_apart():
    history = FilledSession(NUMBERED).history(grep=r"^line (7|9|40000)$", context=1)
    assert history.text.replace("line ", "").split() == ["6", "7", "8", "9", "10", "--", "39999", "40000", "40001"]


@pytest.mark.parametrize(("pattern", "found"), [(r"a\sb", ""), (r"\Ab", "b\n"), (r"a(?!\s)", "a\n"), (r"^$", "\n")])
def test_grep_sees_one_line_at_a_time(pattern, found):
    assert FilledSession(b"a\r\nb\r\n\r\n").history(grep=pattern).text == found


def test_grep_matches_what_a_person_saw():
    assert FilledSession(b"kernel \x1b[1mpan\x1b[0mic\r\nok\r\n").history(grep="kernel panic").text == "kernel panic\n"


def test_grep_finds_a_row_of_a_full_screen_menu():
    session = FilledSession(b"boot\r\n\x1b[1;1HMain menu\x1b[2;1H1. System\x1b[3;1H2. Ports\r\nafter\r\n")
    assert session.history(grep="^1|after").text == "1. System\nafter\n"


def test_a_match_in_a_line_longer_than_a_page_is_shown_with_its_surroundings():
    history = FilledSession(b"x" * 5000 + b"needle" + b"y" * 5000).history(grep="needle", max_bytes=100)
    assert re.fullmatch("…x+needley+…\n", history.text) and len(history.text.encode()) <= 100


@pytest.mark.parametrize(("pattern", "cause"), [("(", "not a valid"), ("(a+)+$", "ran for over")])
def test_a_bad_pattern_is_refused(pattern, cause):
    with pytest.raises(ToolError, match=cause):
        FilledSession(b"a" * 60 + b"!").history(grep=pattern)


def test_negative_positions_count_from_the_end(tmp_path):
    session = FilledSession(NUMBERED, folder=tmp_path)
    assert session.history(start=-24, end=-12).text == "line 49998\n"
    assert session.close().history(start=-12).text == "line 49999\n"


@pytest.mark.parametrize(("start", "text", "moved_to"), [(2, "한red", 1), (6, "red", 4), (99, "", 12)])
def test_a_start_within_a_character_or_a_code_moves_to_its_beginning(start, text, moved_to):
    history = FilledSession("a한\x1b[31mred".encode()).history(start=start)
    assert (history.text, history.start) == (text, moved_to)


@pytest.mark.parametrize("tail", [b"\xed\x95", b"\x1b[3"])
def test_what_is_unfinished_waits_for_the_next_call(tail):
    history = FilledSession(b"ab" + tail).history()
    assert (history.text, history.end) == ("ab", 2)


def test_bytes_that_the_buffer_has_dropped_are_counted():
    session = FilledSession(NUMBERED, capacity=24)
    history = session.history(start=100)
    assert (history.text, history.start) == ("line 49998\nline 49999\n", len(NUMBERED) - 24)
    assert history.dropped_bytes == len(NUMBERED) - 124
    gone = session.history(start=100, end=200)
    assert (gone.text, gone.dropped_bytes) == ("", 100)


def test_a_recording_reaches_past_the_buffer_with_the_same_positions(tmp_path):
    session = FilledSession(b"\xff\xfe noise \xe2", b"\r\n", NUMBERED, folder=tmp_path, capacity=100)
    start = 12 + NUMBERED.index(b"line 30000")
    assert session.history(start=start, end=start + 12).text == "line 30000\n"
    assert session.close().history(start=start, end=start + 12).text == "line 30000\n"


def test_a_closed_session_without_a_recording_is_not_found():
    with pytest.raises(ToolError) as refusal:
        FilledSession(b"gone").close().history()
    assert refusal.value.code == "session_not_found"


def test_an_unrecorded_session_does_not_show_its_namesakes_recording(tmp_path):
    FilledSession(b"earlier", folder=tmp_path).close()
    session = FilledSession(b"now")
    assert read_history(ReadHistory(History("s"), str(tmp_path)), session.job()).text == "now"


def test_lines_have_times_and_a_time_can_be_the_start(tmp_path, monkeypatch):
    now = 1_768_464_000
    monkeypatch.setattr(time, "time", lambda: now)
    session = FilledSession(b"one\r\ntw", folder=tmp_path, max_age_s=800)
    now += 60.25
    session.receive(b"o\r\n")
    session.recorder.mark("reconnected")
    now += 60
    session.receive(b"three\r\n")
    history = session.history(times=True)
    assert history.text.splitlines() == [
        "2026-01-15T08:00:00.000Z one",
        "2026-01-15T08:01:00.250Z two",
        "2026-01-15T08:02:00.250Z three",
    ]
    assert [(mark.position, mark.label) for mark in history.marks] == [(10, "reconnected")]
    assert session.history(since="2026-01-15T17:02:00+09:00").text == "three\n"
    assert session.close().history(since="2026-01-15T08:03").text == ""
    assert session.history(since="2020-01-01", grep="one", times=True).text == "2026-01-15T08:00:00.000Z one\n"


def test_a_command_is_dated_by_its_echo_and_no_line_by_a_late_line_end(tmp_path, monkeypatch):
    now = 1_768_464_000
    monkeypatch.setattr(time, "time", lambda: now)
    session = FilledSession(folder=tmp_path)
    for piece in (b"r1# ", b"rel", b"oad", b"\r\n%LINK down", b"\x1b[m\r\n", b"\r\nr1# "):
        session.receive(piece)
        now += 60
    lines = [line[14:16] + line[24:] for line in session.history(times=True).text.split("\n")]
    assert lines == ["02 r1# reload", "03 %LINK down", "05 ", "05 r1# "]


def test_a_recording_of_the_first_release_opens(tmp_path):
    (tmp_path / "20260115T080000.000000Z-000001-0.cast").write_text(
        '{"version":2,"width":160,"height":50,"timestamp":1768464000,"idle_time_limit":2,"title":"s (h:23)",'
        '"env":{"TERM":"vt100"},"keepline":{"format":1,"encoding":"utf-8"}}\n'
        '[0.5,"o","r1# "]\n[61.0,"o","reload\\r\\n"]\n'
    )
    history = read_history(ReadHistory(History("s", times=True), str(tmp_path)), FilledSession().close().job())
    assert history.text == "2026-01-15T08:01:01.000Z r1# reload\n"


def test_a_wrapped_command_is_found_whole_after_its_session_has_closed(tmp_path):
    session = FilledSession(b"$ echo one \rtwo\r\n", folder=tmp_path, columns=10).close()
    assert session.history(grep="echo onetwo").text == "$ echo onetwo\n"


def test_a_character_in_two_colours_is_found():
    for encoding in ("big5", "utf-8"):
        word = "青銅".encode(encoding)
        session = FilledSession(word[:1] + b"\x1b[1;33m" + word[1:] + b"\r\n", encoding=encoding)
        assert session.history(grep="青銅").text == "青銅\n"


def test_times_need_a_recording_and_a_real_time(tmp_path):
    with pytest.raises(ToolError, match="record=true"):
        FilledSession(b"x").history(times=True)
    with pytest.raises(ToolError, match="ISO 8601"):
        FilledSession(b"x", folder=tmp_path).history(since="yesterday")


def test_a_search_near_its_deadline_says_where_to_go_on():
    session = FilledSession(NUMBERED)
    job = session.job(timeout_s=1000)
    job.deadline = time.monotonic() + 60
    history = read_history(ReadHistory(History("s", grep="^line (1|49999)$"), None), job)
    assert history.text == "line 1\n"
    assert session.history(grep="^line (1|49999)$", start=history.next_start).text == "line 49999\n"


def test_an_endless_line_is_searched_in_bounded_memory(tmp_path):
    session = FilledSession(b"x" * (30 << 20) + b"needle", folder=tmp_path).close()
    tracemalloc.start()
    try:
        assert "needle" in session.history(grep="needle").text
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
