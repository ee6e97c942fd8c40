"""What a call types, as the audit log and a person may see it: without its passwords, and with nothing else hidden."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from keepline.protocol.dialogue import Answer
from keepline.protocol.errors import ToolError
from keepline.protocol.platforms import Platform, builtin_platforms
from keepline.supervisor.access.audit import MAX_TEXT_CHARACTERS
from keepline.supervisor.access.lines import Input, confirm_rule, inputs_of
from keepline.supervisor.access.password_prompts import asks_for_password, is_password_prompt
from keepline.supervisor.access.secrecy import (
    HIDDEN,
    brings_a_password_prompt,
    expects_a_password_prompt,
    is_plain_text,
    without_settings_of_secrets,
)
from keepline.supervisor.config.keys import Role
from keepline.supervisor.sessions.session import Session
from keepline.supervisor.tools.call import InputRequired
from keepline.supervisor.tools.unfinished_line import REFUSALS, typing_count, unfinished_line

_PROMPT_BYTES = 200

# The length of a session's stream when a command such as `enable` was the last to be typed.
_awaiting_the_question = WeakKeyDictionary[Session, int | None]()


class TypedText:
    def __init__(
        self,
        session: Session | None,
        roles: Sequence[Role],
        lines: list[Input],
        answers: Sequence[Answer],
        mask: Callable[[str], str],
        *,
        is_secret: bool = False,
    ) -> None:
        """`mask` hides the secrets that Keepline holds. A fleet run has no session yet."""
        self.inputs = list(lines)
        self._session = session
        self._roles = roles
        self._line_count = len(lines)
        self._mask = mask
        self._is_secret = is_secret
        self._asked_after: int | None = None  # the typing count when a password prompt was seen
        # Both are indexes into `inputs`.
        self._passwords = {0} if is_secret else set()
        self._suspects = {index for index, line in enumerate(lines[:-1], 1) if brings_a_password_prompt(line.text)}
        for answer in answers:
            first = len(self.inputs)
            self.inputs += inputs_of(answer.send, answer.key)
            if expects_a_password_prompt(answer.expect):
                (self._passwords if is_plain_text(answer.expect) else self._suspects).add(first)

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """Goes around the whole call, since a password can be sent straight after `enable`, before the device asks."""
        session, lines = self._session, self.inputs[: self._line_count]
        if not session or session.is_closed or not lines:
            yield
            return
        before = _awaiting_the_question.get(session)
        if is_awaited := before is not None and not _shows_a_new_line(session, before):
            self._suspects.add(0)
        after = before if is_awaited and not any(line.ends_the_line for line in lines) else None
        _awaiting_the_question[session] = session.ring.end if brings_a_password_prompt(lines[-1].text) else after
        try:
            yield
        except (ToolError, InputRequired) as error:
            if isinstance(error, InputRequired) or error.code in REFUSALS:
                _awaiting_the_question[session] = before
            raise

    def look_at_the_prompt(self, platforms: Mapping[str, Platform]) -> bool:
        """Whether what it sees changes the verdict on the first line.

        A prompt that went away by itself still counts, since the line was meant for it. One that was answered does not.
        """
        session = self._session
        if not session or session.is_closed or not self._line_count or self._is_secret:
            return False
        was_password = 0 in self._passwords
        if is_at_password_prompt(session, platforms):
            self._passwords.add(0)
            self._asked_after = typing_count(session)
        elif self._asked_after != typing_count(session):
            self._passwords.discard(0)
        return was_password != (0 in self._passwords)

    def learn(self, status: str, prompt: str, failed_line: int | None) -> None:
        """A run types a line only at a command prompt, and stops at a question."""
        if status == "done":
            self._suspects -= set(range(1, self._line_count))
        elif failed_line and failed_line < self._line_count and is_password_prompt(prompt):
            self._passwords.add(failed_line)

    def masked(self) -> list[Input]:
        """The lines, without the answers, to be remembered if they stay unfinished."""
        return [
            line if line.is_entered else self._shown(index, self._passwords | self._suspects)
            for index, line in enumerate(self.inputs[: self._line_count])
        ]

    def for_a_person(self) -> list[Input]:
        """A mere suspicion hides no line that needs the yes."""
        harmless = {index for index in self._suspects if confirm_rule(self._roles, self.inputs[index].text) is None}
        return self._labelled(self._passwords | harmless)

    def for_the_log(self) -> str | None:
        text = "\n".join(map(str, self._labelled(self._passwords | self._suspects)))
        kept = 2 * MAX_TEXT_CHARACTERS
        return without_settings_of_secrets(text[:kept]) + text[kept:] or None

    def _labelled(self, hidden: set[int]) -> list[Input]:
        """A caller can make any line look like a password, so what is hidden still names the rule that it matches."""
        inputs = []
        for index, entry in enumerate(self.inputs):
            shown = self._shown(index, hidden)
            label = " (secret)" if self._is_secret and index == 0 else ""
            if shown != entry and (rule := confirm_rule(self._roles, entry.text)):
                label += f" (masked; it matches {rule})"
            inputs.append(shown._replace(text=shown.text + label) if label else shown)
        return inputs

    def _shown(self, index: int, hidden: set[int]) -> Input:
        text, is_entered, key = self.inputs[index]
        return Input(HIDDEN, is_entered) if text and index in hidden else Input(self._mask(text), is_entered, key)


def is_at_password_prompt(session: Session, platforms: Mapping[str, Platform]) -> bool:
    """`platforms` are the user's own."""
    if session.is_closed:
        return False
    ring, name, echo = session.ring, session.settings.platform, unfinished_line(session) or ""
    platform = platforms.get(name) or builtin_platforms().get(name) or builtin_platforms()["generic"]
    end = ring.end
    return asks_for_password(
        lambda count: ring.snapshot(end - count, end)[1],
        session.settings.encoding,
        platform.logs,
        None if echo.endswith(HIDDEN) else echo,
    )


def _shows_a_new_line(session: Session, since: int) -> bool:
    _, tail = session.ring.snapshot(max(since, session.ring.end - _PROMPT_BYTES), session.ring.end)
    _, line_end, line = tail.rpartition(b"\n")
    return bool(line_end and line)
