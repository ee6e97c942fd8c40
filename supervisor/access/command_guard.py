"""A `Command` is what one call would type. A session's `CommandGuard` knows what it would be typed onto.

Neither does I/O. The guard reads the session's ring, and keeps there the one fact that must outlive a supervisor: that
a line is half typed.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

import msgspec

from keepline.protocol.dialogue import Answer
from keepline.protocol.errors import ToolError
from keepline.protocol.platforms import Platform, builtin_platforms, platform_named
from keepline.protocol.ring import Ring
from keepline.supervisor.access.audit.records import MAX_TEXT_CHARACTERS
from keepline.supervisor.access.lines import EXIT_CHECK, Input, Lines, confirm_rule, judge
from keepline.supervisor.access.password_prompts import asks_for_password, is_password_prompt
from keepline.supervisor.access.secrecy import (
    HIDDEN,
    brings_a_password_prompt,
    expects_a_password_prompt,
    is_plain_text,
    pieces_without_settings_of_secrets,
    without_settings_of_secrets,
)
from keepline.supervisor.config.keys import Role

_REFUSALS = ("denied", "declined", "session_busy", "audit_failed")  # a call that ends so has typed nothing
_REMEMBERED_CHARACTERS = 1000
_LINES_IN_A_PIECE = 200
_PROMPT_BYTES = 200
_UNKNOWN = "(unknown)"
_PARTING_BYTES = 16 << 10
# A full-screen program sets the cursor keys' mode or the alternate screen as it starts, and resets them as it ends.
_PROGRAM_MODE = re.compile(rb"\x1b\[\?(?:1|47|1047|1049)([hl])")
# A pager, or a program that sets no mode, takes q without an echo, and then a prompt comes on a fresh line.
_FRESH_LINE = re.compile(rb"(?:[\r\n]|\x1b\[\d?[JK])[^\r\n]+\Z")
_CODE = re.compile(r"\x1b\[[0-?]*[@-~]")

_Secrecy = Literal["plain", "suspect", "password"]


class Outcome(msgspec.Struct):
    """What is needed of a `RunResult`, whose output stays undecoded."""

    status: str
    prompt: str
    failed_line: int | None = None
    answered: list[int] | None = None


class Command:
    """As the role's rules judge it, and as a person and the audit log see it: with passwords hidden, and no more."""

    def __init__(
        self,
        roles: Sequence[Role],
        lines: Lines,
        mask: Callable[[str], str],
        answers: Sequence[Answer] = (),
        extras: Sequence[Input] = (),
        *,
        is_secret: bool = False,
    ) -> None:
        """`mask` hides the secrets that Keepline holds. `extras` stand for what it would type for the caller."""
        self.lines = lines
        self.answers = [(Lines(answer.send, answer.key), answer.expect) for answer in answers]
        self.extras = extras
        self.outcome: Outcome | None = None  # of a run that has ended
        self.is_cut_in_the_log = False
        # What a session's guard has seen.
        self.onto: str | None = None  # the unfinished line that it was judged with
        self.follows_enable = False
        self.asked_at: int | None = None  # the guard's count of typings when it saw a password prompt
        self._roles = roles
        self._mask = mask
        self._is_secret = is_secret

    def doubts(self, encoding: str, *, half_typed: bool) -> Iterator[bool]:
        """Whether each input needs a person's yes. Raises `denied`."""
        return judge(self._roles, (entry for entry, _ in self._inputs()), encoding, half_typed=half_typed)

    def for_a_person(self) -> Iterator[str]:
        """A mere suspicion hides no line that needs the yes."""
        for index, (entry, secrecy) in enumerate(self._inputs()):
            is_harmless = secrecy == "suspect" and confirm_rule(self._roles, entry.text) is None
            yield self._labelled(index, entry, is_hidden=secrecy == "password" or is_harmless)

    def for_the_log(self) -> str | None:
        """Only as much is looked at as the log keeps of a refusal."""
        text, enough = "", 2 * MAX_TEXT_CHARACTERS
        for index, (entry, secrecy) in enumerate(self._inputs()):
            text += "\n" * bool(index) + self._labelled(index, entry, is_hidden=secrecy != "plain")
            if len(text) > enough:
                self.is_cut_in_the_log = True
                rest = f"… ({max(len(text), len(self.lines.text))} characters)"
                return without_settings_of_secrets(text[:enough])[: MAX_TEXT_CHARACTERS - len(rest)] + rest
        return without_settings_of_secrets(text) or None

    def whole_for_the_log(self) -> Iterator[str]:
        """In pieces, between which the caller can pause."""
        lines: list[str] = []
        for index, (entry, secrecy) in enumerate(self._inputs()):
            lines.append("\n" * bool(index) + self._labelled(index, entry, is_hidden=secrecy != "plain"))
            if len(lines) == _LINES_IN_A_PIECE:
                yield from pieces_without_settings_of_secrets("".join(lines))
                lines.clear()
        yield from pieces_without_settings_of_secrets("".join(lines))

    def ending(self) -> list[Input]:
        """The last two of its lines, which decide what it leaves unfinished. The last is masked, to be remembered."""
        if not (lines := self.lines.last_two()) or lines[-1].ends_the_line:
            return lines
        is_hidden = brings_a_password_prompt(lines[0].text) if lines[1:] else self._first_secrecy() != "plain"
        return [*lines[:-1], self._shown(lines[-1], is_hidden)]

    def _first_secrecy(self) -> _Secrecy:
        if self._is_secret or self.asked_at is not None:
            return "password"
        return "suspect" if self.follows_enable else "plain"

    def _inputs(self) -> Iterator[tuple[Input, _Secrecy]]:
        secrecy, outcome = self._first_secrecy(), self.outcome
        for number, line in enumerate(self.lines, 1):
            yield line, secrecy
            # A run types a line only at a command prompt, and stops at a question.
            if outcome and outcome.status == "done":
                secrecy = "plain"
            elif outcome and outcome.failed_line == number and is_password_prompt(outcome.prompt):
                secrecy = "password"
            else:
                secrecy = "suspect" if brings_a_password_prompt(line.text) else "plain"
        for lines, expect in self.answers:
            secrecy = "plain"
            if expects_a_password_prompt(expect):
                secrecy = "password" if is_plain_text(expect) else "suspect"
            for line in lines:
                yield line, secrecy
                secrecy = "plain"
        for entry in self.extras:
            yield entry, "plain"

    def _labelled(self, index: int, entry: Input, *, is_hidden: bool) -> str:
        """A caller can make any line look like a password, so what is hidden still names the rule that it matches."""
        shown = self._shown(entry, is_hidden)
        label = " (secret)" if self._is_secret and index == 0 else ""
        if shown != entry and (rule := confirm_rule(self._roles, entry.text)):
            label += f" (masked; it matches {rule})"
        return str(shown._replace(text=shown.text + label) if label else shown)

    def _shown(self, entry: Input, is_hidden: bool) -> Input:
        text, is_entered, key = entry
        return Input(HIDDEN, is_entered) if text and is_hidden else Input(self._mask(text), is_entered, key)


class CommandGuard:
    """A command passes through `admitting`, `check_again` and `typing`, in that order."""

    def __init__(self, ring: Ring, encoding: str, platform: str, own_platforms: Mapping[str, Platform]) -> None:
        self._ring = ring
        self._encoding = encoding
        self._platform = platform
        self._own_platforms = own_platforms
        self._line = ""
        self._key_at: int | None = None  # the stream's length, if a single key was the last to be typed
        self._typings = 0  # grows when a call begins to type, and again when it ends
        self._enable: tuple[Command, int] | None = None  # if the last to come ends in one; and the stream's length then

    @property
    def unfinished_line(self) -> str | None:
        """What callers have typed since the last Enter, unless a full-screen program took it."""
        if self._key_at is not None and self._ring.half_typed and self._has_program_ended(self._key_at):
            self._leave(None, ())
        return self._line or _UNKNOWN if self._ring.half_typed else None

    def start_afresh(self) -> None:
        """For a new connection."""
        self._leave(None, ())

    def is_at_password_prompt(self) -> bool:
        ring, echo, end = self._ring, self.unfinished_line or "", self._ring.end
        platform = platform_named(self._platform, self._own_platforms)
        return asks_for_password(
            lambda count: ring.snapshot(end - count, end)[1],
            self._encoding,
            (platform or builtin_platforms()["generic"]).logs,
            None if echo.endswith(HIDDEN) else echo,
        )

    def look_at(self, command: Command) -> None:
        """Tells it whether its first line would be a password."""
        if command.lines.last_two():
            self._look_for_a_password_prompt(command)
            command.follows_enable = self._enable is not None and not self._is_answered(*self._enable)

    @contextmanager
    def admitting(self, command: Command) -> Iterator[None]:
        """Goes around the whole call, since a password can be sent straight after `enable`, before the device asks."""
        command.onto, before, typings = self.unfinished_line, self._enable, self._typings
        self.look_at(command)
        if lines := command.lines.last_two():
            if brings_a_password_prompt(lines[-1].text):
                self._enable = command, self._ring.end
            elif not command.follows_enable or any(line.ends_the_line and line != Input() for line in lines):
                self._enable = None  # but not for a bare Enter, which may be that of `enable` itself
        after = self._enable
        try:
            yield
        except Exception as error:
            if self._enable is after and (_is_refusal(error) or self._typings == typings):
                self._enable = before
            raise

    def check_again(self, command: Command) -> None:
        """While a call waited, for a yes or for its turn, others may have typed and the device may have answered."""
        if command.lines.last_two():
            self._look_for_a_password_prompt(command)
        if self.unfinished_line != command.onto and any(command.doubts(self._encoding, half_typed=True)):
            raise ToolError("declined", "another call typed on this line meanwhile, so nothing was typed; call again")

    @contextmanager
    def typing(self, command: Command, *, may_be_cut: bool) -> Iterator[None]:
        """A line counts as unfinished from when it may be, and as finished only once that is known.

        Otherwise a Ctrl-C that is never typed, because its call fails or its answer never matches, would clear the way
        for the second half of a forbidden line. Inside, give a run its `outcome`.
        """
        ring, lines, answers = self._ring, command.ending(), [each.last_two()[-1] for each, _ in command.answers]
        before, sent_before, connection = self.unfinished_line, ring.sent_bytes, ring.connection
        self._typings = typings = self._typings + 1
        position = ring.end
        self._leave(before, _unfinished([*lines, *answers]))
        meanwhile, failure = self.unfinished_line, None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            was_alone, self._typings = self._typings == typings, self._typings + 1
            now, sent, outcome = self.unfinished_line, ring.sent_bytes - sent_before, command.outcome
            has_stopped_early = failure is not None or (outcome is not None and outcome.status == "running")
            if ring.connection != connection:
                pass  # what it typed went with the old one
            elif _is_refusal(failure) or (isinstance(failure, ToolError) and failure.code == "invalid_argument"):
                # Bytes may go out while a refused run waits, such as a keepalive. A bad argument can be a later line's.
                if now == meanwhile and (not sent or (_is_refusal(failure) and was_alone)):
                    self._leave(before, ())
            elif has_stopped_early and may_be_cut and self._is_cut_short(command, sent):
                self._leave(now, [Input(_UNKNOWN, is_entered=False)])
            elif failure is None and sent:
                given = [answers[index] for index in (outcome and outcome.answered) or ()]
                if now != meanwhile:  # another call typed too, in an order that is not known
                    self._leave(now, _unfinished(given))
                elif outcome and next(iter(command.lines), Input()).text.rstrip().endswith("?"):
                    self._leave(before, given)  # it may have been erased in place of being entered
                else:
                    self._leave(before, [*lines, *given])
                    if was_alone and not given and len(command.lines.text) <= 1:
                        self._key_at = position

    def _look_for_a_password_prompt(self, command: Command) -> None:
        """One that went away by itself still counts, as the line was meant for it. One that was answered does not."""
        if self.is_at_password_prompt():
            command.asked_at = self._typings
        elif command.asked_at != self._typings:
            command.asked_at = None

    def _has_program_ended(self, since: int) -> bool:
        """As top does at `q`. Longer text may have been typed ahead, for the shell that comes after it."""
        start, tail = self._ring.snapshot(max(since, self._ring.end - _PARTING_BYTES), self._ring.end)
        took_q = self._line.endswith(("q", "Q")) and start == since and b"q" not in tail.lower()
        has_quit = took_q and _FRESH_LINE.search(tail[-_PROMPT_BYTES:]) is not None
        return has_quit or _PROGRAM_MODE.findall(tail)[-1:] == [b"l"]

    def _is_answered(self, command: Command, since: int) -> bool:
        """A prompt may answer an earlier line. So one counts only once this line has been echoed after another."""
        if command.outcome and command.outcome.status in ("done", "error"):
            return True
        typed, end = command.lines.last_two()[-1].text.strip(), self._ring.end
        before = self._shown(since - _PROMPT_BYTES, since).rpartition("\n")[2]
        *lines, _ = map(str.rstrip, (before + self._shown(since, since + _PARTING_BYTES)).split("\n"))
        is_echoed = any(_ends_in_a_prompt(line.removesuffix(typed)) for line in lines if line.endswith(typed))
        return is_echoed and _ends_in_a_prompt(self._shown(end - _PROMPT_BYTES, end))

    def _shown(self, start: int, end: int) -> str:
        return _CODE.sub("", self._ring.snapshot(start, end)[1].decode(self._encoding, "replace"))

    def _is_cut_short(self, command: Command, sent: int) -> bool:
        """Whether the typing may have stopped in mid-line. Enter takes one byte or two."""
        data = command.lines.text.encode(self._encoding, "replace")
        if EXIT_CHECK in command.extras and sent > data.find(b"\n") + 2:  # the length of the platform's line is unknown
            return True
        return sent < len(data) + data.count(b"\n") - 1

    def _leave(self, line: str | None, inputs: Iterable[Input]) -> None:
        self._key_at = None
        for entry in inputs:
            line = None if entry.ends_the_line else (line or "") + (entry.text or str(entry))
        self._line, self._ring.half_typed = (line or "")[-_REMEMBERED_CHARACTERS:], line is not None


def _ends_in_a_prompt(text: str) -> bool:
    return text.rstrip(" ").endswith(("#", ">", "$", "%", "]"))


def _unfinished(inputs: Iterable[Input]) -> list[Input]:
    return [entry for entry in inputs if not entry.ends_the_line]


def _is_refusal(error: BaseException | None) -> bool:
    return isinstance(error, ToolError) and error.code in _REFUSALS
