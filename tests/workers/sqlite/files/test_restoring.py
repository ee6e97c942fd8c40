import pytest

EXTRAS = """
CREATE TABLE counted(id INTEGER PRIMARY KEY AUTOINCREMENT, raw, shown AS (id + 1));
INSERT INTO counted VALUES (3, CAST(x'ff41' AS TEXT)), (9, 0); DELETE FROM counted WHERE id = 9;
CREATE VIRTUAL TABLE notes USING fts5(x); INSERT INTO notes VALUES ('core switch');
CREATE VIRTUAL TABLE boxes USING rtree(id, a, b); INSERT INTO boxes VALUES (4, 1, 2);
CREATE INDEX by_body ON posts(body); CREATE VIEW names AS SELECT name FROM users;
CREATE TRIGGER greet AFTER INSERT ON users BEGIN INSERT INTO posts VALUES (new.id, 'hello'); END;
PRAGMA user_version = 4"""


@pytest.fixture
def saved(users, tmp_path):
    users.run(EXTRAS)
    users("Export", file="nightly.sqlite")
    users.keep_undo(tmp_path / "undo")
    return users


def contents(db):
    rows = [
        db.rows(f"SELECT rowid, * FROM {table}") for table in ("users", "posts", "counted", "notes('core')", "boxes")
    ]
    schema = db.rows("SELECT name, sql FROM sqlite_master ORDER BY 1")
    return rows, schema, db.rows("SELECT * FROM sqlite_sequence, pragma_user_version, pragma_integrity_check")


def test_a_whole_backup_comes_back_and_the_restore_can_be_undone(saved):
    good = contents(saved)
    saved.run("DELETE FROM users; DELETE FROM notes; DROP VIEW names; CREATE TABLE later(x); PRAGMA user_version = 5")
    spoiled = contents(saved)
    assert "replace" in saved.error("Import", file="nightly.sqlite")["message"]
    assert "table later" in saved("Import", file="nightly.sqlite", if_exists="replace", dry_run=True)["dropped"]
    result = saved("Import", file="nightly.sqlite", if_exists="replace")
    assert (result["inserted"], contents(saved)) == (8, good)
    saved("Undo", undo_id=result["undo_id"])
    assert contents(saved) == spoiled


def test_a_new_file_gets_even_an_index_without_content(saved, tmp_path):
    saved.run("CREATE VIRTUAL TABLE f USING fts5(x, content=''); INSERT INTO f(rowid, x) VALUES (7, 'word')")
    saved("Export", file="nightly.bak", format="sqlite")
    saved("Import", db_path="new.db", file="nightly.bak", format="sqlite")
    assert saved.shell("SELECT rowid FROM f('word'); PRAGMA integrity_check", tmp_path / "new.db") == "7\nok\n"


def test_one_table_comes_back_unless_a_child_would_lose_its_parent(saved):
    saved.run("UPDATE users SET age = 0; DELETE FROM posts")
    saved("Import", file="nightly.sqlite", table="users", if_exists="replace")
    assert saved.rows("SELECT max(age), (SELECT count(*) FROM posts) FROM users") == [[40, 0]]
    saved.run("INSERT INTO users(name) VALUES ('d')")
    assert "posts" in saved.error("Import", file="nightly.sqlite", table="users", if_exists="replace")["message"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"file": "typo.db"}, "bad_path"),
        ({"file": "test.db"}, "bad_path"),
        ({"file": "empty.db"}, "bad_file"),
        ({"file": "text.db"}, "not_a_database"),
        ({"file": "nightly.sqlite", "table": "user"}, "no_such_table"),
        ({"file": "nightly.sqlite", "types": {"a": "TEXT"}}, "invalid_argument"),
        ({"file": "text.db", "format": "csv"}, "invalid_argument"),
    ],
)
def test_a_wrong_backup_replaces_nothing(saved, tmp_path, arguments, code):
    (tmp_path / "empty.db").touch()
    (tmp_path / "text.db").write_text("a,b\n" * 100)
    before = contents(saved)
    assert saved.error("Import", if_exists="replace", **arguments)["code"] == code
    assert contents(saved) == before and not (tmp_path / "typo.db").exists()


def test_a_new_database_is_no_more_readable_than_its_backup(saved, tmp_path):
    (tmp_path / "nightly.sqlite").chmod(0o600)
    saved("Import", db_path="new.db", file="nightly.sqlite")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("new.db*")} == {0o600}


def test_a_view_comes_back_by_its_name(saved):
    saved.run("DROP VIEW names")
    saved("Import", file="nightly.sqlite", table="names")
    assert saved.rows("SELECT count(*) FROM names") == [[3]]
