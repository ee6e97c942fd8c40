"""Short chaos runs, and proof that their checker can fail."""

import copy

import pytest

from bench.chaos.checker import check
from bench.chaos.history import DatabaseHistory, DeviceHistory, History, Operation, SessionHistory
from bench.chaos.run import Plan, run
from bench.chaos.streams import device_bytes, message

STREAM = device_bytes(0, 0, 640)
MESSAGES = [message(0, number, 20).replace(b"\xff", b"\xff\xff") for number in range(3)]
ANSWER = b"\xff\xfc\x64"


def test_nothing_is_lost_to_kills_freezes_and_cancellations():
    verdict = check(run(Plan(sessions=8, kills=80, supervisor_kills=1, slow_motion=True)))
    assert verdict.faults == []
    assert (verdict.figures["session_kills"], verdict.figures["supervisor_kills"]) == (80, 1)
    assert all(verdict.figures[name] for name in ("bytes_from_devices", "sends_ok", "writes_ok", "negotiations"))


@pytest.mark.parametrize("sabotage", ["consume-first", "skip-catch-up"])
def test_a_broken_crash_protocol_is_caught(sabotage):
    faults = check(run(Plan(sessions=8, kills=80, sabotage=sabotage))).faults
    assert any("the bytes read are not the bytes sent" in fault for fault in faults), faults


def reads(before, after, between="unknown"):
    """The middle one, of at most 100 bytes, is in flight from time 3 to time 4, or to 6 if it was cancelled."""
    lost = Operation(100, 3, 0 if between == "unanswered" else 4, between)
    return [Operation(999, 1, 2, "ok", data=before), lost, Operation(999, 5, 6, "ok", data=after)]


def history(
    read=None, kills=(), wire=MESSAGES[0] + ANSWER + MESSAGES[2], connections=1, rows=None, integrity="ok", error=None
):
    """The sends, and the writes, are one that succeeded, one that failed and one that is unknown."""
    calls = [Operation(20, outcome=outcome) for outcome in ("ok", "failed", "unknown")]
    calls[1].error = error or {"code": "worker_crashed"}
    return History(
        [SessionHistory(read or reads(STREAM[:200], STREAM[200:]), calls)],
        [DeviceHistory(connections, len(STREAM), [ANSWER], bytearray(wire))],
        [DatabaseHistory(copy.deepcopy(calls), {0: 20} if rows is None else rows, integrity)],
        list(kills),
    )


SOUND = {
    "all arrives": {},
    "what is unknown is absent": {"wire": MESSAGES[0] + ANSWER},
    "an unknown send is cut short": {"wire": MESSAGES[0] + ANSWER + MESSAGES[2][:5]},
    "an unknown write is whole": {"rows": {0: 20, 2: 20}},
    "a reply goes with the supervisor": {"read": reads(STREAM[:200], STREAM[300:]), "kills": [3.5]},
    "so does a cancelled one": {"read": reads(STREAM[:200], STREAM[300:], "unanswered"), "kills": [5.5]},
}
UNSOUND = {
    "a byte is lost": {"read": reads(STREAM[:200], STREAM[201:])},
    "the last byte is lost": {"read": reads(STREAM[:200], STREAM[200:-1]), "kills": [3.5]},
    "a byte is repeated": {"read": reads(STREAM[:200], STREAM[199:]), "kills": [3.5]},
    "more than one reply is lost": {"read": reads(STREAM[:200], STREAM[301:]), "kills": [3.5]},
    "the gap is elsewhere": {"read": reads(STREAM[:200], STREAM[200:300] + STREAM[301:]), "kills": [3.5]},
    "no read was in flight": {"read": reads(STREAM[:200], STREAM[201:]), "kills": [4.5]},
    "a cancelled read consumes": {"read": reads(STREAM[:200], STREAM[201:], "unanswered"), "kills": [7]},
    "a send is lost": {"wire": ANSWER + MESSAGES[2]},
    "a send is cut short": {"wire": MESSAGES[0][:5] + ANSWER},
    "a failed send arrives": {"wire": MESSAGES[0] + ANSWER + MESSAGES[1]},
    "an unknown send arrives twice": {"wire": MESSAGES[0] + ANSWER + MESSAGES[2] * 2},
    "sends change places": {"wire": MESSAGES[2] + ANSWER + MESSAGES[0]},
    "a request is answered twice": {"wire": MESSAGES[0] + ANSWER * 2},
    "the device sees a second connection": {"connections": 2},
    "a write is lost": {"rows": {}},
    "a failed write is there": {"rows": {0: 20, 1: 20}},
    "half a write is there": {"rows": {0: 20, 2: 10}},
    "the file is corrupt": {"integrity": "page 3 is never used"},
    "an error has no excuse": {"error": {"code": "internal_error"}},
}


@pytest.mark.parametrize("case", [*SOUND, *UNSOUND])
def test_the_checker_excuses_only_what_is_promised(case):
    assert bool(check(history(**(SOUND | UNSOUND)[case])).faults) == (case in UNSOUND)
