"""Whether a command's output is a refusal. It sees the same text, and says the same, whatever ended the wait."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from keepline.workers.patterns import bounded
from keepline.workers.telnet.dialogue.checkpoint import Findings
from keepline.workers.telnet.dialogue.prompts import Prompts

LONGEST_QUOTE = 1000

_EDGE_LINES = 4  # a complaint comes at once or at the end; in the middle, such a line is part of a log or a file
_EDGE = 4000  # characters within which those are sought


def quoted_line(text: str, start: int, end: int) -> str:
    """The line that holds this part of the text, or as much of it as is near."""
    line_start, line_end = text.rfind("\n", 0, start) + 1, text.find("\n", max(start, end - 1)) % (len(text) + 1)
    line_start = max(line_start, min(start - LONGEST_QUOTE // 2, line_end - LONGEST_QUOTE))
    return text[line_start:line_end][:LONGEST_QUOTE].strip()


class Verdict:
    def __init__(
        self, prompts: Prompts, findings: Findings, fail_on: re.Pattern[str] | None, command: str, *, is_whole: bool
    ) -> None:
        """The output `is_whole` unless an earlier call has had its first lines."""
        self.findings = findings
        self.remarks = ""  # what a line of configuration printed besides complaints
        self._prompts = prompts
        self._patterns = patterns = prompts.patterns
        self._fail_on = fail_on
        self._is_configuring = prompts.learned.mode == "configuration" and not (
            command.rstrip().endswith("?") or patterns.show_command.match(command.strip())
        )
        self._first_lines = _EDGE_LINES if is_whole else 0
        self._tail = ""

    def see(self, text: str) -> None:
        """Takes the output piece by piece."""
        findings = self.findings
        if self._fail_on and findings.failure is None:
            findings.failure = _line_with(self._fail_on, text)
        if self._is_configuring:
            self._see_configuration(text)
        elif self._first_lines:
            lines = list(self._edge(text[:_EDGE].split("\n"), self._first_lines))
            self._first_lines = 0 if len(text) > _EDGE else self._first_lines - len(lines)
            findings.complaint = findings.complaint or next(filter(self._is_error, lines), None)
        self._tail = (self._tail + text[-_EDGE:])[-_EDGE:]

    def complaint(self, *, is_finished: bool) -> str | None:
        """The last lines of a command that still runs are its middle."""
        if self.findings.complaint or not is_finished:
            return self.findings.complaint
        lines = self._edge(reversed(self._tail.split("\n")[len(self._tail) == _EDGE :]), _EDGE_LINES)
        return next(filter(self._is_error, reversed(list(lines))), None)

    def has_failed(self) -> bool:
        return self.findings.failure is not None or self.complaint(is_finished=True) is not None

    def _see_configuration(self, text: str) -> None:
        """Lists of refusals are never whole. Here silence is success, so whatever has their shape is one."""
        for line in self._edge(text.split("\n"), len(text)):
            if self._is_error(line) or (self._patterns.complaint_shape.match(line) and not self._is_harmless(line)):
                self.findings.complaint = self.findings.complaint or line
            elif len(self.remarks) < LONGEST_QUOTE:
                self.remarks = f"{self.remarks}\n{line}"[:LONGEST_QUOTE].lstrip()

    def _edge(self, lines: Iterable[str], most: int) -> Iterator[str]:
        """A log message that has run into a complaint does not hide it."""
        said = (
            line[:LONGEST_QUOTE]
            for line in map(str.strip, lines)
            if line and (not self._prompts.is_log(line) or self._is_error(line))
        )
        return islice(said, most)

    def _is_error(self, line: str) -> bool:
        return self._patterns.error.match(line) is not None and not self._is_harmless(line)

    def _is_harmless(self, line: str) -> bool:
        return self._patterns.harmless.match(line) is not None


def _line_with(pattern: re.Pattern[str], text: str) -> str | None:
    with bounded("fail_on"):
        for line in text.removesuffix("\n").split("\n"):
            if match := pattern.search(line):
                return quoted_line(line, *match.span())
    return None
