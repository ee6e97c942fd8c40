"""What must be known of a session to judge its next command: what is left on its line, and whether a password is due.

It does no I/O. It reads the session's ring, and keeps there the one fact that must outlive a supervisor: `half_typed`.
A command passes through `admitting`, `check_again` and `typing`, in that order.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from keepline.protocol.errors import ToolError
from keepline.protocol.platforms import Platform, builtin_platforms
from keepline.protocol.ring import Ring
from keepline.supervisor.access.command import Command
from keepline.supervisor.access.lines import EXIT_CHECK, Input
from keepline.supervisor.access.password_prompts import asks_for_password
from keepline.supervisor.access.secrecy import HIDDEN, brings_a_password_prompt

_REFUSALS = ("denied", "declined", "session_busy")  # a call that ends so has typed nothing
_REMEMBERED_CHARACTERS = 1000
_PROMPT_BYTES = 200
_UNKNOWN = "(unknown)"


class CommandGuard:
    def __init__(self, ring: Ring, encoding: str, platform: str, own_platforms: Mapping[str, Platform]) -> None:
        self._ring = ring
        self._encoding = encoding
        self._platform = platform
        self._own_platforms = own_platforms
        self._line = ""
        self._typings = 0  # grows when a call begins to type, and again when it ends
        self._enabled_at: int | None = None  # the stream's length, if a command such as `enable` was the last to come

    @property
    def unfinished_line(self) -> str | None:
        """What callers have typed since the last Enter."""
        return self._line or _UNKNOWN if self._ring.half_typed else None

    def start_afresh(self) -> None:
        """For a new connection."""
        self._leave(None, ())

    def is_at_password_prompt(self) -> bool:
        ring, echo, end = self._ring, self.unfinished_line or "", self._ring.end
        platform = self._own_platforms.get(self._platform) or builtin_platforms().get(self._platform)
        return asks_for_password(
            lambda count: ring.snapshot(end - count, end)[1],
            self._encoding,
            (platform or builtin_platforms()["generic"]).logs,
            None if echo.endswith(HIDDEN) else echo,
        )

    @contextmanager
    def admitting(self, command: Command) -> Iterator[None]:
        """Goes around the whole call, since a password can be sent straight after `enable`, before the device asks."""
        command.onto, before, typings = self.unfinished_line, self._enabled_at, self._typings
        if lines := command.lines.last_two():
            self._look_for_a_password_prompt(command)
            command.follows_enable = before is not None and not self._shows_a_new_line(before)
            if brings_a_password_prompt(lines[-1].text):
                self._enabled_at = self._ring.end
            elif not command.follows_enable or any(line.ends_the_line for line in lines):
                self._enabled_at = None
        after = self._enabled_at
        try:
            yield
        except Exception as error:
            if self._enabled_at == after and (_is_refusal(error) or self._typings == typings):
                self._enabled_at = before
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

    def _look_for_a_password_prompt(self, command: Command) -> None:
        """One that went away by itself still counts, as the line was meant for it. One that was answered does not."""
        if self.is_at_password_prompt():
            command.asked_at = self._typings
        elif command.asked_at != self._typings:
            command.asked_at = None

    def _shows_a_new_line(self, since: int) -> bool:
        _, tail = self._ring.snapshot(max(since, self._ring.end - _PROMPT_BYTES), self._ring.end)
        _, line_end, line = tail.rpartition(b"\n")
        return bool(line_end and line)

    def _is_cut_short(self, command: Command, sent: int) -> bool:
        """Whether the typing may have stopped in mid-line. Enter takes one byte or two."""
        data = command.lines.text.encode(self._encoding, "replace")
        if EXIT_CHECK in command.extras and sent > data.find(b"\n") + 2:  # the length of the platform's line is unknown
            return True
        return sent < len(data) + data.count(b"\n") - 1

    def _leave(self, line: str | None, inputs: Iterable[Input]) -> None:
        for entry in inputs:
            line = None if entry.ends_the_line else (line or "") + (entry.text or str(entry))
        self._line, self._ring.half_typed = (line or "")[-_REMEMBERED_CHARACTERS:], line is not None


def _unfinished(inputs: Iterable[Input]) -> list[Input]:
    return [entry for entry in inputs if not entry.ends_the_line]


def _is_refusal(error: BaseException | None) -> bool:
    return isinstance(error, ToolError) and error.code in _REFUSALS
