"""What an import does to the database."""

import os

import pytest

from keepline.protocol.messages import JobLimits
from keepline.protocol.paths import PathScope
from keepline.workers.jobs import Job

LONG = "a,b\n" + "1,2\n" * 60_000


class CancelledMidway(Job):
    def progress(self, message):
        self.cancelled = not message.endswith("0% of the file")


def test_an_existing_table_is_kept_unless_the_call_says_otherwise(desk):
    desk.load("a\n1\n")
    assert "if_exists" in desk.refusal(desk.load, "a\n2\n", table="T")
    desk.load("a\n3\n", if_exists="append")
    assert desk.sql("SELECT * FROM t") == [(1,), (3,)]


@pytest.mark.parametrize("if_exists", ["append", "replace"])
def test_a_failed_cancelled_or_rehearsed_import_leaves_the_old_table(desk, if_exists):
    desk.load("a,b\n7,8\n")
    assert "line 60002" in desk.refusal(desk.load, LONG + "1,2,3\n", if_exists=if_exists)
    assert desk.refusal(desk.load, LONG, if_exists=if_exists, job=CancelledMidway(desk.limits)).startswith("timeout")
    assert desk.load(LONG, if_exists=if_exists, dry_run=True).inserted == 60_000
    assert desk.sql("SELECT * FROM t") == [(7, 8)]


def test_appending_matches_names_whatever_their_order_case_or_spacing(desk):
    desk.sql("CREATE TABLE t(id INTEGER PRIMARY KEY, first_name, code TEXT, price REAL, twice AS (2 * price))")
    result = desk.load("Price ;CODE;First Name;twice\n1,5;1.50;Ann;0\nn/a;007;Bob;0\n", if_exists="append")
    assert desk.sql("SELECT * FROM t") == [(1, "Ann", "1.50", 1.5, 3.0), (2, "Bob", "007", "n/a", 0)]
    assert any('"n/a" on line 3' in note for note in result.notes)
    assert 'did you mean "price"' in desk.refusal(desk.load, "prize\n1\n", if_exists="append")


@pytest.mark.parametrize(("name", "content"), [("a.csv", "zip\n1\n01234\n"), ("a.jsonl", '\n\n{"zip": "01234"}')])
def test_appending_refuses_to_let_a_numeric_column_alter_a_value(desk, name, content):
    desk.sql("CREATE TABLE t(zip INTEGER)")
    assert "line 3" in desk.refusal(desk.load, content, name, if_exists="append")
    desk.load(content, name, if_exists="append", types={"zip": "INTEGER"})
    assert desk.sql("SELECT max(zip) FROM t") == [(1234,)]


def test_a_constraint_names_the_line_that_broke_it(desk):
    desk.sql("CREATE TABLE t(a UNIQUE, b)")
    refusal = desk.refusal(desk.load, 'a,b\n1,"x\ny"\n2,z\n1,z\n3,z\n', if_exists="append")
    assert refusal.startswith("constraint_failed: line 5: UNIQUE")


def test_rows_that_the_table_ignores_are_not_counted(desk):
    desk.sql("CREATE TABLE t(a UNIQUE ON CONFLICT IGNORE)")
    assert desk.load("a\n1\n1\n2\n", if_exists="append").inserted == 2


def test_a_virtual_table_can_be_appended_to(desk):
    desk.sql("CREATE VIRTUAL TABLE t USING fts5(body)")
    assert desk.load("body\nred fox\nblue jay\n", if_exists="append").inserted == 2
    assert desk.sql("SELECT body FROM t('fox')") == [("red fox",)]


def test_replacing_a_parent_never_cascades(desk):
    desk.sql("CREATE TABLE t(a PRIMARY KEY); CREATE TABLE c(a REFERENCES T ON DELETE CASCADE)")
    desk.sql("INSERT INTO t VALUES (1); INSERT INTO c VALUES (1)")
    assert desk.refusal(desk.load, "a\n1\n", if_exists="replace").startswith("constraint_failed")
    assert desk.sql("SELECT * FROM c") == [(1,)]


def test_replacing_is_a_drop_that_may_need_a_yes(desk):
    desk.limits.confirm_rows = 100
    desk.read("a\n1\n")
    assert desk.refusal(desk.read, "a\n2\n").startswith("declined")
    desk.limits.may_drop = True
    assert desk.read("a\n3\n")[1] == [(3,)]


def test_only_a_regular_file_within_the_roots_is_read(desk):
    os.mkfifo(desk.folder / "pipe.csv")
    (desk.folder / "folder.csv").mkdir()
    for name in ("pipe.csv", "folder.csv", "missing.csv", os.devnull):
        assert desk.refusal(desk.load, None, name, format="csv").startswith("bad_path")
    assert not desk.database.exists()
    fenced = Job(JobLimits(paths=PathScope(str(desk.folder), fences=((str(desk.folder / "folder.csv"),),))))
    assert desk.refusal(desk.load, "a\n1\n", job=fenced, db_path="folder.csv/a.db").startswith("denied")


def test_an_argument_of_another_format_is_not_ignored(desk):
    assert desk.refusal(desk.load, "a\n1\n", sheet="x").startswith("invalid_argument: sheet")
    assert "give format" in desk.refusal(desk.load, "a\n1\n", "data.bin")
