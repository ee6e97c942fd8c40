"""Logging in: credentials, then enable, then paging off. A password is typed only at a password prompt, and once."""

from typing import Literal, NoReturn

from keepline.protocol.dialogue import LoginResult
from keepline.protocol.errors import ToolError
from keepline.workers.telnet.dialogue.checkpoint import Findings, Reply
from keepline.workers.telnet.dialogue.conversation import Conversation, Ending, Look, Step
from keepline.workers.telnet.dialogue.excerpt import Excerpt
from keepline.workers.telnet.dialogue.lines import LONGEST_QUESTION, NO_SIGN, Sign
from keepline.workers.telnet.dialogue.state import LOGIN_QUESTIONS, Certainty, Kind, Reason
from keepline.workers.telnet.dialogue.transcript import Transcript
from keepline.workers.telnet.dialogue.triggers import (
    Cue,
    Moment,
    Until,
    after_the_greeting,
    earliest,
    in_silence,
    turn_page,
)
from keepline.workers.telnet.dialogue.typist import ENTER, Input
from keepline.workers.telnet.dialogue.verdict import Verdict
from keepline.workers.telnet.dialogue.waking import MOST_KEYS, finish_waking, has_shown_nothing, wake
from keepline.workers.telnet.line import Line, Task

_BANNER_BYTES = 50_000
_QUOTED_LINES = 4
_MOST_MESSAGES_OVER_QUESTION = 50
_BY_HAND = "connect with login=false and answer with telnet_run"


def log_in(line: Line, request_id: int, cursor: int) -> Task:
    talk, banner = _conversation(line, request_id, cursor), Excerpt(_BANNER_BYTES)
    yield from talk.perform([Authenticate(talk, banner), *after_the_password(talk, banner)])
    talk.device.is_greeted = True
    step, ending = talk.last_step, talk.ending
    assert isinstance(step, LoginStep)
    if ending.cause == "timeout":
        way_out = f"Raise login_timeout_s, give the device's platform, prompt or until, or {_BY_HAND}"
        if not line.has_typed:
            way_out += '; if it waits for Enter, that run needs key "enter" and login=true'
        cause = f"the login did not reach a prompt within {line.settings.login_timeout_s:g} s"
        raise ToolError("timeout", f"{cause}; {step.quote()}. {way_out}")
    if ending.cause == "closed":
        step.fail(f"the connection ended during the login ({line.close_reason})", "Its lines may all be in use")
    if ending.cause == "sign" and not ending.is_at_prompt:
        step.fail("the device asked a question that is no part of a login", _BY_HAND.capitalize())
    return LoginResult(banner.cut()[0], ending.sign.shown.strip(), talk.prompts.patterns.platform.name), talk.position


def await_greeting(line: Line, request_id: int, cursor: int) -> Task:
    """Ends once the device has said anything, and consumes nothing."""
    talk = _conversation(line, request_id, cursor)
    yield from talk.perform([] if talk.has_no_prompt else [_AnyWord(talk)])
    if talk.ending.cause == "timeout":
        message = f"the device said nothing in {line.settings.login_timeout_s:g} s; check it, or raise login_timeout_s"
        raise ToolError("timeout", message)
    return None, None


def after_the_password(talk: Conversation, output: Excerpt) -> list["LoginStep"]:
    commands = talk.prompts.patterns.platform.paging_off
    return [_Enable(talk, output), *(_Setup(talk, output, command) for command in commands)]


def _conversation(line: Line, request_id: int, cursor: int) -> Conversation:
    start = max(cursor, line.connected_at_position)
    return Conversation(line, request_id, cursor, start, line.settings.login_timeout_s, _BANNER_BYTES)


class _AnyWord(Step):
    def looks(self, transcript: Transcript) -> list[Look]:
        return [finish_waking, self.expect, wake]

    def expect(self, moment: Moment) -> Cue | None:
        return None if has_shown_nothing(moment) else Cue(moment.heard_at, cause="unsure")


class LoginStep(Step):
    reason: Reason = "setup"

    def __init__(self, talk: Conversation, output: Excerpt) -> None:
        super().__init__(talk)
        self.output = output
        self.said: list[str] = []  # the device's last lines

    def record(self, transcript: Transcript, ending: Ending) -> None:
        lines = [line.strip() for line in transcript.text().split("\n")]
        said = [line for line in lines if line and not self.talk.prompts.is_log(line)][-_QUOTED_LINES:]
        self.said = [*said, *filter(None, [ending.sign.shown.strip()])] or self.said
        for text in (*self.worth_keeping(transcript), *transcript.aside):
            self.output.add_paragraph(text.strip("\n"), overflowed=transcript.output.overflowed)

    def worth_keeping(self, transcript: Transcript) -> list[str]:
        return list(filter(self.talk.prompts.is_log, transcript.text().split("\n")))

    def follows_a_login(self) -> bool:
        return isinstance(self.talk.last_step, LoginStep) and self.talk.ending.is_at_prompt

    def quote(self) -> str:
        said = "\n".join(self.said)[-LONGEST_QUESTION:]
        return f'the device said "{said}"' if said else "the device said nothing"

    def fail(self, cause: str, way_out: str, **details: bool) -> NoReturn:
        raise ToolError("login_failed", f"{cause}; {self.quote()}. {way_out}", **details)


class Authenticate(LoginStep):
    """Answers whichever questions come. A refusal is raised."""

    credential: Literal["password", "enable_password"] = "password"

    def looks(self, transcript: Transcript) -> list[Look]:
        until = self.talk.until and Until(self.talk.until, 0, Certainty.LIKELY)

        def expect(moment: Moment) -> Cue | None:
            return self._question(moment) or earliest(self._prompt(moment), self._without_a_prompt(moment, until))

        return [turn_page, expect] if self.talk.has_no_prompt else [finish_waking, turn_page, wake, expect]

    def worth_keeping(self, transcript: Transcript) -> list[str]:
        return [transcript.text()]

    def goes_on(self, transcript: Transcript, ending: Ending) -> bool:
        kind, is_spent = ending.sign.kind, self.credential in self.talk.checkpoint.fired
        if kind is Kind.USERNAME and self.talk.line.settings.username is None:
            self.fail("the device asks for a user name, and the session has none", "Connect with username")
        if kind is Kind.PASSWORD and not is_spent:
            self.fail("the device asks for a password, and the session has none", f"Connect with {self.credential}")
        if kind in LOGIN_QUESTIONS or (not ending.is_at_prompt and kind is Kind.OUTPUT and self._is_refusal(self.said)):
            self.reject()
        if not self.talk.checkpoint.fired and ending.is_at_prompt:
            self.talk.checkpoint.error = self._complaint(transcript.text())
        self.talk.checkpoint.has_logged_in = True
        return ending.cause in ("until", "quiet") or (ending.is_at_prompt and not self.talk.checkpoint.error)

    def reject(self) -> NoReturn:
        way_out = "Nothing was tried twice, so that no account is locked"
        if self.credential == "enable_password":
            self.fail("the device rejected the enable password", way_out, rejected=True, at_enable=True)
        self.fail("the device rejected the credentials", way_out, rejected=True)

    def expects_question(self) -> bool:
        line = self.talk.line
        return not self._has_given_any() and (line.settings.username is not None or line.secrets.password is not None)

    def _has_given_any(self) -> bool:
        return "username" in self.talk.checkpoint.fired or self.credential in self.talk.checkpoint.fired

    def _is_refusal(self, lines: list[str]) -> bool:
        """A service with no prompt has only its complaint to refuse with."""
        patterns = self.talk.prompts.patterns
        is_refusal = any(
            patterns.rejection.search(line) or (self.talk.until and patterns.error.match(line)) for line in lines
        )
        return is_refusal and self._has_given_any()

    def _complaint(self, text: str) -> str | None:
        """About the command that should have led to a login."""
        if self.reason != "command" or not (self.typed and self.typed.text):
            return None
        verdict = Verdict(self.talk.prompts, Findings(), None, self.typed.text, is_whole=True)
        verdict.see(text)
        return verdict.complaint(is_finished=True)

    def _question(self, moment: Moment) -> Cue | None:
        sign, fired, line = moment.sign, moment.checkpoint.fired, moment.line
        if sign.has_logs:
            sign = sign._replace(certainty=Certainty.LIKELY)
        is_plain = not sign.has_logs and sign.shown.rstrip().endswith(":")
        above = [text for _, (_, text) in zip(range(_QUOTED_LINES), moment.transcript.lines_backwards(), strict=False)]
        reply: Reply | None = None
        if sign.kind is Kind.USERNAME:
            if is_plain and len(sign.shown.split()) <= 2 and self.expects_question() and not line.has_typed:
                sign = sign._replace(certainty=max(sign.certainty, Certainty.NEARLY_SURE))
            # A second question with no word of refusal follows an Enter that crossed the first on the wire.
            if line.settings.username is not None and self.credential not in fired and fired.count("username") < 2:
                reply = None if self._is_refusal(above) else "username"
        elif sign.kind is Kind.PASSWORD:
            if (
                is_plain
                and not above
                and (fired[-1:] == ["username"] or (not fired and self.typed and self.reason == "setup"))
            ):
                sign = sign._replace(certainty=Certainty.SURE)
            if self.credential not in fired and getattr(line.secrets, self.credential) is not None:
                reply = self.credential
        elif sign.kind is Kind.OFFER and fired.count("offer") < MOST_KEYS:
            reply = "offer"
        else:
            return self._overrun_question(moment)
        return moment.cue(sign, reply=reply)

    def _overrun_question(self, moment: Moment) -> Cue | None:
        """Start-up messages may run over `login:`. Enter brings it back."""
        is_quiet = moment.line.now >= moment.quiet(Certainty.POSSIBLE)
        if not is_quiet or moment.sign.kind is not Kind.OUTPUT or "enter" in moment.checkpoint.fired:
            return None
        lines = zip(range(_MOST_MESSAGES_OVER_QUESTION), moment.transcript.lines_backwards(), strict=False)
        starts = (
            "".join(text.partition(":")[:2]).strip() for text in (moment.transcript.last, *(t for _, (_, t) in lines))
        )
        if self.expects_question() and any(map(moment.prompts.patterns.username.fullmatch, starts)):
            return Cue(moment.heard_at, Sign(Kind.USERNAME, offset=moment.transcript.last_at), reply="enter")
        return None

    def _without_a_prompt(self, moment: Moment, until: Until | None) -> Cue | None:
        if not self.talk.has_no_prompt or self.expects_question():
            return None
        if not self._has_given_any():
            return after_the_greeting(moment, self.talk.quiet_s)
        return (until and until.cue(moment)) or in_silence(moment, self.talk.quiet_s)

    def _prompt(self, moment: Moment) -> Cue | None:
        sign, prompts = moment.sign, moment.prompts
        if sign.kind is Kind.OUTPUT:
            is_refused = self.credential in moment.checkpoint.fired and self._is_refusal(
                [moment.transcript.last_words()]
            )
            return Cue(moment.quiet(Certainty.POSSIBLE), NO_SIGN, "unsure") if is_refused else None
        if sign.kind is Kind.QUESTION or sign.kind is Kind.OFFER:
            return moment.cue(sign.at_most(Certainty.POSSIBLE))
        if sign.kind is Kind.OPEN_LINE:
            # Where paging is turned off next, that command would be taken for an answer.
            is_prompt = not self.expects_question() and not prompts.patterns.platform.paging_off
            return moment.cue(sign._replace(kind=Kind.PROMPT)) if is_prompt else None
        if not self.expects_question():
            return moment.cue(sign)
        if sign.is_known:  # a shell shows its prompt once more after `reboot`
            return moment.cue(sign) if self._complaint(moment.transcript.text_from(0)[1]) else None
        # Either the console is logged in already, or this is a line of the banner.
        return moment.cue(sign if prompts.given else sign.at_most(Certainty.POSSIBLE))


class _Enable(Authenticate):
    credential = "enable_password"

    def __init__(self, talk: Conversation, output: Excerpt) -> None:
        super().__init__(talk, output)
        self._platform = talk.prompts.patterns.platform
        self._before = ""
        self.typed = Input(self._platform.enable, ENTER.keys)

    def is_due(self) -> bool:
        line = self.talk.line
        is_wanted = self._platform.enable and (line.settings.enable or line.secrets.enable_password is not None)
        return bool(is_wanted) and self.follows_a_login() and self.talk.prompts.learned.mode == "unprivileged"

    def open(self, transcript: Transcript) -> None:
        self._before = self._before or self.talk.ending.sign.shown.strip()

    def worth_keeping(self, transcript: Transcript) -> list[str]:
        return LoginStep.worth_keeping(self, transcript)

    def expects_question(self) -> bool:
        return False

    def goes_on(self, transcript: Transcript, ending: Ending) -> bool:
        patterns = self.talk.prompts.patterns
        said_no = any(patterns.rejection.search(line) or patterns.error.match(line) for line in self.said)
        is_unchanged = ending.is_at_prompt and ending.sign.shown.strip() == self._before
        if is_unchanged and (said_no or not self._platform.enable_keeps_prompt):
            if self.credential in self.talk.checkpoint.fired:
                self.reject()
            way_out = "Give its platform, or leave enable and enable_password out"
            self.fail(f'the device refused "{self._platform.enable}"', way_out)
        return super().goes_on(transcript, ending)


class _Setup(LoginStep):
    """Turns paging off. A device that refuses is no worse off: its pages are turned."""

    def __init__(self, talk: Conversation, output: Excerpt, command: str) -> None:
        super().__init__(talk, output)
        self.typed = Input(command, ENTER.keys)

    def is_due(self) -> bool:
        """On a console that someone left amid a configuration or a statement, it would become a part of that."""
        prompts, shown = self.talk.prompts, self.talk.ending.sign.shown.strip()
        is_amid = prompts.learned.mode == "configuration" or any(
            more.fullmatch(shown) for _, more in prompts.patterns.continuations
        )
        return self.follows_a_login() and not is_amid
