import pytest


def test_create_table_with_keys_defaults_and_references(users):
    columns = [
        {"name": "a", "type": "DECIMAL(10, 2)", "primary_key": True, "default": -1.5},
        {"name": "b", "primary_key": True, "default": "it's"},
        {"name": "c", "references": "users(id)", "default": True},
        {"name": "d", "references": "users", "unique": True},
        {"name": "e", "not_null": True, "default": "current_date"},
    ]
    sql = users("CreateTable", table="t", columns=columns)["sql"]
    users("Insert", table="t", rows=[{}])
    assert users.rows("SELECT a, b, c, d, length(e) FROM t") == [[-1.5, "it's", 1, None, 10]]
    described = users("DescribeTable", table="T")
    assert [column["primary_key"] for column in described["columns"]] == [True, True, False, False, False]
    assert [(key["columns"], key["references"]) for key in described["foreign_keys"]] == [
        (["c"], ["id"]),
        (["d"], ["id"]),
    ]
    assert users("CreateTable", table="t", columns=[{"name": "z"}], if_not_exists=True)["sql"] == sql
    assert "already exists" in users.error("CreateTable", table="t", columns=columns)["message"]


def test_a_type_cannot_carry_sql(db):
    assert db.error("CreateTable", table="t", columns=[{"name": "a", "type": "INT, b"}])["code"] == "invalid_argument"


@pytest.mark.parametrize("name", ["order", "고객 명단", 'a"b', "x]; DROP TABLE y; --", "what?", "`", "excluded", ""])
def test_any_text_is_a_name(db, name):
    db("CreateTable", table=name, columns=[{"name": name, "unique": True}])
    assert db("Insert", table=name, rows=[{name: "'); --"}] * 2, on_conflict="update")["row_ids"] == [1, 1]
    assert db("Update", table=name, values={name: "ok"}, where='"rowid" = ?', params=[1])["changes"] == 1
    assert db("DescribeTable", table=name, sample_rows=1)["sample_rows"] == [["ok"]]
    assert db("Delete", table=name, all_rows=True)["changes"] == 1


def test_insert_is_all_or_nothing_and_names_the_row(users):
    error = users.error("Insert", table="users", rows=[{"name": "d"}, {"name": "a"}])
    assert (error["sqlite_code"], error["row"]) == ("SQLITE_CONSTRAINT_UNIQUE", 1)
    assert 'did you mean "name"' in users.error("Insert", table="users", rows=[{"nmae": "d"}])["message"]
    assert users.error("Insert", table="users", rows=[{"name": "d", "NAME": "e"}])["code"] == "invalid_argument"
    assert users.rows("SELECT count(*) FROM users") == [[3]]


def test_conflicts_are_skipped_or_updated_in_place(users):
    rows = [{"name": "a"}, {"name": "d", "id": {"$int": str(2**60)}}]
    assert users("Insert", table="users", rows=rows, on_conflict="ignore")["row_ids"] == [None, rows[1]["id"]]
    assert users.error("Insert", table="users", rows=[{"age": 1}], on_conflict="ignore")["code"] == "constraint_failed"
    assert users("Insert", table="users", rows=[{"name": "a", "age": 7}], on_conflict="update")["row_ids"] == [1]
    assert users.rows("SELECT age, (SELECT count(*) FROM posts) FROM users WHERE id = 1") == [[7, 2]]


@pytest.mark.parametrize("on_conflict", ["fail", "ignore", "update"])
def test_insert_into_every_kind_of_table(db, on_conflict):
    db.run("""CREATE TABLE w(x PRIMARY KEY) WITHOUT ROWID; CREATE VIRTUAL TABLE f USING fts5(x);
              CREATE TABLE r(x, rowid); CREATE VIEW v AS SELECT x FROM r;
              CREATE TRIGGER t INSTEAD OF INSERT ON v BEGIN INSERT INTO r(x) VALUES (new.x); END""")
    for table, row_id in {"r": 1, "w": None, "f": 1, "v": None}.items():
        result = db("Insert", table=table, rows=[{"x": "a"}], on_conflict=on_conflict)
        assert (result["inserted"], result["row_ids"]) == (1, [row_id])


@pytest.mark.parametrize(
    "arguments",
    [
        {"where": "age > ? AND name <> '?' AND id = ?;", "params": [1, 2]},
        {"where": "id = ?2 AND age > ?1 -- ?", "params": [1, 2]},
        {"where": "id = :n AND age > :low AND :n", "named_params": {"low": 1, "n": 2}},
    ],
)
def test_a_conditions_parameters_never_mix_with_the_new_values(users, arguments):
    assert users("Update", table="users", values={"age": 5, "name": "z"}, **arguments)["changes"] == 1
    assert users.rows("SELECT * FROM users WHERE id = 2") == [[2, "z", 5]]


@pytest.mark.parametrize(
    "where", ["0); DELETE FROM users; --", "0) OR (1", "1; DROP TABLE posts", '"agee" <> 1', "id = ?"]
)
def test_where_is_one_sound_condition(users, where):
    assert users.error("Delete", table="users", where=where)["code"] in ("invalid_argument", "no_such_column")
    assert users.rows("SELECT count(*) FROM users") == [[3]]


@pytest.mark.parametrize(
    ("schema", "row", "rows"),
    [
        ("t(id INTEGER PRIMARY KEY, a UNIQUE, b NOT NULL)", {"id": 8, "a": "x", "b": 2}, [[1, "x", 2]]),
        ("t(id TEXT PRIMARY KEY, a, b NOT NULL) WITHOUT ROWID", {"id": 1, "a": "y"}, [["1", "y", 1]]),
        ("t(id, a, b, UNIQUE (a COLLATE NOCASE))", {"a": "X", "b": 2}, [[1, "X", 2]]),
        ("t(id PRIMARY KEY, a, b); CREATE UNIQUE INDEX i ON t(lower(a))", {"id": 8, "a": "X"}, [[1, "X", 1]]),
        ("t(id, a, b, UNIQUE (a, b))", {"id": 8, "a": "x", "b": 1}, [[8, "x", 1]]),
    ],
)
def test_an_upsert_changes_only_what_it_is_given_and_never_the_key(db, schema, row, rows):
    db.run(f"CREATE TABLE {schema}; INSERT INTO t VALUES (1, 'x', 1)")
    result = db("Insert", table="t", rows=[row], on_conflict="update")
    assert (result["inserted"], result["updated"], db.rows("SELECT * FROM t")) == (0, 1, rows)


def test_an_upsert_keeps_a_text_tables_other_columns_and_deletes_nothing_through_a_view(users):
    users.run("""CREATE VIRTUAL TABLE f USING fts5(a, b); INSERT INTO f VALUES ('x', 'y');
                 CREATE VIEW v AS SELECT id, name FROM users; CREATE TRIGGER i INSTEAD OF INSERT ON v
                 BEGIN INSERT INTO users(id, name) VALUES (new.id, new.name); END""")
    result = users("Insert", table="f", rows=[{"rowid": 1, "a": "z"}, {"a": "new"}], on_conflict="update")
    assert (result["inserted"], result["updated"], users.rows("SELECT * FROM f('y')")) == (1, 1, [["z", "y"]])
    assert "view" in users.error("Insert", table="v", rows=[{"id": 1, "name": "z"}], on_conflict="update")["message"]
    assert users.rows("SELECT count(*) FROM posts") == [[2]]
