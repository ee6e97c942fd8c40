import pytest

from keepline.workers.jobs import Job

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
SEARCH = """CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('moved core-sw2');
            CREATE VIRTUAL TABLE old USING fts4(body); INSERT INTO old VALUES ('x')"""


@pytest.mark.parametrize("words", ["10.0.0.7", "core-sw2", "it's", 'a"b', "*x", "c++", "x AND", "http://x"])
@pytest.mark.parametrize(
    ("tool", "sql"),
    [
        ("Query", "SELECT * FROM notes WHERE notes MATCH ?"),
        ("Query", "SELECT * FROM notes(?)"),
        ("Execute", "DELETE FROM notes WHERE notes = ?"),
    ],
)
def test_punctuation_in_a_search_gets_a_hint_that_works(db, tool, sql, words):
    db.run(SEARCH)
    assert "double quotes inside the text" in db.error(tool, sql=sql, params=[words])["message"]
    db(tool, sql=sql, params=['"' + words.replace('"', '""') + '"'])


def test_only_a_search_gets_that_hint(db):
    db.run(SEARCH)
    assert "MATCH is a query" in db.error("Query", sql="SELECT * FROM old WHERE old MATCH '(a'")["message"]
    assert "MATCH is a query" in db.error("Query", sql="SELECT * FROM notes('core-sw2')")["message"]
    for sql in ("SELECT bdoy FROM notes('a')", 'SELECT "bdoy" FROM notes', "UPDATE notes SET bdoy = 1"):
        assert 'did you mean "body"' in db.error("Execute", sql=sql)["message"]


@pytest.mark.parametrize("tool", ["Query", "Export"])
def test_a_timeout_gives_the_plan_for_the_values_given(db, tool):
    db.run("CREATE TABLE t(a TEXT COLLATE NOCASE); CREATE INDEX by_a ON t(a); INSERT INTO t VALUES ('xy')")
    sql = FOREVER + "SELECT count(*) FROM n CROSS JOIN t WHERE a LIKE ?"
    for pattern, step in (("x%", "SEARCH t USING COVERING INDEX by_a"), ("%y", "SCAN t")):
        error = db.error(tool, sql=sql, params=[pattern], timeout_s=0.05)
        assert error["code"] == "timeout" and error["message"].count("`plan`") == 1
        assert error["plan"][-1].startswith(step) and "    SCAN n" in error["plan"]


def test_an_export_stopped_between_rows_and_a_write_give_their_plans_too(users):
    class Late(Job):
        def progress(self, message):
            self.deadline = 0

    assert users.error("Export", table="posts", job_type=Late)["plan"] == ["SCAN posts"]
    endless = FOREVER + "DELETE FROM posts WHERE user IN (SELECT i FROM n)"
    assert "SCAN posts" in users.error("Execute", sql=endless, timeout_s=0.05)["plan"]


def test_a_long_plan_is_cut(users):
    sql = FOREVER + "SELECT count(*) FROM n" + " UNION ALL SELECT age FROM users" * 200
    plan = users.error("Query", sql=sql, timeout_s=0.05)["plan"]
    assert len(plan) == 61 and plan[-1].endswith("more steps")
