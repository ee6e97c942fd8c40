from collections import Counter

import apsw
import pytest

from keepline.workers.sqlite import handles

COPY = "CREATE TABLE n(id INTEGER PRIMARY KEY, name, age); INSERT INTO n SELECT * FROM users"
REBUILD = f"{COPY}; DROP TABLE users; ALTER TABLE n RENAME TO users"


def counted(result):
    return {each["table"]: (each["inserted"], each["updated"], each["deleted"]) for each in result.get("effects", ())}


@pytest.mark.parametrize(
    ("sql", "effects"),
    [
        ("DROP TABLE users", {"users": (0, 0, 3), "posts": (0, 0, 2)}),
        ("REPLACE INTO users VALUES (7, 'a', 1)", {"users": (1, 0, 1), "posts": (0, 0, 2)}),
        ("CREATE TABLE t AS SELECT * FROM users; ALTER TABLE t RENAME TO u", {"u": (3, 0, 0)}),
        ("ALTER TABLE users DROP age", {"users": (0, 3, 0)}),
        ("SAVEPOINT s; DROP TABLE users; ROLLBACK TO s; UPDATE posts SET body = 1", {"posts": (0, 2, 0)}),
        ("BEGIN; DELETE FROM users; ROLLBACK; DELETE FROM posts", {"posts": (0, 0, 2)}),
        (
            "CREATE TEMP TABLE users(x); INSERT INTO users VALUES (1); DROP TABLE users; DELETE FROM posts",
            {"posts": (0, 0, 2)},
        ),
        ("CREATE VIRTUAL TABLE f USING fts5(x); INSERT INTO f VALUES ('a b c')", {"f": (1, 0, 0)}),
        ("ATTACH 'o.db' AS o; CREATE TABLE o.t(x); INSERT INTO t VALUES (1)", {"o.t": (1, 0, 0)}),
    ],
)
def test_a_dry_run_a_limit_and_the_write_agree_on_the_effects(users, tmp_path, sql, effects):
    rows = sum(map(sum, effects.values()))
    assert counted(users.run(sql, dry_run=True)) == effects and not (tmp_path / "o.db").exists()
    assert users.error("Execute", sql=sql, max_changes=rows - 1)["code"] == "limit_exceeded"
    assert counted(users.run(sql)) == effects


def test_a_dry_run_shows_rows_and_what_would_go(users):
    users.run("CREATE INDEX i ON posts(body); CREATE TRIGGER t AFTER INSERT ON posts BEGIN SELECT 1; END")
    sql = "UPDATE users SET age = 1 WHERE id = 2; DROP TABLE posts"
    result = users.run(sql, dry_run=True)
    changed, dropped = result["effects"]
    assert [changed[side] for side in ("before", "after")] == [[{"id": 2, "name": "b", "age": age}] for age in (40, 1)]
    assert len(dropped["before"]) == 2 and result["dropped"] == ["table posts", "index i", "trigger t"]
    assert "before" not in users.run(sql, dry_run=True, limits={"may_read": False})["effects"][0]


@pytest.mark.parametrize(
    "sql",
    [
        REBUILD,
        f"BEGIN; PRAGMA foreign_keys = OFF; {REBUILD}; COMMIT",
        f"{COPY}; BEGIN; DROP TABLE users; COMMIT; ALTER TABLE n RENAME TO Users",
        "ALTER TABLE users RENAME TO old; CREATE TABLE users AS SELECT * FROM old; DROP TABLE old",
    ],
)
def test_a_rebuild_that_would_empty_the_children_is_refused(users, sql):
    assert "head of the script" in (message := users.error("Execute", sql=sql)["message"]) or "posts" in message
    assert users.rows("SELECT count(*) FROM posts") == [[2]]


@pytest.mark.parametrize("limits", [{}, {"confirm_rows": 99, "may_drop": True}])
def test_the_documented_rebuild_works_and_its_check_counts(users, limits):
    def script(also):
        return f"""PRAGMA foreign_keys=OFF; BEGIN; {REBUILD}; {also}
                   PRAGMA foreign_key_check; COMMIT; PRAGMA foreign_keys=ON"""

    error = users.error("Execute", sql=script("DELETE FROM users;"), limits=limits)
    assert "2 rows of posts have no parent in users" in error["message"] and "partly_committed" not in error
    assert "notes" not in users.run(script(""), limits=limits)
    assert users.rows("SELECT count(*) FROM posts") == [[2]]


@pytest.mark.parametrize(
    ("sql", "note"),
    [
        ("PRAGMA foreign_keys = OFF", "only for this call"),
        ("DELETE FROM posts; PRAGMA foreign_keys = OFF", "only for this call"),
        ("PRAGMA cache_size = 5", "only for this call"),
        ("PRAGMA foriegn_keys = OFF; DELETE FROM posts", "no such PRAGMA"),
        ("PRAGMA synchronous = OFF; DELETE FROM posts", "on the disk"),
        ("PRAGMA journal_mode = OFF", "stays wal"),
        ("PRAGMA page_size = 8192; VACUUM", "WAL file keeps"),
        ("PRAGMA auto_vacuum = FULL", "VACUUM must follow"),
        ("PRAGMA foreign_keys = 0; DELETE FROM users; COMMIT; PRAGMA foreign_key_check; SELECT 1", "no parent"),
    ],
)
def test_a_pragma_that_comes_to_nothing_says_so(users, sql, note):
    [said] = users.run(sql)["notes"]
    assert note in said


def test_statements_run_in_their_order(users, tmp_path):
    users.path.chmod(0o600)
    result = users.run("PRAGMA user_version = 7; VACUUM INTO 'copy.db'")
    assert (tmp_path / "copy.db").stat().st_mode & 0o077 == 0
    assert users.shell("PRAGMA user_version", tmp_path / "copy.db") == "7\n" and "not_undoable" not in result


@pytest.mark.parametrize(
    ("sql", "stays"),
    [
        ("BEGIN; COMMIT; DELETE FROM posts WHERE 0; BEGIN; SELECT x; END", False),
        ("WITH a AS (SELECT 1) SELECT * FROM a; BEGIN; SELECT x; END", False),
        ("DELETE FROM posts; BEGIN; DELETE FROM users", False),
        ("PRAGMA user_version = 3; BEGIN; SELECT x; END", True),
        ("DELETE FROM posts; VACUUM INTO 'no/such.db'", True),
    ],
)
def test_partly_committed_says_whether_anything_stayed(users, sql, stays):
    before = users.shell(".dump\nPRAGMA user_version")
    assert users.error("Execute", sql=sql).get("partly_committed", False) == stays
    assert (users.shell(".dump\nPRAGMA user_version") != before) == stays


@pytest.mark.parametrize(
    ("rule", "sql", "cause"),
    [
        ("", "DELETE FROM users WHERE id = 1", "rows of bills still refer to a row of users"),
        ("ON DELETE RESTRICT", "DELETE FROM users", "rows of bills still refer"),
        ("DEFERRABLE INITIALLY DEFERRED", "DELETE FROM users", "1 rows of bills have no parent in users"),
        ("", "DROP TABLE users", "bills"),
        ("", "INSERT INTO bills VALUES (9)", "a row of bills would have no parent in users"),
    ],
)
def test_a_foreign_key_failure_names_the_tables(users, rule, sql, cause):
    users.run(f"CREATE TABLE bills(u REFERENCES users {rule}); CREATE TABLE idle(u REFERENCES users)")
    users.run("INSERT INTO bills VALUES (1)")
    message = users.error("Execute", sql=sql)["message"]
    assert cause in message and not any(word in message for word in ("foreign_keys", "idle", "posts"))


def test_an_added_constraint_returns_no_column_and_a_check_takes_a_number(users):
    assert users.run("ALTER TABLE users ADD CONSTRAINT adult CHECK (age > 17)") == {"changes": 0}
    assert users.error("Execute", sql="ALTER TABLE users ADD CHECK (age > 35)")["code"] == "constraint_failed"
    assert users.rows("PRAGMA integrity_check(5)") == [["ok"]]


def test_a_write_that_times_out_gives_its_plan(users):
    endless = "WITH RECURSIVE n(i) AS (SELECT ? UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    error = users.error("Execute", sql=f"UPDATE posts SET body = ({endless})", params=[1], timeout_s=0.05)
    assert "SCAN posts" in error["plan"]


@pytest.fixture
def syncs():
    counts = Counter()

    class File(apsw.VFSFile):
        def __init__(self, name, flags):
            super().__init__("unix", name, flags)
            self.kind = "undo" if "/undo/" in str(getattr(name, "filename", lambda: name)()) else "data"

        def xSync(self, flags):
            counts[self.kind] += 1
            super().xSync(flags)

    class Counting(apsw.VFS):
        def xOpen(self, name, flags):
            return File(name, flags)

    handles.close_idle(0)
    system = Counting("counting", "unix", makedefault=True)
    yield counts
    handles.close_idle(0)
    system.unregister()


def test_each_write_and_its_record_are_synced_even_beside_a_reader(users, syncs, tmp_path):
    users.keep_undo(tmp_path / "undo")
    reader = apsw.Connection(str(users.path))
    reader.execute("BEGIN; SELECT count(*) FROM users").fetchall()
    for number in range(20):
        syncs.clear()
        users.run(f"PRAGMA synchronous = OFF; UPDATE users SET age = {number}", limits={"more_writes": number % 2})
        assert syncs["data"] and syncs["undo"]
    reader.close()
