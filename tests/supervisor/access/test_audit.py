import json
import logging
import os
import stat

import pytest

from keepline.supervisor.access.audit import AuditLog, AuditRecord, audit_files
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
    logs = [AuditLog(state, KEYS) for _ in range(servers)]
    for number in range(100):
        logs[number % servers].write(record(f"{number:02}"))
    kept = texts(state)
    assert len(os.listdir(state.path)) == 4
    assert len(kept) > 18 and kept == [f"{number:02}" for number in range(100 - len(kept), 100)]


def test_a_line_break_forges_no_record_and_a_deleted_log_is_begun_again(tmp_path):
    log = AuditLog(state := StateFolder(str(tmp_path)), KEYS)
    log.write(record("gone"))
    os.unlink(state.audit)
    log.write(record(forgery := 'a"}\n{"text": "b'))
    assert texts(state) == [forgery]


def test_a_log_that_cannot_be_written_is_reported_once(tmp_path, caplog):
    log = AuditLog(state := StateFolder(str(tmp_path)), KEYS)
    os.mkdir(state.audit)
    log.write(record("one"))
    log.write(record("two"))
    assert [entry.levelno for entry in caplog.records] == [logging.ERROR]
