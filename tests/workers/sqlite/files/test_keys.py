"""An import's primary key, and its upserts."""

import pytest

UPSERT = {"if_exists": "append", "on_conflict": "update"}


@pytest.fixture
def shop(desk):
    desk.sql("""CREATE TABLE t(id INTEGER PRIMARY KEY, email TEXT UNIQUE, name TEXT NOT NULL, age INTEGER);
                CREATE TABLE child(t REFERENCES t ON DELETE CASCADE);
                INSERT INTO t VALUES (1, 'a', 'Ann', 30), (2, 'b', 'Bob', 41); INSERT INTO child VALUES (1), (2)""")
    return desk


def test_a_new_table_gets_its_key_in_the_order_given(desk):
    desk.load("Site Name,port,up\nx,1,y\nx,2,n\n", primary_key=["port", "site_name"])
    keys = desk.sql("""SELECT name, pk, "notnull" FROM pragma_table_info('t')""")
    assert keys == [("Site Name", 2, 1), ("port", 1, 1), ("up", 0, 0)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,v\n1,a\n,b\n", 'constraint_failed: line 3 has no value for the key "id"'),
        ("id,v\n1,a\n2,b\n1,c\n", "constraint_failed: line 4: UNIQUE"),
        ("ids,v\n1,a\n", 'did you mean "ids"'),
    ],
)
def test_a_key_that_is_empty_repeated_or_missing_is_refused(desk, content, cause):
    assert cause in desk.refusal(desk.load, content, primary_key=["id"])
    assert desk.sql("SELECT name FROM sqlite_master") == []


@pytest.mark.parametrize("on_conflict", ["fail", "update"])
@pytest.mark.parametrize("last", ["1.10", "007"])
def test_keys_that_differ_as_text_stay_apart(desk, last, on_conflict):
    content = "id,v\n1.1,a\n" + "".join(f"{n},b\n" for n in range(20_000)) + f"{last},c\n"
    result = desk.load(content, primary_key=["id"], on_conflict=on_conflict)
    assert (result.inserted, result.updated or 0) == (20_002, 0)
    assert desk.sql("SELECT id FROM t WHERE v != 'b'") == [("1.1",), (last,)]


@pytest.mark.parametrize(
    ("on_conflict", "kept", "note"), [("update", "c", "repeat the key"), ("ignore", "a", "skipped")]
)
def test_a_key_that_the_file_repeats_is_pointed_out(desk, on_conflict, kept, note):
    result = desk.load("id,v\n1,a\n2,b\n1,c\n", primary_key=["id"], on_conflict=on_conflict)
    assert result.inserted == 2 and note in result.notes[-1]
    assert desk.sql("SELECT * FROM t") == [(1, kept), (2, "b")]


def test_an_upsert_counts_apart_and_keeps_keys_children_and_other_columns(shop):
    result = shop.load("id,email,name\n1,a,Anne\n77,b,Rob\n3,c,Cy\n", **UPSERT)
    assert (result.inserted, result.updated) == (1, 2) and "kept the primary key" in result.notes[-1]
    assert shop.sql("SELECT * FROM t") == [(1, "a", "Anne", 30), (2, "b", "Rob", 41), (3, "c", "Cy", None)]
    assert shop.sql("SELECT * FROM child") == [(1,), (2,)]
    assert shop.load("email,age\na,\n", **UPSERT).updated == 1
    assert shop.sql("SELECT * FROM t WHERE id = 1") == [(1, "a", "Anne", None)]


def test_a_json_row_updates_only_the_keys_that_it_has(shop):
    content = '{"id": 9}\n{"id": 1, "age": null}\n{"id": 2, "name": "Rob"}\n'
    shop.load(content, "a.jsonl", skip_lines=[1], **UPSERT)
    assert shop.sql("SELECT * FROM t") == [(1, "a", "Ann", None), (2, "b", "Rob", 41)]


def test_a_failed_or_rehearsed_upsert_changes_nothing(shop):
    before = shop.sql("SELECT * FROM t")
    assert "line 3: NOT NULL" in shop.refusal(shop.load, "id,age\n1,5\n9,5\n", **UPSERT)
    assert "line 2: UNIQUE" in shop.refusal(shop.load, "id,email\n1,b\n", **UPSERT)
    assert shop.load("id,age\n1,5\n", dry_run=True, **UPSERT).updated == 1
    assert shop.sql("SELECT * FROM t") == before


def test_an_upsert_that_has_no_key_to_match_by_is_refused(shop):
    assert "(id, email)" in shop.refusal(shop.load, "name\nAnn\n", **UPSERT)
    assert "has the primary key id" in shop.refusal(shop.load, "name\nAnn\n", primary_key=["name"], **UPSERT)
    for table in ("child", "new"):
        assert "has no key" in shop.refusal(shop.load, "t\n1\n", table=table, **UPSERT)


def test_dates_in_a_key_meet_those_that_are_stored(desk):
    desk.load("day,n\n31/01/2024,1\n", primary_key=["day"])
    assert desk.load("day,n\nJan 31 2024,2\n", **UPSERT).updated == 1
    assert desk.sql("SELECT * FROM t") == [("2024-01-31", 2)]


def test_an_upsert_needs_one_filled_key_in_each_row(shop):
    assert shop.load("id,email,name\n,a,Anne\n2,,Rob\n", **UPSERT).updated == 2
    for content in ("id,email,name\n1,a,x\n,,y\n", "id,name\n1,x\n,y\n"):
        assert 'line 3 has no value for the key "id"' in shop.refusal(shop.load, content, **UPSERT)


def test_a_later_files_key_does_not_merge_with_an_earlier_one(desk):
    for content in ("k,n\n1.1,1\n2.5,1\n", "k,n\n1.10,9\n"):
        desk.load(content, primary_key=["k"], **UPSERT)
    assert desk.sql("SELECT * FROM t ORDER BY k") == [("1.1", 1), ("1.10", 9), ("2.5", 1)]
