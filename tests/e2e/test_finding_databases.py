"""Several roots, and the databases in them, through the real server."""

import json

import pytest

from support.eras import Person, both_eras, calling, naming_roots

CONFIG = """
[sqlite]
roots = ["one", "two"]
[sqlite.databases]
"two/shop.db" = "Orders since 2019"
[audit]
enabled = true
[roles.first]
roots = ["one"]
[roles.careful]
confirm_rows = 0
"""


@pytest.fixture
def roots(home):
    for name in ("one", "two"):
        (home.folder / name).mkdir()
    return home.folder / "one", home.folder / "two"


@pytest.fixture
def admin(home, roots):
    mcp = home.launch(config=CONFIG)
    mcp.call("sqlite_execute", db_path=str(roots[1] / "shop.db"), sql="CREATE TABLE t(x); INSERT INTO t VALUES (0)")
    mcp.call("sqlite_execute", db_path="lab.db", sql="CREATE TABLE u(x); INSERT INTO u VALUES (0)")
    return mcp


def test_each_role_is_shown_what_it_may_open(home, admin, roots):
    listed = home.launch("--read-only").call("sqlite_databases")
    assert listed == {
        "databases": [
            {"db_path": f"{roots[1]}/shop.db", "bytes": 8192, "description": "Orders since 2019"},
            {"db_path": f"{roots[0]}/lab.db", "bytes": 8192},
        ],
        "folders": [*map(str, roots)],
    }
    narrow = home.launch("--role", "first")
    assert narrow.call("sqlite_databases") == {"databases": listed["databases"][1:], "folders": [str(roots[0])]}
    assert narrow.error("sqlite_query", db_path="lab.db", attach={"s": "../two/shop.db"}, sql="")["code"] == "denied"


def test_a_relative_path_finds_a_file_in_any_root_and_the_audit_log_names_it(home, admin, roots):
    one, two = roots
    joined = {"db_path": "shop.db", "attach": {"lab": "lab.db"}, "sql": "SELECT x FROM t JOIN lab.u USING (x)"}
    assert admin.call("sqlite_query", **joined)["rows"] == [[0]]
    assert admin.call("sqlite_export", **joined, file="x.csv")["file"] == str(two / "x.csv")
    assert admin.call("sqlite_import", db_path="lab.db", file="x.csv", table="x")["inserted"] == 1
    assert admin.call("sqlite_export", db_path="lab.db", table="x", file="x.csv")["file"] == str(one / "x.csv")
    assert admin.call("sqlite_query", db_path="new.db", sql="SELECT 1")["db_path"] == str(one / "new.db")
    assert not (one / "shop.db").exists()
    admin.close()
    records = [json.loads(line) for line in (home.state / "audit.jsonl").read_text().splitlines()]
    query = next(record for record in records if record["tool"] == "sqlite_query")
    assert (query["target"], query["text"]) == (str(two / "shop.db"), f"attach lab.db as lab; {joined['sql']}")


def test_calls_keep_their_order_while_their_files_are_looked_for(admin, roots):
    names = ["shop.db", str(roots[1] / "shop.db")]
    writes = [admin.start("sqlite_insert", db_path=names[n % 2], table="t", rows=[{"x": n}]) for n in range(1, 60)]
    for write in writes:
        write.value()
    rows = admin.call("sqlite_query", db_path="shop.db", sql="SELECT x FROM t ORDER BY rowid")["rows"]
    assert rows == [[n] for n in range(60)]


@both_eras
def test_a_question_names_the_file_that_was_found(home, admin, roots, revision):
    person = Person()
    mcp = home.launch("--role", "careful", revision=revision, offers={"elicitation": person})
    calling(mcp, "sqlite_delete", db_path="shop.db", table="t", all_rows=True).value()
    assert f"on {roots[1]}/shop.db?" in person.questions[0]


@both_eras
def test_with_no_roots_of_its_own_the_clients_are_searched_or_else_the_working_folder(home, roots, revision):
    plain = home.launch(revision=revision)
    for path in ("top.db", "two/shop.db"):
        plain.call("sqlite_execute", db_path=path, sql="CREATE TABLE t(x)")
    assert len(plain.call("sqlite_databases")["databases"]) == 2
    mcp = home.launch(revision=revision, offers={"roots": naming_roots(*roots)})
    [found] = calling(mcp, "sqlite_databases").value()["databases"]
    assert found["db_path"] == f"{roots[1]}/shop.db"
    assert calling(mcp, "sqlite_list_tables", db_path="shop.db").value()["tables"] == ["t"]
