import contextlib
import os
import resource
import shutil
import subprocess
import sys

import pytest

from keepline.protocol.paths import PathScope
from keepline.workers.sqlite import handles


@contextlib.contextmanager
def another_program(path, sql):
    """Runs the SQL in a process of its own, and keeps its connection open."""
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); input('\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", code, path, sql], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        try:
            assert other.stdout.readline() == b"\n"
            yield
        finally:
            other.kill()


def test_a_missing_file_is_created_and_even_an_error_says_so(db):
    error = db.error("Query", sql="SELECT * FROM t")
    assert (error["db_created"], error["db_path"]) == (True, str(db.path))
    assert db("Query", sql="PRAGMA journal_mode") == {
        "columns": ["journal_mode"],
        "rows": [["wal"]],
        "truncated": False,
    }


def test_a_folder_whose_name_is_no_utf8(db, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    db.limits["paths"] = PathScope(str(folder))
    assert db.run("ATTACH 'b.db' AS b; VACUUM INTO 'c.db'")["db_path"] == f"{tmp_path}/caf\ufffd/test.db"
    assert sorted(os.listdir(folder)) == ["b.db", "c.db", "test.db"]


def test_a_role_that_creates_nothing(db, tmp_path):
    db.limits["paths"] = PathScope(str(tmp_path), may_create=False)
    assert db.error("ListTables")["code"] == "bad_path" and not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", [".", "no/folder.db", ":memory:", "", "new/", "pipe", "pipe/a.db", "x" * 300])
def test_a_path_that_can_be_no_database(db, tmp_path, path):
    os.mkfifo(tmp_path / "pipe")
    assert db.error("ListTables", db_path=path)["code"] == "bad_path"
    assert os.listdir(tmp_path) == ["pipe"]


@pytest.mark.parametrize("content", [b"\n", b"ab", b"not a database\n" * 100])
def test_another_kind_of_file_is_left_alone(db, content):
    db.path.write_bytes(content)
    assert db.error("Execute", sql="CREATE TABLE t(x)")["code"] == "not_a_database"
    assert db.error("Query", sql="SELECT 1")["code"] == "not_a_database"
    assert db.path.read_bytes() == content


def test_a_corrupt_file_and_a_full_one_are_named_as_such(users):
    error = users.error("Execute", sql="PRAGMA max_page_count = 9; INSERT INTO posts VALUES (1, zeroblob(999999))")
    assert (error["code"], error["sqlite_code"]) == ("limit_exceeded", "SQLITE_FULL")
    users.path.write_bytes(users.path.read_bytes()[:4096] + b"\xff" * 12288)
    error = users.error("Query", sql="SELECT * FROM users")
    assert error["sqlite_code"] == "SQLITE_CORRUPT" and "corrupt" in error["message"]


def test_a_file_that_sqlite_may_not_write_can_still_be_read(db):
    db.shell("CREATE TABLE t(x); INSERT INTO t VALUES (1)")
    with db.path.open("r+b") as file:  # a write version from the future, which binds root too
        file.seek(18)
        file.write(b"\x03")
    assert db.error("Delete", table="t", all_rows=True)["code"] == "read_only"
    assert db.rows("SELECT x FROM t") == [[1]]


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
@pytest.mark.parametrize("restore", [os.replace, shutil.copyfile])
def test_a_restored_backup_is_read_anew_while_others_still_hold_the_old_file(users, tmp_path, journal, restore):
    backup = tmp_path / "backup.db"
    users.shell(f"PRAGMA journal_mode = {journal}; CREATE TABLE t AS SELECT zeroblob(99999) AS x", backup)
    users.rows("SELECT * FROM users")
    with another_program(users.path, "SELECT * FROM users"):
        users.run("DELETE FROM posts")
        restore(backup, users.path)
        assert users.rows("SELECT length(x), (SELECT * FROM pragma_integrity_check) FROM t") == [[99999, "ok"]]
    assert users("Insert", table="t", rows=[{"x": 1}])["row_ids"] == [2]


def test_a_deleted_file_starts_empty_while_others_still_hold_the_old_one(users):
    with another_program(users.path, "SELECT * FROM users"):
        users.path.unlink()
        assert users.run("CREATE TABLE t(x)")["db_created"] is True
        assert users("ListTables")["tables"] == ["t"]


def test_a_link_that_is_turned_elsewhere_is_checked_again(db, tmp_path):
    (root := tmp_path / "root").mkdir()
    db.limits["paths"] = PathScope(str(root), fences=((str(root),),))
    db.shell("CREATE TABLE secret(x)", tmp_path / "outside.db")
    db("ListTables")
    (root / "test.db").unlink()
    (root / "test.db").symlink_to(tmp_path / "outside.db")
    assert db.error("ListTables")["code"] == "denied"


def test_the_log_is_emptied_by_the_last_queued_write_even_if_that_fails(users):
    log = users.path.with_name("test.db-wal")
    users.run("DELETE FROM posts", limits={"more_writes": True})
    assert log.stat().st_size > 0
    users.error("Execute", sql="DELETE FROM nobody")
    assert log.stat().st_size == 0


def test_a_writer_waits_for_another_writer_but_for_no_reader(users):
    with another_program(users.path, "BEGIN IMMEDIATE"):
        error = users.error("Execute", sql="DELETE FROM posts", timeout_s=0.05)
        assert error["code"] == "database_busy" and "close it, or copy the file" in error["message"]
    with another_program(users.path, "BEGIN; SELECT * FROM users"):
        assert users.run("DELETE FROM posts", timeout_s=3000)["changes"] == 2


def test_a_read_undoes_what_a_killed_writer_left(db):
    db.shell("CREATE TABLE t(x); INSERT INTO t VALUES (1)")
    with another_program(db.path, "PRAGMA cache_size = 1; BEGIN; UPDATE t SET x = randomblob(999999)"):
        assert db.path.stat().st_size > 99999
    assert db.rows("SELECT x FROM t") == [[1]]


def test_a_cut_page_holds_no_lock_and_idle_files_are_closed(db):
    db.shell("CREATE TABLE t(x); INSERT INTO t VALUES (1), (2), (3), (4), (5)")
    assert db("Query", sql="SELECT x FROM t", max_rows=1)["truncated"]
    db.shell("DELETE FROM t")
    db.run("PRAGMA journal_mode = WAL")
    db.rows("SELECT x FROM t")
    assert handles.close_idle(idle_s=600) is not None and len(os.listdir(db.path.parent)) == 3
    assert handles.close_idle(idle_s=0) is None and os.listdir(db.path.parent) == ["test.db"]


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_with_no_room_for_the_wal_index_a_read_goes_on_and_a_write_says_so(users):
    handles.close_idle(0)
    with room_for(4096):
        assert users.rows("SELECT count(*) FROM users") == [[3]]
        error = users.error("Execute", sql="DELETE FROM users")
    assert error["code"] == "limit_exceeded" and "disk is full" in error["message"]


def test_a_copy_that_runs_out_of_room_is_removed(db):
    db.run("CREATE TABLE t AS SELECT zeroblob(5000000) AS a")
    with room_for(100_000):
        error = db.error("Execute", sql="VACUUM INTO 'copy.db'")
    assert error["sqlite_code"] in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
    assert list(db.path.parent.glob("copy*")) == []


def test_a_wal_file_made_writable_again_is_not_held_back_by_its_index(users):
    handles.close_idle(0)
    index = users.path.with_name("test.db-shm")
    index.write_bytes(bytes(32768))
    index.chmod(0o444)  # as a read leaves it while the database is read-only
    assert users.run("DELETE FROM posts")["changes"] == 2
    assert index.stat().st_mode & 0o200
