"""sqlite_databases: the supervisor says where to look, and a worker looks."""

from itertools import chain

import msgspec

from keepline.protocol.finding import FindDatabases, ListDatabases
from keepline.supervisor.processes.backlog import Job
from keepline.supervisor.tools.call import Call

_TIMEOUT_S = 10  # the walk stops itself long before, unless a disk does not answer


async def list_databases(call: Call, request: ListDatabases, *, only_roots: bool = False) -> msgspec.Raw:
    """A caller with no roots is shown the folders where its relative paths start, unless `only_roots`."""
    call.target = request.folder
    paths = await call.path_scope([request.folder or "."])
    call.target = request.folder and paths.locate(request.folder)
    roots = [*chain(*paths.fences)] if paths.fences or only_roots else [paths.base, *paths.other_bases]
    search = FindDatabases(call.core.config.keys.sqlite.databases, roots, request.folder, request.match)
    return await call.core.sqlite.run(Job(search, call.limits(_TIMEOUT_S, paths), call, group="sqlite_databases"))
