"""sqlite_databases: the files that the config describes, then a bounded walk of the caller's roots."""

import contextlib
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

from keepline.protocol.errors import ToolError
from keepline.protocol.finding import DatabaseFile, FindDatabases, ListDatabasesResult
from keepline.protocol.paths import PathScope, is_within
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.pages import encode
from keepline.workers.sqlite.rawtext import is_raw, readable

_MOST_BYTES = 50_000
_MOST_ENTRIES = 100_000
_WALK_S = 2
_HEADER = b"SQLite format 3\0"
_SMALLEST_PAGE = 512
_NOT_ON_A_DISK = ("/dev", "/sys")


def find_databases(call: FindDatabases, job: Job) -> ListDatabasesResult:
    handles.close_idle(idle_s=0)  # reading a header would drop this process's locks on that file, unknown to SQLite
    scope = job.limits.paths or PathScope(os.getcwd())
    folders = [_folder(call.folder, scope)] if call.folder else _allowed_roots(call.roots, scope)
    described = {path: text for path, text in call.described.items() if not call.folder or is_within(path, folders)}
    result, found = ListDatabasesResult([], [*map(readable, folders)]), dict[str, DatabaseFile]()
    room = min(_MOST_BYTES, job.limits.result_bytes) - len(encode(result)) - len(',"truncated":true')
    wanted, deadline = (call.match or "").casefold(), time.monotonic() + _WALK_S
    for count, path in enumerate(chain(described, _paths_below(folders, scope))):
        job.check()
        is_wanted = any(wanted in text.casefold() for text in (path, described.get(path, "")))
        if is_wanted and (file := _database_at(path, scope)) and file.db_path not in found:
            file.description = described.get(file.db_path) or None
            if (room := room - len(encode(file)) - 1) >= 0:
                found[file.db_path] = file
        if room < 0 or count >= _MOST_ENTRIES or time.monotonic() > deadline:
            result.truncated = True
            break
    result.databases = sorted(found.values(), key=lambda file: (not file.description, file.db_path.casefold()))
    return result


def _folder(path: str, scope: PathScope) -> str:
    if not os.path.isdir(real := scope.seeking(path).resolve(path)):
        raise ToolError("bad_path", f"{readable(real)} is not a folder; name one, or leave folder out")
    return real


def _allowed_roots(roots: list[str], scope: PathScope) -> list[str]:
    return list(dict.fromkeys(real for root in roots if (real := _allowed(scope.resolve, root))))


def _paths_below(roots: list[str], scope: PathScope) -> Iterator[str]:
    """The shallowest first. It enters no hidden folder that is not itself a root, and follows no link to a folder."""
    folders, skipped = deque(roots), {*roots, *(scope.private or ()), *_NOT_ON_A_DISK}
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.path not in skipped:
                    folders.append(entry.path)
                yield entry.path


def _database_at(path: str, scope: PathScope) -> DatabaseFile | None:
    """Known by its header, whatever its name. Few other files are a whole number of pages, so few are opened."""
    with contextlib.suppress(OSError):  # unreadable, or gone
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or not status.st_size or status.st_size % _SMALLEST_PAGE:
            return None
        if (real := _allowed(scope.resolve_database, path)) and not is_raw(real):  # JSON cannot carry a raw name
            with open(os.open(real, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                return DatabaseFile(real, status.st_size) if file.read(len(_HEADER)) == _HEADER else None
    return None


def _allowed(resolve: Callable[[str], str], path: str) -> str | None:
    try:
        return resolve(path)
    except ToolError:
        return None
