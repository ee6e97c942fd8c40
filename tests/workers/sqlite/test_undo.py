import os
import shutil
import time

import pytest

from keepline.protocol.writes import UndoBounds
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.writes.sweeping import sweep
from keepline.workers.sqlite.writes.undo_log import UndoLog


@pytest.fixture
def shop(users, tmp_path):
    users.keep_undo(tmp_path / "undo")
    return users


def listed(db, **arguments):
    return [write["undo_id"] for write in db("Undo", **arguments)["writes"]]


@pytest.mark.parametrize(
    ("write", "later", "check", "rows"),
    [
        (
            "UPDATE users SET age = 1 WHERE id = 1",
            "UPDATE users SET age = 2 WHERE id = 2",
            "SELECT age FROM users",
            [30, 2, None],
        ),
        (
            "DELETE FROM posts WHERE body = 'y'",
            "INSERT INTO posts VALUES (2, 'z')",
            "SELECT body FROM posts",
            ["x", "z", "y"],
        ),
        ("DROP TABLE users", "CREATE TABLE other(x)", "SELECT body FROM posts", ["x", "y"]),
        ("DELETE FROM posts", "CREATE INDEX i ON posts(body); VACUUM", "SELECT body FROM posts", ["x", "y"]),
        ("ALTER TABLE users RENAME TO u", "DELETE FROM u WHERE id > 1", "SELECT name FROM users", ["a"]),
        (
            "ALTER TABLE posts ADD seen DEFAULT 0",
            "INSERT INTO posts(body) VALUES ('z')",
            "SELECT count(*) FROM pragma_table_info('posts')",
            [2],
        ),
        (
            "UPDATE users SET name = name || '!'; UPDATE users SET name = char(100 - id)",
            "SELECT 1",
            "SELECT name FROM users ORDER BY id",
            ["a", "b", "c"],
        ),
    ],
)
def test_later_work_on_other_rows_stays(shop, write, later, check, rows):
    undo_id = shop.run(write)["undo_id"]
    shop.run(later)
    shop("Undo", undo_id=undo_id)
    assert [value for (value,) in shop.rows(check)] == rows


@pytest.mark.parametrize(
    ("write", "later", "named"),
    [
        ("UPDATE users SET age = 1", "UPDATE users SET name = 'z' WHERE id = 2", "users (id = 2) was changed"),
        ("UPDATE users SET age = 1", "DELETE FROM users WHERE id = 3", "users (id = 3) was deleted"),
        ("DELETE FROM users WHERE id = 3", "INSERT INTO users(name) VALUES ('z')", "users (id = 3) was inserted"),
        ("DELETE FROM users WHERE id = 2", "INSERT INTO users(name) VALUES ('b')", "users.name"),
        (
            "INSERT INTO users(name) VALUES ('d')",
            "INSERT INTO posts VALUES (4, 'z')",
            "posts (rowid = 3) would have no",
        ),
        ("DELETE FROM posts", "DELETE FROM users", "posts (rowid = 1) would have no parent"),
        ("DELETE FROM posts", "ALTER TABLE posts RENAME body TO text", "posts was dropped or renamed, or its columns"),
        ("DELETE FROM posts", "CREATE TRIGGER t AFTER INSERT ON posts BEGIN SELECT 1; END", "triggers changed"),
        ("CREATE TABLE t(x)", "INSERT INTO t VALUES (1)", "rows of t"),
        ("CREATE TABLE t(x)", "CREATE VIEW v AS SELECT x FROM t", "the view v was built on it"),
        ("CREATE TABLE t(x PRIMARY KEY)", "CREATE TABLE u(x REFERENCES t)", "the table u was built on it"),
        ("DROP TABLE posts", "CREATE TABLE posts(x)", "the table posts has taken the name"),
        ("ALTER TABLE posts ADD seen", "UPDATE posts SET seen = 1", "the column seen of posts was filled"),
        ("PRAGMA user_version = 1", "PRAGMA user_version = 2", "user_version"),
    ],
)
def test_later_work_that_is_in_the_way_is_named_and_can_be_undone_first(shop, write, later, named):
    first, second = shop.run(write)["undo_id"], shop.run(later)["undo_id"]
    before = shop.shell(".dump")
    error = shop.error("Undo", undo_id=first)
    assert error["code"] == "conflict" and named in error["message"] and shop.shell(".dump") == before
    for undo_id in (second, first):
        shop("Undo", undo_id=undo_id)
    assert shop.rows("SELECT count(*), (SELECT count(*) FROM users) FROM posts") == [[2, 3]]


TRIGGER = "CREATE TRIGGER noted AFTER INSERT ON users BEGIN INSERT INTO posts(body) VALUES ('new'); END"
INDEX = "CREATE VIRTUAL TABLE f USING fts5(name, content={}, content_rowid=id); INSERT INTO f(f) VALUES ('rebuild')"


@pytest.mark.parametrize(
    ("setup", "write", "later"),
    [
        ("SELECT 1", "UPDATE users SET name = 'z' WHERE id = 1", INDEX.format("users")),
        ("CREATE VIEW v AS SELECT * FROM users", "DELETE FROM users WHERE id = 3", INDEX.format("'v'")),
        ("SELECT 1", "CREATE TABLE t(id INTEGER PRIMARY KEY, name)", INDEX.format("t")),
        (TRIGGER, "DROP TRIGGER noted", "ALTER TABLE posts RENAME TO p"),
        (TRIGGER, "DROP TRIGGER noted", "DROP TABLE posts"),
        ("CREATE VIEW v AS SELECT body FROM posts", "DROP VIEW v", "ALTER TABLE posts RENAME body TO said"),
        ("DELETE FROM posts", "DROP TABLE posts", "ALTER TABLE users RENAME TO u"),
    ],
)
def test_an_undo_leaves_no_index_stale_and_brings_back_nothing_broken(shop, setup, write, later):
    shop.run(setup)
    first, second = shop.run(write)["undo_id"], shop.run(later)["undo_id"]
    assert shop.error("Undo", undo_id=first)["code"] == "conflict"
    for undo_id in (second, first):
        shop("Undo", undo_id=undo_id)


def test_the_list_shows_no_sql_to_a_role_that_may_not_read(shop):
    shop.run("DELETE FROM posts")
    assert [shop("Undo", limits={"may_read": may})["writes"][0]["text"] for may in (True, False)] == ["its text", None]


def test_another_programs_write_is_a_conflict_and_a_replacing_column_destroys_nothing(shop):
    shop.run("CREATE TABLE t(id INTEGER PRIMARY KEY, x UNIQUE ON CONFLICT REPLACE); INSERT INTO t VALUES (1, 'a')")
    undo_id = shop.run("UPDATE t SET x = 'b'")["undo_id"]
    shop.shell("INSERT INTO t VALUES (2, 'a')")
    assert shop.error("Undo", undo_id=undo_id)["code"] == "conflict"
    assert shop.rows("SELECT x FROM t ORDER BY id") == [["b"], ["a"]]


def test_a_text_index_keeps_later_rows_and_finds_the_old_ones(shop):
    shop.run("CREATE VIRTUAL TABLE f USING fts5(x); INSERT INTO f VALUES ('old word'), ('other')")
    undo_id = shop.run("UPDATE f SET x = 'changed' WHERE rowid = 1")["undo_id"]
    shop.run("INSERT INTO f VALUES ('new word')")
    shop("Undo", undo_id=undo_id)
    assert shop.rows("SELECT x FROM f('word OR changed')") == [["old word"], ["new word"]]


def test_the_list_follows_undos_and_nothing_is_undone_twice(shop):
    first, second = (shop.run(f"DELETE FROM posts WHERE body = '{body}'")["undo_id"] for body in "xy")
    assert "undo_id" not in shop.run("DELETE FROM posts") and listed(shop) == [second, first]
    assert shop("Undo", undo_id=first, dry_run=True)["effects"][0]["after"] == [{"user": 1, "body": "x"}]
    undo = shop("Undo", undo_id=first)["undo_id"]
    assert shop.error("Undo", undo_id=first)["undone_by"] == undo
    page = shop("Undo", limit=1)
    assert (page["writes"][0]["undoes"], page["next_offset"], listed(shop, offset=1)) == (first, 1, [second])
    redo = shop("Undo", undo_id=undo)["undo_id"]
    assert listed(shop) == [redo, second, first]


def test_one_id_covers_all_the_transactions_of_a_script(shop):
    before = shop.shell(".dump")
    error = shop.error("Execute", sql="DELETE FROM posts; BEGIN; DELETE FROM users; COMMIT; SELECT x")
    assert listed(shop) == [error["undo_id"]]
    shop("Undo", undo_id=error["undo_id"])
    assert shop.shell(".dump") == before


def test_a_write_is_its_owners(shop, tmp_path):
    undo_id = shop.run("DELETE FROM posts")["undo_id"]
    shop.keep_undo(tmp_path / "undo", owner="other", sees_all=False)
    assert listed(shop) == [] and shop.error("Undo", undo_id=undo_id)["code"] == "invalid_argument"
    shop.keep_undo(tmp_path / "undo", owner="other")
    assert shop.error("Undo", undo_id=undo_id, max_changes=1)["code"] == "limit_exceeded"
    assert listed(shop) == [undo_id]


@pytest.mark.parametrize(
    ("setup", "sql", "reason"),
    [
        ("UPDATE posts SET body = zeroblob(600000)", "DELETE FROM posts", "undo.write_bytes"),
        ("UPDATE posts SET body = zeroblob(600000)", "DROP TABLE posts", "undo.write_bytes"),
        ("CREATE VIRTUAL TABLE f USING fts5(x, content='')", "INSERT INTO f VALUES ('a')", 'virtual table "f"'),
        ("CREATE VIRTUAL TABLE f USING fts5(x)", "INSERT INTO f(f, rank) VALUES ('pgsz', 99)", "settings"),
        ("VACUUM INTO 'o.db'", "ATTACH 'o.db' AS o; DELETE FROM o.posts", "attached file"),
        ("SELECT 1", "VACUUM", "VACUUM"),
        (
            "CREATE VIEW v AS SELECT 1",
            "PRAGMA writable_schema = 1; DELETE FROM sqlite_master WHERE name = 'v'",
            "writable",
        ),
    ],
)
def test_what_cannot_be_undone_says_so_beforehand_and_after(shop, setup, sql, reason):
    shop.run(setup)
    for dry_run in (True, False):
        result = shop.run(sql, dry_run=dry_run)
        assert reason in result["not_undoable"] and "undo_id" not in result


def test_a_table_that_only_another_program_could_make_again_says_so(shop):
    shop.shell("CREATE TABLE t(x COLLATE uint)")
    assert "could not be made again" in shop.run("DROP TABLE t")["not_undoable"]


def test_a_large_write_without_wal_can_be_undone(shop, tmp_path):
    shop.keep_undo(tmp_path / "undo", write_bytes=1 << 24)
    shop.run("PRAGMA journal_mode = DELETE; UPDATE posts SET body = zeroblob(3000000)")
    shop("Undo", undo_id=shop.run("UPDATE posts SET body = randomblob(3000000)")["undo_id"])
    assert shop.rows("SELECT body = zeroblob(3000000) FROM posts") == [[1], [1]]


def test_a_write_goes_ahead_when_its_record_cannot_be_kept(users, tmp_path):
    users.keep_undo(users.path / "undo")
    assert "could not be kept" in users.run("DELETE FROM posts")["not_undoable"]
    users.keep_undo(tmp_path / "undo", max_age_s=0)
    assert users.run("DELETE FROM users")["not_undoable"] == "undo is turned off"
    assert "turned off" in users.error("Undo")["message"] and not (tmp_path / "undo").exists()


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_crash_around_the_commit_leaves_a_record_just_if_the_write_stayed(shop, has_committed):
    handles.close_idle(0)
    if not (child := os.fork()):
        try:
            setattr(*((UndoLog, "mark_committed") if has_committed else (Job, "committing")), lambda *_: os._exit(0))
            shop.run("DELETE FROM posts")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    found = listed(shop)
    assert len(found) == has_committed
    for undo_id in found:
        shop("Undo", undo_id=undo_id)
    assert shop.rows("SELECT count(*) FROM posts") == [[2]]


def test_another_file_at_the_path_gets_nothing_of_the_old_one(shop, tmp_path):
    undo_id = shop.run("DROP TABLE posts")["undo_id"]
    handles.close_idle(0)
    os.replace(shutil.copy(shop.path, tmp_path / "copy"), shop.path)
    assert listed(shop) == [] and "replaced" in shop.error("Undo", undo_id=undo_id)["message"]
    handles.close_idle(0)
    shop.path.unlink()
    shop.run("CREATE TABLE t(x)")
    assert shop.error("Undo", undo_id=undo_id)["code"] == "invalid_argument"


def test_records_stay_within_their_size_and_a_quiet_database_keeps_its_own(shop, tmp_path):
    shop.keep_undo(folder := tmp_path / "undo", max_bytes=1 << 20)
    quiet = shop.run("CREATE TABLE t(x)", db_path="quiet.db")["undo_id"]
    ids = [shop.run("UPDATE posts SET body = randomblob(50000)")["undo_id"] for _ in range(30)]
    assert 3 < len(kept := listed(shop, limit=200)) < 11 and kept == ids[::-1][: len(kept)]
    assert listed(shop, db_path="quiet.db") == [quiet]
    handles.close_idle(0)
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 1 << 20


def test_expired_rows_leave_the_disk(shop, tmp_path, monkeypatch):
    shop.run("UPDATE posts SET body = 'a secret'")
    shop.run("DELETE FROM posts")
    handles.close_idle(0)
    [log] = (tmp_path / "undo").iterdir()
    assert b"a secret" in log.read_bytes() and log.parent.stat().st_mode & 0o077 == 0
    sweep(UndoBounds(str(log.parent), 0, 1 << 30, 0))
    assert b"a secret" not in log.read_bytes() and listed(shop) == []
    handles.close_idle(0)
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 7200)  # noqa: B008
    sweep(UndoBounds(str(log.parent), 60, 1 << 30, 0))
    assert not log.exists()
