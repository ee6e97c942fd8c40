"""What one call would type: as the role's rules judge it, and as a person and the audit log may see it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import msgspec

from keepline.protocol.dialogue import Answer
from keepline.supervisor.access.audit import MAX_TEXT_CHARACTERS
from keepline.supervisor.access.lines import Input, Lines, confirm_rule, judge
from keepline.supervisor.access.password_prompts import is_password_prompt
from keepline.supervisor.access.secrecy import (
    HIDDEN,
    brings_a_password_prompt,
    expects_a_password_prompt,
    is_plain_text,
    without_settings_of_secrets,
)
from keepline.supervisor.config.keys import Role

_Secrecy = Literal["plain", "suspect", "password"]


class Outcome(msgspec.Struct):
    """What is needed of a `RunResult`, whose output stays undecoded."""

    status: str
    prompt: str
    failed_line: int | None = None
    answered: list[int] | None = None


class Command:
    """Its passwords are hidden wherever it is shown, and nothing else is."""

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
        # What a session's guard has seen.
        self.onto: str | None = None  # the unfinished line that it was judged with
        self.follows_enable = False
        self.asked_at: int | None = None  # the guard's count of typings when it saw a password prompt
        self._roles = roles
        self._mask = mask
        self._is_secret = is_secret

    @property
    def is_empty(self) -> bool:
        return not (self.lines.last_two() or self.answers or self.extras)

    def doubts(self, encoding: str, *, half_typed: bool) -> Iterator[bool]:
        """Whether each input needs a person's yes. Raises `denied`."""
        return judge(self._roles, (entry for entry, _ in self._inputs()), encoding, half_typed=half_typed)

    def for_a_person(self) -> Iterator[str]:
        """A mere suspicion hides no line that needs the yes."""
        for index, (entry, secrecy) in enumerate(self._inputs()):
            is_harmless = secrecy == "suspect" and confirm_rule(self._roles, entry.text) is None
            yield self._labelled(index, entry, is_hidden=secrecy == "password" or is_harmless)

    def for_the_log(self) -> str | None:
        """Only as much as the log keeps is looked at."""
        text, enough = "", 2 * MAX_TEXT_CHARACTERS
        for index, (entry, secrecy) in enumerate(self._inputs()):
            text += "\n" * bool(index) + self._labelled(index, entry, is_hidden=secrecy != "plain")
            if len(text) > enough:
                rest = f"… ({max(len(text), len(self.lines.text))} characters)"
                return without_settings_of_secrets(text[:enough])[: MAX_TEXT_CHARACTERS - len(rest)] + rest
        return without_settings_of_secrets(text) or None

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
