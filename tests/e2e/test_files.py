"""Files in and out, through the real server."""

import contextlib
import os
import signal

import pytest

from support.waiting import eventually

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"


@pytest.mark.parametrize("extension", ["csv", "tsv", "json", "jsonl", "xlsx"])
def test_a_korean_spreadsheet_goes_in_out_and_in_again(mcp, tmp_path, extension):
    db, source, copy = str(tmp_path / "a.db"), tmp_path / "명단.csv", str(tmp_path / f"out.{extension}")
    source.write_bytes("직원 명단\r\n\r\n이름,우편번호,점수\r\n김철수,01234,1.5\r\n이영희,,2\r\n".encode("cp949"))
    assert mcp.call("sqlite_import", db_path=db, file=str(source), table="a")["db_created"]
    assert mcp.call("sqlite_export", db_path=db, file=copy, table="a")["rows"] == 2
    mcp.call("sqlite_import", db_path=db, file=copy, table="b")
    rows = mcp.call("sqlite_query", db_path=db, sql="SELECT 이름, 우편번호, 점수 FROM b")["rows"]
    assert rows == [["김철수", "01234", 1.5], ["이영희", None, 2]]


def test_a_worker_killed_during_an_export_leaves_no_file(mcp, tmp_path):
    (out := tmp_path / "out").mkdir()
    files = {"db_path": str(tmp_path / "a.db"), "file": str(out / "a.csv")}
    mcp.call("sqlite_execute", db_path=files["db_path"], sql="CREATE TABLE t(x)")
    call = mcp.start("sqlite_export", **files, sql=ENDLESS, timeout_s=600)

    def kill_the_writer():
        for pid in [worker["pid"] for worker in mcp.call("server_status")["sqlite_workers"]]:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if any(path.startswith(f"{out}/") for path in open_files(pid)):
                    os.kill(pid, signal.SIGKILL)

    eventually(lambda: kill_the_writer() or call.done())  # the pool may try it again
    assert call.error()["code"] == "worker_crashed"
    assert list(out.iterdir()) == []


def open_files(pid):
    return [os.path.realpath(f"/proc/{pid}/fd/{number}") for number in os.listdir(f"/proc/{pid}/fd")]


@pytest.mark.parametrize("path", ["~a\0b.csv", "~/a\0b.csv", "a\0b.csv", "~" + "a" * 5000 + ".csv"], ids=range(4))
def test_what_is_no_file_name_is_a_bad_path_in_every_argument(mcp, tmp_path, path):
    good = str(tmp_path / "a.db")
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    calls = [
        ("sqlite_query", {"db_path": path, "sql": "SELECT 1"}),
        ("sqlite_execute", {"db_path": path, "sql": "CREATE TABLE t(x)"}),
        ("sqlite_execute", {"db_path": good, "sql": "ATTACH ? AS other", "params": [path]}),
        ("sqlite_execute", {"db_path": good, "sql": "VACUUM INTO ?", "params": [path]}),
        ("sqlite_import", {"db_path": good, "file": path, "table": "t"}),
        ("sqlite_import", {"db_path": path, "file": str(tmp_path / "a.csv"), "table": "t"}),
        ("sqlite_export", {"db_path": good, "file": path, "sql": "SELECT 1"}),
        ("sqlite_export", {"db_path": path, "file": str(tmp_path / "b.csv"), "sql": "SELECT 1"}),
    ]
    assert [mcp.error(tool, **arguments)["code"] for tool, arguments in calls] == ["bad_path"] * len(calls)


def test_an_export_comes_inline_only_to_a_role_that_may_read_rows(home):
    admin = home.launch(config='[roles.backup]\ntools = ["sqlite_export"]')
    admin.call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t(x); INSERT INTO t VALUES (1)")
    assert admin.call("sqlite_export", db_path="a.db", table="t") == {"content": "x\r\n1\r\n", "rows": 1, "bytes": 6}
    backup = home.launch("--role", "backup")
    assert backup.error("sqlite_export", db_path="a.db", table="t")["code"] == "denied"
    assert backup.call("sqlite_export", db_path="a.db", table="t", file="t.csv")["rows"] == 1


def test_an_upsert_from_content_is_counted_and_undone(mcp, tmp_path):
    db = {"db_path": str(tmp_path / "a.db")}
    sync = db | {"table": "t", "if_exists": "append", "primary_key": ["id"], "on_conflict": "update"}
    first = mcp.call("sqlite_import", **sync, content="id,v\n1,a\n2,b\n")
    second = mcp.call("sqlite_import", **sync, content="id,v\n2,c\n3,d\n")
    assert [(result["inserted"], result["updated"]) for result in (first, second)] == [(2, 0), (1, 1)]
    assert [(effect["inserted"], effect["updated"]) for effect in second["effects"]] == [(1, 1)]
    mcp.call("sqlite_undo", **db, undo_id=second["undo_id"])
    assert mcp.call("sqlite_query", **db, sql="SELECT * FROM t")["rows"] == [[1, "a"], [2, "b"]]
    mcp.call("sqlite_undo", **db, undo_id=first["undo_id"])
    assert mcp.call("sqlite_list_tables", **db)["tables"] == []
