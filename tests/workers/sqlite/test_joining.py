import os

import pytest

from keepline.protocol.paths import PathScope
from keepline.workers.sqlite import handles

JOIN = "SELECT id FROM users JOIN ref.vip USING (name)"
REF = {"ref": "ref.db"}


@pytest.fixture
def ref(users):
    users.run("CREATE TABLE vip(name); INSERT INTO vip VALUES ('b')", db_path="ref.db")
    return users.path.with_name("ref.db")


def test_files_are_joined_for_one_call_and_nothing_is_left_beside_them(users, ref):
    assert users("Query", sql=JOIN, attach=REF)["rows"] == [[2]]
    assert users("Export", sql=JOIN, attach=REF)["content"] == "id\r\n2\r\n"
    assert users.error("Query", sql=JOIN)["code"] == "no_such_table"
    handles.close_idle(0)
    assert sorted(os.listdir(ref.parent)) == ["ref.db", "test.db"]


def test_any_name_will_do_and_so_will_the_same_file_twice(users, ref):
    attach = {'a "b"; --': "ref.db", "다시": "ref.db", "self": "test.db"}
    sql = 'SELECT count(*) FROM "a ""b""; --".vip, 다시.vip, self.users'
    assert users("Query", sql=sql, attach=attach)["rows"] == [[3]]


def test_a_replaced_file_is_read_anew(users, ref):
    users("Query", sql=JOIN, attach=REF)
    users.shell("CREATE TABLE vip(name); INSERT INTO vip VALUES ('c')", new := ref.with_name("new.db"))
    new.replace(ref)
    assert users("Query", sql=JOIN, attach=REF)["rows"] == [[3]]


@pytest.mark.parametrize(
    "sql",
    ["DELETE FROM ref.vip", "WITH x AS (SELECT 1) DELETE FROM ref.vip", "PRAGMA ref.user_version = 3", "VACUUM ref",
     "ATTACH 'more.db' AS more", "PRAGMA ref.journal_mode = DELETE"],
)  # fmt: skip
def test_an_attached_file_is_only_read(users, ref, sql):
    before = ref.read_bytes()
    assert users.error("Query", sql=sql, attach=REF)["code"] == "read_only"
    assert ref.read_bytes() == before


@pytest.mark.parametrize("tool", ["Query", "Export"])
@pytest.mark.parametrize(
    ("path", "code"),
    [("typo.db", "bad_path"), ("file:new.db?mode=rwc", "bad_path"), (":memory:", "bad_path"), ("", "bad_path"),
     (".", "bad_path"), ("../outside.db", "denied"), ("link.db", "denied"), ("notes.txt", "not_a_database")],
)  # fmt: skip
def test_an_attached_file_is_checked_as_db_path_is_and_never_created(db, tmp_path, tool, path, code):
    (root := tmp_path / "root").mkdir()
    db.limits["paths"] = PathScope(str(root), ((str(root),),))
    for file in (tmp_path / "outside.db", root / "test.db"):
        db.shell("CREATE TABLE t(x)", file)
    (root / "link.db").symlink_to(tmp_path / "outside.db")
    (root / "notes.txt").write_text("no database at all")
    error = db.error(tool, sql="SELECT 1", attach={"ref": path})
    assert error["code"] == code and "test.db" not in error["message"]
    assert sorted(os.listdir(root)) == ["link.db", "notes.txt", "test.db"]


@pytest.mark.parametrize("names", [["Main"], ["temp"], [""], ["a", "A"], ["a\0"], list("abcdefghijk")])
def test_names_that_cannot_be_used_are_refused(db, names):
    with pytest.raises(ValueError, match="attach"):
        db("Query", sql="SELECT 1", attach=dict.fromkeys(names, "ref.db"))


def test_mistakes_about_an_attached_file_are_explained(users, ref):
    users.shell("PRAGMA encoding = 'UTF-16le'; CREATE TABLE t(x)", ref.with_name("wide.db"))
    for sql, attach, words in [
        ("SELECT * FROM ref.vips", REF, 'did you mean "ref.vip"'),
        ("SELECT nmae FROM ref.vip", REF, 'did you mean "name"'),
        ("SELECT 1", {"wide": "wide.db"}, "query that file by itself"),
    ]:
        assert words in users.error("Query", sql=sql, attach=attach)["message"]


def test_an_export_replaces_no_file_that_it_reads(users, ref):
    error = users.error("Export", sql=JOIN, attach=REF, file="ref.db", format="csv", overwrite=True)
    assert error["code"] == "bad_path" and users("Query", sql=JOIN, attach=REF)["rows"] == [[2]]
