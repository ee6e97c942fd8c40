import json

import pytest

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 700) "


@pytest.mark.parametrize("limits", [{"max_rows": 1}, {"max_rows": 350}, {"max_bytes": 400}, {"max_bytes": 5000}])
def test_pages_hold_every_row_once_within_their_limits(db, limits):
    sql = NUMBERS + "SELECT i, iif(i % 97, printf('%.*c', i % 50, 'x'), x'00') FROM n"
    rows, page = [], {"truncated": True, "next_offset": 0}
    while page["truncated"]:
        page = db("Query", sql=sql, offset=page["next_offset"], **limits)
        page.pop("db_path", None), page.pop("db_created", None)
        assert 1 <= len(page["rows"]) <= limits.get("max_rows", 1000)
        assert len(json.dumps(page, separators=(",", ":"))) <= limits.get("max_bytes", 50000)
        rows += page["rows"]
    assert rows == db.rows(sql) and len(rows) == 700 and "next_offset" not in page


def test_a_row_too_large_for_a_page_names_its_value_and_the_way_out(db):
    sql = "SELECT 1 AS id, replace(hex(zeroblob(15000)), '0', '한') AS body, zeroblob(9) AS data"
    error = db.error("Query", sql=sql)
    assert (error["code"], error["column"], error["bytes"]) == ("limit_exceeded", "body", 90000)
    cut = [1, {"$cut": "한", "bytes": 90000}, {"$cut": {"$blob": "AAAAAA=="}, "bytes": 9}]
    assert db("Query", sql=sql, max_cell_bytes=4)["rows"] == [cut]
    assert "limits.result_bytes" in db.error("Query", sql=sql, max_bytes=10**6, limits={"result_bytes": 999})["message"]
    assert db("Query", sql="VALUES (1), (2)", max_bytes=5)["next_offset"] == 1


@pytest.mark.parametrize(
    "sql",
    [
        *("DELETE FROM users", "WITH x AS (SELECT 1) DELETE FROM users RETURNING id", "CREATE TEMP TABLE t(x)"),
        *("PRAGMA user_version = 7", "PRAGMA query_only(0)", "PRAGMA [query_only] = off", "PRAGMA optimize"),
        *("VACUUM INTO 'copy.db'", "ATTACH 'copy.db' AS other", "BEGIN", "SAVEPOINT a", "ANALYZE"),
    ],
)
def test_a_write_is_refused(users, sql):
    before = users.path.read_bytes()
    assert users.error("Query", sql=sql)["code"] == "read_only"
    assert users.path.read_bytes() == before and not users.path.with_name("copy.db").exists()


@pytest.mark.parametrize(
    "sql", ["SELECT 1; PRAGMA query_only=0", "EXPLAIN PRAGMA query_only=0", "SELECT $a(');PRAGMA/**/query_only=0;--')"]
)
def test_a_second_statement_is_not_even_compiled(users, sql):
    assert users.error("Query", sql=sql)["code"] in ("invalid_argument", "sql_error")
    assert users.rows("PRAGMA query_only") == [[1]]


@pytest.mark.parametrize(
    "sql",
    ["PRAGMA table_info(users)", "pragma main.journal_mode;", "EXPLAIN QUERY PLAN DELETE FROM users WHERE id = 1",
     "\ufeff-- drop\n/* ; */ select 1; -- done", "VALUES (1)", "SELECT * FROM pragma_table_info('users')"],
)  # fmt: skip
def test_every_kind_of_read_is_taken(users, sql):
    assert users.rows(sql)


@pytest.mark.parametrize(
    ("sql", "code", "words"),
    [
        ("SELECT nmae FROM users", "no_such_column", '"nmae" in table users; did you mean "name"?'),
        ('SELECT 1 FROM users WHERE name = "Bob"', "no_such_column", "single quotes"),
        ("SELECT u.agee FROM users u", "no_such_column", 'did you mean "age"?'),
        ("SELECT * FROM user", "no_such_table", 'did you mean "users"?'),
        ("SELEC 1", "sql_error", 'did you mean "SELECT"?'),
        ("SELECT 1 FROM users WHERE ORDER", "sql_error", "after: SELECT 1 FROM users WHERE"),
        ("SELECT 'open", "sql_error", "unrecognized token"),
        (".tables", "sql_error", "sqlite_meta"),
        ("-- nothing", "invalid_argument", "no statement"),
        ("SELECT ?", "invalid_argument", "params"),
        ("SELECT 1\0", "invalid_argument", "NUL"),
        ("SELECT load_extension('x')", "denied", "extensions"),
        ("SELECT fts3_tokenizer('simple')", "denied", "extensions"),
        ("SELECT 'a' REGEXP '('", "invalid_argument", "regular expression"),
        ("SELECT printf('%.*c!', 60, 'a') REGEXP '(a+)+$'", "invalid_argument", "nested repeats"),
    ],
)
def test_an_error_names_the_cause_and_the_way_out(users, sql, code, words):
    error = users.error("Query", sql=sql)
    assert error["code"] == code and words in error["message"]


def test_named_parameters(db):
    assert db("Query", sql="SELECT :a, @b, :a", named_params={"a": 1, ":b": 2})["rows"] == [[1, 2, 1]]
    assert 'did you mean "name"' in db.error("Query", sql="SELECT :nme", named_params={"name": 1})["message"]


def test_a_repeated_query_sees_a_changed_schema(users):
    for sql in ("SELECT * FROM posts WHERE 0", "SELECT * FROM posts", 'SELECT "body" FROM posts'):
        users("Query", sql=sql)
    users("Execute", sql="ALTER TABLE posts RENAME body TO text", limits={"more_writes": True})
    assert users.error("Query", sql='SELECT "body" FROM posts')["code"] == "no_such_column"
    for sql in ("SELECT * FROM posts WHERE 0", "SELECT * FROM posts"):
        assert users("Query", sql=sql)["columns"] == ["user", "text"]


def test_a_query_stops_at_its_deadline_and_its_memory(db):
    assert db.error("Query", sql=FOREVER, timeout_s=0.05)["code"] == "timeout"
    error = db.error("Query", sql="SELECT length(randomblob(50000000))", limits={"memory_bytes": 20 << 20})
    assert error["code"] == "limit_exceeded" and "sqlite.memory_bytes" in error["message"]
    assert db.error("Query", sql="SELECT randomblob(2000000000)")["code"] == "limit_exceeded"
    assert db.rows("SELECT 1") == [[1]]


def test_regexp(db):
    assert db.rows(r"SELECT 'Gi0/1' REGEXP '\d/\d', 12 REGEXP '^1$', NULL REGEXP 'a'") == [[1, 0, None]]


def test_text_diff_gives_just_the_changed_lines(db):
    old = "! saved 10:00\n" + "".join(f"interface {n}\n shutdown\n!\n" for n in range(200))
    new = old.replace("10:00", "11:00").replace("e 7\n shutdown", "e 7\n no shutdown").replace("\n", "\r\n")
    assert db.rows("SELECT text_diff(?, ?, '^! saved')", old, new) == [["- shutdown\n+ no shutdown"]]
    assert db.rows("SELECT text_diff('a', 'a', NULL), text_diff(NULL, 'a')") == [["", "+a"]]


def test_regexp_replace(db):
    sql = "SELECT regexp_replace(?, ?, ?)"
    for *arguments, wanted in [
        ("Gi0/1 Gi0/2", r"Gi(\d)", r"GigabitEthernet\1", "GigabitEthernet0/1 GigabitEthernet0/2"),
        ("Éa\néb", "(?i)^é", "", "a\néb"),
        (1200, "0+$", 5, "125"),
        ({"$text": "/0E="}, "A", "B", {"$text": "/0I="}),
        (None, "a", "b", None),
        ("a", None, "b", None),
        ("a", "a", None, None),
    ]:
        assert db.rows(sql, *arguments) == [[wanted]]
    for *arguments, words in [
        ("a", "(", "", "regular expression"),
        ("a", "a", r"\2", "bad replacement"),
        ("a", "a", r"\g<x>", "bad replacement"),
        ("a" * 60 + "!", "(a+)+$", "", "nested repeats"),
    ]:
        error = db.error("Query", sql=sql, params=arguments)
        assert error["code"] == "invalid_argument" and words in error["message"]


def test_case_functions_know_every_alphabet_and_keep_bad_bytes(db):
    sql = "SELECT unicode_upper(?1), unicode_lower(?1), casefold(?1)"
    assert db.rows(sql, "Straße ΟΔΟΣ") == [["STRASSE ΟΔΟΣ", "straße οδος", "strasse οδοσ"]]
    assert db.rows(sql, None) == [[None] * 3]
    assert db.rows(sql, {"$text": "/0E="}) == [[{"$text": "/0E="}, {"$text": "/2E="}, {"$text": "/2E="}]]
    assert db.rows("SELECT casefold(?)", "E\u0301 \u1112\u1161\u11ab") == [["é 한"]]


def test_an_index_on_the_built_in_upper_stays_sound(db):
    db.shell("CREATE TABLE t(a); CREATE INDEX by_a ON t(upper(a), lower(a)); INSERT INTO t VALUES ('éÉ')")
    db.run("INSERT INTO t VALUES ('üÜ')")
    assert db.rows("PRAGMA integrity_check") == [["ok"]] and db.shell("PRAGMA integrity_check") == "ok\n"
