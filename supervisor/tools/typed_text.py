"""What a call types, as the audit log and a person may see it: without its passwords, and with nothing else hidden."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from keepline.protocol.dialogue import Answer
from keepline.supervisor.access.audit import MAX_TEXT_CHARACTERS
from keepline.supervisor.access.lines import Stroke, confirm_rule, strokes_of
from keepline.supervisor.access.password_prompts import PASSWORD_PROMPT
from keepline.supervisor.access.secrecy import (
    HIDDEN,
    asks_for_password,
    brings_a_password_prompt,
    is_plain_text,
    without_settings_of_secrets,
)
from keepline.supervisor.actors.session import Session
from keepline.supervisor.config.keys import Role

_PROMPT_BYTES = 200

# The length of a session's stream when a command such as `enable` was the last to be typed.
_awaiting_the_question = WeakKeyDictionary[Session, int]()


class TypedText:
    def __init__(
        self,
        session: Session | None,
        roles: Sequence[Role],
        lines: list[Stroke],
        answers: Sequence[Answer],
        mask: Callable[[str], str],
    ) -> None:
        """`mask` hides the secrets that Keepline holds. A fleet run has no session yet."""
        self.strokes = list(lines)
        self._session = session
        self._roles = roles
        self._line_count = len(lines)
        self._mask = mask
        # Both are indexes into `strokes`.
        self._passwords: set[int] = set()
        self._suspects = {index for index, line in enumerate(lines[:-1], 1) if brings_a_password_prompt(line.text)}
        for answer in answers:
            first = len(self.strokes)
            self.strokes += strokes_of(answer.send, answer.key)
            if asks_for_password(answer.expect):
                (self._passwords if is_plain_text(answer.expect) else self._suspects).add(first)
        if lines and session and not session.is_closed:
            self.look_at_the_prompt()
            if (since := _awaiting_the_question.pop(session, None)) is not None and not _shows_a_new_line(
                session, since
            ):
                self._suspects.add(0)
            if brings_a_password_prompt(lines[-1].text):
                _awaiting_the_question[session] = session.ring.end

    def look_at_the_prompt(self) -> bool:
        """Whether the first line goes to a password prompt."""
        if is_password := bool(self._line_count and self._session and _is_at_password_prompt(self._session)):
            self._passwords.add(0)
        return is_password

    def learn(self, status: str, prompt: str, failed_line: int | None) -> None:
        """A run types a line only at a command prompt, and stops at a question."""
        if status == "done":
            self._suspects -= set(range(1, self._line_count))
        elif failed_line and failed_line < self._line_count and PASSWORD_PROMPT.search(prompt):
            self._passwords.add(failed_line)

    def masked(self) -> list[Stroke]:
        """The lines, without the answers, to be remembered if they stay unfinished."""
        return [
            line._replace(text=self._shown(index, self._passwords) if not line.is_entered else line.text)
            for index, line in enumerate(self.strokes[: self._line_count])
        ]

    def for_a_person(self) -> list[Stroke]:
        """A mere suspicion hides no line that needs the yes."""
        harmless = {index for index in self._suspects if confirm_rule(self._roles, self.strokes[index].text) is None}
        return self._labelled(self._passwords | harmless)

    def for_the_log(self) -> str | None:
        text = "\n".join(map(str, self._labelled(self._passwords | self._suspects)))
        kept = 2 * MAX_TEXT_CHARACTERS
        return without_settings_of_secrets(text[:kept]) + text[kept:] or None

    def _labelled(self, hidden: set[int]) -> list[Stroke]:
        """A caller can make any line look like a password, so what is hidden still names the rule that it matches."""
        strokes = []
        for index, stroke in enumerate(self.strokes):
            if (text := self._shown(index, hidden)) != stroke.text and (rule := confirm_rule(self._roles, stroke.text)):
                text += f" (masked; it matches {rule})"
            strokes.append(stroke._replace(text=text))
        return strokes

    def _shown(self, index: int, hidden: set[int]) -> str:
        text = self.strokes[index].text
        return HIDDEN if text and index in hidden else self._mask(text)


def _last_line(session: Session, since: int) -> tuple[bool, str]:
    """Whether a line has ended since that position, and what stands after it."""
    _, tail = session.ring.snapshot(max(since, session.ring.end - _PROMPT_BYTES), session.ring.end)
    _, line_end, line = tail.rpartition(b"\n")
    return bool(line_end), line.decode(session.settings.encoding, "replace")


def _shows_a_new_line(session: Session, since: int) -> bool:
    return all(_last_line(session, since))


def _is_at_password_prompt(session: Session) -> bool:
    """Some devices echo an asterisk for each character."""
    return not session.is_closed and bool(PASSWORD_PROMPT.search(_last_line(session, 0)[1].rstrip("*")))
