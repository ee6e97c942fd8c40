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


class Stroke(NamedTuple):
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
EXIT_CHECK = Stroke(is_entered=False, key="check_exit")


def login_stroke(username: str | None) -> Stroke:
    """A caller can choose the name and make an echo look like the question, so a login may type anything."""
    return Stroke(is_entered=False, key=f"{_LOGIN} as {username}" if username else _LOGIN)


def strokes_of(command: str | None, key: str | None = None, *, enter: bool = True) -> list[Stroke]:
    if key == "enter":
        return [Stroke()]
    if key is not None:  # one that types a character has it as its text, to be masked like any other
        return [Stroke(key, False) if len(key) == 1 else Stroke(" " if key == "space" else "", False, key)]
    if command is None:
        return []
    *whole, last = command_lines(command + "\0")
    last = last.removesuffix("\0")
    return [*map(Stroke, whole), *([Stroke(last, enter)] if last or enter else [])]


def strokes_of_run(command: str | None, key: str | None, answers: Iterable[Answer] | None) -> list[Stroke]:
    typed = strokes_of(None, key) if key else [*map(Stroke, command_lines(command or ""))]
    return [*typed, *(stroke for answer in answers or () for stroke in strokes_of(answer.send, answer.key))]


def needing_a_yes(roles: Sequence[Role], strokes: Sequence[Stroke], encoding: str, *, half_typed: bool) -> list[Stroke]:
    """The strokes that a person must confirm. Raises `denied` if `commands` forbids any."""
    fences = [role.commands for role in roles if role.commands is not None]
    if not fences and not any(role.confirm for role in roles):
        return []
    doubtful = []
    for number, stroke in enumerate(strokes, 1):
        if stroke.key == "ctrl-c" or (stroke == EXIT_CHECK and not half_typed):
            continue
        # What the device will make of these cannot be known from the text.
        if reason := _why_opaque(stroke, encoding, half_typed):
            if fences:
                raise ToolError("denied", f"this role may type only whole, plain lines, and {reason}")
            doubtful.append(stroke)
            continue
        for fence in fences:
            if not any(re.fullmatch(pattern, stroke.text) for pattern in fence):
                raise _outside(fence, stroke, number)
        if confirm_rule(roles, stroke.text) is not None:
            doubtful.append(stroke)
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


def _outside(fence: Sequence[str], stroke: Stroke, number: int) -> ToolError:
    """The line is not quoted, since it may be a password."""
    line = f"line {number}" if stroke.text else f"line {number}, a bare Enter,"
    patterns = ", ".join(f"`{pattern}`" if pattern else "a bare Enter" for pattern in fence)
    return ToolError("denied", f"{line} is not allowed, so nothing was typed; this role may type only: {patterns}")


def _why_opaque(stroke: Stroke, encoding: str, half_typed: bool) -> str | None:
    if stroke.key and stroke.key.startswith(_LOGIN):
        return "no login in mid-session; let telnet_connect log in"
    if stroke.key and stroke != EXIT_CHECK:
        return "no key but enter and ctrl-c"
    if not stroke.is_entered and not stroke.key:
        return "this one has no Enter"
    if half_typed:
        return "part of a line is already typed on this session; send ctrl-c first"
    if len(stroke.text) > _MAX_GUARDED_CHARACTERS:
        return f"this one is longer than {_MAX_GUARDED_CHARACTERS} characters"
    if _CONTROL.search(stroke.text.encode(encoding, "replace")):
        return "this one holds a control character, or a byte that a 7-bit device would take for one"
    return None
