"""Finding the databases within a caller's roots, by a bounded walk in a thread."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator

import trio
from msgspec import Struct

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.errors import ToolError
from keepline.protocol.fields import Arguments
from keepline.protocol.paths import PathScope
from keepline.supervisor.console.page import Page
from keepline.supervisor.tools.pipeline import guarded

MOST_FILES = 500
MOST_ENTRIES = 20_000
_WALK_S = 2
_HEADER = b"SQLite format 3\0"


class FindDatabases(Arguments):
    pass


class DatabaseFile(Struct):
    path: str
    name: str  # from its root
    bytes: int


class Found(Struct):
    roots: list[str] | None  # None where any path is allowed
    files: list[DatabaseFile] = []
    is_partial: bool = False


async def find_databases(page: Page, _: FindDatabases) -> Found:
    async with guarded(page.new_call(), TOOLS["sqlite_list_tables"], "console_databases"):
        if not page.caller.paths.fences:
            return Found(roots=None)
        with trio.move_on_after(5 * _WALK_S):
            return await trio.to_thread.run_sync(walk, page.caller.paths, abandon_on_cancel=True, limiter=page.disk)
        raise ToolError("timeout", "a folder within the roots does not answer; type the database's path")


def walk(scope: PathScope) -> Found:
    """The shallowest first. A database is known by its header, whatever its name."""
    allowed = {real for allowlist in scope.fences for root in allowlist if (real := _allowed(scope, root))}
    roots = sorted(root for root in allowed if not any(root.startswith(f"{other}/") for other in allowed))
    found, deadline = Found(roots), time.monotonic() + _WALK_S
    for count, (root, entry) in enumerate(_entries(roots)):
        if count >= MOST_ENTRIES or len(found.files) >= MOST_FILES or time.monotonic() > deadline:
            found.is_partial = True
            break
        with contextlib.suppress(OSError, UnicodeError):  # unreadable, gone, or with a name that JSON cannot carry
            if entry.path.encode() and entry.is_file() and _allowed(scope, entry.path) and _is_database(entry.path):
                name = os.path.relpath(entry.path, root if len(roots) == 1 else os.path.dirname(root))
                found.files.append(DatabaseFile(entry.path, name, entry.stat().st_size))
    found.files.sort(key=lambda file: file.name.casefold())
    return found


def _entries(roots: list[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    folders = deque((root, root) for root in roots)
    while folders:
        root, folder = folders.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    folders.append((root, entry.path))
                yield root, entry


def _allowed(scope: PathScope, path: str) -> str | None:
    try:
        return scope.resolve(path)
    except ToolError:
        return None


def _is_database(path: str) -> bool:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        return file.read(len(_HEADER)) == _HEADER
