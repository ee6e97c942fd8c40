"""A file for each run that still owes its table rows, so that a later Keepline can say that the run was cut short.

Several servers may share a state folder. The one that runs a fleet holds a lock on its file until it ends or execs.
"""

import contextlib
import fcntl
import functools
import os
from collections.abc import AsyncIterator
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
from keepline.supervisor.runtime.threads import in_own_thread

JOURNAL_VERSION = 1
_UNKNOWN = "Keepline ended before it had stored what became of this command; it may have been typed"


class _Journal(Struct):
    version: int
    plan: msgspec.Raw


@contextlib.asynccontextmanager
async def journalled(state: StateFolder, plan: Plan) -> AsyncIterator[None]:
    """The file is removed only when the block ends without an exception."""
    path = f"{state.fleets}/{plan.run_id}.json"
    try:
        file = await in_own_thread(_write_locked, state, path, plan)
    except OSError as error:
        log.warning("should Keepline die, fleet run %s will not be marked as cut short: %s", plan.run_id, error)
        file = None
    with file or contextlib.nullcontext():
        yield
        if file:
            with contextlib.suppress(OSError):
                await in_own_thread(_remove, path, file)


async def mark_abandoned_runs(state: StateFolder, pool: Pool) -> None:
    try:
        names = await in_own_thread(os.listdir, state.fleets)
    except OSError:
        return
    for path in sorted(f"{state.fleets}/{name}" for name in names if name.endswith(".json")):
        try:
            file, content = await in_own_thread(_read_locked, path)
            with file:
                await _mark(content, pool)
                await in_own_thread(_remove, path, file)
        except (BlockingIOError, FileNotFoundError):  # its server is alive, or has just finished
            continue
        except (OSError, ValueError, ToolError) as error:
            log.warning("the fleet run in %s is left for the next start: %s", path, error)


def _write_locked(state: StateFolder, path: str, plan: Plan) -> BinaryIO:
    state.make(state.fleets)
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(open(f"{path}.new", "xb", opener=functools.partial(os.open, mode=0o600)))
        on_failure.callback(os.unlink, file.name)
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode({"version": JOURNAL_VERSION, "plan": plan}))
        file.flush()
        os.rename(f"{path}.new", path)
        on_failure.pop_all()
    return file


def _read_locked(path: str) -> tuple[BinaryIO, bytes]:
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(open(path, "rb"))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        content = file.read()
        on_failure.pop_all()
    return file, content


def _remove(path: str, file: BinaryIO) -> None:
    os.unlink(path)
    file.close()  # which is when the disk frees it


async def _mark(content: bytes, pool: Pool) -> None:
    journal = msgspec.json.decode(content, type=_Journal)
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
