import os

import msgspec
import pytest

from keepline.protocol.times import iso_time
from keepline.supervisor.access.audit.records import AuditRecord
from keepline.supervisor.console import audit_pages
from keepline.supervisor.console.audit_pages import end_of, read_back
from keepline.supervisor.console.charts import STEP_S, STEPS, CallCounts


def record(number, *, duration_s=0.0, outcome="ok"):
    who = {"owner": "local", "role": "admin", "via": "socket", "tool": "telnet_run", "decision": "allowed"}
    text = "한" * (number % 700)
    return AuditRecord(
        version=1, time=iso_time(number), target=str(number), text=text, outcome=outcome, duration_s=duration_s, **who
    )


def lines(numbers):
    return b"".join(msgspec.json.encode(record(number)) + b"\n" for number in numbers)


def numbers_of(stretch):
    return [int(found.target) for found in stretch.records]


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "log").write_bytes(lines(range(500, 1000)))
    (tmp_path / "log.1").write_bytes(lines(range(500)))
    return [str(tmp_path / name) for name in ("log", "log.1", "log.2")]


def test_pages_hold_each_record_once_although_the_log_rotates_between_them(paths):
    stretch = read_back(paths, end_of(os.stat(paths[0])), lambda _: True, most=77)
    seen = numbers_of(stretch)
    os.rename(paths[1], paths[2])
    os.rename(paths[0], paths[1])
    with open(paths[0], "wb") as newer:
        newer.write(lines([2000]))
    while stretch.rest:
        stretch = read_back(paths, stretch.rest, lambda _: True, most=77)
        seen += numbers_of(stretch)
    assert seen == list(reversed(range(1000)))


def test_lines_that_are_no_record_are_passed_over(paths):
    with open(paths[0], "ab") as log:
        log.write(b'{"half": \n\n\xff\n' + b"x" * 300_000 + b"\n" + lines([1000]) + b'{"version"')
    assert numbers_of(read_back(paths, end_of(os.stat(paths[0])), lambda _: True, most=3)) == [1000, 999, 998]


def test_a_search_stops_at_its_bound_and_can_go_on(paths, monkeypatch):
    monkeypatch.setattr(audit_pages, "MOST_SCANNED_BYTES", 600_000)
    first = read_back(paths, end_of(os.stat(paths[0])), lambda found: found.target == "3", most=10)
    second = read_back(paths, first.rest, lambda found: found.target == "3", most=10)
    assert (numbers_of(first), numbers_of(second), second.rest) == ([], [3], None)


def test_a_period_counts_a_long_call_by_its_end(paths):
    with open(paths[0], "ab") as log:
        log.write(msgspec.json.encode(record(5, duration_s=995)) + b"\n")
    stretch = read_back(paths, end_of(os.stat(paths[0])), lambda _: True, most=100, since=998)
    assert (numbers_of(stretch), stretch.rest) == ([5, 999, 998], None)


def test_a_line_of_any_length_is_read_and_an_old_unknown_call_ends_no_period(paths):
    long = msgspec.structs.replace(record(1000), text="x" * 1_000_000)
    with open(paths[0], "ab") as log:
        log.write(b"".join(msgspec.json.encode(each) + b"\n" for each in (long, record(5, outcome="unknown"))))
    stretch = read_back(paths, end_of(os.stat(paths[0])), lambda _: True, most=100, since=999)
    assert stretch.records == [long, record(999)]


def test_a_chart_counts_calls_and_finds_their_percentiles():
    tally = CallCounts()
    for milliseconds in range(1, 101):
        tally.add(record(1000, duration_s=milliseconds / 1000, outcome="ok" if milliseconds % 10 else "timeout"))
    tally.known_since = 1000 - STEP_S
    chart = tally.chart(1001)
    expected = {"calls": 100, "failed": 10, "p50_s": 0.05, "p95_s": 0.095}
    assert chart["whole"] == chart["steps"][-1] == pytest.approx(expected, rel=0.05)
    assert [step and step["calls"] for step in chart["steps"][-3:]] == [None, 0, 100]
    assert tally.chart(1000 + STEP_S * STEPS)["whole"]["calls"] == 0
