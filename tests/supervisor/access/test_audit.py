import fcntl
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import trio

from keepline.protocol.errors import ToolError
from keepline.supervisor.access import secrecy
from keepline.supervisor.access.audit import intents
from keepline.supervisor.access.audit import log as audit_log
from keepline.supervisor.access.audit.archive import Archive
from keepline.supervisor.access.audit.files import AuditFile
from keepline.supervisor.access.audit.intents import IntentFile, settle_abandoned
from keepline.supervisor.access.audit.log import AuditLog
from keepline.supervisor.access.audit.records import AuditRecord, Reached, line_of
from keepline.supervisor.config.keys import AuditKeys
from keepline.supervisor.runtime.folders import StateFolder

KEYS = AuditKeys(max_bytes=2048, keep_files=3)


def record(text, **fields):
    usual = dict.fromkeys(("time", "owner", "role", "via", "tool", "outcome"), "x") | {"version": 2}
    return AuditRecord(text=text, decision="allowed", duration_s=0, **usual | fields)


def kept(state):
    """The oldest first."""
    Archive(state, KEYS).absorb()
    paths = [Path(path) for path in reversed(AuditFile(state, KEYS).paths) if os.path.exists(path)]
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in paths)
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def texts(state):
    return [found["text"] for found in kept(state)]


@pytest.fixture
def state(tmp_path):
    return StateFolder(str(tmp_path))


@pytest.mark.parametrize("servers", [1, 2, 100])
def test_rotation_keeps_the_newest_records_however_many_servers_write(state, servers):
    logs = [AuditFile(state, KEYS) for _ in range(servers)]
    for number in range(400):
        logs[number % servers].append(line_of(record(f"{number:03}")))
    found = texts(state)
    assert 48 < len(found) < 400 and found == [f"{number:03}" for number in range(400 - len(found), 400)]
    assert all(os.path.getsize(path) <= KEYS.max_bytes for path in logs[0].paths[:4])


@pytest.mark.parametrize(
    ("flood", "spared"),
    [
        ({"owner": "quiet"}, {"change", "old change"}),
        ({"owner": "noisy"}, {"change", "old change", "read"}),
        ({"owner": "noisy", "change": True}, {"change", "old change", "read"}),
    ],
)
def test_a_flood_pushes_out_only_its_owners_records_of_its_kind(state, flood, spared):
    file = AuditFile(state, KEYS)
    file.append(line_of(record("old change", owner="quiet", version=1, tool="telnet_run")))
    file.append(line_of(record("change", owner="quiet", change=True)))
    file.append(line_of(record("read", owner="quiet")))
    for number in range(1000):
        file.append(line_of(record(str(number), **flood)))
    found = texts(state)
    assert {text for text in found if not text.isdigit()} == spared and "0" not in found


def test_the_files_and_their_size_are_bounded_however_many_owners_there_are(state):
    file = AuditFile(state, KEYS)
    for number in range(2000):
        file.append(line_of(record("x", owner=f"owner{number}", change=number % 2 == 0)))
    assert kept(state)[-1]["owner"] == "owner1999"
    sizes = [path.stat().st_size for path in Path(state.path).iterdir()]
    assert len(sizes) == 5 and sum(sizes) <= 2.5 * 4 * KEYS.max_bytes


@pytest.mark.parametrize("copied", [0, 10, 130, 250, 10_000])
def test_archiving_that_was_cut_short_loses_and_repeats_nothing(state, copied):
    archive, lines = Archive(state, KEYS), b"".join(line_of(record(text)) for text in "bcd")
    Path(archive.incoming).write_bytes(lines)
    Path(archive.path).touch(0o600)
    Path(archive.path).write_bytes(line_of(record("a")) + lines[:copied])
    assert texts(state) == [*"abcd"]


def test_a_line_that_another_server_left_torn_spoils_no_other(state):
    file = AuditFile(state, KEYS)
    file.append(line_of(record("a")))
    with open(state.audit, "ab") as other:
        other.write(b'{"version":2,"ti')
    file.append(line_of(record("b")))
    first, _, last = Path(state.audit).read_bytes().splitlines()
    assert [json.loads(line)["text"] for line in (first, last)] == ["a", "b"]


def test_only_a_dead_servers_open_intents_become_unknown_and_only_once(state, tmp_path, monkeypatch):
    monkeypatch.setattr(intents, "_MOST_ERASED_BYTES", 1000)
    file, live = AuditFile(state, KEYS), IntentFile(state)
    for name, text in [("ended", "ended"), ("fleet", "hunter2"), ("0", "0")]:
        live.put(name, line_of(record(text, id=name)))
    live.add_to("fleet", line_of(Reached("fleet", "sw1")))
    for number in range(200):  # one is always under way, so the file is never empty
        live.put(str(number + 1), line_of(record("short", id=str(number + 1))))
        live.remove(str(number))
    live.put("fleet", line_of(record("masked", id="fleet")))
    live.remove("200")
    live.trim()
    [path] = tmp_path.glob("audit-intents.*")
    assert path.stat().st_size < 3000 and "hunter2" not in path.read_text()
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 3

    file.append(line_of(record("its own line", id="ended")))
    settle_abandoned(state, file)
    assert texts(state) == ["its own line"]
    for _ in range(2):
        shutil.copy(path, tmp_path / "audit-intents.dead.jsonl")
        settle_abandoned(state, file)
    assert [(each["text"], each.get("devices")) for each in kept(state)[1:]] == [("masked", ["sw1"])]


@pytest.fixture
def log(state):
    yield (log := AuditLog(state, KEYS, is_kept=True))
    log.close()


async def test_a_line_break_forges_no_record_and_deleted_files_are_begun_again(state, log, tmp_path):
    await log.write(record("gone"))
    await log.intend(record("first", id="1"))
    shutil.rmtree(tmp_path)
    await log.write(record(forgery := 'a"}\n{"text": "b'))
    await log.intend(record("second", id="2"))
    [path] = tmp_path.glob("audit-intents.*")
    assert texts(state) == [forgery]
    assert [json.loads(line)["text"] for line in path.read_text().splitlines()] == ["first", "second"]


async def test_a_cancelled_call_still_waits_for_its_record(state, log):
    with trio.CancelScope() as scope:
        scope.cancel()
        await log.write(record("one"))
    assert texts(state) == ["one"] and (await log.status()).st_size == os.path.getsize(state.audit)


async def test_calls_that_end_together_each_return_once_their_line_is_in_the_file(state, tmp_path):
    begun, log = [], AuditLog(state, AuditKeys(), is_kept=True)

    async def call(name):
        begun.append(name)
        await log.write(record(name, id=name))
        assert texts(state).count(name) == 1

    for number in range(40):
        await log.intend(record("intent", id=str(number)))
    async with trio.open_nursery() as nursery:
        for number in range(40):
            nursery.start_soon(call, str(number))
    log.close()
    assert texts(state) == begun and not list(tmp_path.glob("audit-intents.*"))


async def test_a_stalled_disk_refuses_changes_and_keeps_each_owners_oldest_lines(state, log, monkeypatch):
    await log.status()
    monkeypatch.setattr(audit_log, "_STALLED_AFTER_S", 0.05)
    monkeypatch.setattr(audit_log, "_MOST_WAITING_BYTES_OF_ONE", 3 * len(line_of(record("0"))))
    with open(state.audit) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        for number in range(5):
            await log.write(record(str(number)))
        await log.write(record("another's", owner="y"))
        with pytest.raises(ToolError, match="does not answer"):
            await log.intend(record("refused", id="1"))
        assert log.fault and log.lost == 2
        monkeypatch.undo()
    log.close()
    await log.write(record("after"))
    assert texts(state) == ["0", "1", "2", "another's", "after"] and not log.fault


@pytest.mark.parametrize("secret", ["hunter2", "h" * 3000])
def test_a_secret_is_hidden_wherever_a_long_text_is_cut_into_pieces(secret):
    for before in range(8150, 8200):
        text = f"{'x' * before} username a secret 5 {secret} and so on\nsnmp-server community {secret} ro"
        assert "".join(secrecy.pieces_without_settings_of_secrets(text)) == text.replace(secret, secrecy.HIDDEN)
