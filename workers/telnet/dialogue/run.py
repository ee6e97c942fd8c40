"""`telnet_run`: get to the prompt, type each line, and tell what came of it."""

import re

from keepline.protocol.dialogue import MAX_COMMAND_LINES, Habits, Run, RunResult, Status, command_lines
from keepline.protocol.errors import ToolError
from keepline.workers.patterns import compile_pattern
from keepline.workers.telnet.dialogue.answers import compile_answers
from keepline.workers.telnet.dialogue.conversation import Conversation, Wait, find_platform
from keepline.workers.telnet.dialogue.echo import ForgottenEcho
from keepline.workers.telnet.dialogue.endings import ASKING, Ending, Kind, asks_for_enter, complaint, plain_ending
from keepline.workers.telnet.dialogue.excerpt import Excerpt
from keepline.workers.telnet.dialogue.login import LoginSteps
from keepline.workers.telnet.dialogue.prompts import PATIENT_S, QUIET_S, patterns_of
from keepline.workers.telnet.dialogue.transcript import Transcript
from keepline.workers.telnet.line import Line, Task

_LONGEST_TYPED_BYTES = 16 << 10
_FIRST_PROMPT_S = 5.0  # the longest wait for a device that talks on and on without showing one
_SYSLOG_LINE = re.compile(r"(?m)^(?:.{0,40}\d:\d\d.{0,40}?)?%[\w-]+[-/]\d[-/]\w+")
_STATUSES: dict[Kind, Status] = {
    **dict.fromkeys(ASKING, "question"),
    Kind.PROMPT: "done",
    Kind.MATCHED: "done",
    Kind.TIMEOUT: "running",
    Kind.CLOSED: "closed",
}


def run(line: Line, request: Run, request_id: int, cursor: int) -> Task:
    lines = command_lines(request.command or "")
    _check_typable(line, lines, request)
    until = compile_pattern(request.until, "until") if request.until else None
    answers = compile_answers(request.answers) if request.answers else None
    _change_device(line, request)
    talk = Conversation(line, request_id, cursor, request.timeout_s, request.max_bytes, answers)
    steps = _RunSteps(talk, request, until)
    ending = yield from (steps.type_all(lines) if lines or request.key else steps.keep_waiting())
    return steps.result(ending), talk.position


def _check_typable(line: Line, lines: list[str], request: Run) -> None:
    """Refuses before the first line is typed what would fail at a later one."""
    if len(lines) > MAX_COMMAND_LINES:
        message = f"command has {len(lines)} lines, and the most is {MAX_COMMAND_LINES}; split it over several runs"
        raise ToolError("limit_exceeded", message)
    encoding = line.settings.encoding
    for argument, texts in (("command", lines), ("answers", [each.send or "" for each in request.answers or ()])):
        for text in texts:
            try:
                size = len(text.encode(encoding))
            except UnicodeEncodeError as error:
                message = f"{argument} has {text[error.start]!a}, which {encoding} lacks; connect with another encoding"
                raise ToolError("invalid_argument", message) from None
            if size > _LONGEST_TYPED_BYTES:
                message = f"a line of {argument} is {size} bytes, and the most is {_LONGEST_TYPED_BYTES}; split it"
                raise ToolError("limit_exceeded", message)


def _change_device(line: Line, request: Run) -> None:
    state = line.dialogue
    if request.prompt:
        compile_pattern(request.prompt, "prompt")
    if request.platform and request.platform != (state.platform or line.settings.platform):
        prompt = patterns_of(find_platform(line, request.platform)).prompt
        state.platform, state.prompt_pattern = request.platform, ""
        if not prompt.fullmatch((state.habits.prompt or "").strip()):
            state.habits = Habits(echoes=state.habits.echoes)
    if request.prompt is not None:
        state.prompt_pattern = request.prompt


class _RunSteps:
    def __init__(self, talk: Conversation, request: Run, until: re.Pattern[str] | None) -> None:
        self._talk = talk
        self._request = request
        self._until = until
        self._cursor = self._start = talk.journal.cursor
        self._dropped = max(0, talk.line.start - self._cursor)
        self._output = Excerpt(request.max_bytes)
        self._unread = Excerpt(request.max_bytes)
        self._error: str | None = None
        self._failed_line: int | None = None
        self._woken = False

    def type_all(self, lines: list[str]) -> Wait:
        talk, request, login = self._talk, self._request, self._request.login
        ending = yield from self._get_ready(lone_key=not lines or len(lines[0]) == 1)
        if login and lines and talk.decide(self._asks_to_log_in(ending)):
            login, ending = False, (yield from LoginSteps(talk, self._unread).perform(talk.listen(talk.position)))
            if ending.kind is not Kind.PROMPT:
                self._failed_line = 1
                return ending
        self._start = talk.position
        if request.key:
            return (yield from self._finish(talk.press(request.key), last=True, login=login))
        for number, text in enumerate(lines, 1):
            at_prompt = ending.kind is Kind.PROMPT and not ending.logs_follow
            transcript = talk.type_line(text, awaited=ending.kind not in ASKING, at_prompt=at_prompt)
            ending = yield from self._finish(transcript, last=number == len(lines), login=login)
            if at_prompt and ending.kind is Kind.PROMPT and text.strip() and transcript.echo:
                talk.note_echo(transcript.echo.seen)
            if len(lines) > 1 and talk.decide(self._status(ending) != "done"):
                self._failed_line = number
                break
        return ending

    def keep_waiting(self) -> Wait:
        talk, state = self._talk, self._talk.state
        # After a cancelled run the cursor is still before its command.
        typed_at = talk.decide(state.typed_at if state.typed_at >= self._cursor else -1)
        if typed_at < 0:
            transcript = talk.listen(self._cursor, echo=ForgottenEcho(talk.prompts, None))
        else:
            self._set_aside_up_to(typed_at)
            self._start = typed_at
            transcript = talk.follow(typed_at, ForgottenEcho(talk.prompts, talk.decide(state.typed_length)))
        return (yield from self._finish(transcript, last=True, login=self._request.login))

    def result(self, ending: Ending) -> RunResult:
        talk, line = self._talk, self._talk.line
        output, truncated = self._output.cut()
        unread, unread_truncated = self._unread.cut()
        if truncated:  # what is neither returned nor still in the ring
            self._dropped = max(self._dropped, line.start - self._start - self._request.max_bytes)
        return RunResult(
            self._status(ending),
            output,
            ending.shown.strip(),
            self._start,
            talk.position,
            unread=unread or None,
            device_error=self._error,
            failed_line=self._failed_line,
            answered=list(talk.journal.answered) or None,
            platform=talk.platform.name if self._request.parse else None,
            truncated=truncated,
            unread_truncated=unread_truncated,
            dropped_bytes=self._dropped or None,
            close_reason=line.close_reason if ending.kind is Kind.CLOSED else None,
        )

    def _status(self, ending: Ending) -> Status:
        return "error" if self._error else _STATUSES[ending.kind]

    def _get_ready(self, *, lone_key: bool) -> Wait:
        """Takes in what came before the command. Only a session's first command waits for a prompt."""
        talk, line, state = self._talk, self._talk.line, self._talk.state
        settled = state.settled_at == self._cursor == line.end and line.close_reason is None and not state.logs_follow
        at = Kind.PROMPT if talk.prompts.is_known(state.prompt or "") else Kind.QUESTION
        if (kind := Kind(talk.decide(at if settled and not self._request.login else Kind.UNSURE))) is not Kind.UNSURE:
            return Ending(kind)
        hasty = bool(talk.decide(bool(self._request.key) or state.prompt is not None or state.typed_at >= 0))
        unsure_at = line.now + min(_FIRST_PROMPT_S, self._request.timeout_s / 2)

        def judge(transcript: Transcript) -> Ending | None:
            ending = talk.ending(transcript)
            if not hasty or (transcript.paged and not lone_key):
                return self._first_prompt(transcript, ending)
            if ending and (ending.wait_s == 0 or ending.kind is Kind.QUESTION):
                return ending._replace(wait_s=0)
            return plain_ending(Kind.UNSURE, transcript, talk.prompts)

        transcript = self._listen_for_unread(talk.journal.origin)
        while True:
            # A pager would swallow the start of the command, so its pages are turned first.
            ending = yield from talk.wait(transcript, judge, answering=False, paging=not lone_key, unsure_at=unsure_at)
            self._set_aside(transcript)
            if ending.kind is not Kind.ASLEEP:
                break
            self._woken, transcript = True, talk.press("enter")
        if talk.decide(line.close_reason is not None):
            message = (
                f"the connection has ended ({line.close_reason}), so nothing was typed; telnet_read gives the rest"
            )
            raise ToolError("connection_closed", message)
        if ending.kind is Kind.TIMEOUT and transcript.paged:
            message = "an earlier command is still paging its output, so nothing was typed; stop it with key ctrl-c"
            raise ToolError("timeout", message)
        return ending

    def _first_prompt(self, transcript: Transcript, ending: Ending | None) -> Ending | None:
        talk, prompts = self._talk, self._talk.prompts
        if not self._woken and not (ending and ending.kind is Kind.PROMPT):
            if not talk.line.has_typed and asks_for_enter(transcript, prompts):
                return plain_ending(Kind.ASLEEP, transcript, prompts, QUIET_S)
            if silence := talk.silence(transcript):
                return silence
        if ending and ending.kind is not Kind.OPEN_LINE:
            return ending
        # Whatever a device shows while it waits for its first command is its prompt, however odd.
        last = transcript.last.strip()
        if last and not transcript.paged and not prompts.is_log(last) and not last.endswith(".."):
            return plain_ending(Kind.PROMPT, transcript, prompts, PATIENT_S)
        # A slow device may throw away what is typed before its prompt. With `until`, there may be no prompt.
        is_starting = (self._woken or not talk.line.has_typed) and not self._until
        return None if is_starting else plain_ending(Kind.UNSURE, transcript, prompts, PATIENT_S)

    def _asks_to_log_in(self, ending: Ending) -> bool:
        patterns, text = self._talk.prompts.patterns, ending.shown.strip()
        return bool(patterns.username.fullmatch(text) or patterns.password.fullmatch(text))

    def _finish(self, transcript: Transcript, *, last: bool, login: bool) -> Wait:
        talk = self._talk
        if last and login:
            ending = yield from LoginSteps(talk, self._output).perform(transcript)
            if ending.kind is Kind.PROMPT and transcript.position == talk.position:
                self._error = complaint(transcript, talk.prompts)
            return ending
        until = self._until if last else None
        ending = yield from talk.wait(transcript, self._despite_until if until else self._judge, until=until)
        if ending.kind is Kind.PROMPT:
            self._error = complaint(transcript, talk.prompts)
        output = transcript.text()
        if ending.kind is Kind.PROMPT and not transcript.output.overflowed:
            output = self._without_trimmings(output, transcript)
        self._output.add_paragraph(output, overflowed=transcript.output.overflowed)
        for text in transcript.aside:
            self._unread.add_paragraph(text.strip("\n").rstrip())
        return ending._replace(shown=transcript.last) if ending.kind is Kind.MATCHED else ending

    def _judge(self, transcript: Transcript) -> Ending | None:
        ending = self._talk.ending(transcript)
        if ending and transcript.position == self._cursor and ending.wait_s < QUIET_S:
            return ending._replace(wait_s=QUIET_S)  # an old prompt: a `telnet_send` may be on its way
        return ending

    def _despite_until(self, transcript: Transcript) -> Ending | None:
        """A plain question, or a complaint and the prompt, shows that the awaited text will not come."""
        ending = self._talk.ending(transcript)
        if ending is None or ending.kind is Kind.QUESTION:
            return ending and ending._replace(wait_s=PATIENT_S)
        if self._talk.prompts.is_known(ending.shown.strip()) and complaint(transcript, self._talk.prompts):
            return ending._replace(wait_s=max(ending.wait_s, QUIET_S))
        return None

    def _without_trimmings(self, output: str, transcript: Transcript) -> str:
        """Takes off what stands just above the prompt: its preamble, or a stray message from syslog."""
        above = output.rfind("\n") + 1
        if self._talk.prompts.patterns.preamble.fullmatch(output[above:].strip()):
            return output[:above].rstrip("\n")
        command = transcript.echo.command if transcript.echo else ""
        if not (above and command and _SYSLOG_LINE.match(output, above)):
            return output
        if "log" in command or _SYSLOG_LINE.search(output, 0, above):  # a listing that was asked for
            return output
        transcript.aside.insert(0, output[above:])
        return output[:above].rstrip("\n")

    def _listen_for_unread(self, end: int) -> Transcript:
        """Of more than fits, the newest is kept."""
        start = max(self._cursor, end - self._request.max_bytes)
        self._unread.overflowed = start > max(self._cursor, self._talk.line.start)
        return self._talk.listen(start)

    def _set_aside_up_to(self, end: int) -> None:
        transcript = self._listen_for_unread(end)
        transcript.advance(end)
        transcript.close(plain_ending(Kind.UNSURE, transcript, self._talk.prompts).rest, logs_after=None)
        self._set_aside(transcript)

    def _set_aside(self, transcript: Transcript) -> None:
        for text in (transcript.text(), *transcript.aside):
            self._unread.add_paragraph(text.strip("\n").rstrip(), overflowed=transcript.output.overflowed)
