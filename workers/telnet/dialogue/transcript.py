"""Sorts a stretch of a device's stream, as it arrives, into echo, output, log lines and the unfinished last line.

Each byte is handled once, but for the last line, which is bounded. The outcome depends on the bytes alone, not on
how they were cut, so another worker can work it out again.
"""

import codecs

from keepline.protocol.rendering import render, with_line_ends, without_styles
from keepline.workers.telnet.dialogue.echo import Echo
from keepline.workers.telnet.dialogue.excerpt import Excerpt
from keepline.workers.telnet.dialogue.prompts import Prompts
from keepline.workers.telnet.line import Line

_LOOK_BACK = 1024
_LONGEST_LINE = 8192
_KEPT_OF_LONG_LINE = 2200  # more than any escape sequence or prompt
_MOST_LOG_LINES = 2000
_MOST_OTHER_LINES = 50


class Afterword:
    """The known prompt on a finished line, and what has followed it. It may yet turn out to be output."""

    def __init__(self, line: str, prompt: str, log: str) -> None:
        self.prompt = prompt
        self.lines = [line]
        self.messages = [log] if log else []
        self.others = 0  # messages that do not look like log lines

    def add(self, line: str, prompts: Prompts) -> bool:
        if split := prompts.with_log(line):
            message = split[1]
        else:
            message = line.strip() and line
            self.others += bool(message) and not prompts.is_log(line)
        if self.others > (_MOST_OTHER_LINES if prompts.distinctive else 0) or len(self.lines) > _MOST_LOG_LINES:
            return False
        self.lines.append(line)
        if message:
            self.messages.append(message)
        return True


class Transcript:
    def __init__(self, line: Line, prompts: Prompts, start: int, max_bytes: int, echo: Echo | None = None) -> None:
        self.position = self.line_start = start
        self.echo = echo
        self.output = Excerpt(max_bytes)
        self.aside: list[str] = []  # what is no part of the command's output
        self.afterword: Afterword | None = None
        self.last = ""  # the unfinished line, as it looks
        self.marker = ""  # the same, before any pager's marker is taken out
        self.already_read = ""  # the part of the first line that the caller has had
        self.said = ""  # the last finished line that is neither blank nor a log line
        self.logs_since = 0  # the finished log lines after it
        self.paged = False
        self._line = line
        self._prompts = prompts
        self._max_bytes = max_bytes
        self._decode = codecs.getincrementaldecoder(line.settings.encoding)("replace").decode
        self._raw = ""

    def look_back(self) -> None:
        """Starts from the beginning of the line, which may hold a prompt or a question."""
        line, start = self._line, self.position
        earliest = max(start - _LOOK_BACK, line.start, line.connected_at_position)
        if earliest < start:
            self.position = self.line_start = earliest + line.read(earliest, start).rfind(b"\n") + 1
            self.advance(start)
            self.already_read = self.last
            # Where the cursor was placed, several lines may have passed without a `\n`.
            self.output, self.afterword, self.said, self.logs_since = Excerpt(self._max_bytes), None, "", 0

    def advance(self, end: int) -> str:
        """Takes the stream up to `end`, and returns the lines that this finishes, but for the echo."""
        if self.position < self._line.start:
            self.position, self.echo, self._raw = min(self._line.start, max(end, self.position)), None, ""
        if end <= self.position:
            return ""
        data = self._line.read(self.position, end)
        if (newline := data.rfind(b"\n")) >= 0:
            self.line_start = self.position + newline + 1
        self.position = end
        sent = self._raw + self._decode(data)
        text = with_line_ends(sent)
        cut = text.rfind("\n") + 1
        self._raw = text[cut:]
        if cut and not sent.endswith(text[cut - 1 :]):  # the cursor was placed on the last line
            self.line_start = end - len(self._raw)
        fresh = self._take(text[:cut]) if cut else ""
        if len(self._raw) > _LONGEST_LINE + (8 * len(self.echo.command) if self.echo and self.echo.opening else 0):
            fresh += self._shorten()
        self._show_last()
        return fresh

    def is_logging(self) -> bool:
        """Whether the latest text is a log line."""
        return self._prompts.is_log(self.last) if self.last.strip() else self.logs_since > 0

    def note_paging(self) -> None:
        self.paged = True
        self._show_last()

    def close(self, rest: str, *, logs_after: str | None) -> None:
        """Settles what was held back. `rest` is the part of the last line that is not a prompt or a question.

        `logs_after` is the prompt or question, if log lines have come since.
        """
        if self.echo and self.echo.opening:
            self._sort(self.echo.give_up())
        if self.echo:
            self.aside[:0] = self.echo.aside
        if logs_after is None:
            self._release()
            self.output.add(rest)
        elif self.afterword:
            self.aside += [*self.afterword.messages, rest]
        else:
            self.output.add(self.last)
            self.aside.append(self.output.take_back(logs_after).lstrip())

    def text(self) -> str:
        """The output, once closed."""
        text = self.output.kept()
        if self.already_read and not (self.echo and self.echo.seen) and text.startswith(self.already_read):
            text = text[len(self.already_read) :].removeprefix("\n")
        return text if self.output.overflowed else text.rstrip("\n")

    def _show_last(self) -> None:
        self.last = self.marker = render(self._raw)
        if self.paged:
            self.last = self._rendered(self._raw)

    def _rendered(self, raw: str) -> str:
        # Not every pager erases its marker, and those that do lose nothing by finding it gone.
        return render(self._prompts.patterns.marker.sub("", without_styles(raw)) if self.paged else raw)

    def _take(self, raw: str) -> str:
        echo, text, at = self.echo, "", 0
        if echo is None:
            text = self._rendered(raw)
        else:
            while echo.opening and at < len(raw) and not (self.paged and echo.seen):
                end = raw.index("\n", at)
                text += echo.take(raw[at:end].rstrip("\r"))
                at = end + 1
            text += self._rendered(raw[at:])
            if span := echo.find_late(text):
                self._sort(text[: span[0]])
                self._release()
                self.aside.append(self.output.kept().rstrip("\n"))
                self.output, text = Excerpt(self._max_bytes), text[span[1] :]
        self._sort(text)
        return text

    def _sort(self, text: str) -> None:
        """Finished lines are output, unless they follow the known prompt."""
        prompts, at, added = self._prompts, 0, 0
        self._count_logs(text)
        while at < len(text):
            if self.afterword:
                end = text.index("\n", at)
                if self.afterword.add(text[at:end], prompts):
                    at = added = end + 1
                    continue
                self._release()
            if (start := prompts.next_candidate(text, at)) is None:
                break
            at = text.index("\n", start) + 1
            if split := prompts.with_log(line := text[start : at - 1]):
                self.output.add(text[added:start])
                self.afterword, added = Afterword(line, *split), at
        self.output.add(text[added:])

    def _count_logs(self, text: str) -> None:
        end = len(text) - 1
        logs = 0
        while end > 0:
            start = text.rfind("\n", 0, end) + 1
            line, end = text[start:end], start - 1
            if self._prompts.is_log(line):
                logs += 1
            elif line.strip():
                self.said, self.logs_since = line, 0
                break
        self.logs_since += logs

    def _release(self) -> None:
        if self.afterword:
            self.output.add("\n".join(self.afterword.lines) + "\n")
            self.afterword = None

    def _shorten(self) -> str:
        """Bounds the last line: a progress bar comes down to what shows, and of other text the start is passed on."""
        if (redraw := self._raw.rfind("\r")) > 0:
            self._raw = render(self._raw[:redraw]) + self._raw[redraw:]
        if len(self._raw) <= _LONGEST_LINE:
            return ""
        cut = len(self._raw) - _KEPT_OF_LONG_LINE
        if (escape := self._raw.rfind("\x1b", cut - 64, cut)) > 0:
            cut = escape
        head, self._raw = self._rendered(self._raw[:cut]), self._raw[cut:]
        held = self.echo.give_up() if self.echo and self.echo.opening else ""
        self._sort(held)
        self._release()
        self.output.add(head)
        return held + head
