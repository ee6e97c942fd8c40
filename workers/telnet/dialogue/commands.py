"""The steps of a run that type its lines, and ask for their exit codes."""

import re
from copy import copy
from dataclasses import dataclass, field

from keepline.protocol.dialogue import Answer, LineWarning, Run
from keepline.workers.telnet.dialogue.authentication import Authenticate
from keepline.workers.telnet.dialogue.checkpoint import Findings
from keepline.workers.telnet.dialogue.conversation import Conversation, Ending, Look, Step
from keepline.workers.telnet.dialogue.echo import Echo
from keepline.workers.telnet.dialogue.excerpt import Excerpt
from keepline.workers.telnet.dialogue.held_line import HeldLine, cut_short, must_hold
from keepline.workers.telnet.dialogue.lines import Sign
from keepline.workers.telnet.dialogue.state import ASKING, LOGIN_QUESTIONS, QUESTIONS, Certainty, Kind
from keepline.workers.telnet.dialogue.transcript import Transcript
from keepline.workers.telnet.dialogue.triggers import Answers, Cue, Moment, Until, in_silence, turn_page
from keepline.workers.telnet.dialogue.typist import ENTER, Input
from keepline.workers.telnet.dialogue.verdict import Verdict

_EXIT_CODE = re.compile(r"exit=(\d{1,10})")
_MOST_WARNINGS = 200


@dataclass
class Job:
    """What the steps of one run share: its compiled arguments, and its result so far."""

    request: Run
    until: re.Pattern[str] | None
    fail_on: re.Pattern[str] | None
    answers: list[tuple[re.Pattern[str], Answer]]
    output: Excerpt
    unread: Excerpt
    warnings: list[LineWarning] = field(default_factory=list)
    start: int | None = None  # of the first line's answer

    def begin_at(self, position: int) -> None:
        self.start = position if self.start is None else self.start

    def set_aside(self, texts: list[str]) -> None:
        for text in texts:
            self.unread.add_paragraph(text.strip("\n").rstrip())


def answering(job: Job, talk: Conversation, transcript: Transcript) -> Answers | None:
    if not job.answers:
        return None
    answers = Answers(job.answers, transcript)
    if talk.checkpoint.answered_at > transcript.position:  # the last worker's doing
        transcript.advance(talk.checkpoint.answered_at)
        answers.spend(transcript)
    return answers


class Command(Step):
    """A line or a key, and the device's answer. With neither, the answer to what was typed before."""

    def __init__(self, talk: Conversation, job: Job, typed: Input | None, number: int, *, is_last: bool) -> None:
        super().__init__(talk)
        self.typed, self.number = typed, number
        self.text = typed.text if typed else talk.checkpoint.command
        self._job = job
        self._is_blank = typed == ENTER and job.request.key is None
        self._is_last = is_last
        self._own_until = job.until if is_last else None
        self._gives_way_to_login = is_last and job.request.login
        self._until: Until | None = None
        self._verdict: Verdict

    def is_due(self) -> bool:
        return not self._gives_way_to_login or self.talk.checkpoint.has_logged_in

    def begin(self) -> None:
        talk, typed = self.talk, self.typed
        if typed is None:
            return
        platform, is_at_prompt = talk.prompts.patterns.platform, talk.device.place is Kind.PROMPT
        is_answer = typed.is_secret or talk.device.place in QUESTIONS - {Kind.USERNAME}
        if self._is_blank and is_at_prompt and platform.enter_repeats:
            typed = Input(" ", ENTER.keys)
        elif not is_answer and must_hold(talk.line, talk.prompts, typed.text):
            typed = Input(typed.text, is_held=True)
        if self.text.strip():
            talk.checkpoint.exit_code = None
        talk.device.owes_exit_code = talk.checkpoint.checks_exit
        talk.type(typed, "command")

    def earlier_echo(self) -> Echo:
        return self.talk.echo_of(Input(self.text), is_awaited=False)

    def open(self, transcript: Transcript) -> None:
        self._job.begin_at(self.talk.position)
        self._verdict = self._new_verdict(self.talk.findings, transcript)
        transcript.on_output = self._verdict.see

    def looks(self, transcript: Transcript) -> list[Look]:
        looks: list[Look] = []
        if self.talk.device.is_holding and self.text and transcript.echo:
            looks.append(
                HeldLine(
                    transcript.echo, may_enter=self.typed is not None, is_alone=self._is_last and self.number == 1
                ).cue
            )
        if answers := answering(self._job, self.talk, transcript):
            looks.append(answers.cue)
        if pattern := self._own_until or self.talk.until:
            unfinished = Certainty.NEARLY_SURE if self._own_until else Certainty.LIKELY
            self._until = Until(pattern, transcript.unread_from, unfinished)
            looks.append(self._until.cue)
        return [*looks, turn_page, *([answers.repeat] if answers else []), self.expect]

    def expect(self, moment: Moment) -> Cue | None:
        cue = self._despite_until(moment) if self._until else self._prompt_or_question(moment)
        silence = in_silence(moment, self._job.request.quiet_s or (None if self._own_until else self.talk.quiet_s))
        return cue._replace(at=min(cue.at, silence.at)) if cue and silence else cue or silence

    def record(self, transcript: Transcript, ending: Ending) -> None:
        job, output = self._job, transcript.text()
        if (key := job.request.key) and key.startswith("ctrl-"):  # shown where the next text goes on the same line
            output = output.removeprefix(f"^{key[-1].upper()}")
        job.output.add_paragraph(output, overflowed=transcript.output.overflowed)
        job.set_aside(transcript.aside)
        if self._verdict.remarks and self._verdict.findings == Findings() and len(job.warnings) < _MOST_WARNINGS:
            job.warnings.append(LineWarning(self.number, self._verdict.remarks))

    def goes_on(self, transcript: Transcript, ending: Ending) -> bool:
        checkpoint, device = self.talk.checkpoint, self.talk.device
        device.is_running |= ending.cause == "timeout" and device.place is not Kind.PROMPT
        checkpoint.error = self._error(transcript, ending)
        checkpoint.match = self._until.line if self._until and ending.cause == "until" else None
        is_done = ending.is_at_prompt or ending.cause in ("until", "quiet")
        return self.has_exit_code(ending) or (is_done and checkpoint.error is None)

    def has_exit_code(self, ending: Ending) -> bool:
        """Amid a statement, the question would become a part of it."""
        has_run = "erase" not in self.talk.checkpoint.fired and not self._is_blank
        return self._is_checked(ending) and has_run and self.talk.prompts.learned.mode != "continuation"

    def _is_checked(self, ending: Ending) -> bool:
        return self.talk.checkpoint.checks_exit and ending.is_at_prompt

    def _prompt_or_question(self, moment: Moment) -> Cue | None:
        sign = moment.sign
        if sign.kind is Kind.OUTPUT or (moment.checkpoint.checks_exit and self._is_not_the_shell(sign)):
            return None
        if self.typed:
            return moment.cue(moment.sign)
        # Behind an old prompt a `telnet_send` may be on its way.
        return moment.cue(moment.sign.at_most(moment.device.certainty if moment.has_heard else Certainty.LIKELY))

    def _is_not_the_shell(self, sign: Sign) -> bool:
        """At any other new prompt, a line that is to have an exit code still runs."""
        if sign.kind is not Kind.PROMPT or sign.is_known:
            return False
        return sign.certainty is Certainty.POSSIBLE or self.talk.prompts.after(sign.shown).mode != "shell"

    def _despite_until(self, moment: Moment) -> Cue | None:
        """A plain question, or a failure and the prompt, shows that the awaited text will not come."""
        sign, transcript = moment.sign, moment.transcript
        if sign.kind in QUESTIONS:
            return moment.cue(sign.at_most(Certainty.POSSIBLE))
        if not sign.is_known:
            return None
        verdict = self._new_verdict(copy(self.talk.findings), transcript)
        verdict.see(transcript.text_from(transcript.unread_from)[1])
        return moment.cue(sign.at_most(Certainty.LIKELY)) if verdict.has_failed() else None

    def _error(self, transcript: Transcript, ending: Ending) -> str | None:
        is_finished = ending.cause != "timeout"
        if self._verdict.findings.failure is not None:
            return self._verdict.findings.failure
        if is_finished and self.typed and transcript.echo and transcript.echo.missing:
            return cut_short(self.text, "and may have run what was left")
        if self._is_last and self._is_checked(ending) and self.talk.prompts.learned.mode == "continuation":
            return "the shell waits for the rest of a statement, so nothing has run; finish it, or press ctrl-c"
        is_code_to_come = self.talk.checkpoint.checks_exit and (not is_finished or ending.sign.kind in ASKING)
        return (
            None if is_code_to_come or self.has_exit_code(ending) else self._verdict.complaint(is_finished=is_finished)
        )

    def _new_verdict(self, findings: Findings, transcript: Transcript) -> Verdict:
        return Verdict(self.talk.prompts, findings, self._job.fail_on, self.text, is_whole=transcript.unread_from == 0)


class ExitCode(Step):
    """Asks the shell how the line before has ended. With no `command`, an earlier call has asked."""

    reason = "exit code"

    def __init__(self, talk: Conversation, job: Job, command: Command | None) -> None:
        super().__init__(talk)
        self._job = job
        self._command = command
        self._code: int | None = None
        if command:
            self.typed, self.number = Input(talk.prompts.patterns.platform.exit_command, ENTER.keys), command.number

    def is_due(self) -> bool:
        return self._command is None or self._command.has_exit_code(self.talk.ending)

    def earlier_echo(self) -> Echo:
        return self.talk.echo_of(Input(self.talk.checkpoint.command), is_awaited=False)

    def expect(self, moment: Moment) -> Cue | None:
        if found := _EXIT_CODE.search(moment.transcript.text_from(0)[1]):
            self._code = int(found[1])
        return super().expect(moment)

    def record(self, transcript: Transcript, ending: Ending) -> None:
        self._job.set_aside([_EXIT_CODE.sub("", transcript.text(), count=1), *transcript.aside])

    def goes_on(self, transcript: Transcript, ending: Ending) -> bool:
        checkpoint = self.talk.checkpoint
        checkpoint.exit_code, self.talk.device.owes_exit_code = self._code, self._code is None
        if checkpoint.error is None and self._code:
            checkpoint.error = f"exit code {self._code}"
        elif checkpoint.error is None and self._code is None and ending.is_at_prompt:
            checkpoint.error = "the line has run, but the device gave no exit code; check_exit needs a shell or U-Boot"
        return ending.is_at_prompt and checkpoint.error is None


class CommandThenLogin(Authenticate):
    """A run's last line or key, after which the device asks for a login."""

    reason = "command"

    def __init__(self, talk: Conversation, job: Job, typed: Input | None, number: int) -> None:
        super().__init__(talk, job.output)
        self.typed, self.number = typed, number
        self._job = job

    def is_due(self) -> bool:
        return not self.talk.checkpoint.has_logged_in

    def open(self, transcript: Transcript) -> None:
        self._job.begin_at(self.talk.position)
        transcript.on_output = Verdict(self.talk.prompts, self.talk.findings, self._job.fail_on, "", is_whole=False).see

    def looks(self, transcript: Transcript) -> list[Look]:
        answers, (*others, expect) = answering(self._job, self.talk, transcript), super().looks(transcript)
        return [answers.cue, *others, answers.repeat, expect] if answers else [*others, expect]

    def goes_on(self, transcript: Transcript, ending: Ending) -> bool:
        goes_on, checkpoint = super().goes_on(transcript, ending), self.talk.checkpoint
        checkpoint.error = checkpoint.error or self.talk.findings.failure
        return goes_on


class LoginFirst(Authenticate):
    """Where the login question shows already, it is answered before the run's lines."""

    def is_due(self) -> bool:
        return self.talk.device.place in LOGIN_QUESTIONS
