import pytest

from keepline.protocol.paths import PathScope
from keepline.workers.jobs import Job

COUNT = "SELECT count(*) FROM users"
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.mark.parametrize(
    "ending",
    ["INSERT INTO nobody VALUES (1)", "SELEC", "INSERT OR FAIL INTO users(name) VALUES ('z'), ('z')", FOREVER,
     "VACUUM; DELETE FROM posts", "PRAGMA foreign_keys = OFF; DROP TABLE users", 'SELECT "typo"'],
)  # fmt: skip
def test_a_script_is_all_or_nothing(users, ending):
    users.error("Execute", sql=f"PRAGMA user_version = 5; DELETE FROM users; {ending}", timeout_s=0.3)
    assert users.rows(f"SELECT ({COUNT}), * FROM pragma_user_version") == [[3, 0]]


def test_a_script_with_its_own_transactions_runs_as_written(users):
    error = users.error("Execute", sql="BEGIN; DELETE FROM users WHERE id = 3; COMMIT; BEGIN; SELECT x; END")
    assert error["partly_committed"] and users.rows(COUNT) == [[2]]
    assert "partly_committed" not in users.error("Execute", sql="BEGIN; DELETE FROM users; SELECT nothing_; COMMIT")
    users.run("SAVEPOINT a; DELETE FROM users; ROLLBACK TO a; RELEASE a", dry_run=True)
    assert users.rows(COUNT) == [[2]]


def test_counts_ids_and_rows(users):
    sql = "INSERT INTO users(name) VALUES (?); UPDATE users SET age = ?2 WHERE id = ?1 RETURNING age; -- end"
    result = users.run(sql, params=["d;", 4, 9])
    assert result.pop("effects") == [{"table": "users", "inserted": 1, "updated": 1, "deleted": 0}]
    assert result == {"changes": 2, "last_insert_rowid": 4, "columns": ["age"], "rows": [[9]]}
    assert users.run("CREATE VIRTUAL TABLE f USING fts5(x)") == {"changes": 0}
    assert users.run("DELETE FROM users WHERE id = 1").items() >= {"changes": 1, "total_changes": 3}.items()
    assert users.run("SELECT id FROM users WHERE 0") == {"changes": 0, "columns": ["id"], "rows": []}


def test_returned_rows_are_cut_at_the_result_limit_but_the_write_is_whole(users):
    result = users.run("UPDATE users SET age = 1 RETURNING zeroblob(600)", limits={"result_bytes": 1500})
    assert (result["changes"], len(result["rows"]), result["truncated"]) == (3, 1, True)


def test_a_trigger_is_one_statement(users):
    users.run("""CREATE TRIGGER t AFTER INSERT ON users BEGIN
                   SELECT CASE WHEN new.age < 0 THEN RAISE(ABORT, 'too young') END;
                   INSERT INTO posts VALUES (new.id, ';');
                 END; INSERT INTO users(name) VALUES ('d')""")
    assert users.rows("SELECT body FROM posts WHERE user = 4") == [[";"]]
    assert "too young" in users.error("Insert", table="users", rows=[{"name": "e", "age": -1}])["message"]


def test_nothing_outlives_a_call(users):
    users.run("PRAGMA foreign_keys = OFF; ATTACH 'o.db' AS o; CREATE TEMP TABLE t(x); PRAGMA case_sensitive_like = 1")
    assert users.error("Execute", sql="INSERT INTO posts VALUES (9, 1)")["sqlite_code"].endswith("FOREIGNKEY")
    assert users.error("Execute", sql="DELETE FROM t")["code"] == "no_such_table"
    assert users.run("SELECT 'a' LIKE 'A', count(*) FROM pragma_database_list WHERE name = 'o'")["rows"] == [[1, 0]]
    users.run("INSERT INTO users(name) VALUES ('d')")
    assert users.run("SELECT last_insert_rowid()")["rows"] == [[0]]


def test_pragmas_at_the_head_and_a_vacuum_at_the_end_take_effect(db):
    db.run("PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL; PRAGMA user_version = -3; CREATE TABLE t(x); VACUUM")
    found = db("MetaCommand", command=".pragma")["pragmas"]
    assert [found[name] for name in ("page_size", "auto_vacuum", "user_version", "journal_mode")] == [
        8192,
        1,
        -3,
        "wal",
    ]
    assert db.run("PRAGMA journal_mode = DELETE")["rows"] == [["delete"]]
    db.run("INSERT INTO t VALUES (1)")
    assert db.rows("PRAGMA journal_mode") == [["delete"]]


@pytest.mark.parametrize("sql", ["PRAGMA hard_heap_limit = 1", "PRAGMA 'temp_store_directory'('/')"])
def test_sql_cannot_change_the_process(db, sql):
    assert db.error("Execute", sql=sql)["code"] == "denied"


@pytest.mark.parametrize(
    "sql",
    ['CREATE VIEW v AS SELECT "typo" FROM users', 'CREATE TABLE t(x CHECK (x <> "no"))', 'UPDATE users SET age = "x"'],
)
def test_a_double_quoted_word_is_a_name(users, sql):
    assert users.error("Execute", sql=sql)["code"] == "no_such_column"


def test_files_that_sql_names_start_at_the_base(users, tmp_path):
    users.run("VACUUM INTO 'co' || ?", params=["py.db"])
    users.run(
        "ATTACH DATABASE :file AS c; DELETE FROM c.users WHERE id = 3; DETACH c", named_params={"file": "copy.db"}
    )
    assert users.shell(COUNT, tmp_path / "copy.db") == "2\n"
    assert users.error("Execute", sql="VACUUM INTO 'copy.db'")["code"] == "bad_path"
    users.run("ATTACH 'file:u?mode=memory' AS u; ATTACH ':memory:' AS m; CREATE TABLE u.t(x)")
    assert (tmp_path / "file:u?mode=memory").exists()


@pytest.mark.parametrize("sql", ["ATTACH {} AS x; CREATE TABLE x.t(a)", "VACUUM INTO {}", "BEGIN; ATTACH {} AS x; END"])
@pytest.mark.parametrize("name", ["'../out.db'", "'..' || '/out.db'", "(SELECT 'link/out.db' AS a)", '"../out.db"'])
def test_files_that_sql_names_stay_inside_the_roots(db, tmp_path, sql, name):
    (root := tmp_path / "root").mkdir()
    (root / "link").symlink_to(tmp_path)
    db.limits["paths"] = PathScope(str(root), fences=((str(root),),))
    assert db.error("Execute", sql=sql.format(name))["code"] == "denied"
    assert list(tmp_path.iterdir()) == [root]


def test_a_transaction_has_a_result_for_each_statement_or_names_the_one_that_failed(db):
    db.run("CREATE TABLE a(x UNIQUE); CREATE TABLE b(x); CREATE TABLE w(x PRIMARY KEY) WITHOUT ROWID")
    statements = [{"sql": f"INSERT INTO {table} VALUES (?)", "params": [1]} for table in "abwa"]
    error = db.error("Transaction", statements=statements)
    assert (error["code"], error["statement"]) == ("constraint_failed", 3)
    results = db("Transaction", statements=[*statements[:3], {"sql": "SELECT x FROM a"}])["results"]
    assert [result.get("last_insert_rowid") for result in results] == [1, 1, None, None]
    assert results[3]["rows"] == [[1]]
    assert db.error("Transaction", statements=[{"sql": "DELETE FROM a"}, {"sql": "COMMIT"}])["statement"] == 1
    assert db.rows("SELECT x FROM a") == [[1]]


WRITES = [
    ("Execute", {"sql": "DELETE FROM users WHERE id = 1"}),
    ("Execute", {"sql": "BEGIN; DELETE FROM posts; COMMIT; BEGIN; DELETE FROM users WHERE id = 1; END"}),
    ("Transaction", {"statements": [{"sql": "DELETE FROM users WHERE id = 1"}]}),
    ("Delete", {"table": "users", "where": "id = 1"}),
    ("Update", {"table": "users", "values": {"age": 1}, "all_rows": True}),
    ("Insert", {"table": "users", "rows": [{"name": name, "age": 1} for name in "abc"], "on_conflict": "update"}),
]


@pytest.mark.parametrize(("tool", "arguments"), WRITES)
def test_dry_runs_limits_and_confirmation_all_count_three_rows(users, tool, arguments):
    before = users.shell(".dump")
    rehearsal = users(tool, dry_run=True, limits={"confirm_rows": 0}, **arguments)
    assert sum(effect["updated"] + effect["deleted"] for effect in rehearsal["effects"]) == 3
    assert users.error(tool, max_changes=2, **arguments)["code"] == "limit_exceeded"
    refusal = users.error(tool, limits={"confirm_rows": 2}, **arguments)
    assert (refusal["code"], refusal["rows"], refusal["drops"]) == ("declined", 3, False)
    assert users.shell(".dump") == before
    users(tool, max_changes=3, limits={"confirm_rows": 3}, **arguments)
    assert users.shell(".dump") != before


def test_confirmation_sees_replaced_rows_and_emptied_tables_but_not_inserts(db):
    db.run("CREATE TABLE t(x UNIQUE); CREATE VIRTUAL TABLE f USING fts5(x)")
    db.run("INSERT INTO t VALUES (1), (2); INSERT INTO f VALUES ('a'), ('b')", limits={"confirm_rows": 0})
    for sql in ("DELETE FROM t", "REPLACE INTO t VALUES (1), (2)", "DELETE FROM f"):
        db.run(sql, dry_run=True)
        assert db.error("Execute", sql=sql, limits={"confirm_rows": 1})["rows"] == 2


@pytest.mark.parametrize("sql", ["DROP TABLE posts", "ALTER TABLE users DROP age", "DROP INDEX i", "DROP VIEW v"])
def test_a_drop_needs_a_yes(users, sql):
    users.run(
        "CREATE INDEX i ON users(name); CREATE VIEW v AS SELECT 1; ALTER TABLE posts RENAME body TO b",
        limits={"confirm_rows": 0},
    )
    assert users.error("Execute", sql=sql, limits={"confirm_rows": 9})["drops"] is True
    users.run(sql, limits={"confirm_rows": 9, "may_drop": True})


@pytest.mark.parametrize("sql", ["DELETE FROM users; VACUUM", "PRAGMA journal_mode = DELETE"])
def test_what_cannot_be_undone_is_not_rehearsed(users, sql):
    assert "outside any transaction" in users.run(sql, dry_run=True)["not_undoable"]
    assert users.error("Execute", sql=sql, max_changes=9)["code"] == "invalid_argument"
    assert users.error("Execute", sql=sql, limits={"confirm_rows": 9})["unrehearsed"] is True
    assert users.rows(f"SELECT ({COUNT}), * FROM pragma_journal_mode") == [[3, "wal"]]


def test_a_dry_run_finds_a_deferred_key_that_would_fail(users):
    sql = "PRAGMA defer_foreign_keys = ON; INSERT INTO posts VALUES (9, 1)"
    assert [users.error("Execute", sql=sql, dry_run=dry)["code"] for dry in (True, False)] == ["constraint_failed"] * 2


@pytest.mark.parametrize("sql", ["DELETE FROM users", "BEGIN; DELETE FROM users; END", "DELETE FROM users; VACUUM"])
def test_the_supervisor_is_told_before_anything_is_permanent(users, sql):
    seen = []

    class Watched(Job):
        def committing(self):
            seen.append(users.shell(COUNT))

    users.run(sql, job_type=Watched)
    assert (seen[0], users.shell(COUNT)) == ("3\n", "0\n")
