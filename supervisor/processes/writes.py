"""Writes to one file take turns, whatever name each gives it. A worker finds the real one: that needs the disk."""

import os

import msgspec

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.protocol.sqlite import DatabaseCall
from keepline.supervisor.processes.backlog import Job, Requester
from keepline.supervisor.processes.pool import Pool


async def write_in_turn(pool: Pool, request: DatabaseCall, limits: JobLimits, requester: Requester) -> msgspec.Raw:
    assert limits.paths
    limits.queued_for = os.fsencode(os.path.normpath(limits.paths.locate(request.db_path))).decode(errors="replace")
    while True:
        try:
            return await pool.run(Job(request, limits, requester, limits.queued_for))
        except ToolError as error:
            if "queue" not in error.details:
                raise
            limits.queued_for = error.details["queue"]
