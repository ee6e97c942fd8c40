"""A role's `commands` and `confirm`, applied to every way of typing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from keepline.protocol.errors import ToolError
from keepline.supervisor.config.keys import Role

_MAX_GUARDED_CHARACTERS = 4096
_LOGIN = "login"
# A device that strips the eighth bit takes 0x8d for Enter, so such bytes count as control characters too.
_CONTROL = re.compile(rb"[\x00-\x1f\x7f-\x9f\xff]")


class Input(NamedTuple):
    """A line, part of one, or a key."""

    text: str = ""
    is_entered: bool = True
    key: str | None = None

    @property
    def ends_the_line(self) -> bool:
        return self.is_entered or self.key == "ctrl-c"

    def __str__(self) -> str:
        if self.key:
            return f"<{self.key}>"
        return (self.text or "<enter>") if self.is_entered else f"{self.text}<no Enter>"


# The platform's own line, which no pattern need admit.
EXIT_CHECK = Input(is_entered=False, key="check_exit")


def login_input(username: str | None) -> Input:
    """A caller can choose the name and make an echo look like the question, so a login may type anything."""
    return Input(is_entered=False, key=f"{_LOGIN} as {username}" if username else _LOGIN)


class Lines:
    """Text to type, or one key. It is split only as it is read, since a send may have millions of lines."""

    def __init__(self, command: str | None = None, key: str | None = None, *, enter: bool = True) -> None:
        if key == "enter":
            command, key, enter = "", None, True
        self._key = key
        # Every line that is entered ends in a line feed.
        self.text = "" if key or command is None else command.replace("\r\n", "\n").replace("\r", "\n") + "\n" * enter

    @classmethod
    def of_runs(cls, commands: Iterable[str]) -> "Lines":
        """A run enters each line once, whether or not the last has a line end."""
        texts = (cls(command, enter=not command.endswith(("\r", "\n"))).text for command in commands if command)
        return cls("".join(texts), enter=False)

    def __iter__(self) -> Iterator[Input]:
        if key := self._key:  # one that types a character has it as its text, to be masked like any other
            yield Input(key, False) if len(key) == 1 else Input(" " if key == "space" else "", False, key)
        start = 0
        while (end := self.text.find("\n", start)) >= 0:
            yield Input(self.text[start:end])
            start = end + 1
        if start < len(self.text):
            yield Input(self.text[start:], False)

    def last_two(self) -> list[Input]:
        if (end := self.text.rfind("\n", 0, -1)) < 0:
            return list(self)
        return list(Lines(self.text[self.text.rfind("\n", 0, end) + 1 :], enter=False))


def has_rules(roles: Sequence[Role]) -> bool:
    return any(role.commands is not None or role.confirm for role in roles)


def judge(roles: Sequence[Role], inputs: Iterable[Input], encoding: str, *, half_typed: bool) -> Iterator[bool]:
    """Whether a person must confirm each input. Raises `denied` on coming to one that `commands` forbids."""
    if not has_rules(roles):
        return
    allowlists = [role.commands for role in roles if role.commands is not None]
    for number, entry in enumerate(inputs, 1):
        if entry.key == "ctrl-c" or (entry == EXIT_CHECK and not half_typed):
            yield False
        elif reason := _why_opaque(entry, encoding, half_typed):  # its text does not say what the device will do
            if allowlists:
                raise ToolError("denied", f"this role may type only whole, plain lines, and {reason}")
            yield True
        else:
            for allowlist in allowlists:
                if not any(re.fullmatch(pattern, entry.text) for pattern in allowlist):
                    raise _outside(allowlist, entry, number)
            yield confirm_rule(roles, entry.text) is not None


def confirm_rule(roles: Sequence[Role], line: str) -> str | None:
    """The first pattern that a line matches, as it is or as a device that ignores case and spacing reads it.

    A device that answers `?` with help at once leaves it out of the line.
    """
    if len(line) > _MAX_GUARDED_CHARACTERS:
        return None
    forms = {line, " ".join(line.split()), " ".join(line.replace("?", "").split())}
    patterns = (pattern for role in roles for pattern in role.confirm)
    return next((p for p in patterns if any(re.fullmatch(p, form, re.IGNORECASE) for form in forms)), None)


def _outside(allowlist: Sequence[str], entry: Input, number: int) -> ToolError:
    """The line is not quoted, since it may be a password."""
    line = f"line {number}" if entry.text else f"line {number}, a bare Enter,"
    patterns = ", ".join(f"`{pattern}`" if pattern else "a bare Enter" for pattern in allowlist)
    return ToolError("denied", f"{line} is not allowed, so nothing was typed; this role may type only: {patterns}")


def _why_opaque(entry: Input, encoding: str, half_typed: bool) -> str | None:
    if entry.key and entry.key.startswith(_LOGIN):
        return "no login in mid-session; let telnet_connect log in"
    if entry.key and entry != EXIT_CHECK:
        return "no key but enter and ctrl-c"
    if not entry.is_entered and not entry.key:
        return "this one has no Enter"
    if half_typed:
        return "part of a line is already typed on this session; send ctrl-c first"
    if len(entry.text) > _MAX_GUARDED_CHARACTERS:
        return f"this one is longer than {_MAX_GUARDED_CHARACTERS} characters"
    if _CONTROL.search(entry.text.encode(encoding, "replace")):
        return "this one holds a control character, or a byte that a 7-bit device would take for one"
    return None
