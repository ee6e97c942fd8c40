"""Turns a stretch of a device's stream into lines as it arrives, and sorts them into output and what lies beside it.

Only the lines at both ends are classified: the first for the echo, the last for where the device is. All between is
output, and passes at the speed of C. The outcome depends on the bytes alone, not on how they were cut, so another
worker can work it out again.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from keepline.protocol.rendering import render, text_decoder, with_line_ends, without_styles
from keepline.workers.telnet.dialogue.echo import Echo
from keepline.workers.telnet.dialogue.excerpt import Excerpt
from keepline.workers.telnet.dialogue.lines import NO_SIGN, Classifier, Sign
from keepline.workers.telnet.dialogue.patterns import markers_of
from keepline.workers.telnet.dialogue.prompts import Prompts
from keepline.workers.telnet.dialogue.state import PAGERS, Certainty, Kind
from keepline.workers.telnet.line import Line

_HELD = 16 << 10  # characters at the end that may yet turn out to be no output
_LONGEST_LINE = 8192
_KEPT_OF_LONG_LINE = 2200  # more than any escape sequence or prompt
_MOST_LOGS_OVER_QUESTION = 20  # with more, the device has moved on, as it does when it boots
_MOST_MESSAGES_OVER_PROMPT = 50


class Transcript:
    """Offsets count the characters of its lines, the echo left out."""

    def __init__(self, line: Line, prompts: Prompts, start: int, max_bytes: int, echo: Echo | None = None) -> None:
        self.position = start
        self.echo = echo
        self.output = Excerpt(max_bytes)
        self.on_output: Callable[[str], None] | None = None
        self.aside: list[str] = []  # what is no part of the command's output
        self.last = ""  # the unfinished line, as it looks
        self.is_paged = False
        self.is_past = False  # it is only read again, so later input answers nothing in it
        self.unread_from = 0  # the line at which the caller's reading stopped
        self._line = line
        self._device = line.dialogue.device
        self._prompts = prompts
        self._classifier = Classifier(prompts, self._device, echo.command if echo else "")
        self._decode = text_decoder(line.settings.encoding).decode
        self._columns = line.settings.columns
        self._start = start
        self._raw = ""  # the unfinished line, as it was sent
        self._held = ""  # the last finished lines
        self._held_at = 0
        self._read = ""  # what the caller has had of the line at `unread_from`
        self._replied = (-1, -1, "")  # the position of the last input, and the offset and text of the line then
        self._said = (NO_SIGN, "")  # the last finished line that is no log message
        self._logs = 0  # since that
        self._sorted_to = 0

    @property
    def last_at(self) -> int:
        return self._held_at + len(self._held)

    @property
    def has_backspaces(self) -> bool:
        return "\b" in self._raw

    def skip_to(self, position: int) -> None:
        """Takes in what the caller has had already, since it may show where the device is."""
        self.advance(position)
        self.aside.clear()
        self.unread_from, self._read = self.last_at, self.unfinished_output()

    def advance(self, end: int) -> None:
        if len(self._held) > 2 * _HELD:
            self._sort()
            self._pass_on(self._held.rfind("\n", 0, -_HELD) + 1 or len(self._held) - _HELD, self._add_output)
        replied_at = max(self._device.replied_at, self._line.connected_at_position)
        if self._start < replied_at <= end and replied_at != self._replied[0] and not self.is_past:
            self._take_in(replied_at)
            self._replied = (replied_at, self.last_at, self.last)
        self._take_in(end)

    def note_paging(self) -> None:
        """From here on markers are taken out. Not every pager erases its own, and those that do lose nothing."""
        at = max(0, self._said[0].offset - self._held_at) if self._said[0].kind in PAGERS else len(self._held)
        self._held = self._held[:at] + self._markers.sub("", self._held[at:])
        self.is_paged, self._said, self._sorted_to = True, (NO_SIGN, ""), self.last_at
        self.last = self._rendered(self._raw)

    def text_from(self, offset: int) -> tuple[int, str]:
        """As much as is held from the line that has this offset, and where that starts."""
        start = self._held.rfind("\n", 0, max(0, offset - self._held_at)) + 1
        last = "" if self.echo and self.echo.leads(self.last) else self.unfinished_output()
        return self._held_at + start, self._held[start:] + last

    def unfinished_output(self) -> str:
        return "" if self.echo and self.last and self.echo.still_to_come(self.last) is not None else self.last

    def lines_backwards(self) -> Iterator[tuple[int, str]]:
        """The finished lines that are held and not blank, each with its offset."""
        end = len(self._held) - 1
        while end > 0:
            start = self._held.rfind("\n", 0, end) + 1
            if (line := self._held[start:end]).strip():
                yield self._held_at + start, line
            end = start - 1

    def last_lines(self, most: int) -> list[str]:
        return [line for _, line in islice(self.lines_backwards(), most)]

    def last_words(self) -> str:
        """The last line but for log messages, stripped."""
        if (last := self.last.strip()) and not self._prompts.is_log(last):
            return last
        self._sort()
        return self._said[1].strip()

    def is_logging(self) -> bool:
        self._sort()
        return self._prompts.is_log(self.last) if self.last.strip() else self._logs > 0

    def was_read(self, sign: Sign) -> bool:
        return sign.offset < self.unread_from or (sign.offset == self.unread_from and sign.shown in self._read)

    def sign(self, *, is_quiet: bool = False) -> Sign:
        """Where the device seems to be. Once it `is_quiet`, a prompt is sought beneath other text too."""
        sign = self._on_last_line()
        if sign is None or sign.kind is Kind.LOG:
            sign = self._under_logs(is_logging=sign is not None)
        if sign.kind is Kind.OUTPUT and is_quiet:
            sign = self._under_messages()
        if sign.kind is Kind.OUTPUT or self._is_answered(sign):
            return NO_SIGN
        # More of a marker that has had its key is no new marker.
        is_turned = sign.kind in PAGERS and sign.offset == self._replied[1]
        if is_turned or (self.echo and self.echo.is_overdue and not self._is_marked()):
            return sign.at_most(Certainty.LIKELY)
        # The log line may have come before the Enter, and the command may follow this prompt once more.
        return sign.at_most(Certainty.NEARLY_SURE) if self.echo and self.echo.has_logs else sign

    def close(self, sign: Sign) -> None:
        """Settles what was held back: the output ends at the sign."""
        if self.echo:
            self._add_output(self.echo.finish())
        if sign.kind is Kind.OUTPUT:
            self._held += self.unfinished_output()
            self._pass_on(len(self._held), self._add_output)
            return
        end = max(0, sign.offset - self._held_at)
        if sign.kind is Kind.PROMPT and not sign.before:
            end = self._above_prompt(end)
        self._held += self.last
        self._pass_on(end + len(sign.before), self._add_output)
        self._set_aside_the_rest(sign)

    def text(self) -> str:
        """The output, once closed."""
        return self.output.kept() if self.output.overflowed else self.output.kept().rstrip("\n")

    @property
    def _markers(self) -> re.Pattern[str]:
        return markers_of(self._prompts.patterns, self._device.pager)

    def _rendered(self, raw: str) -> str:
        return render(self._markers.sub("", without_styles(raw)) if self.is_paged else raw, self._columns)

    def _take_in(self, end: int) -> None:
        if self.position < self._line.start:
            self.position, self.echo, self._raw = min(self._line.start, max(end, self.position)), None, ""
        if end <= self.position:
            return
        text = with_line_ends(self._raw + self._decode(self._line.read(self.position, end)))
        cut = text.rfind("\n") + 1
        self.position, self._raw = end, text[cut:]
        self._take_lines(text[:cut])
        if len(self._raw) > _LONGEST_LINE + (8 * len(self.echo.command) if self.echo and self.echo.is_open else 0):
            self._shorten()
        self.last = self._rendered(self._raw)

    def _take_lines(self, raw: str) -> None:
        at = 0
        if self.is_paged:
            raw = self._markers.sub("", without_styles(raw))
        while self.echo and self.echo.is_open and at < len(raw):
            end = raw.index("\n", at)
            text, is_echoed = self.echo.take(raw[at:end].rstrip("\r"), self._columns)
            self._held, at = self._held + text, end + 1
            if is_echoed and self._held:
                self._pass_on(len(self._held), self._set_aside)
                self._said, self._logs = (NO_SIGN, ""), 0
        self._held += render(raw[at:], self._columns)

    def _shorten(self) -> None:
        """Bounds the last line: a progress bar comes down to what shows, and of other text the start is passed on."""
        if (redraw := self._raw.rfind("\r")) > 0:
            self._raw = render(self._raw[:redraw]) + self._raw[redraw:]
        if len(self._raw) <= _LONGEST_LINE:
            return
        cut = len(self._raw) - _KEPT_OF_LONG_LINE
        if (escape := self._raw.rfind("\x1b", cut - 64, cut)) > 0:
            cut = escape
        if self.echo:
            self._held, self.echo.is_open = self._held + self.echo.finish(), False
        self._held, self._raw = self._held + self._rendered(self._raw[:cut]), self._raw[cut:]

    def _is_marked(self) -> bool:
        line = self._line
        return self.position in (line.prompt_mark, line.suppressed_mark if self._device.marks_prompts else None)

    def _on_last_line(self) -> Sign | None:
        sign = self._classifier.pager(render(self._raw)) if self.is_paged else None
        if sign is None and (wrapped := len(self.last) // self._columns * self._columns):  # a page may end in mid-line
            sign = self._classifier.pager(self.last[wrapped:])
        if sign is None:
            if not self.last.strip():
                return None
            if self.unfinished_output():
                sign = self._classifier.classify(self.last, is_marked=self._is_marked())
        return (sign or self._classifier.known_prompt(self.last) or NO_SIGN)._replace(offset=self.last_at)

    def _under_logs(self, *, is_logging: bool) -> Sign:
        """A console logs over its prompts and questions."""
        self._sort()
        sign = self._said[0]
        if not (self._logs or is_logging or sign.after):
            return NO_SIGN
        if sign.kind is Kind.QUESTION and self._logs > _MOST_LOGS_OVER_QUESTION:
            return NO_SIGN
        return self._classifier.under_logs(sign, is_logging=is_logging)

    def _under_messages(self) -> Sign:
        """Such as another user's, which have no shape to know them by."""
        lines = self.lines_backwards() if self._prompts.is_distinctive else ()
        for offset, line in islice(lines, _MOST_MESSAGES_OVER_PROMPT):
            if (sign := self._classifier.classify(line)).is_known and not sign.before:
                return sign.at_most(Certainty.POSSIBLE)._replace(offset=offset, has_logs=False)
        return NO_SIGN

    def _sort(self) -> None:
        """Classifies the new lines from the last one up, as far as they are log messages."""
        logs = 0
        for offset, line in self.lines_backwards():
            if offset < self._sorted_to:
                break
            is_plain_log = logs > _MOST_LOGS_OVER_QUESTION and self._prompts.is_log(line)
            if not is_plain_log and (sign := self._classifier.classify(line)).kind is not Kind.LOG:
                self._said, self._logs = (sign._replace(offset=offset), sign.shown if sign.after else line), 0
                break
            logs += 1
        self._logs, self._sorted_to = self._logs + logs, self.last_at

    def _is_answered(self, sign: Sign) -> bool:
        position, offset, text = self._replied
        if sign.offset != offset:
            return sign.offset < offset
        # Whatever is drawn in its place is new, and so is a prompt that follows on the same line.
        is_same = sign.kind not in PAGERS and not sign.is_known and bool(text) and sign.shown.startswith(text)
        return is_same or position == self.position

    def _above_prompt(self, end: int) -> int:
        """Takes off what belongs to a prompt: its preamble, earlier showings of it, and a log line that strayed in."""
        prompts, patterns = self._prompts, self._prompts.patterns
        is_next = True
        for start, line in self._lines_above(end):
            if (is_next and patterns.preamble.fullmatch(line.strip())) or self._message_after_prompt(line) is not None:
                end, is_next = start, True
            elif prompts.is_log(line):
                is_next = False
            else:
                break
        start, line = next(self._lines_above(end), (0, ""))
        command = self.echo.command if self.echo else ""
        if not (start and command and patterns.stray_log.match(line)) or patterns.log_command.search(command):
            return end
        return end if any(patterns.stray_log.match(line) for _, line in self._lines_above(start)) else start

    def _lines_above(self, end: int) -> Iterator[tuple[int, str]]:
        return (
            (offset - self._held_at, line) for offset, line in self.lines_backwards() if offset - self._held_at < end
        )

    def _message_after_prompt(self, line: str) -> str | None:
        """For a line that is the prompt, perhaps with a command that it offers again after help, or a log message."""
        prompts = self._prompts
        if (rest := prompts.after_prompt(line)) is None:
            return None
        if not prompts.is_distinctive and prompts.certainty(line.removesuffix(rest)) is not Certainty.SURE:
            return None
        if self.echo and self.echo.command.endswith("?"):
            rest = rest.removeprefix(self.echo.command.rstrip("? "))
        return rest.strip() if not rest.strip() or prompts.is_log(rest.lstrip()) else None

    def _set_aside_the_rest(self, sign: Sign) -> None:
        offset = self._held_at
        for line in self._held.split("\n"):
            if offset > self.unread_from or (offset == self.unread_from and line != self._read):
                self.aside.append(sign.after if offset == sign.offset + len(sign.before) else self._message_on(line))
            offset += len(line) + 1

    def _set_aside(self, text: str) -> None:
        self.aside += map(self._message_on, text.split("\n"))

    def _message_on(self, line: str) -> str:
        if self._prompts.patterns.preamble.fullmatch(line.strip()):
            return ""
        return line if (message := self._message_after_prompt(line)) is None else message

    def _pass_on(self, length: int, take: Callable[[str], None]) -> None:
        """Lets go of the start of what is held, less what the caller has had."""
        text, skip = self._held[:length], self.unread_from - self._held_at
        if skip >= 0 and self._read and self._held.startswith(self._read, skip):
            skip += len(self._read) + self._held.startswith("\n", skip + len(self._read))
        take(text[max(0, skip) :])
        self._held, self._held_at = self._held[length:], self._held_at + len(text)

    def _add_output(self, text: str) -> None:
        self.output.add(text)
        if self.on_output and text:
            self.on_output(text)
