"""Logging in. A password is typed only at a password prompt, and only once."""

import re
from typing import Literal, NoReturn

from keepline.protocol.dialogue import LoginResult
from keepline.protocol.errors import ToolError
from keepline.workers.telnet.dialogue.conversation import Conversation, Wait
from keepline.workers.telnet.dialogue.endings import (
    LONGEST_QUESTION,
    Ending,
    Kind,
    asks_for_enter,
    complaint,
    line_before_logs,
    plain_ending,
)
from keepline.workers.telnet.dialogue.excerpt import Excerpt
from keepline.workers.telnet.dialogue.prompts import BRIEF_S, PATIENT_S, QUIET_S
from keepline.workers.telnet.dialogue.transcript import Transcript
from keepline.workers.telnet.line import Line, Task

_BANNER_BYTES = 50_000
_MOST_KEYS = 4  # given to wake the line or to decline an offer
_USUAL_NAME_QUESTION = re.compile(r"(?i)(?:\S+ )?login:|user ?(?:name)?:")
_BY_HAND = "connect with login=false and answer with telnet_run"


def log_in(line: Line, request_id: int, cursor: int) -> Task:
    timeout_s = line.settings.login_timeout_s
    talk = Conversation(line, request_id, cursor, timeout_s, _BANNER_BYTES)
    banner = Excerpt(_BANNER_BYTES)
    login = LoginSteps(talk, banner)
    ending = yield from login.perform(talk.listen(max(cursor, line.connected_at_position)))
    if ending.kind is Kind.TIMEOUT:
        way_out = f"Raise login_timeout_s, give the device's platform or prompt, or {_BY_HAND}"
        if not line.has_typed:
            way_out += '; if it waits for Enter, that run needs key "enter" and login=true'
        raise ToolError(
            "timeout", f"the login did not reach a prompt within {timeout_s:g} s; {login.quote()}. {way_out}"
        )
    if ending.kind is Kind.CLOSED:
        login.fail(f"the connection ended during the login ({line.close_reason})", "Its lines may all be in use")
    if ending.kind is not Kind.PROMPT:
        login.fail("the device asked a question that is no part of a login", _BY_HAND.capitalize())
    return LoginResult(banner.cut()[0], ending.shown.strip(), talk.platform.name), talk.position


class LoginSteps:
    """Credentials, then enable, then paging off. A refusal is raised; any other ending is returned."""

    def __init__(self, talk: Conversation, output: Excerpt) -> None:
        self._talk = talk
        self._output = output
        self._username = talk.line.settings.username
        self._secret: Literal["password", "enable_password"] = "password"
        self._names_typed = 0
        self._secret_typed = False
        self._prompted = False  # what was typed last leads straight to a password prompt
        self._keys = 0
        self._said: list[str] = []

    def perform(self, transcript: Transcript) -> Wait:
        talk, platform = self._talk, self._talk.platform
        ending = yield from self._authenticate(transcript)
        if ending.kind is Kind.PROMPT and talk.decide(not self._secret_typed and self._complained(transcript)):
            return ending  # the command that should have led to a login did not
        enable = platform.enable if talk.line.secrets.enable_password is not None else ""
        if ending.kind is Kind.PROMPT and enable and talk.decide(self._is_unprivileged(ending)):
            ending = yield from self._enable(enable, ending)
        for command in platform.paging_off:
            if ending.kind is not Kind.PROMPT:
                break
            # A device that refuses this is no worse off: its pages are turned.
            transcript = talk.type_line(command)
            ending = yield from talk.wait(transcript, talk.ending, answering=False)
            self._hear(transcript, ending)
            if ending.kind is Kind.PROMPT and transcript.echo:
                talk.note_echo(transcript.echo.seen)
        return ending

    def quote(self) -> str:
        said = "\n".join(self._said)[-LONGEST_QUESTION:]
        return f'the device said "{said}"' if said else "the device said nothing"

    def fail(self, cause: str, way_out: str, **details: bool) -> NoReturn:
        raise ToolError("login_failed", f"{cause}; {self.quote()}. {way_out}", **details)

    def _enable(self, command: str, before: Ending) -> Wait:
        talk = self._talk
        self._secret, self._names_typed, self._secret_typed, self._prompted = "enable_password", 0, False, True
        ending = yield from self._authenticate(talk.type_line(command))
        unchanged = ending.shown.strip() == before.shown.strip()  # as it also is after Huawei's `super`
        if ending.kind is Kind.PROMPT and talk.decide(unchanged and self._enable_was_refused(ending)):
            if not self._secret_typed:
                self.fail(f'the device refused "{command}"', "Give its platform, or leave enable_password out")
            self._reject()
        return ending

    def _enable_was_refused(self, ending: Ending) -> bool:
        patterns = self._talk.prompts.patterns
        said_no = any(patterns.rejection.search(line) or patterns.error.match(line) for line in self._said)
        return said_no or not ending.shown.startswith("<")

    def _authenticate(self, transcript: Transcript) -> Wait:
        talk = self._talk
        while True:
            ending = yield from talk.wait(transcript, self._judge)
            self._hear(transcript, ending)
            if self._secret == "password":
                for text in (*transcript.aside, transcript.text()):
                    self._output.add_paragraph(text.strip("\n"), overflowed=transcript.output.overflowed)
            self._prompted = ending.kind is Kind.USERNAME
            match ending.kind:
                case Kind.USERNAME:
                    transcript = self._give_name()
                case Kind.PASSWORD:
                    transcript = self._give_secret()
                case Kind.ASLEEP | Kind.OFFER:
                    self._keys += 1
                    transcript = talk.press("enter") if ending.kind is Kind.ASLEEP else talk.type_line("n")
                case Kind.REJECTED:
                    self._reject()
                case Kind.CLOSED | Kind.TIMEOUT if self._was_refused():
                    self._reject()
                case _:
                    return ending

    def _give_name(self) -> Transcript:
        if self._username is None:
            self.fail("the device asks for a user name, and the session has none", "Connect with username")
        # A second question with no word of refusal follows an Enter that crossed the first on the wire.
        if self._talk.decide(self._secret_typed or self._names_typed > 1 or self._was_refused()):
            self._reject()
        self._names_typed += 1
        return self._talk.type_line(self._username, awaited=False)

    def _give_secret(self) -> Transcript:
        if self._secret_typed:
            self._reject()
        if getattr(self._talk.line.secrets, self._secret) is None:
            self.fail("the device asks for a password, and the session has none", "Connect with password")
        self._secret_typed = True
        return self._talk.type_secret(self._secret)

    def _reject(self) -> NoReturn:
        what = "the enable password" if self._secret == "enable_password" else "the credentials"
        self.fail(f"the device rejected {what}", "Nothing was tried twice, so that no account is locked", rejected=True)

    def _hear(self, transcript: Transcript, ending: Ending) -> None:
        self._said = [*transcript.output.last_lines(), *filter(None, [ending.shown.strip()])] or self._said

    def _was_refused(self) -> bool:
        offered = self._secret_typed or self._names_typed > 0
        return offered and any(map(self._talk.prompts.patterns.rejection.search, self._said))

    def _complained(self, transcript: Transcript) -> bool:
        return bool(transcript.echo and transcript.echo.command and complaint(transcript, self._talk.prompts))

    def _is_unprivileged(self, ending: Ending) -> bool:
        return self._talk.prompts.patterns.unprivileged.search(ending.shown.strip()) is not None

    def _expects_question(self) -> bool:
        if self._secret == "enable_password" or self._secret_typed or self._names_typed:
            return False
        return self._username is not None or self._talk.line.secrets.password is not None

    def _judge(self, transcript: Transcript) -> Ending | None:
        talk, prompts = self._talk, self._talk.prompts
        if question := self._login_question(transcript):
            return question
        ending = talk.ending(transcript)
        if self._keys < _MOST_KEYS and not (ending and ending.kind is Kind.PROMPT):
            if asks_for_enter(transcript, prompts):
                return plain_ending(Kind.ASLEEP, transcript, prompts, QUIET_S)
            if ending is None and (silence := talk.silence(transcript)):
                return silence
        if ending is None:
            lines = transcript.output.last_lines()
            refused = self._secret_typed and lines and prompts.patterns.rejection.search(lines[-1])
            return plain_ending(Kind.REJECTED, transcript, prompts, PATIENT_S) if refused else None
        if ending.kind is Kind.QUESTION:
            return ending._replace(wait_s=PATIENT_S)
        if ending.kind is Kind.OPEN_LINE and talk.platform.paging_off:
            return None  # no prompt of this platform, and what turns paging off would be taken for an answer
        if not self._expects_question():
            return ending._replace(kind=Kind.PROMPT)
        if ending.kind is Kind.OPEN_LINE:
            return None
        if prompts.is_known(ending.shown.strip()):  # a shell shows its prompt once more after `reboot`
            return ending if self._complained(transcript) else None
        # Either the console is logged in already, or this is a line of the banner.
        return ending if prompts.given else ending._replace(wait_s=PATIENT_S)

    def _login_question(self, transcript: Transcript) -> Ending | None:
        last, patterns = transcript.last, self._talk.prompts.patterns
        if buried := line_before_logs(transcript, self._talk.prompts):
            for kind, pattern in ((Kind.PASSWORD, patterns.password), (Kind.USERNAME, patterns.username)):
                if pattern.fullmatch(buried.strip()):
                    return Ending(kind, QUIET_S, buried, logs_follow=True)
        text = last.strip()
        if not text or len(text) > LONGEST_QUESTION:
            return None
        quiet_s = 0 if self._talk.is_marked(transcript) else QUIET_S
        if patterns.password.fullmatch(text):
            at_once = self._prompted and text.endswith(":") and not transcript.output.last_lines()
            return Ending(Kind.PASSWORD, 0 if at_once else quiet_s, last)
        if patterns.username.fullmatch(text):
            usual = self._expects_question() and self._username and _USUAL_NAME_QUESTION.fullmatch(text)
            return Ending(Kind.USERNAME, min(quiet_s, BRIEF_S) if usual else quiet_s, last)
        if self._keys < _MOST_KEYS and patterns.offer.search(text):
            return Ending(Kind.OFFER, quiet_s, last)
        return None
