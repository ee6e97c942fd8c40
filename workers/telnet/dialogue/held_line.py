"""A line whose Enter waits until the device has shown what it makes of the rest.

A router answers `reload ?` at once and offers `reload` again, and a line editor drops what does not fit. Enter would
run what is left, which nobody asked for; so that is erased. The first line of a plain TCP session waits too, since its
echo tells what Enter is.
"""

import math

from keepline.workers.telnet.dialogue.checkpoint import Fired
from keepline.workers.telnet.dialogue.echo import Echo, squashed
from keepline.workers.telnet.dialogue.lines import Sign
from keepline.workers.telnet.dialogue.patterns import platform_of
from keepline.workers.telnet.dialogue.prompts import Prompts
from keepline.workers.telnet.dialogue.state import PAGERS, Certainty, Kind
from keepline.workers.telnet.dialogue.triggers import Cue, Moment
from keepline.workers.telnet.dialogue.typist import ENTER, Input, erase_key
from keepline.workers.telnet.line import Line

_LONG_LINE_BYTES = 200  # every line editor takes this many
_TERMINAL_LINE_BYTES = 4095  # a Unix terminal with no line editor echoes all that comes, and passes on this many
_FIRST_ECHO_S = 0.15
_TOO_LATE = "its call ended before the device had shown what it made of this line, which was erased and did not run"
_TAKEN_FOR_HELP = "the device took a ? in this line for a request for help, so the line was erased and did not run"


def must_hold(line: Line, prompts: Prompts, text: str) -> bool:
    is_long = len(text.encode(line.settings.encoding)) > _LONG_LINE_BYTES and prompts.learned.echoes is not False
    return is_long or _may_bring_help(prompts, text) or (bool(text.strip()) and is_untried(line))


def is_untried(line: Line) -> bool:
    """Plain TCP may lead to a terminal, which takes CRLF as two Enters, or to a service that needs it."""
    device = line.dialogue.device
    is_open = line.settings.newline == device.enter == platform_of(line).enter == "auto"
    return is_open and device.is_console is None and not line.offers


def cut_short(text: str, outcome: str) -> str:
    return f"the device cut this line of {len(text)} characters short, {outcome}; split it"


class HeldLine:
    def __init__(self, echo: Echo, *, may_enter: bool = True, is_alone: bool = True) -> None:
        """Only the call that typed the line `may_enter` it. Among other lines, `description why?` wants no help."""
        self._text = text = echo.command
        self._echo = echo
        self._may_enter = may_enter
        self._is_lone_mark = text.split()[-1:] == ["?"]
        self._wants_help = self._is_lone_mark or (is_alone and text.endswith("?"))

    def cue(self, moment: Moment) -> Cue | None:
        if not moment.device.is_holding or moment.sign.kind in PAGERS:
            return None
        if "erase" in moment.checkpoint.fired:
            return self._once_erased(moment)
        may_bring_help = _may_bring_help(moment.prompts, self._text)
        return (may_bring_help and self._help(moment)) or self._by_its_echo(moment)

    def _help(self, moment: Moment) -> Cue | None:
        """None where the device has gone past the `?` and given none."""
        transcript, prompts = moment.transcript, moment.prompts
        offered, failure = prompts.after_prompt(transcript.last), None if self._wants_help else _TAKEN_FOR_HELP
        has_help = any(not prompts.is_log(line) for _, line in transcript.lines_backwards())
        if offered is not None and has_help and squashed(offered) == squashed(self._text).replace("?", ""):
            return _erase(moment, moment.heard_at, failure)
        # After a log line the command is drawn again too, but with its `?`.
        if offered is not None and (has_help or (self._echo.is_seen and "?" not in offered)):
            return _erase(moment, moment.quiet(Certainty.LIKELY), failure)
        if has_help:
            return _erase(moment, moment.quiet(Certainty.POSSIBLE), failure)
        rest = self._echo.still_to_come(transcript.last)
        if not self._text.endswith("?"):
            is_past = self._echo.is_seen or (rest is not None and "?" not in rest) or prompts.learned.echoes is False
            return None if is_past else self._enter(moment, moment.quiet(Certainty.POSSIBLE))
        if prompts.patterns.platform.after_help:  # it will answer, however long that takes
            return Cue(math.inf)
        is_likely_text = not self._is_lone_mark and (rest == "" or prompts.learned.echoes is False)
        return self._enter(moment, max(moment.quiet(Certainty.POSSIBLE), 0 if is_likely_text else moment.patience()))

    def _by_its_echo(self, moment: Moment) -> Cue:
        last, size = moment.transcript.last, len(self._text.encode(moment.line.settings.encoding))
        cut = cut_short(self._text, "so it did not run")
        if "probe" in moment.checkpoint.fired:
            if last.endswith("^E"):
                return _erase(moment, moment.heard_at, cut)
            return self._enter(moment, moment.quiet(Certainty.LIKELY))
        rest = "" if self._echo.is_seen else self._echo.still_to_come(last)
        if rest is None or rest == squashed(self._text):  # its echo, if any, tells nothing
            is_only_untried = size <= _LONG_LINE_BYTES and "?" not in self._text
            at = moment.heard_at + _FIRST_ECHO_S if is_only_untried else moment.quiet(Certainty.LIKELY)
            return self._enter(moment, min(at, moment.checkpoint.deadline))
        if rest:
            return _erase_in_time(moment, moment.quiet(Certainty.POSSIBLE), cut)
        if size > _TERMINAL_LINE_BYTES:  # a line editor moves to the end of the line, and a bare terminal shows the key
            return _typing(moment, moment.heard_at, Input(keys=("ctrl-e",)), "probe")
        return self._enter(moment, moment.heard_at)

    def _once_erased(self, moment: Moment) -> Cue:
        transcript = moment.transcript
        if moment.sign.kind is Kind.PROMPT:
            return moment.cue(moment.sign)
        # The prompt stands on an earlier line, or before the transcript's start. A terminal erases only what it kept.
        if not transcript.last.strip() or ("probe" in moment.checkpoint.fired and transcript.has_backspaces):
            sign = Sign(Kind.PROMPT, shown=moment.device.shown or "", is_known=True, offset=transcript.last_at)
            return Cue(moment.quiet(Certainty.LIKELY), sign)
        if "backspaces" in moment.checkpoint.fired:
            return Cue(math.inf)
        return _typing(moment, moment.quiet(Certainty.LIKELY), Input("\b" * len(self._text)), "backspaces")

    def _enter(self, moment: Moment, at: float) -> Cue:
        def enter() -> None:
            if is_untried(moment.line):
                rest = self._echo.still_to_come(moment.transcript.last)
                moment.device.note_console(self._echo.is_seen or rest not in (None, squashed(self._text)))
            moment.type(ENTER, "held line")

        is_in_time = self._may_enter and at <= moment.checkpoint.deadline
        return Cue(at, act=enter) if is_in_time else _erase_in_time(moment, at, _TOO_LATE)


def _may_bring_help(prompts: Prompts, text: str) -> bool:
    return prompts.patterns.help_line.search(text.strip()) is not None


def _erase_in_time(moment: Moment, at: float, failure: str) -> Cue:
    deadline = moment.checkpoint.deadline
    return _erase(moment, min(at, deadline), failure if at <= deadline else _TOO_LATE)


def _erase(moment: Moment, at: float, failure: str | None = None) -> Cue:
    return _typing(moment, at, Input(keys=(erase_key(moment.line),)), "erase", failure)


def _typing(moment: Moment, at: float, typed: Input, fired: Fired, failure: str | None = None) -> Cue:
    def act() -> None:
        moment.checkpoint.fired.append(fired)
        moment.checkpoint.findings.failure = failure or moment.checkpoint.findings.failure
        moment.type(typed, "held line")

    return Cue(at, act=act)
