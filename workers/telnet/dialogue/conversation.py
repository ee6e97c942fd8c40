"""The typing and waiting of one run or login, journalled so that it survives its worker.

A task's steps are committed whole. So a successor runs the same code from the top: each wait and each decision
takes its outcome from the journal, and nothing is typed, until it reaches the wait that has no entry yet.
"""

import math
import re
from collections.abc import Callable, Generator
from typing import Literal

from msgspec.structs import replace

from keepline.protocol.dialogue import Answer, Journal
from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.platforms import Platform
from keepline.workers.patterns import compile_pattern
from keepline.workers.telnet.dialogue.answers import Answers, Window
from keepline.workers.telnet.dialogue.echo import Echo
from keepline.workers.telnet.dialogue.endings import (
    ASKING,
    LONGEST_QUESTION,
    Ending,
    Kind,
    command_ending,
    plain_ending,
)
from keepline.workers.telnet.dialogue.prompts import QUIET_S, Prompts
from keepline.workers.telnet.dialogue.transcript import Transcript
from keepline.workers.telnet.line import Line

Judge = Callable[[Transcript], Ending | None]
Wait = Generator[float, None, Ending]

_SILENCE_S = 1.0


def find_platform(line: Line, name: str) -> Platform:
    if name not in line.platforms:
        known = ", ".join(sorted(line.platforms))
        raise ToolError("invalid_argument", f'platform "{name}" is not one of {known}{suggest(name, line.platforms)}')
    return line.platforms[name]


class Conversation:
    def __init__(
        self,
        line: Line,
        request_id: int,
        cursor: int,
        timeout_s: float,
        max_bytes: int,
        answers: list[tuple[re.Pattern[str], Answer]] | None = None,
    ) -> None:
        self.line = line
        self.state = state = line.dialogue
        self.max_bytes = max_bytes
        self.platform = find_platform(line, state.platform or line.settings.platform)
        pattern = line.settings.prompt if state.prompt_pattern is None else state.prompt_pattern
        given = compile_pattern(pattern, "prompt") if pattern else None

        journal = state.journal
        self._retracing = True
        if journal is None or (journal.request_id, journal.cursor) != (request_id, cursor):
            self._retracing = False
            journal = state.journal = Journal(request_id, cursor, line.now + timeout_s, state.habits, line.end)
            journal.latest = state.prompt
            if state.turned_at > state.settled_at:  # an earlier run was left in the middle of its pages
                journal.paged_at = 0
        self.journal = journal
        self.prompts = Prompts(self.platform, given, journal.habits)
        self.position = journal.origin  # where the last wait ended
        self._latest = journal.latest
        self._recalled = 0
        self._turned = ""  # the marker of the last page
        self._answers = Answers(line, journal, answers) if answers else None

    def decide(self, choice: int) -> int:
        """Makes a choice stand, even when the text that it rested on has left the ring."""
        if (recalled := self._recall()) is not None:
            return recalled
        self.journal.entries.append(int(choice))
        return choice

    def listen(self, start: int, max_bytes: int | None = None, echo: Echo | None = None) -> Transcript:
        """For what the device has said, or will say, without being spoken to."""
        transcript = Transcript(self.line, self.prompts, start, max_bytes or self.max_bytes)
        transcript.look_back()
        transcript.echo = echo
        return transcript

    def follow(self, start: int, echo: Echo | None) -> Transcript:
        return Transcript(self.line, self.prompts, start, self.max_bytes, echo)

    def type_line(self, text: str, *, awaited: bool = True, at_prompt: bool = True) -> Transcript:
        if self._may_type():
            if at_prompt and self.platform.after_help and text.split()[-1:] == ["?"]:
                # The device offers the line again without the `?`, and Enter would run it: `reload ?`.
                self.line.type_text(text, enter=False)
                self.line.type_key(self.platform.after_help)
                self.line.type_key("enter")
            else:
                self.line.type_text(text, enter=True)
            self.state.typed_at, self.state.typed_length = self.position, len(text.strip())
        return self.follow(self.position, Echo(text, self.prompts, awaited=awaited, at_prompt=at_prompt))

    def press(self, key: str) -> Transcript:
        if self._may_type():
            self.line.type_key(key)
        shown = "^" + key[-1].upper() if key.startswith("ctrl-") else ""
        return self.follow(self.position, Echo(shown, self.prompts, awaited=False))

    def type_secret(self, which: Literal["password", "enable_password"]) -> Transcript:
        if self._may_type():
            self.line.type_secret(which)
        masked = "*" * len(getattr(self.line.secrets, which) or "")
        return self.follow(self.position, Echo(masked, self.prompts, awaited=False))

    def ending(self, transcript: Transcript) -> Ending | None:
        """The judge of an ordinary command."""
        return command_ending(transcript, self.prompts, self._latest, marked=self.is_marked(transcript))

    def is_marked(self, transcript: Transcript) -> bool:
        return self.line.prompt_mark == transcript.position

    def silence(self, transcript: Transcript) -> Ending | None:
        """A console says nothing until it gets Enter. Once anything has been shown or typed, Enter could confirm it."""
        line = self.line
        shown = line.end - line.connected_at_position
        if line.has_typed or shown > 64 or line.read(max(line.start, line.end - shown), line.end).strip(b"\r\n\0 "):
            return None
        return plain_ending(Kind.ASLEEP, transcript, self.prompts, _SILENCE_S)

    def wait(
        self,
        transcript: Transcript,
        judge: Judge,
        *,
        until: re.Pattern[str] | None = None,
        answering: bool = True,
        paging: bool = True,
        unsure_at: float = math.inf,
    ) -> Wait:
        """Reads until the judge's ending has held for long enough, and closes the transcript."""
        if (entry := self._recall()) is None:
            ending = yield from self._wait_live(transcript, judge, until, answering, paging, unsure_at)
            self.journal.entries.append((transcript.position - self.position) << 4 | ending.kind)
            self.journal.repeating.clear()
        else:
            self._catch_up(transcript, self.position + (entry >> 4))
            again, kind = judge(transcript), Kind(entry & 15)
            ending = again if again and again.kind is kind else plain_ending(kind, transcript, self.prompts)
        self.position = transcript.position
        self._conclude(transcript, ending)
        return ending

    def note_echo(self, echoes: bool) -> None:
        habits = self.prompts.habits
        if habits.echoes is not echoes:
            self.prompts.habits = replace(habits, echoes=echoes)
            if not self._retracing:
                self.state.habits = self.prompts.habits

    def _recall(self) -> int | None:
        if not self._retracing:
            return None
        if self._recalled < len(self.journal.entries):
            self._recalled += 1
            return self.journal.entries[self._recalled - 1]
        self._retracing = False
        self.prompts.adopt(self.state.habits)
        return None

    def _may_type(self) -> bool:
        if self._retracing or self.line.close_reason is not None:
            return False
        self.state.typed_at = -1
        return True

    def _catch_up(self, transcript: Transcript, end: int) -> str:
        lines, paged_at = "", self.journal.paged_at
        if paged_at is not None and paged_at <= end and not transcript.paged:
            lines = transcript.advance(paged_at)
            transcript.note_paging()
        return lines + transcript.advance(end)

    def _watch(self, transcript: Transcript, window: Window | None, end: int) -> None:
        lines = self._catch_up(transcript, end)
        if window is not None:
            echoing = transcript.echo is not None and transcript.echo.could_be(transcript.last)
            window.extend(lines, "" if echoing else transcript.last)

    def _wait_live(
        self,
        transcript: Transcript,
        judge: Judge,
        until: re.Pattern[str] | None,
        answering: bool,
        paging: bool,
        unsure_at: float,
    ) -> Wait:
        line, journal = self.line, self.journal
        answers = self._answers if answering else None
        window = Window() if until or answers else None
        if window and journal.answered_at > self.position:
            self._watch(transcript, window, journal.answered_at)
            window.used = len(window.text)
        heard = said_at = line.now
        while True:
            now, said = line.now, transcript.said
            if line.end > transcript.position:
                heard = now
            self._watch(transcript, window, line.end)
            if transcript.said != said:
                said_at = now
            ending, closed, again = judge(transcript), line.close_reason is not None, journal.deadline
            # At the prompt, an answer would be taken for a command.
            if answers and window and not closed and not (ending and ending[:2] == (Kind.PROMPT, 0)):
                answers.give(window)
                ending = None if ending and self._is_answered(transcript, ending) else ending
                if ending is None or ending.kind in (Kind.QUESTION, Kind.OPEN_LINE):
                    again = min(again, answers.repeat())
            if until and window and window.has(until, "until"):
                return plain_ending(Kind.MATCHED, transcript, self.prompts)
            if paging and not closed and (page_at := self._turn_page(transcript, heard)) is not None:
                ending, again = None, min(again, page_at)
            if ending:
                # Log lines do not break the quiet after a prompt, or a storm of them would hide it for good.
                only_logs = ending.logs_follow and ending.kind is not Kind.QUESTION and transcript.is_logging()
                if now >= (sure_at := (said_at if only_logs else heard) + ending.wait_s):
                    return ending
                again = min(again, sure_at)
            if closed or now >= journal.deadline:
                return plain_ending(Kind.CLOSED if closed else Kind.TIMEOUT, transcript, self.prompts)
            if not transcript.paged:
                if now >= unsure_at:
                    return plain_ending(Kind.UNSURE, transcript, self.prompts)
                again = min(again, unsure_at)
            yield again

    def _is_answered(self, transcript: Transcript, ending: Ending) -> bool:
        answered_at = self.journal.answered_at
        if ending.kind is Kind.PROMPT:
            return answered_at == transcript.position
        return answered_at > transcript.line_start

    def _turn_page(self, transcript: Transcript, heard: float) -> float | None:
        """None where no pager shows; else when to look again."""
        marker, patterns, state = transcript.marker.strip(), self.prompts.patterns, self.state
        if not marker or len(marker) > LONGEST_QUESTION:
            return None
        at_end = patterns.pager_end.fullmatch(marker)
        if not (at_end or patterns.pager.fullmatch(marker)) or self.prompts.is_known(marker):
            return None
        if state.turned_at == transcript.position or self.journal.answered_at > transcript.line_start:
            return math.inf
        # More of a marker that has had its key is no new marker, and what `less` shows could begin any line.
        faint = marker != self._turned if len(marker) == 1 else at_end and not transcript.paged
        doubtful = faint or state.turned_at > transcript.line_start
        if doubtful and self.line.now < heard + QUIET_S:
            return heard + QUIET_S
        self.line.type_text("q" if at_end else " ", enter=False)
        state.turned_at, self._turned = transcript.position, marker
        if self.journal.paged_at is None:
            self.journal.paged_at = transcript.position
        transcript.note_paging()
        return math.inf

    def _conclude(self, transcript: Transcript, ending: Ending) -> None:
        transcript.close(ending.rest, logs_after=ending.shown if ending.logs_follow else None)
        if ending.kind is Kind.PROMPT:
            self.prompts.learn(ending.shown)
        elif ending.kind not in ASKING:
            return
        self._latest = ending.shown.strip()[-LONGEST_QUESTION:]
        if not self._retracing:
            state = self.state
            state.prompt, state.habits, state.settled_at = self._latest, self.prompts.habits, self.position
            state.logs_follow = ending.logs_follow
