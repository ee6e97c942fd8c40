"""A line whose Enter waits until the device has shown what it makes of the rest.

A router answers `reload ?` at once and offers `reload` again, and a line editor drops what does not fit. Enter would
run what is left, which nobody asked for; so that is erased.
"""

import math

from keepline.workers.telnet.dialogue.checkpoint import Fired
from keepline.workers.telnet.dialogue.echo import Echo, squashed
from keepline.workers.telnet.dialogue.lines import Sign
from keepline.workers.telnet.dialogue.prompts import Prompts
from keepline.workers.telnet.dialogue.state import PAGERS, Certainty, Kind
from keepline.workers.telnet.dialogue.triggers import Cue, Moment
from keepline.workers.telnet.dialogue.typist import ENTER, Input, erase_key

_LONG_LINE = 200  # characters, which every line editor takes
_TERMINAL_LINE_BYTES = 4095  # a Unix terminal with no line editor echoes all that comes, and passes on this much
_TOO_LATE = "its call ended before the device had shown what it made of this line, which was erased and did not run"


def must_hold(prompts: Prompts, text: str) -> bool:
    return _asks_for_help(prompts, text) or (len(text) > _LONG_LINE and prompts.learned.echoes is not False)


def cut_short(text: str, outcome: str) -> str:
    return f"the device cut this line of {len(text)} characters short, {outcome}; split it"


class HeldLine:
    def __init__(self, echo: Echo, *, may_enter: bool) -> None:
        """Only the call that typed the line `may_enter` it."""
        self._text = echo.command
        self._echo = echo
        self._may_enter = may_enter

    def cue(self, moment: Moment) -> Cue | None:
        if not moment.device.is_holding or moment.sign.kind in PAGERS:
            return None
        if "erase" in moment.checkpoint.fired:
            return self._once_erased(moment)
        return self._help(moment) if _asks_for_help(moment.prompts, self._text) else self._long_line(moment)

    def _help(self, moment: Moment) -> Cue:
        transcript, prompts = moment.transcript, moment.prompts
        offered = prompts.after_prompt(transcript.last)
        has_help = any(not prompts.is_log(line) for _, line in transcript.lines_backwards())
        if offered is not None and has_help and squashed(offered) == squashed(self._text).rstrip("?"):
            return _erase(moment, moment.heard_at)
        # After a log line the command is drawn again too, but with its `?`.
        if offered is not None and (has_help or (self._echo.is_seen and not offered.rstrip().endswith("?"))):
            return _erase(moment, moment.quiet(Certainty.LIKELY))
        if has_help:
            return _erase(moment, moment.quiet(Certainty.POSSIBLE))
        if prompts.patterns.platform.after_help:  # it will answer, however long that takes
            return Cue(math.inf)
        is_echoed = self._echo.still_to_come(transcript.last) == "" or prompts.learned.echoes is False
        return self._enter(moment, max(moment.quiet(Certainty.POSSIBLE), 0 if is_echoed else moment.patience()))

    def _long_line(self, moment: Moment) -> Cue:
        rest = "" if self._echo.is_seen else self._echo.still_to_come(moment.transcript.last)
        if rest is None or rest == squashed(self._text):  # its echo, if any, tells nothing
            return self._enter(moment, min(moment.quiet(Certainty.LIKELY), moment.checkpoint.deadline))
        is_too_long = len(self._text.encode(moment.line.settings.encoding)) > _TERMINAL_LINE_BYTES
        if rest or (is_too_long and not moment.transcript.is_edited):
            return _erase_in_time(moment, moment.quiet(Certainty.POSSIBLE), cut_short(self._text, "so it did not run"))
        return self._enter(moment, moment.heard_at)

    def _once_erased(self, moment: Moment) -> Cue:
        transcript = moment.transcript
        if moment.sign.kind is Kind.PROMPT:
            return moment.cue(moment.sign)
        if not transcript.last.strip():  # the prompt stands on an earlier line, or before the transcript's start
            sign = Sign(Kind.PROMPT, shown=moment.device.shown or "", is_known=True, offset=transcript.last_at)
            return Cue(moment.quiet(Certainty.LIKELY), sign)
        if "backspaces" in moment.checkpoint.fired:
            return Cue(math.inf)
        return _typing(moment, moment.quiet(Certainty.LIKELY), Input("\b" * len(self._text)), "backspaces")

    def _enter(self, moment: Moment, at: float) -> Cue:
        if self._may_enter and at <= moment.checkpoint.deadline:
            return _typing(moment, at, ENTER, "held enter")
        return _erase_in_time(moment, at, _TOO_LATE)


def _asks_for_help(prompts: Prompts, text: str) -> bool:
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
