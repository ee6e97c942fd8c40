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
_MOST_MESSAGES_OVER_QUESTION = 50
_ASLEEP = Sign(Kind.ASLEEP)


def has_shown_nothing(moment: Moment) -> bool:
    line = moment.line
    start = max(line.start, line.connected_at_position)
    return line.end - start <= _LONGEST_BLANK and not line.read(start, line.end).strip(b"\r\n\0\a\b ")


def asked_for_a_name(moment: Moment) -> bool:
    """Whether one of the last lines starts with that question, whatever has followed it."""
    lines = [moment.transcript.last, *moment.transcript.last_lines(_MOST_MESSAGES_OVER_QUESTION)]
    starts = ("".join(line.partition(":")[:2]).strip() for line in lines)
    return any(map(moment.prompts.patterns.username.fullmatch, starts))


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
    """The last key waits for the echo of the space, which tells what Enter is."""
    device = moment.device
    if not (device.is_holding and _follows_the_wake_keys(moment)):
        return None
    *first, final = moment.prompts.patterns.platform.wake
    is_echoed = moment.transcript.last.isspace()

    def press() -> None:
        if is_echoed:
            device.note_console(True)
            device.gave_blank_name = True
        moment.type(Input(keys=(final,)), "held line")
        device.is_holding = False

    return Cue(moment.heard_at if is_echoed or "space" not in first else moment.quiet(Certainty.LIKELY), act=press)


def _has_given_a_blank_name(moment: Moment) -> bool:
    """getty takes a space for a name. The password for that is none, and then it asks for the name again."""
    # The keys may also have crossed a slow device's question.
    return moment.device.gave_blank_name or (_follows_the_wake_keys(moment) and asked_for_a_name(moment))


def _follows_the_wake_keys(moment: Moment) -> bool:
    return moment.checkpoint.current is not None and moment.checkpoint.current.reply == "wake"


def _asleep(at: float, reply: Reply) -> Cue:
    return Cue(at, _ASLEEP, reply=reply)
