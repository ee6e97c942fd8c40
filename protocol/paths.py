"""Which files a caller may reach. The supervisor states the scope; a worker, which may wait on a disk, applies it."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from keepline.protocol.errors import ToolError


class PathScope(Struct, frozen=True, omit_defaults=True):
    """Every path in it is absolute. The supervisor's event loop may call only `locate` and `is_sought`."""

    base: str  # where a relative path starts
    fences: tuple[tuple[str, ...], ...] = ()  # a path must lie under some root of every allowlist
    # Keepline's own files and folders. On a worker's pipe, None stands for the same as in its previous job.
    private: frozenset[str] | None = frozenset()
    shared: str | None = None  # the one folder among those that is for callers
    may_create: bool = True
    other_bases: tuple[str, ...] = ()  # where else a relative path may find a file that exists
    why_not_create: str | None = None  # where the reason is neither the role nor the kind of call

    def locate(self, path: str) -> str:
        """The absolute form of a path, found without waiting. `~user` stays, as a directory server may have to say."""
        first, slash, rest = path.partition("/")
        if slash and not first:
            return path
        if first == "~" and (home := os.environ.get("HOME")):
            return home.rstrip("/") + slash + rest or "/"
        return path if first.startswith("~") else os.path.join(self.base, path)

    def is_sought(self, path: str) -> bool:
        return bool(self.other_bases) and not path.startswith(("/", "~"))

    def seeking(self, path: str) -> "PathScope":
        """The same scope, but starting at the first root in which the path exists and is allowed."""
        bases = (self.base, *self.other_bases) if self.is_sought(path) else ()
        for base in bases:
            with contextlib.suppress(ToolError):
                if os.path.exists(self._within_limits(os.path.join(base, path))):
                    return replace(self, base=base, other_bases=tuple(other for other in bases if other != base))
        return self

    def expand(self, path: str) -> str:
        """The absolute form of any path. Like `resolve`, it may block."""
        if not path or "\0" in path:
            raise ToolError("bad_path", f"{path!r} is not a file name; give the path of a file")
        return os.path.join(self.base, os.path.expanduser(path))

    def resolve(self, path: str) -> str:
        """The real path of a file to read or to create, or the reason why the caller may not have it."""
        real = self._within_limits(path)
        if self._is_hidden(path, real):
            way_out = "use another path, or name its folder with --root or in `roots`"
            raise ToolError("denied", f"{path} is among the home folder's hidden files, which are closed; {way_out}")
        return real

    def resolve_database(self, path: str) -> str:
        """As `resolve`, but it is sought in every root, and opens among the hidden files if it is there already."""
        real = (scope := self.seeking(path))._within_limits(path)
        with contextlib.suppress(OSError):
            if os.path.getsize(real):  # SQLite refuses any other file, but would make a database of an empty one
                return real
        return scope.resolve(path)

    def _within_limits(self, path: str) -> str:
        real = _real_path(self.expand(path))
        assert self.private is not None
        if any(own in self.private and not self._is_shared(real, own) for own in _with_parents(real)):
            raise ToolError("denied", f"{path} is one of Keepline's own files, which no tool may reach")
        for roots in self.fences:
            if not is_within(real, roots):
                allowed = ", ".join(roots) or "none"
                raise ToolError("denied", f"{path} is outside the allowed folders ({allowed}); use a path inside")
        return real

    def _is_shared(self, real: str, own: str) -> bool:
        """A secret's file stays private even if it lies in the shared folder."""
        return self.shared is not None and _is_under(self.shared, own) and _is_under(real, self.shared)

    def _is_hidden(self, path: str, real: str) -> bool:
        """Keys and start-up scripts lie in `~/.*`. A folder that was named opens them, unless it holds all of `~`."""
        home = os.path.realpath(os.path.expanduser("~"))
        named = filter(None, (self.base, self.shared, *itertools.chain(*self.fences)))
        opened = [folder for folder in named if not _is_under(home, folder)]
        if is_within(real, opened):
            return False
        prefix, targets = os.path.join(home, "."), _hidden_links_targets(home)
        places = (place for place in (real, *_links_on(self.expand(path))) if not is_within(place, opened))
        return any(place.startswith(prefix) or is_within(place, targets) for place in places)


def is_within(path: str, roots: Iterable[str]) -> bool:
    """By the names alone: no link is followed."""
    return any(_is_under(path, root) for root in roots)


def _real_path(path: str) -> str:
    with contextlib.suppress(OSError):
        return os.path.realpath(path, strict=True)
    # At a loop of links, realpath gives up and leaves the links after it unresolved.
    if (real := os.path.realpath(path)) != os.path.realpath(real):
        raise ToolError("bad_path", f"{path} leads through a loop of symbolic links; give the file's own path")
    return real


def _hidden_links_targets(home: str) -> list[str]:
    """Where `~/.bashrc` and its like really are, when they are links into a folder of dotfiles."""
    try:
        with os.scandir(home) as entries:
            targets = [os.path.realpath(entry) for entry in entries if entry.name[0] == "." and entry.is_symlink()]
    except OSError:  # a service's account may have no home
        return []
    return [target for target in targets if not _is_under(home, target)]


def _links_on(path: str) -> set[str]:
    """The own place of each link through which the path leads."""
    links, pending = set[str](), [path]
    while pending:
        for folder, name in map(os.path.split, filter(os.path.islink, _with_parents(pending.pop()))):
            if (link := os.path.join(os.path.realpath(folder), name)) not in links:
                links.add(link)
                pending.append(os.path.join(folder, os.readlink(link)))
    return links


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def _is_under(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")
