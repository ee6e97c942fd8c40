"""Waking a console that shows nothing, or that asks for Enter.

Nothing is known of a silent line. Half a command may stand on it, and U-Boot answers a bare Enter by running its last
command again. So the platform's `wake` keys clear the line and make it a blank one, before the last of them enters it.
"""

from keepline.workers.telnet.dialogue.checkpoint import Reply
from keepline.workers.telnet.dialogue.lines import LONGEST_QUESTION, Sign
from keepline.workers.telnet.dialogue.state import Certainty, Kind
from keepline.workers.telnet.dialogue.triggers import Cue, Moment
from keepline.workers.telnet.dialogue.typist import Input

MOST_KEYS = 4  # times that one step wakes the line or declines an offer

_SILENCE_S = 1.0
_LONGEST_BLANK = 64
_ASLEEP = Sign(Kind.ASLEEP)


def has_shown_nothing(moment: Moment) -> bool:
    line = moment.line
    start = max(line.start, line.connected_at_position)
    return line.end - start <= _LONGEST_BLANK and not line.read(start, line.end).strip(b"\r\n\0\a\b ")


def wake(moment: Moment) -> Cue | None:
    """Once anything unknown has been shown or typed, Enter could confirm it."""
    sign, patterns = moment.sign, moment.prompts.patterns
    if sign.kind is Kind.PASSWORD and _has_given_a_blank_name(moment):
        return moment.cue(sign, reply="no_password")
    if sign.kind is Kind.PROMPT or len(moment.checkpoint.fired) >= MOST_KEYS:
        return None
    words = moment.transcript.last_words()[-LONGEST_QUESTION:]
    if patterns.wake_request.search(words):
        return _asleep(moment.quiet(Certainty.LIKELY), "enter")
    if moment.line.has_typed or not patterns.platform.wake:
        return None
    if patterns.greeting.search(words):
        return _asleep(moment.quiet(Certainty.LIKELY), "wake")
    return _asleep(moment.heard_at + _SILENCE_S, "wake") if has_shown_nothing(moment) else None


def finish_waking(moment: Moment) -> Cue | None:
    """What echoes a key before its Enter is a terminal's line, where CRLF may be two Enters."""
    device, stretch, last = moment.device, moment.checkpoint.current, moment.transcript.last
    if not (device.is_holding and stretch and stretch.reply == "wake"):
        return None
    *first, final = moment.prompts.patterns.platform.wake
    is_echoed = last.isspace()

    def press() -> None:
        if is_echoed:
            device.is_console = device.gave_blank_name = True
            device.enter = "cr"
        moment.type(Input(keys=(final,)), "held line")
        device.is_holding = False

    return Cue(moment.heard_at if is_echoed or "space" not in first else moment.quiet(Certainty.LIKELY), act=press)


def _has_given_a_blank_name(moment: Moment) -> bool:
    """getty takes a space for a name. The password for that is none, and then it asks for the name again."""
    stretch, is_name_question = moment.checkpoint.current, moment.prompts.patterns.username.fullmatch
    if stretch and stretch.reply == "wake":  # the keys may have crossed a slow device's question
        lines = (line for _, line in moment.transcript.lines_backwards())
        if any(is_name_question("".join(line.partition(":")[:2]).strip()) for line in lines):
            return True
    return moment.device.gave_blank_name


def _asleep(at: float, reply: Reply) -> Cue:
    return Cue(at, _ASLEEP, reply=reply)
