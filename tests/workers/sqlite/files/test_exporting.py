import errno
import os
from base64 import b64decode
from contextlib import closing

import apsw
import pytest

from keepline.protocol.files import Export
from keepline.workers.jobs import Job
from keepline.workers.sqlite.files import backup, destination

COUNT = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000) "


class Watched(Job):
    """Runs an action each time that the export reports progress."""

    def __init__(self, limits, action):
        super().__init__(limits)
        self._action = action

    def progress(self, message):
        self._action(self)


@pytest.fixture(params=["nameless", "named", "as on FAT"])
def either_temporary_file(request, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param != "nameless":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "as on FAT":
        monkeypatch.setattr(os, "link", unsupported)


def test_csv_is_what_excel_expects(desk):
    result = desk.export("a.csv", sql="SELECT '한글' AS 이름, 'a,\"b\"' AS b, NULL AS c, -1.5 AS d, x'00ff' AS e")
    content = (desk.folder / "a.csv").read_bytes()
    assert content == '\ufeff이름,b,c,d,e\r\n한글,"a,""b""",,-1.5,AP8=\r\n'.encode()
    assert (result.rows, result.bytes) == (1, len(content))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1"])
def test_formulas_stay_text_unless_that_is_turned_off(desk, name, text):
    desk.export(name, sql='SELECT ? AS "=a", -5 AS b', params=[text])
    assert desk.read(None, name) == (["'=a", "b"], [("'" + text, -5)])
    desk.export(name, sql='SELECT ? AS "=a", -5 AS b', params=[text], escape_formulas=False, overwrite=True)
    assert desk.read(None, name, types={"=a": "TEXT"}) == (["=a", "b"], [(text, -5)])


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_one_column_of_awkward_text_comes_back(desk, name):
    values = ["a;b", "c;d", None, " padded ", "line\r\nbreak", '"']
    desk.sql("CREATE TABLE s(v); INSERT INTO s VALUES (?), (?), (?), (?), (?), (?)", *values)
    desk.export(name, table="s")
    assert desk.read(None, name) == (["v"], [(value,) for value in values])


def test_csv_takes_another_encoding_and_separator(desk):
    desk.export("a.csv", sql="SELECT '한' AS a, 2 AS b", encoding="cp949", delimiter=";")
    assert (desk.folder / "a.csv").read_bytes() == "a;b\r\n한;2\r\n".encode("cp949")
    assert "windows-1252 has no '한'" in desk.refusal(desk.export, "b.csv", sql="SELECT '한'", encoding="cp1252")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_round_trips_every_value(desk, name):
    values = """NULL | 0 | -9223372036854775808 | 9007199254740993 | 1.0 | 0.1 + 0.2 | 5e-324 | 1e999 | -1e999 | '' |
        '007' | ' x ' | '{"$blob":"AA=="}' | 'a' || char(0, 10, 8232) | x'' | x'00ff' | CAST(x'ff41' AS TEXT)"""
    cells = values.replace("||", "§").split("|")
    cells = [cell.replace("§", "||") for cell in cells]
    desk.sql("CREATE TABLE s(v); INSERT INTO s VALUES " + ", ".join(f"({cell})" for cell in cells))
    for source in ["SELECT v FROM s", *(f"SELECT {cell} AS v" for cell in cells)]:
        desk.export(name, sql=source, overwrite=True)
        desk.load(None, name, if_exists="replace")
        exactly = "SELECT typeof(v), iif(typeof(v) = 'text', hex(v), v) FROM ({})"
        assert desk.sql(exactly.format("SELECT v FROM t")) == desk.sql(exactly.format(source))


def test_json_keeps_columns_of_one_name_apart_and_is_valid_without_rows(desk):
    desk.export("a.json", sql="SELECT 1 AS a, 2 AS a UNION ALL SELECT 3, 4")
    desk.export("b.json", sql="SELECT 1 WHERE 0")
    assert (desk.folder / "a.json").read_text() == '[\n{"a":1,"a_2":2},\n{"a":3,"a_2":4}\n]\n'
    assert (desk.folder / "b.json").read_text() == "[]\n"


@pytest.mark.usefixtures("either_temporary_file")
def test_a_file_is_replaced_only_when_told_and_only_by_a_whole_one(desk):
    (old := desk.folder / "a.csv").write_text("old")
    old.chmod(0o600)
    assert "overwrite" in desk.refusal(desk.export, "a.csv", sql="SELECT 1")
    fails_late = COUNT + "SELECT json(iif(i < 40000, i, '{')) FROM n"
    assert desk.refusal(desk.export, "a.csv", sql=fails_late, overwrite=True).startswith("sql_error")
    cancelled = Watched(desk.limits, lambda job: setattr(job, "cancelled", True))
    assert desk.refusal(desk.export, "a.csv", sql="SELECT 1", overwrite=True, job=cancelled).startswith("timeout")
    assert (old.read_text(), desk.files()) == ("old", ["a.csv"])
    desk.export("a.csv", sql="SELECT 1 AS a", overwrite=True)
    assert (old.read_text("utf-8-sig"), old.stat().st_mode & 0o777, desk.files()) == ("a\n1\n", 0o600, ["a.csv"])


@pytest.mark.usefixtures("either_temporary_file")
def test_a_file_that_appears_meanwhile_is_not_overwritten(desk):
    rival = Watched(desk.limits, lambda job: (desk.folder / "a.csv").write_text("rival"))
    assert "already exists" in desk.refusal(desk.export, "a.csv", sql="SELECT 1", job=rival)
    assert ((desk.folder / "a.csv").read_text(), desk.files()) == ("rival", ["a.csv"])


def test_the_database_and_other_things_that_are_no_target_are_refused(desk):
    desk.sql("CREATE TABLE t(a)")
    os.symlink("main.db", desk.folder / "soft")
    os.symlink("main.db-journal", desk.folder / "dangling")
    os.link(desk.database, desk.folder / "hard")
    os.mkfifo(desk.folder / "pipe")
    for name in ("main.db", "main.db-wal", "main.db-shm", "soft", "dangling", "hard", "pipe", ".", "no/a", "new/"):
        assert desk.refusal(desk.export, name, table="t", format="csv", overwrite=True).startswith("bad_path")
    assert desk.sql("PRAGMA integrity_check") == [("ok",)]


def test_an_export_changes_nothing(desk):
    desk.load("a\n1\n")
    assert desk.refusal(desk.export, "a.csv", sql="DELETE FROM t RETURNING a").startswith("read_only")
    assert desk.refusal(desk.export, "a.csv", table="tt").startswith("no_such_table")
    assert desk.sql("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize("setting", ["journal_mode = DELETE", "journal_mode = WAL", "page_size = 16384"])
def test_a_backup_is_one_whole_file(desk, setting):
    desk.sql(f"PRAGMA {setting}; CREATE TABLE t AS {COUNT} SELECT i FROM n")
    size = desk.export("copy.db").bytes
    assert (desk.files(), size) == (["copy.db"], desk.database.stat().st_size)
    with closing(apsw.Connection(str(desk.folder / "copy.db"))) as copy:
        assert copy.execute("PRAGMA integrity_check; SELECT count(*) FROM t").fetchall() == [("ok",), (50_000,)]


def test_a_backup_shows_one_moment_while_a_writer_goes_on(desk, monkeypatch):
    monkeypatch.setattr(backup, "_PAGES_A_STEP", 10)
    with closing(apsw.Connection(str(desk.database))) as writer:
        writer.execute(f"PRAGMA journal_mode = WAL; CREATE TABLE t AS {COUNT} SELECT i FROM n").fetchall()
        desk.export("copy.db", job=Watched(desk.limits, lambda job: writer.execute("INSERT INTO t VALUES (0)")))
        assert writer.execute("SELECT count(*) FROM t").get > 50_005
    with closing(apsw.Connection(str(desk.folder / "copy.db"))) as copy:
        assert copy.execute("SELECT count(*) FROM t").get == 50_000


def test_a_read_only_file_is_not_overwritten(desk, monkeypatch):
    (old := desk.folder / "a.csv").write_text("old")
    old.chmod(0o444)
    if os.geteuid() == 0:  # whom no permission binds
        monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & 0o200)
    assert "read-only" in desk.refusal(desk.export, "a.csv", sql="SELECT 1", overwrite=True)
    assert old.read_text() == "old"


@pytest.mark.parametrize("arguments", [{"file": "copy.db"}, {"file": "copy.db", "format": "csv", "sql": "SELECT 1"}])
def test_a_mistyped_source_is_not_created_and_replaces_nothing(desk, arguments):
    desk.sql("CREATE TABLE t(a)")
    desk.export("copy.db")
    good = (desk.folder / "copy.db").read_bytes()
    assert "does not exist" in desk.refusal(desk.call, Export, db_path="mian.db", overwrite=True, **arguments)
    assert "does not exist" in desk.refusal(desk.call, Export, db_path="mian.db", sql="SELECT 1")
    assert "does not exist" in desk.refusal(desk.call, Export, db_path="mian.db", sql="SELECT * FROM t", file="t.csv")
    assert desk.call(Export, db_path="mian.db", sql="SELECT value FROM json_each('[1, 2]')", file="a.csv").rows == 2
    assert (desk.files(), (desk.folder / "copy.db").read_bytes()) == (["a.csv", "copy.db"], good)


def test_the_copy_of_an_empty_database_replaces_no_backup(desk):
    desk.sql("PRAGMA journal_mode = WAL")
    (old := desk.folder / "old.db").write_text("last night's")
    assert "has no tables" in desk.refusal(desk.export, "old.db", overwrite=True)
    assert old.read_text() == "last night's" and desk.export("new.db").bytes


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


@pytest.mark.usefixtures("either_temporary_file", "usual_umask")
@pytest.mark.parametrize(
    ("source", "old", "wanted"),
    [(0o600, None, 0o600), (0o640, None, 0o640), (0o666, None, 0o644), (0o444, None, 0o644),
     (0o600, 0o666, 0o600), (0o644, 0o600, 0o600), (0o644, 0o664, 0o664)],
)  # fmt: skip
def test_an_export_is_never_more_readable_than_its_source(desk, source, old, wanted):
    desk.sql("CREATE TABLE t(a); INSERT INTO t VALUES (1)")
    desk.database.chmod(source)
    file, modes = desk.folder / "a.csv", set()
    if old:
        file.touch()
        file.chmod(old)
    watch = Watched(desk.limits, lambda job: modes.update(part.stat().st_mode for part in desk.folder.glob(".*.part")))
    desk.export("a.csv", table="t", overwrite=True, job=watch)
    assert {mode & 0o777 for mode in (*modes, file.stat().st_mode)} == {wanted}


@pytest.mark.usefixtures("usual_umask")
def test_an_attached_source_counts_too_and_so_does_its_group(desk, monkeypatch):
    desk.sql("CREATE TABLE t(a)")
    desk.export("other.db")
    (desk.folder / "other.db").chmod(0o640)
    desk.export("a.csv", table="t", attach={"other": "other.db"})
    assert (desk.folder / "a.csv").stat().st_mode & 0o777 == 0o640
    another_group = (desk.folder / "other.db").stat().st_gid + 1
    assert destination.mode_for(str(desk.folder / "b.csv"), [str(desk.folder / "other.db")], another_group) == 0o600


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "jsonl"])
def test_with_no_file_the_text_comes_in_the_result(desk, kind):
    sql = "SELECT '한' AS a, '=1' AS b"
    notes = desk.export(f"a.{kind}", sql=sql).notes
    result = desk.export(None, sql=sql, format=kind)
    assert result.content == (desk.folder / f"a.{kind}").read_bytes().decode("utf-8-sig")
    assert (result.file, result.rows, result.bytes, result.notes) == (None, 1, len(result.content.encode()), notes)


def test_with_no_file_other_bytes_come_as_base64(desk):
    desk.sql("PRAGMA journal_mode = WAL; CREATE TABLE t(a); INSERT INTO t VALUES ('한')")
    assert desk.export(None, table="t", encoding="UTF8").content == "a\r\n한\r\n"
    assert b64decode(desk.export(None, table="t", encoding="cp949").content_base64) == "a\r\n한\r\n".encode("cp949")
    book = b64decode(desk.export(None, sheets=[{"name": "s", "table": "t"}]).content_base64)
    (copy := desk.folder / "copy.db").write_bytes(b64decode(desk.export(None, format="sqlite").content_base64))
    with closing(apsw.Connection(str(copy))) as connection:
        assert connection.execute("PRAGMA integrity_check; SELECT a FROM t").fetchall() == [("ok",), ("한",)]
    assert desk.read(book, "a.xlsx") == (["a"], [("한",)])


@pytest.mark.parametrize("kind", ["csv", "json", "xlsx", "sqlite"])
def test_too_much_to_return_is_refused_without_reading_on(desk, kind):
    desk.sql(f"CREATE TABLE t AS {COUNT} SELECT i FROM n")
    endless = {} if kind == "sqlite" else {"sql": "SELECT a.i FROM t AS a, t AS b"}
    refusal = desk.refusal(desk.export, None, format=kind, **endless)
    assert refusal.startswith("limit_exceeded: the export is over 50000 bytes") and "raise max_bytes" in refusal
    assert desk.export(None, table="t", max_bytes=400_000).rows == 50_000


def test_plain_text_is_not_written_under_the_name_of_a_packed_file(desk):
    assert "leave .gz out" in desk.refusal(desk.export, "a.csv.gz", sql="SELECT 1", format="csv")
