"""The results table: its format, and writing to it through the SQLite pool."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from keepline.protocol.errors import ToolError
from keepline.protocol.fleet import RowStatus
from keepline.protocol.messages import Terms
from keepline.protocol.paths import PathScope
from keepline.protocol.sqlite import (
    DatabaseCall,
    DescribeTable,
    DescribeTableResult,
    Execute,
    Insert,
    Query,
    QueryResult,
)
from keepline.supervisor.actors.backlog import Job, Requester
from keepline.supervisor.actors.pool import Pool

TABLE_VERSION = 1
# SQLite keeps a comment inside CREATE TABLE, and `user_version` belongs to whoever owns the rest of the file.
_MARK = "keepline fleet results, version "
_COLUMNS = {
    "run_id": "TEXT NOT NULL",
    "device": "TEXT NOT NULL",
    "host": "TEXT",
    "platform": "TEXT",
    "command": "TEXT NOT NULL",
    "status": "TEXT NOT NULL",
    "output": "TEXT",
    "parsed": "TEXT",
    "error": "TEXT",
    "started_at": "TEXT",
    "duration_s": "REAL",
}
_WRITE_S = 60
_TRIES = 3
PASSING_FAULTS = ("timeout", "database_busy", "worker_crashed")

# A device's rows are stored in the order of its commands, so their count says which are missing.
_FILL_IN = """
INSERT INTO main.{table} (run_id, device, host, platform, command, status, error)
SELECT :run_id, d.value ->> 0, d.value ->> 1, d.value ->> 2, c.value, :status, :error
FROM json_each(:devices) AS d
LEFT JOIN (SELECT device, count(*) AS n FROM main.{table} WHERE run_id = :run_id GROUP BY device) AS stored
  ON stored.device = d.value ->> 0
CROSS JOIN json_each(:commands) AS c
WHERE c.key >= coalesce(stored.n, 0)
"""


class Row(Struct):
    run_id: str
    device: str
    host: str
    platform: str
    command: str
    status: RowStatus
    output: str | None = None
    parsed: list[dict[str, Any]] | None = None
    error: str | None = None
    started_at: str | None = None
    duration_s: float | None = None


class Plan(Struct):
    """Every row that a run owes its table."""

    run_id: str
    db_path: str
    table: str
    paths: PathScope
    devices: list[tuple[str, str, str]]  # name, host and platform
    commands: list[str]


@dataclass
class ResultsTable:
    plan: Plan
    pool: Pool
    requester: Requester
    terms: Terms
    stored: int = 0

    async def prepare(self) -> bool:
        """Makes the table, or proves that the one there will take the rows. True if the file was created."""
        where: dict[str, Any] = {"db_path": self.plan.db_path, "table": self.plan.table}
        try:
            found = msgspec.json.decode(await self._run(DescribeTable(**where)), type=DescribeTableResult)
        except ToolError as error:
            if error.code != "no_such_table":
                raise
            await self._run(Execute(db_path=self.plan.db_path, sql=_creation(self.plan.table)))
            return bool(error.details.get("db_created"))
        if missing := [name for name in _COLUMNS if name not in {column.name.lower() for column in found.columns}]:
            raise self._unfit(f"it lacks the columns {', '.join(missing)}")
        if _MARK in found.sql and f"{_MARK}{TABLE_VERSION} " not in found.sql:
            raise self._unfit("a later release of Keepline made it")
        probe = msgspec.structs.asdict(Row(self.plan.run_id, *self.plan.devices[0], self.plan.commands[0], "skipped"))
        try:
            await self._run(Insert(**where, rows=[probe, probe], dry_run=True))
        except ToolError as error:
            if error.code in ("constraint_failed", "sql_error", "invalid_argument"):
                raise self._unfit(error.message) from None
            raise
        return False

    async def add(self, rows: Sequence[Row]) -> None:
        """Each row exactly once, also if a worker dies as it commits."""
        insert = Insert(db_path=self.plan.db_path, table=self.plan.table, rows=[*map(msgspec.structs.asdict, rows)])
        for tries_left in reversed(range(_TRIES)):
            try:
                await self._run(insert)
                break
            except ToolError as error:
                if error.details.get("outcome") == "unknown" and await self._count() > self.stored:
                    break
                if error.code not in PASSING_FAULTS or not tries_left:
                    raise
        self.stored += len(rows)

    async def fill_in(self, status: RowStatus, error: str) -> None:
        """Gives each command that has no row yet one that says why. Doing it twice adds nothing."""
        plan = self.plan
        values = {"run_id": plan.run_id, "devices": plan.devices, "commands": plan.commands}
        values |= {"status": status, "error": error}
        sql = _FILL_IN.format(table=_quoted(plan.table))
        await self._run(Execute(db_path=plan.db_path, sql=sql, named_params=values))

    async def _count(self) -> int:
        sql = f"SELECT count(*) FROM {_quoted(self.plan.table)} WHERE run_id = ?"
        result = await self._run(Query(db_path=self.plan.db_path, sql=sql, params=[self.plan.run_id]))
        return int(msgspec.json.decode(result, type=QueryResult).rows[0][0])

    async def _run(self, request: DatabaseCall) -> msgspec.Raw:
        request.timeout_s = _WRITE_S
        terms = msgspec.structs.replace(self.terms, timeout_s=_WRITE_S, paths=self.plan.paths)
        file = os.path.normpath(self.plan.paths.locate(self.plan.db_path))
        writes_to = file if isinstance(request, Insert | Execute) else None
        return await self.pool.run(Job(request, terms, self.requester, writes_to))

    def _unfit(self, reason: str) -> ToolError:
        message = f'the table "{self.plan.table}" exists and cannot hold fleet results: {reason}'
        return ToolError("invalid_argument", f"{message}. Nothing was typed; name another table")


def _creation(table: str) -> str:
    columns = ", ".join(f"{name} {declared}" for name, declared in _COLUMNS.items())
    return (
        f"CREATE TABLE IF NOT EXISTS {_quoted(table)} (/* {_MARK}{TABLE_VERSION} */ {columns});"
        f"CREATE INDEX IF NOT EXISTS {_quoted(f'{table}_by_run')} ON {_quoted(table)} (run_id, device)"
    )


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
