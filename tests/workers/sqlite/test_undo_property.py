"""Random scripts over every kind of table. Undone in reverse, each gives back what was there before it."""

import random
from contextlib import closing

import apsw
import pytest

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.lexer import folded, unquote, words

SCHEMA = """
CREATE TABLE parent(id INTEGER PRIMARY KEY AUTOINCREMENT, a UNIQUE, b REAL);
CREATE TABLE child(a REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, b);
CREATE TABLE loose(a REFERENCES parent ON DELETE SET NULL, b TEXT);
CREATE TABLE keyless(a, b);
CREATE TABLE text_key(a TEXT PRIMARY KEY, b INTEGER UNIQUE ON CONFLICT REPLACE);
CREATE TABLE no_rowid(b, a TEXT COLLATE NOCASE, twice AS (b || b) STORED, PRIMARY KEY (a, b)) WITHOUT ROWID;
CREATE TABLE computed(a, shown AS (typeof(a)), b);
CREATE TABLE computed_key(shown AS (typeof(b)), a PRIMARY KEY, b) WITHOUT ROWID;
CREATE TABLE "odd "" name"(rowid, a, b);
CREATE TABLE log(a, b);
CREATE TABLE article(id INTEGER PRIMARY KEY, a, b);
CREATE VIRTUAL TABLE notes USING fts5(a, b);
CREATE VIRTUAL TABLE old_notes USING fts4(a, b);
CREATE VIRTUAL TABLE boxes USING rtree(id, a, b);
CREATE VIRTUAL TABLE search USING fts5(a, content=article, content_rowid=id);
CREATE TRIGGER indexed AFTER INSERT ON article BEGIN INSERT INTO search(rowid, a) VALUES (new.id, new.a); END;
CREATE TRIGGER logged AFTER UPDATE ON keyless BEGIN INSERT INTO log VALUES (old.a, new.a); END;
CREATE INDEX by_b ON keyless(b);
CREATE VIEW seen AS SELECT a FROM keyless;
"""
TABLES = [
    *("parent", "child", "loose", "keyless", "text_key", "no_rowid", "computed", "computed_key", '"odd "" name"'),
    *("notes", "old_notes", "boxes", "extra"),
]
VALUES = ["NULL", "0", "1", "2", "3", "1.0", "2.5", "'x'", "'X'", "'one two'", "x'00ff'", "CAST(x'ff41' AS TEXT)", "''"]
ROW_CHANGES = [
    "INSERT OR IGNORE INTO {t}(a, b) VALUES ({v}, {w}), ({w}, {v})",
    "REPLACE INTO {t}(a, b) VALUES ({v}, {w})",
    "INSERT OR IGNORE INTO {t}(a, b) SELECT a, b FROM {u} LIMIT 3",
    "UPDATE OR REPLACE {t} SET a = {v} WHERE b IS {w}",
    "UPDATE OR IGNORE {t} SET b = a, a = b",
    "UPDATE OR REPLACE {t} SET _rowid_ = _rowid_ + {n} WHERE a IS NOT {v}",
    "DELETE FROM {t} WHERE a IS {v} OR b IS {w}",
    "DELETE FROM {t}",
    "INSERT INTO log SELECT * FROM keyless",
    "INSERT INTO article(a) VALUES ('word{n}')",
]
OTHERS = [
    "DROP TABLE {t}",
    "CREATE TABLE extra AS SELECT a, b FROM {t}",
    "CREATE TABLE {t}(a, b)",
    "ALTER TABLE {t} RENAME TO extra",
    "ALTER TABLE extra RENAME TO {t}",
    "ALTER TABLE {t} ADD COLUMN c DEFAULT {n}",
    "ALTER TABLE {t} DROP COLUMN b",
    "ALTER TABLE {t} RENAME COLUMN b TO c",
    "ALTER TABLE {t} ALTER COLUMN a SET NOT NULL",
    "CREATE UNIQUE INDEX i{n} ON {t}(a, b)",
    "DROP INDEX by_b",
    "DROP VIEW seen",
    "DROP TRIGGER logged",
    "DROP TABLE search; DROP TRIGGER indexed",
    "CREATE TRIGGER t{n} BEFORE DELETE ON {t} BEGIN INSERT INTO log VALUES (old.a, 0); END",
    "PRAGMA user_version = {n}",
    "DELETE FROM sqlite_sequence",
    "SAVEPOINT s; DELETE FROM {t}; DROP TABLE {u}; ROLLBACK TO s",
    "COMMIT",
]


def statement(dice, kinds):
    tables, values = dice.choices(TABLES, k=2), dice.choices(VALUES, k=2)
    return dice.choice(kinds).format(t=tables[0], u=tables[1], v=values[0], w=values[1], n=dice.randint(1, 4))


def everything(path):
    with closing(apsw.Connection(str(path))) as connection:
        listed = connection.execute("PRAGMA main.table_list").fetchall()
        shadows = {name for _, name, kind, *_ in listed if kind == "shadow"}
        found = {"version": connection.pragma("user_version"), "check": connection.pragma("integrity_check")}
        for kind, name, sql in connection.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL"):
            if name not in shadows:
                found[kind, name] = [folded(unquote(word)) for word in words(sql)]
        for _, name, kind, _, without_rowid, _ in listed:
            if kind in ("table", "virtual") and name != "sqlite_schema":
                columns = [row[1] for row in connection.execute("SELECT * FROM pragma_table_info(?)", [name])]
                columns += ["_rowid_"] * (not without_rowid and name != "sqlite_sequence")
                exact = ", ".join(f"typeof({column}), hex({column})" for column in columns)
                found[name] = sorted(connection.execute(f"SELECT {exact} FROM `{name}`"))
        if "search" in found:
            found["hits"] = connection.execute("SELECT rowid FROM search('word*') ORDER BY 1").fetchall()
        return found


@pytest.mark.parametrize("seed", range(12))
def test_random_scripts_undone_in_reverse_give_back_the_start(db, tmp_path, seed):
    dice = random.Random(seed)
    if seed % 3 == 0:
        db.run("PRAGMA journal_mode = DELETE")
    db.run(SCHEMA)
    for _ in range(60):
        try:
            db.run("PRAGMA foreign_keys = OFF;" + statement(dice, ROW_CHANGES[:2]))  # which leaves some orphans
        except ToolError:
            continue
    for child in ("child", "loose"):  # an undo refuses to take a parent from rows that it has adopted
        db.run(f"PRAGMA foreign_keys = OFF; UPDATE {child} SET a = 'orphan' WHERE a NOT IN (SELECT id FROM parent)")
    db.keep_undo(tmp_path / "undo")
    history = []
    while len(history) < 8:
        before = everything(db.path)
        script = "; ".join(
            statement(dice, dice.choice([ROW_CHANGES, ROW_CHANGES, OTHERS])) for _ in range(dice.randint(1, 3))
        )
        try:
            result = db.run(script)
        except ToolError as error:
            result = error.details
        assert "not_undoable" not in result, script
        if "undo_id" in result:
            history.append((script, result["undo_id"], before))
        else:
            assert everything(db.path) == before, script
    for script, undo_id, before in reversed(history):
        after = everything(db.path)
        redo_id = db("Undo", undo_id=undo_id).get("undo_id")
        assert everything(db.path) == before, script
        if redo_id and dice.random() < 0.3:
            db("Undo", undo_id=redo_id)
            assert everything(db.path) == after, script
            db("Undo", undo_id=undo_id)
            assert everything(db.path) == before, script
