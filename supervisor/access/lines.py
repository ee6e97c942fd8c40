"""A role's `commands` and `confirm`, applied to every way of typing."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keepline.protocol.dialogue import Answer, command_lines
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


def inputs_of(command: str | None, key: str | None = None, *, enter: bool = True) -> list[Input]:
    if key == "enter":
        return [Input()]
    if key is not None:  # one that types a character has it as its text, to be masked like any other
        return [Input(key, False) if len(key) == 1 else Input(" " if key == "space" else "", False, key)]
    if command is None:
        return []
    *whole, last = command_lines(command + "\0")
    last = last.removesuffix("\0")
    return [*map(Input, whole), *([Input(last, enter)] if last or enter else [])]


def inputs_of_run(command: str | None, key: str | None, answers: Iterable[Answer] | None) -> list[Input]:
    typed = inputs_of(None, key) if key else [*map(Input, command_lines(command or ""))]
    return [*typed, *(entry for answer in answers or () for entry in inputs_of(answer.send, answer.key))]


def needing_a_yes(roles: Sequence[Role], inputs: Sequence[Input], encoding: str, *, half_typed: bool) -> list[Input]:
    """The inputs that a person must confirm. Raises `denied` if `commands` forbids any."""
    allowlists = [role.commands for role in roles if role.commands is not None]
    if not allowlists and not any(role.confirm for role in roles):
        return []
    doubtful = []
    for number, entry in enumerate(inputs, 1):
        if entry.key == "ctrl-c" or (entry == EXIT_CHECK and not half_typed):
            continue
        # What the device will make of these cannot be known from the text.
        if reason := _why_opaque(entry, encoding, half_typed):
            if allowlists:
                raise ToolError("denied", f"this role may type only whole, plain lines, and {reason}")
            doubtful.append(entry)
            continue
        for allowlist in allowlists:
            if not any(re.fullmatch(pattern, entry.text) for pattern in allowlist):
                raise _outside(allowlist, entry, number)
        if confirm_rule(roles, entry.text) is not None:
            doubtful.append(entry)
    return doubtful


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
