"""A file for each run that still owes its table rows, so that a later Keepline can say that the run was cut short.

Several servers may share a state folder. The one that runs a fleet holds a lock on its file until it ends or execs.
"""

import contextlib
import fcntl
import functools
import os
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Struct

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.supervisor.jobs.fleet.table import PASSING_FAULTS, Plan, ResultsTable
from keepline.supervisor.processes.backlog import Housekeeping
from keepline.supervisor.processes.pool import Pool
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.folders import StateFolder

JOURNAL_VERSION = 1
_UNKNOWN = "Keepline ended before it had stored what became of this command; it may have been typed"


class _Journal(Struct):
    version: int
    plan: msgspec.Raw


@contextlib.contextmanager
def journalled(state: StateFolder, plan: Plan) -> Iterator[None]:
    """The file is removed only when the block ends without an exception."""
    path = f"{state.fleets}/{plan.run_id}.json"
    with contextlib.ExitStack() as held:
        try:
            state.make(state.fleets)
            file = held.enter_context(open(f"{path}.new", "xb", opener=functools.partial(os.open, mode=0o600)))
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(msgspec.json.encode({"version": JOURNAL_VERSION, "plan": plan}))
            file.flush()
            os.rename(f"{path}.new", path)
        except OSError as error:
            log.warning("should Keepline die, fleet run %s will not be marked as cut short: %s", plan.run_id, error)
        yield
        with contextlib.suppress(OSError):
            os.unlink(path)


async def mark_abandoned_runs(state: StateFolder, pool: Pool) -> None:
    try:
        names = sorted(name for name in os.listdir(state.fleets) if name.endswith(".json"))
    except OSError:
        return
    for name in names:
        try:
            with open(path := f"{state.fleets}/{name}", "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                await _mark(file, pool)
                os.unlink(path)
        except (BlockingIOError, FileNotFoundError):  # its server is alive, or has just finished
            continue
        except (OSError, ValueError, ToolError) as error:
            log.warning("the fleet run in %s is left for the next start: %s", path, error)


async def _mark(file: BinaryIO, pool: Pool) -> None:
    journal = msgspec.json.decode(file.read(), type=_Journal)
    if journal.version > JOURNAL_VERSION:
        raise ValueError("a later release wrote it")
    plan = msgspec.json.decode(journal.plan, type=Plan)
    plan.paths = msgspec.structs.replace(plan.paths, may_create=False)
    try:
        await ResultsTable(plan, pool, Housekeeping(), JobLimits()).fill_in("interrupted", _UNKNOWN)
        log.warning("fleet run %s was cut short, and is marked so in %s", plan.run_id, plan.db_path)
    except ToolError as error:
        if error.code in PASSING_FAULTS:
            raise
        log.warning("fleet run %s was cut short, and its table cannot be marked: %s", plan.run_id, error)
