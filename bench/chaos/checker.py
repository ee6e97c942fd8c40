"""Compares what was sent with what was received. It shares no code with Keepline.

A supervisor moves a session's cursor just before it writes the reply. So its death may cost the bytes of a read that
was then in flight: one stretch, at that point of the stream, of at most that read's max_bytes. Nothing else is excused.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from bench.chaos.history import DatabaseHistory, DeviceHistory, History, Operation
from bench.chaos.streams import device_bytes, message

_COMMAND = re.compile(rb"\xff(?:\xff|\xfa.*?\xff\xf0|[\xfb-\xfe].|.?)", re.DOTALL)
_EXPECTED_ERRORS = {
    "reads": {"worker_crashed"},
    "sends": {"worker_crashed", "timeout"},
    "writes": {"worker_crashed", "timeout", "database_busy"},
}


@dataclass
class Verdict:
    faults: list[str]
    figures: dict[str, float]


def check(history: History) -> Verdict:
    faults, counts = list(history.mishaps), Counter[str]()
    for number, (session, device) in enumerate(zip(history.sessions, history.devices, strict=True)):
        data, answers = _separated(bytes(device.received))
        found = [
            *_errors("reads", session.reads, counts),
            *_errors("sends", session.sends, counts),
            *_read_faults(device_bytes(number, 0, device.sent), session.reads, history.supervisor_killed_at, counts),
            *_send_faults(number, session.sends, data),
            *_negotiation_faults(device, answers),
        ]
        faults += [f"session {number}: {fault}" for fault in found]
        counts.update(bytes_from_devices=device.sent, bytes_to_devices=len(data), negotiations=len(answers))
    for number, database in enumerate(history.databases):
        found = [*_errors("writes", database.writes, counts), *_write_faults(database)]
        faults += [f"database {number}: {fault}" for fault in found]
    figures = {"sessions": len(history.sessions), **history.blows, **dict(sorted(counts.items()))}
    return Verdict(faults, figures | {"duration_s": round(history.duration_s, 1), "faults": len(faults)})


def _errors(kind: str, operations: list[Operation], counts: Counter[str]) -> Iterator[str]:
    counts.update(f"{kind}_{operation.outcome}" for operation in operations)
    errors = {operation.error["code"]: operation.error for operation in operations if operation.error}
    for code in errors.keys() - _EXPECTED_ERRORS[kind]:
        yield f"one of its {kind} gave {errors[code]}"


def _read_faults(stream: bytes, reads: list[Operation], kills: list[float], counts: Counter[str]) -> Iterator[str]:
    ends = {0}  # a few bytes between two gaps may fit the stream in several places
    stretches = list(_stretches(reads, kills))
    for excused, data in stretches:
        starts = {start for end in ends for start in _occurrences(data, stream, end, end + excused)}
        if not starts:
            at = next((at for at, byte in enumerate(data, min(ends)) if stream[at : at + 1] != bytes([byte])), 0)
            yield f"the bytes read are not the bytes sent, from byte {at} of {len(stream)}"
            return
        ends = {start + len(data) for start in starts}
    if len(stream) not in ends:
        yield f"the bytes read stop at byte {max(ends)} of {len(stream)}"
        return
    counts["bytes_in_lost_replies"] += len(stream) - sum(len(data) for _, data in stretches)


def _stretches(reads: list[Operation], kills: list[float]) -> Iterator[tuple[int, bytes]]:
    """Each unbroken stretch of what was read, after how many bytes may be missing before it."""
    excused, pieces = 0, list[bytes]()
    for index, read in enumerate(reads):
        pieces.append(read.data)
        if read.outcome in ("unknown", "unanswered"):
            # A cancelled read is known to be over once a later one of its queue has a result.
            over_at = read.ended_at or next((later.ended_at for later in reads[index:] if later.outcome == "ok"), 0)
            if any(read.started_at <= kill <= over_at for kill in kills):
                if data := b"".join(pieces):
                    yield excused, data
                    excused, pieces = 0, []
                excused += read.size
    yield excused, b"".join(pieces)


def _occurrences(data: bytes, stream: bytes, first: int, last: int) -> Iterator[int]:
    while (first := stream.find(data, first, last + len(data))) >= 0:
        yield first
        first += 1


def _separated(wire: bytes) -> tuple[bytes, list[bytes]]:
    """The data and the Telnet commands."""
    commands = [command for command in _COMMAND.findall(wire) if command != b"\xff\xff"]
    return _COMMAND.sub(lambda found: b"\xff" if found[0] == b"\xff\xff" else b"", wire), commands


def _send_faults(session: int, sends: list[Operation], data: bytes) -> Iterator[str]:
    arrived = [piece for piece in reversed(re.split(rb"(?=\[)", data)) if piece]
    for number, send in enumerate(sends):
        sent = message(session, number, send.size)
        if send.outcome == "ok" and arrived[-1:] != [sent]:
            yield f"send {number} was acknowledged, but next came {arrived[-1][:20] if arrived else 'nothing'!r}"
            return
        if send.outcome != "failed" and arrived and sent.startswith(arrived[-1]):
            arrived.pop()
    if arrived:
        yield f"the device got {arrived[-1][:20]!r}, which no send accounts for"


def _negotiation_faults(device: DeviceHistory, answers: list[bytes]) -> Iterator[str]:
    if device.connections != 1:
        yield f"the device saw {device.connections} connections"
    if answers != device.answers_due:
        yield f"{len(device.answers_due)} negotiation requests got {len(answers)} answers, not one each and in order"


def _write_faults(database: DatabaseHistory) -> Iterator[str]:
    if database.integrity != "ok":
        yield f"integrity_check says {database.integrity}"
    for number, write in enumerate(database.writes):
        allowed = {"ok": [write.size], "failed": [0]}.get(write.outcome, [0, write.size])
        if (rows := database.rows.get(number, 0)) not in allowed:
            yield f"write {number} of {write.size} rows ended as {write.outcome} {write.error}, and left {rows}"
    if strays := database.rows.keys() - range(len(database.writes)):
        yield f"it has rows of writes that were never made: {sorted(strays)}"
