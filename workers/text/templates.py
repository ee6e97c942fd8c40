"""Finds the TextFSM templates for a command: by a folder's index file, or else by the files' names.

textfsm's own index reader compiles a thousand rows before it answers, and never notices that a file has changed.
"""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import find_spec

_COMPLETION = re.compile(r"\[\[(.+?)\]\]")
_WORD = re.compile(r"[^\W_](?:[^\W_]|-)*")
_SUFFIX = ".textfsm"


class TemplateError(Exception):
    pass


def find_templates(platform: str | None, command: str, own_folders: Iterable[str]) -> list[str]:
    """Their paths. Where there are several, the later ones add columns to the first one's rows."""
    for folder in map(os.path.expanduser, own_folders):
        if names := _by_index(folder, platform, command) or _by_name(folder, platform, command):
            return [os.path.join(folder, name) for name in names]
    folder = _bundled_folder()
    return [os.path.join(folder, name) for name in _by_index(folder, platform, command)] if platform else []


def version_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


@lru_cache(maxsize=1)
def _bundled_folder() -> str:
    package = find_spec("ntc_templates")  # its data is all that is wanted, and importing it is slow
    if package is None or package.origin is None:
        raise TemplateError("the ntc-templates package is not installed")
    return os.path.join(os.path.dirname(package.origin), "templates")


def _by_index(folder: str, platform: str | None, command: str) -> list[str]:
    path = os.path.join(folder, "index")
    if not os.path.isfile(path):
        return []
    rows = _index_rows(path, version_of(path), platform or "generic")
    return next((names for pattern, names in rows if pattern.match(command)), [])


@lru_cache(maxsize=64)
def _index_rows(path: str, _version: object, platform: str) -> list[tuple[re.Pattern[str], list[str]]]:
    with open(path, encoding="utf-8-sig") as file:
        lines = [line for line in map(str.strip, file) if line and not line.startswith("#")]
    header = [name.strip() for name in lines[0].split(",")] if lines else []
    if "Template" not in header or "Command" not in header:
        raise TemplateError(f"{path} must begin with a header such as: Template, Hostname, Platform, Command")
    rows = []
    for line in lines[1:]:
        row = dict(zip(header, map(str.strip, line.split(",", len(header) - 1)), strict=False))
        try:
            if row.get("Command") and re.match(row.get("Platform", ""), platform):
                rows.append((re.compile(_COMPLETION.sub(_any_start, row["Command"])), row["Template"].split(":")))
        except (re.error, KeyError) as error:
            raise TemplateError(f"{path} has a bad row ({error}): {line}") from None
    return rows


def _any_start(completion: re.Match[str]) -> str:
    """`sh[[ow]]` stands for sh, sho and show."""
    return "".join(f"(?:{re.escape(letter)}" for letter in completion[1]) + ")?" * len(completion[1])


def _by_name(folder: str, platform: str | None, command: str) -> list[str]:
    """PLATFORM_show_ip_route.textfsm, or else show_ip_route.textfsm, which serves every platform."""
    typed = _WORD.findall(command.lower())
    names = sorted(name for name in os.listdir(folder) if name.endswith(_SUFFIX))
    for prefix in (f"{platform or 'generic'}_", ""):
        commands = {
            name: _WORD.findall(name[len(prefix) : -len(_SUFFIX)].lower()) for name in names if name.startswith(prefix)
        }
        found = [name for name, words in commands.items() if words == typed][:1] or [
            name
            for name, words in commands.items()
            if len(words) == len(typed) and all(map(str.startswith, words, typed))
        ]
        if len(found) > 1:
            raise TemplateError(f'"{command}" could mean {" or ".join(found)}; spell the command out')
        if found:
            return found
    return []
