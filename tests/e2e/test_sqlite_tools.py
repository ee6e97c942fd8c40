"""The SQLite tools through the official client, the supervisor and its pool."""

import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@asynccontextmanager
async def database(folder):
    """Gives a function that calls a tool on one file, and returns its result or its error."""
    (folder / "config.toml").touch()
    server = StdioServerParameters(
        command=str(Path(sys.executable).with_name("keepline")),
        args=["--config", str(folder / "config.toml"), "--state-dir", str(folder / "state")],
        env=dict(os.environ),
        cwd=folder,
    )
    async with Client(stdio_client(server, errlog=sys.__stderr__)) as client:

        async def call(tool, **arguments):
            reply = await client.call_tool(f"sqlite_{tool}", {"db_path": "test.db", **arguments})
            text = json.loads(reply.content[0].text)
            assert reply.structured_content == (None if reply.is_error else text)
            return text["error"] if reply.is_error else text

        yield call


async def test_every_tool_gives_a_result_that_fits_its_schema(tmp_path):
    async with database(tmp_path) as db:
        columns = [{"name": "id", "type": "INTEGER", "primary_key": True}, {"name": "v", "unique": True}]
        assert (await db("create_table", table="t", columns=columns))["db_path"] == str(tmp_path / "test.db")
        rows = [{"id": 1, "v": {"$blob": "AP8="}}, {"id": {"$int": str(2**60)}, "v": {"$text": "/0E="}}]
        assert (await db("insert", table="t", rows=rows))["row_ids"] == [row["id"] for row in rows]
        assert (await db("query", sql="SELECT * FROM t"))["rows"] == [list(row.values()) for row in rows]
        assert (await db("update", table="t", values={"v": None}, where="id = ?", params=[1]))["changes"] == 1
        assert await db("delete", table="t", all_rows=True, dry_run=True) == {"changes": 2, "dry_run": True}
        assert (await db("execute", sql="CREATE VIEW w AS SELECT v FROM t; SELECT 1"))["rows"] == [[1]]
        [added] = (await db("transaction", statements=[{"sql": "INSERT INTO t(v) VALUES (5)"}]))["results"]
        assert added["last_insert_rowid"] == {"$int": str(2**60 + 1)}
        assert [table["rows_estimate"] for table in (await db("list_tables", detail=True))["details"]] == [3, None]
        assert (await db("describe_table", table="t", sample_rows=1))["sample_rows"] == [[1, None]]
        assert (await db("meta", command=".indexes"))["indexes"][0]["columns"] == ["v"]
        assert (await db("delete", table="t"))["code"] == "invalid_argument"
        assert (await db("query", sql="DELETE FROM t"))["code"] == "read_only"


async def test_many_writers_and_readers_all_succeed_beside_an_endless_query(tmp_path):
    async with database(tmp_path) as db:
        await db("execute", sql="CREATE TABLE t(n); INSERT INTO t VALUES (0)")
        seen = []

        async def add_one():
            [[written]] = (await db("execute", sql="UPDATE t SET n = n + 1 RETURNING n"))["rows"]
            [[read]] = (await db("query", sql="SELECT n FROM t"))["rows"]
            assert read >= written
            seen.append(written)

        async with trio.open_nursery() as background:
            background.start_soon(lambda: db("query", sql=FOREVER, timeout_s=600))
            async with trio.open_nursery() as writers:
                for _ in range(100):
                    writers.start_soon(add_one)
            background.cancel_scope.cancel()
        assert sorted(seen) == list(range(1, 101))
