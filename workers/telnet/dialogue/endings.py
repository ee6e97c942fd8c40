"""Whether the device has finished, and how sure that is. Silence alone is never the end of a command."""

import re
from enum import IntEnum
from typing import NamedTuple

from keepline.workers.telnet.dialogue.prompts import BRIEF_S, PATIENT_S, QUIET_S, Prompts
from keepline.workers.telnet.dialogue.transcript import Transcript

LONGEST_QUESTION = 500

_MOST_LOGS_OVER_QUESTION = 20  # with more, the device has moved on, as it does when it boots
_PROMPT_END = re.compile(r"[#>$%\]:?] ?")


class Kind(IntEnum):
    """These numbers are written in journals, and must stay below 16."""

    PROMPT = 0
    QUESTION = 1
    OPEN_LINE = 2  # it ends as a question or an odd prompt would
    MATCHED = 3
    TIMEOUT = 4
    CLOSED = 5
    UNSURE = 6  # no prompt shows, and there is no use in waiting for one
    ASLEEP = 7
    USERNAME = 8
    PASSWORD = 9
    OFFER = 10
    REJECTED = 11


ASKING = frozenset({Kind.QUESTION, Kind.OPEN_LINE, Kind.USERNAME, Kind.PASSWORD, Kind.OFFER})


class Ending(NamedTuple):
    kind: Kind
    wait_s: float = 0  # it holds once the device has been quiet for so long
    shown: str = ""  # the prompt or the question
    rest: str = ""  # whatever else the last line holds
    logs_follow: bool = False  # the prompt is on an earlier line, or a log line is stuck to it


def plain_ending(kind: Kind, transcript: Transcript, prompts: Prompts, wait_s: float = 0) -> Ending:
    """An ending that was not read from the last line, or whose evidence is gone."""
    last = transcript.last
    if kind is Kind.PROMPT or kind in ASKING or prompts.is_known(last.strip()):
        return Ending(kind, wait_s, shown=last)
    return Ending(kind, wait_s, rest="" if transcript.echo and transcript.echo.could_be(last) else last)


def command_ending(transcript: Transcript, prompts: Prompts, latest: str | None, *, marked: bool) -> Ending | None:
    """`latest` is the last prompt seen; `marked`, that IAC GA or IAC EOR follows the last byte."""
    echo = transcript.echo
    ending = _after_prompt(transcript, prompts)
    if (ending is None or ending.wait_s == PATIENT_S) and transcript.last.strip():
        ending = _on_last_line(transcript, prompts, latest, marked) or ending
    if ending is None and (shown := line_before_logs(transcript, prompts)):
        ending = _buried(shown, prompts)
        if ending and ending.kind is Kind.QUESTION and transcript.logs_since > _MOST_LOGS_OVER_QUESTION:
            return None
    if ending and echo and echo.overdue and not marked and ending.wait_s < QUIET_S:
        return ending._replace(wait_s=QUIET_S)
    return ending


def line_before_logs(transcript: Transcript, prompts: Prompts) -> str | None:
    """The line that only log messages have followed, if any have: a console logs over its prompts and questions."""
    if transcript.afterword:
        return None
    has_logs = transcript.is_logging()
    for line in reversed([transcript.said, *transcript.output.whole_lines(_MOST_LOGS_OVER_QUESTION), transcript.last]):
        if not line.strip():
            continue
        for _, end in zip(range(3), _PROMPT_END.finditer(line, 0, LONGEST_QUESTION), strict=False):
            if prompts.is_log(line[end.end() :]) and _buried(shown := line[: end.end()], prompts):
                return shown
        if not prompts.is_log(line):
            return line if has_logs and len(line) <= LONGEST_QUESTION else None
    return None


def _is_question(text: str, prompts: Prompts) -> bool:
    patterns = prompts.patterns
    return bool(
        patterns.question.search(text) or patterns.password.fullmatch(text) or patterns.username.fullmatch(text)
    )


def _buried(shown: str, prompts: Prompts) -> Ending | None:
    wait_s = PATIENT_S if prompts.habits.prompt else QUIET_S
    if _is_question(shown.strip(), prompts):
        return Ending(Kind.QUESTION, wait_s, shown, logs_follow=True)
    if prompts.novelty(shown) == QUIET_S:
        return Ending(Kind.PROMPT, wait_s, shown, logs_follow=True)
    return None


def _after_prompt(transcript: Transcript, prompts: Prompts) -> Ending | None:
    afterword, last = transcript.afterword, transcript.last
    if afterword is None:
        return None
    if prompts.is_known(last.strip()):
        if afterword.others or not prompts.distinctive:
            return None
        return Ending(Kind.PROMPT, prompts.certainty(last) or 0, last, logs_follow=True)
    if afterword.others or not (prompts.is_log(last) if last.strip() else afterword.messages):
        return Ending(Kind.PROMPT, PATIENT_S, afterword.prompt, last, True) if prompts.distinctive else None
    wait_s = QUIET_S if not prompts.distinctive else BRIEF_S if last else 0
    return Ending(Kind.PROMPT, wait_s, afterword.prompt, last, logs_follow=True)


def _on_last_line(transcript: Transcript, prompts: Prompts, latest: str | None, marked: bool) -> Ending | None:
    last, echo = transcript.last, transcript.echo
    if (wait_s := prompts.certainty(last)) is not None:
        return Ending(Kind.PROMPT, 0 if marked else wait_s, last)
    if echo and echo.could_be(last):
        return None
    if split := prompts.with_log(last):
        return Ending(Kind.PROMPT, BRIEF_S if prompts.distinctive else QUIET_S, *split, logs_follow=True)
    text = last[-LONGEST_QUESTION:].strip()
    quiet_s = 0 if marked else QUIET_S
    if (start := prompts.given_start(last[-LONGEST_QUESTION:])) == 0:
        return Ending(Kind.PROMPT, 0, last)
    if start is None and _is_question(text, prompts):
        return Ending(Kind.QUESTION, quiet_s, last)
    if (before := prompts.before_prompt(last, latest, echo.command if echo else "")) is not None:
        return Ending(Kind.PROMPT, quiet_s, last[len(before) :], before)
    if marked or start is not None:
        return Ending(Kind.PROMPT, quiet_s, last)
    if prompts.is_log(last):
        return None
    if (wait_s := prompts.novelty(last)) is not None:
        return Ending(Kind.PROMPT, wait_s, last)
    if text.endswith(("?", "？", ":", "：")):
        # `Erasing flash:` may be followed by a long pause.
        return Ending(Kind.OPEN_LINE, QUIET_S if text[-1] in "?？" else PATIENT_S, last)
    return None


def complaint(transcript: Transcript, prompts: Prompts) -> str | None:
    """A complaint comes at once or at the end. In the middle, such a line is part of a log or a file."""
    return next(filter(prompts.patterns.error.match, transcript.output.edge_lines()), None)


def asks_for_enter(transcript: Transcript, prompts: Prompts) -> bool:
    lines = [line for line in (*transcript.output.last_lines(), transcript.last.strip()) if line]
    said = [line for line in lines if not prompts.is_log(line)]
    return bool(said and prompts.patterns.wake_request.search(said[-1][-LONGEST_QUESTION:]))
