"""Calls that share a worker's turn, and writes that share a commit, give what each would give alone."""

import json
import os
import random

import msgspec
import pytest

from keepline.protocol.messages import Batch, JobLimits
from keepline.protocol.paths import PathScope
from keepline.protocol.sqlite import Execute, Query
from keepline.workers.jobs import Job
from keepline.workers.sqlite import batches, handles
from keepline.workers.sqlite.worker import HANDLERS
from keepline.workers.sqlite.writes.undo_log import UndoLog

ADD = "INSERT INTO users(name) VALUES ('{}')".format


class CountingJob(Job):
    commits = 0

    def committing(self):
        CountingJob.commits += 1


@pytest.fixture
def shop(users, tmp_path, monkeypatch):
    for name in ("_START_READS_WITHIN_S", "_START_WRITES_WITHIN_S", "_LONGEST_CALL_S"):
        monkeypatch.setattr(batches, name, 30)
    users.keep_undo(tmp_path / "undo")
    CountingJob.commits = 0
    return users


def together(db, *scripts, kind=Execute, job_type=CountingJob, last_limits=None):
    job = job_type(JobLimits(**db.limits))
    job.members = [(kind(db_path=str(db.path), sql=sql), JobLimits(**db.limits)) for sql in scripts]
    job.members[-1] = job.members[-1][0], JobLimits(**db.limits | (last_limits or {}))
    return json.loads(msgspec.json.encode(HANDLERS[Batch](Batch(kind is Execute), job)))


def names(db):
    return "".join(name for (name,) in db.rows("SELECT name FROM users ORDER BY id"))


def listed(db):
    return [write["undo_id"] for write in db("Undo")["writes"]]


def test_writes_share_one_commit_and_each_can_be_undone_alone(shop):
    results = together(shop, ADD("d"), "UPDATE users SET age = 1 WHERE id = 2", "DELETE FROM users WHERE id = 1")
    assert CountingJob.commits == 1
    assert [result.get("last_insert_rowid") for result in results] == [4, None, None]
    assert [[effect["table"] for effect in result["effects"]] for result in results[:2]] == [["users"], ["users"]]
    assert listed(shop) == [result["undo_id"] for result in reversed(results)]
    shop("Undo", undo_id=results[2]["undo_id"])
    assert names(shop) == "abcd" and shop.rows("SELECT count(*) FROM posts") == [[2]]
    shop("Undo", undo_id=results[1]["undo_id"])
    assert shop.rows("SELECT age FROM users WHERE id = 2") == [[40]]


@pytest.mark.parametrize(
    "spoiler",
    [
        ADD("a"),
        "INSERT OR ROLLBACK INTO users(name) VALUES ('a')",
        "INSERT OR FAIL INTO users(name) VALUES ('x'), ('a')",
        "INSERT INTO posts VALUES (99, 'of nobody')",
        "UPDATE users SET age = 5 WHERE name = 'd'",
        f"{ADD('x')}; COMMIT",
        "DROP TABLE posts",
        "PRAGMA user_version = 3",
        "VACUUM",
    ],
)
def test_a_batch_ends_before_a_write_that_fails_or_cannot_share(shop, spoiler):
    results = together(shop, ADD("d"), ADD("e"), spoiler, ADD("f"))
    assert [result["last_insert_rowid"] for result in results] == [4, 5]
    assert names(shop) == "abcde" and len(listed(shop)) == 2
    assert shop.rows("SELECT count(*), (SELECT * FROM pragma_user_version) FROM posts") == [[2, 0]]


def test_each_write_keeps_to_its_own_callers_limits(shop, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    fenced = {"paths": PathScope(str(tmp_path), fences=((str(elsewhere),),))}
    assert len(together(shop, ADD("d"), ADD("e"), ADD("f"), last_limits=fenced)) == 2
    assert len(together(shop, ADD("g"), ADD("h"), "DELETE FROM posts", last_limits={"confirm_rows": 1})) == 2
    assert names(shop) == "abcdegh" and shop.rows("SELECT count(*) FROM posts") == [[2]]


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_crash_around_a_shared_commit_leaves_all_its_records_or_none(shop, has_committed):
    handles.close_idle(0)
    if not (child := os.fork()):
        try:
            setattr(*((UndoLog, "mark_committed") if has_committed else (Job, "committing")), lambda *_: os._exit(0))
            together(shop, ADD("d"), "DELETE FROM posts", ADD("e"), job_type=Job)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert names(shop) == "abc" + "de" * has_committed
    found = listed(shop)
    assert len(found) == 3 * has_committed
    for undo_id in found:
        shop("Undo", undo_id=undo_id)
    assert names(shop) == "abc" and shop.rows("SELECT count(*) FROM posts") == [[2]]


@pytest.mark.parametrize("seed", range(5))
def test_undoing_batched_writes_passes_back_through_every_state(shop, seed):
    dice = random.Random(seed)
    kinds = ["INSERT OR IGNORE INTO users VALUES ({0}, 'n{0}', {1})", "UPDATE users SET age = {1} WHERE id = {0}"]
    kinds += ["DELETE FROM users WHERE id = {0}", "INSERT INTO posts SELECT id, {1} FROM users WHERE id = {0}"]
    scripts = [dice.choice(kinds).format(dice.randrange(1, 9), number) for number in range(40)]

    def state():
        return shop.rows("SELECT * FROM users"), shop.rows("SELECT * FROM posts ORDER BY 1, 2")

    states, alone = [state()], []
    for script in scripts:
        alone.append(shop.run(script))
        states.append(state())
    for result in reversed(alone):
        if "undo_id" in result:
            shop("Undo", undo_id=result["undo_id"])
    results = []
    while rest := scripts[len(results) :]:
        results += together(shop, *rest) or [shop.run(rest[0])]
    assert CountingJob.commits > 1
    assert [result | {"undo_id": ""} for result in results] == [result | {"undo_id": ""} for result in alone]
    for result in reversed(results):
        assert state() == states.pop()
        if "undo_id" in result:
            shop("Undo", undo_id=result["undo_id"])
    assert [state()] == states


def test_each_batched_write_has_its_own_step_of_a_sequence_to_undo(shop):
    shop.run("CREATE TABLE n(id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO n DEFAULT VALUES")
    results = together(shop, *["INSERT INTO n DEFAULT VALUES", "INSERT INTO n DEFAULT VALUES RETURNING id"] * 2)
    assert [result.get("rows") for result in results] == [None, [[3]], None, [[5]]]
    for last, result in zip((4, 3, 2, 1), reversed(results), strict=True):
        shop("Undo", undo_id=result["undo_id"])
        assert shop.rows("SELECT seq, (SELECT max(id) FROM n) FROM sqlite_sequence") == [[last, last]]


def test_reads_end_before_one_that_fails_and_after_a_large_result(shop):
    def firsts(*scripts):
        return [result["rows"][0][0] for result in together(shop, *scripts, kind=Query)]

    assert firsts("SELECT 1", "SELECT 2", "SELECT nothing", "SELECT 3") == [1, 2]
    assert firsts("SELECT 1", *["SELECT 2, hex(zeroblob(20000))"] * 3) == [1, 2, 2]


def test_a_batch_makes_no_file(shop, tmp_path):
    shop.path = tmp_path / "new.db"
    assert together(shop, "SELECT 1", "SELECT 2", kind=Query) == together(shop, "SELECT 1", "SELECT 2") == []
    assert not shop.path.exists()
