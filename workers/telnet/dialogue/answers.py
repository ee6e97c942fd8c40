"""Watching the output for the caller's patterns, and giving the caller's answers."""

import math
import re

from keepline.protocol.dialogue import Answer, Journal
from keepline.workers.patterns import bounded, compile_pattern
from keepline.workers.telnet.line import Line

_WINDOW = 4096  # a match may reach this far back into text that has been searched before


class Window:
    """The text of one wait that is still worth searching."""

    def __init__(self) -> None:
        self.text = ""
        self.used = 0  # up to here it has been answered
        self._finished = 0

    def extend(self, lines: str, unfinished: str) -> None:
        old = self.text[: self._finished]
        used_text = self.text[self._finished : self.used]
        if not (lines or unfinished).startswith(used_text[: len(lines) or None]):  # the line has been drawn anew
            self.used = self._finished
        surplus = 0
        if len(old) > _WINDOW:
            surplus = old.find("\n", len(old) - _WINDOW, -1) + 1 or len(old) - _WINDOW
        self.text = old[surplus:] + lines + unfinished
        self._finished = len(self.text) - len(unfinished)
        self.used = max(0, self.used - surplus)

    def has(self, pattern: re.Pattern[str], argument: str) -> bool:
        with bounded(argument):
            return pattern.search(self.text) is not None


def compile_answers(answers: list[Answer]) -> list[tuple[re.Pattern[str], Answer]]:
    return [(compile_pattern(answer.expect, f"answers[{n}].expect"), answer) for n, answer in enumerate(answers)]


class Answers:
    """What has been given is kept in the journal, so that no other worker gives it again."""

    def __init__(self, line: Line, journal: Journal, answers: list[tuple[re.Pattern[str], Answer]]) -> None:
        self._line = line
        self._journal = journal
        self._answers = answers
        self._due: dict[int, float] = {}

    def give(self, window: Window) -> None:
        """In the order of the text; where two match at one place, the first in the list."""
        journal = self._journal
        while True:
            with bounded("answers"):
                matches = [
                    (match.start(), number, match.end())
                    for number, (pattern, _) in enumerate(self._answers)
                    if number not in journal.answered and (match := pattern.search(window.text, window.used))
                ]
            if not matches:
                return
            _, number, window.used = min(matches)
            journal.answered.append(number)
            journal.answered_at = self._line.end
            if self._answers[number][1].repeat_s:
                journal.repeating.append(number)
            self._type(number)

    def repeat(self) -> float:
        """Gives again those that are due, and returns when the next one is."""
        for number in self._journal.repeating:
            if self._line.now >= self._due.get(number, 0):
                self._type(number)
        return min((self._due[number] for number in self._journal.repeating), default=math.inf)

    def _type(self, number: int) -> None:
        answer = self._answers[number][1]
        self._due[number] = self._line.now + (answer.repeat_s or 0)
        if answer.key is None:
            self._line.type_text(answer.send or "", enter=True)
        else:
            self._line.type_key(answer.key)
