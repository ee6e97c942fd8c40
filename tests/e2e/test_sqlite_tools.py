"""The SQLite tools through the real server and its pool."""

import jsonschema

from support.waiting import eventually

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def test_every_tool_gives_a_result_that_fits_its_schema(mcp, tmp_path):
    schemas = {tool["name"]: tool["outputSchema"] for tool in mcp.request("tools/list")["result"]["tools"]}

    def db(tool, **arguments):
        reply = mcp.start(f"sqlite_{tool}", db_path=str(tmp_path / "test.db"), **arguments)
        if reply.message()["result"]["isError"]:
            return reply.error()
        jsonschema.validate(reply.value(), schemas[f"sqlite_{tool}"])
        return reply.value()

    columns = [{"name": "id", "type": "INTEGER", "primary_key": True}, {"name": "v", "unique": True}]
    assert db("create_table", table="t", columns=columns)["db_path"] == str(tmp_path / "test.db")
    rows = [{"id": 1, "v": {"$blob": "AP8="}}, {"id": {"$int": str(2**60)}, "v": {"$text": "/0E="}}]
    assert db("insert", table="t", rows=rows)["row_ids"] == [row["id"] for row in rows]
    assert db("query", sql="SELECT * FROM t")["rows"] == [list(row.values()) for row in rows]
    assert db("update", table="t", values={"v": None}, where="id = ?", params=[1])["changes"] == 1
    assert db("delete", table="t", all_rows=True, dry_run=True)["effects"][0]["before"] == [
        {"id": 1, "v": None},
        rows[1],
    ]
    assert db("undo", undo_id=db("delete", table="t", all_rows=True)["undo_id"])["effects"][0]["inserted"] == 2
    assert [past["tool"] for past in db("undo", limit=2)["writes"]] == ["sqlite_undo", "sqlite_update"]
    assert db("execute", sql="CREATE VIEW w AS SELECT v FROM t; SELECT 1")["rows"] == [[1]]
    [added] = db("transaction", statements=[{"sql": "INSERT INTO t(v) VALUES (5)"}])["results"]
    assert added["last_insert_rowid"] == {"$int": str(2**60 + 1)}
    assert [table["rows_estimate"] for table in db("list_tables", detail=True)["details"]] == [3, None]
    assert db("describe_table", table="t", sample_rows=1)["sample_rows"] == [[1, None]]
    assert db("meta", command=".indexes")["indexes"][0]["columns"] == ["v"]
    assert db("delete", table="t")["code"] == "invalid_argument"
    assert db("query", sql="DELETE FROM t")["code"] == "read_only"


def test_many_writers_and_readers_all_succeed_beside_an_endless_query(mcp, tmp_path):
    path = str(tmp_path / "test.db")
    mcp.call("sqlite_execute", db_path=path, sql="CREATE TABLE t(n); INSERT INTO t VALUES (0)")
    endless = mcp.start("sqlite_query", db_path=path, sql=FOREVER, timeout_s=600)
    try:
        writes = [
            mcp.start("sqlite_execute", db_path=path, sql="UPDATE t SET n = n + 1 RETURNING n") for _ in range(100)
        ]
        seen = []
        for write in writes:
            [[written]] = write.value()["rows"]
            [[read]] = mcp.call("sqlite_query", db_path=path, sql="SELECT n FROM t")["rows"]
            assert read >= written
            seen.append(written)
        assert sorted(seen) == list(range(1, 101))
        assert not endless.done()
    finally:
        mcp.cancel(endless)


def test_two_names_for_one_file_share_its_queue(mcp, tmp_path):
    (link := tmp_path / "link.db").symlink_to(path := tmp_path / "test.db")
    mcp.call("sqlite_execute", db_path=str(path), sql="CREATE TABLE t(n)")
    endless = mcp.start("sqlite_execute", db_path=str(link), sql=f"INSERT INTO t {FOREVER}", timeout_s=600)
    eventually(lambda: any(worker.get("running_s", 0) > 0.1 for worker in mcp.call("server_status")["sqlite_workers"]))
    error = mcp.error("sqlite_execute", db_path=str(path), sql="INSERT INTO t VALUES (1)", timeout_s=0.3)
    mcp.cancel(endless)
    assert error["code"] == "timeout" and "earlier writes to this file" in error["message"]
