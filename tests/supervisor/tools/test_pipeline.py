"""What one call may hold up, and what it may not."""

import functools

import msgspec
import pytest
import trio

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.errors import ToolError
from keepline.supervisor.access.caller import Restrictions, local_caller
from keepline.supervisor.config.loading import load_config
from keepline.supervisor.core import open_core
from keepline.supervisor.processes.launch import launch_spawner
from keepline.supervisor.runtime.decoding import STEP_ITEMS
from keepline.supervisor.runtime.folders import StateFolder
from keepline.supervisor.runtime.tasks import OrderedTasks
from keepline.supervisor.tools.call import Call, Client
from keepline.supervisor.tools.pipeline import call_tool

ROWS = [{"x": "bulk"}] * (5 * STEP_ITEMS)


def client_of(core, home):
    caller = local_caller(core.config, Restrictions(str(home.folder)), "stdio")

    async def call(tool, **arguments):
        return msgspec.json.decode(await call_tool(Call(core, caller, Client()), TOOLS[tool], arguments))

    return call


def started(home):
    return open_core(load_config(str(home.config), StateFolder(str(home.state))), launch_spawner())


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_bulk_write_keeps_its_place_among_its_clients_calls_and_lets_others_by(home, is_cancelled):
    async with started(home) as core:
        own, other, written = client_of(core, home), client_of(core, home), trio.Event()
        await own("sqlite_execute", db_path="a.db", sql="CREATE TABLE t(x)")

        async def insert(client, rows):
            with trio.CancelScope() as scope:
                if is_cancelled and rows is ROWS:
                    scope.cancel()
                await client("sqlite_insert", db_path="a.db", table="t", rows=rows)
            if rows[0]["x"] == "later":
                written.set()

        async with trio.open_nursery() as nursery:
            tasks = OrderedTasks(nursery)
            for client, rows in ((own, ROWS), (own, [{"x": "later"}]), (other, [{"x": "other"}])):
                tasks.start(functools.partial(insert, client, rows))
            await written.wait()
            found = await own("sqlite_query", db_path="a.db", sql="SELECT x, count(*) FROM t GROUP BY x ORDER BY rowid")
            nursery.cancel_scope.cancel()
    if is_cancelled:
        assert sorted(found["rows"]) == [["later", 1], ["other", 1]]
    else:
        assert found["rows"] == [["other", 1], ["bulk", len(ROWS)], ["later", 1]]


async def test_a_grep_takes_no_worker_that_screens_and_parsing_use(home):
    async with started(home) as core:
        with pytest.raises(ToolError, match="ended"):
            await client_of(core, home)("telnet_history", session_id="ended", grep="x")
        assert core.grep.workers
        assert not core.text.workers
