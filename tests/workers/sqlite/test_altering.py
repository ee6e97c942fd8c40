import pytest

from keepline.workers.sqlite.alter.definition import Definition

PEOPLE = """CREATE TABLE people(
  id INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused
  name TEXT COLLATE NOCASE CONSTRAINT named NOT NULL UNIQUE, -- as typed
  age TEXT DEFAULT '' CHECK (people.age != 'x, y'),
  boss REFERENCES people ON DELETE SET NULL NOT DEFERRABLE,
  shown AS (name || age),
  spare UNIQUE
)"""


@pytest.fixture
def people(db, tmp_path):
    db.run(f"""{PEOPLE}; CREATE TABLE pets(owner REFERENCES people ON DELETE CASCADE); CREATE TABLE log(what);
        CREATE INDEX by_age ON people(age) WHERE age != '';
        CREATE VIEW adults AS SELECT name FROM people WHERE age > 17;
        INSERT INTO people(id, name, age, boss) VALUES (2, 'Al', '30', NULL), (5, 'Bo', '', 2), (9, 'Cy', '4', 2);
        DELETE FROM people WHERE id = 9; INSERT INTO pets VALUES (2), (5);
        CREATE TRIGGER noted AFTER INSERT ON people BEGIN INSERT INTO log VALUES (new.age); END""")
    db.keep_undo(tmp_path / "undo")
    return db


@pytest.mark.parametrize(
    "sql",
    [
        PEOPLE.replace("UNIQUE\n)", "UNIQUE)"),
        'CREATE TABLE "a(b"([x,y] DECIMAL(10, 2) DEFAULT -1 NULL, b DEFAULT NULL, PRIMARY KEY(b) UNIQUE(b)) STRICT',
        "CREATE TABLE t(/* mark */ a GENERATED ALWAYS AS (1) STORED, b REFERENCES u ON UPDATE SET DEFAULT NOT NULL)",
    ],
)
def test_a_definition_is_put_together_as_it_was_written(sql):
    assert str(Definition(sql)) == sql


def test_everything_at_once_keeps_all_the_rest_and_can_be_undone(people):
    before = sorted(people.shell(".dump").splitlines())
    result = people(
        "AlterTable", table="PEOPLE", types={"age": "INTEGER"}, rename={"age": "years"}, drop=["spare"],
        order=["age", "name"], not_null={"name": False, "age": True}, defaults={"age": 18},
    )  # fmt: skip
    assert result["effects"] == [{"table": "people", "inserted": 0, "updated": 2, "deleted": 0}]
    assert result["dropped"] == ["column people.spare"] and "1 values of years" in result["notes"][0]
    assert "name TEXT COLLATE NOCASE UNIQUE, -- as typed" in result["sql"]
    assert people.rows("SELECT * FROM people") == [[30, "Al", 2, None, "Al30"], ["", "Bo", 5, 2, "Bo"]]
    assert people.rows("SELECT count(*), (SELECT count(*) FROM log) FROM pets") == [[2, 0]]
    assert people.rows("SELECT id FROM people INDEXED BY by_age WHERE years != ''") == [[2]]
    added = people("Insert", table="people", rows=[{"name": "Di"}])
    assert added["row_ids"] == [10] and people.rows("SELECT * FROM log") == [[18]]
    for row in ({"name": "AL"}, {"years": "x, y"}, {"years": None}, {"boss": 77}):
        assert people.error("Insert", table="people", rows=[row])["code"] == "constraint_failed"
    for write in (added, result):
        people("Undo", undo_id=write["undo_id"])
    assert sorted(people.shell(".dump").splitlines()) == before


def test_keys_are_set_and_removed_and_rowids_stay(db):
    db.run("""CREATE TABLE p(k TEXT PRIMARY KEY); CREATE TABLE t(a TEXT, b, c, UNIQUE(b), FOREIGN KEY(c) REFERENCES p);
              INSERT INTO p VALUES ('x'); INSERT INTO t(rowid, a, b) VALUES (7, 'x', 1)""")
    sql = db("AlterTable", table="t", primary_key=["a"], unique={"b": False}, references={"a": "p(k)", "c": ""})["sql"]
    assert sql == 'CREATE TABLE t(a TEXT REFERENCES "p"("k"), b, c, PRIMARY KEY ("a"))'
    assert db.rows("SELECT rowid FROM t") == [[7]]
    assert "rowids" in db("AlterTable", table="t", primary_key=["b"], types={"b": "INTEGER"})["notes"][0]
    db("AlterTable", table="t", rename={"a": "b", "b": "a"})
    assert db.rows("SELECT rowid, a, b FROM t") == [[1, 1, "x"]]


@pytest.mark.parametrize(
    ("setup", "arguments", "cause"),
    [
        ("UPDATE people SET age = '007'", {"types": {"age": "INT"}}, "'007'"),
        ("UPDATE people SET age = '12345678901234567890'", {"types": {"age": "INT"}}, "digits"),
        ("UPDATE people SET spare = 9007199254740993 WHERE id = 2", {"types": {"spare": "REAL"}}, "digits"),
        ("", {"not_null": {"boss": True}}, "NOT NULL"),
        ("UPDATE people SET age = 1", {"unique": {"age": True}}, "UNIQUE"),
        ("", {"drop": ["age"]}, "cannot be dropped"),
        ("", {"primary_key": ["name"]}, "refers to its primary key"),
        ("", {"references": {"name": "people(id)"}}, "no parent"),
        ("CREATE TABLE tags(x REFERENCES people(name))", {"unique": {"name": False}}, "mismatch"),
        ("CREATE VIEW v(a, b, c, d, e, f) AS SELECT * FROM people", {"order": ["age"]}, "by position"),
        (
            "CREATE TRIGGER g AFTER DELETE ON pets BEGIN INSERT INTO people VALUES (1, 2, 3, 4, 5); END",
            {"order": ["age"]},
            "by position",
        ),
        ("CREATE VIRTUAL TABLE f USING fts5(name, content='people')", {"rename": {"name": "n"}}, "full-text"),
        ("", {"types": {"agee": "INT"}}, 'did you mean "age"'),
        ("", {"types": {"age": "INT); DROP TABLE pets; --"}}, "not a type name"),
    ],
)
def test_what_would_lose_something_is_refused(people, setup, arguments, cause):
    people.run(setup or "SELECT 1")
    before = people.shell(".dump")
    assert cause in people.error("AlterTable", table="people", **arguments)["message"]
    assert people.shell(".dump") == before


def test_no_key_is_made_up(db):
    db.run("CREATE TABLE t(id TEXT PRIMARY KEY); INSERT INTO t VALUES ('4'), (NULL)")
    assert "NULL" in db.error("AlterTable", table="t", types={"id": "INTEGER"})["message"]


def test_codes_are_refused_and_texts_that_merge_are_pointed_out(db):
    db.run("CREATE TABLE t(a TEXT, b TEXT); INSERT INTO t VALUES ('1.1', '12E3'), ('1.10', '1')")
    assert "12E3" in db.error("AlterTable", table="t", types={"b": "INTEGER"})["message"]
    assert db("AlterTable", table="t", types={"a": "REAL"})["notes"] == [
        "a has '1.1' and '1.10', which become one number"
    ]


def test_a_parent_must_exist_even_for_an_empty_table(db):
    db.run("CREATE TABLE t(a)")
    assert db.error("AlterTable", table="t", references={"a": "nope(id)"})["code"] == "no_such_table"
