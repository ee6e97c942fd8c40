"""Kinds of device, as data: one TOML file each, beside this one. `generic.toml` explains every key."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from keepline.protocol.errors import suggest
from keepline.protocol.fields import QuietSeconds
from keepline.protocol.keys import KEY_BYTES

PLATFORM_VERSION = 1
INHERITED = "..."  # in a list, stands for the entries of the platform that is extended
NAME_GROUP = re.compile(r"\(\?P<name>[^()]*\)")  # in a family of prompts

Newline = Literal["auto", "crlf", "cr", "lf"]


class Platform(msgspec.Struct, frozen=True, cache_hash=True, forbid_unknown_fields=True, kw_only=True):
    version: int = PLATFORM_VERSION
    name: str
    templates: str | None = None  # its name in ntc-templates
    chosen_by_prompts: tuple[str, ...] = ()
    chosen_by_options: tuple[int, ...] = ()
    prompts: tuple[str, ...] = ()
    prompt_families: tuple[str, ...] = ()
    continuations: tuple[tuple[str, str], ...] = ()
    short_prompts: tuple[str, ...] = ()
    unlikely_prompts: tuple[str, ...] = ()
    not_prompts: tuple[str, ...] = ()
    preambles: tuple[str, ...] = ()
    pagers: tuple[str, ...] = ()
    pager_shapes: tuple[str, ...] = ()
    pager_ends: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    complaint_shapes: tuple[str, ...] = ()
    harmless: tuple[str, ...] = ()
    show_commands: tuple[str, ...] = ()
    logs: tuple[str, ...] = ()
    stray_logs: tuple[str, ...] = ()
    log_commands: tuple[str, ...] = ()
    username_prompts: tuple[str, ...] = ()
    password_prompts: tuple[str, ...] = ()
    rejections: tuple[str, ...] = ()
    wake_requests: tuple[str, ...] = ()
    greetings: tuple[str, ...] = ()
    login_offers: tuple[str, ...] = ()
    unprivileged: tuple[str, ...] = ()
    configuration: tuple[str, ...] = ()
    shells: tuple[str, ...] = ()
    help_lines: tuple[str, ...] = ()
    enable: str = ""
    enable_keeps_prompt: bool = False
    paging_off: tuple[str, ...] = ()
    after_help: str = ""
    exit_command: str = ""
    wake: tuple[str, ...] = ()
    enter: Newline = "auto"
    enter_repeats: bool = False
    quiet_s: QuietSeconds | None = None


_LISTS_OF_TEXT = [field.name for field in msgspec.structs.fields(Platform) if field.type == tuple[str, ...]]
PATTERN_KEYS = tuple(key for key in _LISTS_OF_TEXT if key not in ("paging_off", "wake", "prompt_families"))
_NOT_INHERITED = {"chosen_by_prompts": (), "chosen_by_options": ()}


def any_of(patterns: Iterable[str]) -> str:
    """One expression for the list. A leading `(?i)` applies to its own entry alone."""
    groups = [f"(?i:{entry[4:]})" if entry.startswith("(?i)") else f"(?:{entry})" for entry in patterns]
    return f"(?:{'|'.join(groups)})" if groups else "(?!)"


@cache
def builtin_platforms() -> dict[str, Platform]:
    tables = {path.stem: _parse(path.read_text("utf-8")) for path in sorted(Path(__file__).parent.glob("*.toml"))}
    platforms = {"generic": msgspec.convert({**tables.pop("generic"), "name": "generic"}, Platform)}
    for name in sorted(tables, key=lambda name: "extends" in tables[name]):
        platforms[name] = _build(tables[name], name, platforms)
    return platforms


def load_platform(text: str, name: str, others: Mapping[str, Platform] | None = None) -> Platform:
    """A user's platform, which may extend a built-in one or one of `others`. Raises `ValueError`."""
    try:
        platform = _build(_parse(text), name, {**builtin_platforms(), **(others or {})})
        _check(platform)
    except ValueError as error:
        raise ValueError(f'platform "{name}": {error}') from None
    return platform


def _parse(text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML ({error}); write patterns in 'single quotes'") from None


def _build(table: dict[str, Any], name: str, known: Mapping[str, Platform]) -> Platform:
    if (version := table.get("version", PLATFORM_VERSION)) != PLATFORM_VERSION:
        raise ValueError(f"version is {version!r}, and this Keepline reads version {PLATFORM_VERSION}")
    parent = str(table.get("extends", "generic"))
    if parent not in known:
        raise ValueError(f'it extends "{parent}", which is not a platform{suggest(parent, known)}')
    fields = msgspec.structs.asdict(known[parent]) | _NOT_INHERITED
    for key, value in table.items():
        if key == "extends":
            continue
        if key not in fields:
            raise ValueError(f'unknown key "{key}"{suggest(key, [*fields, "extends"])}')
        if isinstance(inherited := fields[key], tuple):
            entries = value if isinstance(value, list) else [value]
            fields[key] = [each for entry in entries for each in (inherited if entry == INHERITED else [entry])]
        else:
            fields[key] = value
    try:
        return msgspec.convert({**fields, "name": name}, Platform)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _check(platform: Platform) -> None:
    for key in PATTERN_KEYS:
        patterns = getattr(platform, key)
        for group in [*([pattern] for pattern in patterns), patterns]:
            try:
                re.compile(group[0] if len(group) == 1 else "")
                matches_nothing = re.compile(any_of(group)).fullmatch("")
            except (re.error, RecursionError, OverflowError) as error:
                raise ValueError(f"{key} has {'|'.join(group)!r}, which is not a valid pattern ({error})") from None
            if matches_nothing:
                raise ValueError(f"{key} has {group[0]!r}, which matches an empty line; make it ask for some text")
    for pattern in (*platform.prompt_families, *(each for pair in platform.continuations for each in pair)):
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{pattern!r} is not a valid pattern ({error})") from None
    for family in platform.prompt_families:
        if not NAME_GROUP.search(family):
            raise ValueError(f"prompt_families has {family!r}; give it a group (?P<name>...) with no group inside")
    for name, keys in (("after_help", filter(None, [platform.after_help])), ("wake", platform.wake)):
        for key in keys:
            if key not in KEY_BYTES and (name, key) != ("wake", "enter"):
                raise ValueError(f'{name} has "{key}", which is no key; give one such as "ctrl-u"')
    for command in (platform.enable, platform.exit_command, *platform.paging_off):
        if not command.isprintable():
            raise ValueError(f"the command {command!r} has a control character; give one plain line for each")
