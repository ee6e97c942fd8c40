import json
import logging
import os
import stat
import threading

import msgspec
import pytest
import trio

from keepline.supervisor.access import audit
from keepline.supervisor.access.audit import AuditFile, AuditLog, AuditRecord, audit_files
from keepline.supervisor.config.keys import AuditKeys
from keepline.supervisor.runtime.folders import StateFolder

KEYS = AuditKeys(max_bytes=1024, keep_files=3)


def record(text):
    fields = dict.fromkeys(("time", "owner", "role", "via", "tool", "outcome"), "x")
    return AuditRecord(version=1, text=text, decision="allowed", duration_s=0, **fields)


def texts(state):
    files = [file for file in reversed(audit_files(state, KEYS)) if os.path.exists(file)]
    lines = []
    for file in files:
        assert os.path.getsize(file) <= KEYS.max_bytes and stat.S_IMODE(os.stat(file).st_mode) == 0o600
        with open(file) as log:
            lines += log
    return [json.loads(line)["text"] for line in lines]


@pytest.mark.parametrize("servers", [1, 2, 100])
def test_rotation_keeps_the_newest_records_however_many_servers_write(tmp_path, servers):
    state = StateFolder(str(tmp_path / "state"))
    logs = [AuditFile(state, KEYS) for _ in range(servers)]
    for number in range(100):
        logs[number % servers].append(msgspec.json.encode(record(f"{number:02}")) + b"\n")
    kept = texts(state)
    assert len(os.listdir(state.path)) == 4
    assert len(kept) > 18 and kept == [f"{number:02}" for number in range(100 - len(kept), 100)]


class SlowFile(AuditFile):
    def __init__(self, state):
        super().__init__(state, KEYS)
        self.answers = threading.Event()

    def append(self, line):
        self.answers.wait()
        return super().append(line)


@pytest.fixture
def state(tmp_path):
    return StateFolder(str(tmp_path))


async def test_a_line_break_forges_no_record_and_a_deleted_log_is_begun_again(state):
    log = AuditLog(AuditFile(state, KEYS))
    assert await log.write(record("gone"))
    os.unlink(state.audit)
    assert await log.write(record(forgery := 'a"}\n{"text": "b'))
    assert texts(state) == [forgery]


async def test_a_failed_write_is_known_to_its_call_and_reported_once(state, caplog):
    log = AuditLog(AuditFile(state, KEYS))
    os.mkdir(state.audit)
    assert [await log.write(record(text)) for text in ("one", "two")] == [False, False]
    assert [entry.levelno for entry in caplog.records] == [logging.ERROR]


async def test_a_cancelled_call_still_waits_for_its_record(state):
    log = AuditLog(AuditFile(state, KEYS))
    with trio.CancelScope() as scope:
        scope.cancel()
        is_written = await log.write(record("one"))
    assert is_written and (await log.status()).st_size == os.path.getsize(state.audit) > 0


async def test_a_stalled_disk_holds_up_no_call_and_gets_the_oldest_records_in_order(state, monkeypatch, caplog):
    monkeypatch.setattr(audit, "_STALLED_AFTER_S", 0.01)
    monkeypatch.setattr(audit, "_MOST_UNWRITTEN_BYTES", 3 * (len(msgspec.json.encode(record("0"))) + 1))
    log = AuditLog(file := SlowFile(state))
    assert not any([await log.write(record(str(number))) for number in range(5)])
    file.answers.set()
    log.close()
    assert await log.write(record("after"))
    assert texts(state) == ["0", "1", "2", "after"]
    while "records lost meanwhile: 2" not in caplog.text:
        await trio.lowlevel.checkpoint()
