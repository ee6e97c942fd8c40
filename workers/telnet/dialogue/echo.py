"""Finding a command's echo, however the device wraps, interrupts, redraws or completes it, and if there is one."""

import re
from typing import Literal

from keepline.protocol.rendering import render, without_styles
from keepline.workers.telnet.dialogue.prompts import Prompts

# never: the device has been seen not to echo. exact: nothing says that it does, so a reply that merely resembles the
# command is a reply. loose: it does, so the first line is the echo if it comes anywhere near.
Trust = Literal["never", "exact", "loose"]

_MOST_LINES = 50  # within which the echo is sought
_TELLING_LENGTH = 16  # so many characters of a command do not come back by chance
_UNSEEN = r"\^[@-_?]|[\s\x00-\x1f\x7f\ufffd]"  # blanks, control keys whether shown or not, and half characters
_SQUASHED = re.compile(_UNSEEN)
_SEEN = re.compile(f"{_UNSEEN}|(.)")
_EDITING = re.compile(r"[^\r]\r+[^\r]|\x08|\x1b\[\d*[DGH]")
_NOT_PLAIN = re.compile(r"[^!-~]|\?")


def squashed(text: str) -> str:
    return _SQUASHED.sub("", text)


class Echo:
    """Takes the first lines after a command, one at a time, for as long as it `is_open`."""

    def __init__(self, command: str, prompts: Prompts, trust: Trust, *, is_awaited: bool) -> None:
        self.command = command.strip()
        self.is_open = True
        self.is_seen = False
        self.has_logs = False  # and nothing else has come since it was seen
        self._prompts = prompts
        self._trust = trust
        self._is_awaited = is_awaited and trust != "never"
        self._whole = self._rest = squashed(command)
        self._pieces: list[str] = []  # lines that are the start of the command, unless no more of it follows
        self._lines = 0
        self._has_output = False
        self._owes_line_end = False

    @property
    def is_overdue(self) -> bool:
        """A prompt that comes before the echo may be an earlier command's."""
        return self._is_awaited and (self._owes_line_end or not self.is_seen)

    @property
    def missing(self) -> int:
        """How many of the command's characters, blanks aside, a device that echoes the rest has left out."""
        is_telling = self._trust == "loose" and len(self._whole) - len(self._rest) >= _TELLING_LENGTH
        return len(self._rest) if is_telling and not self.is_seen else 0

    def still_to_come(self, unfinished: str) -> str | None:
        """Of the command, if the unfinished line is a part of its echo."""
        if not self.is_open or self._trust == "never":
            return None
        rest, shown = self._aligned(unfinished)
        if rest is None or (unfinished and not shown):
            return None
        return rest[len(piece) :] if self._starts(rest, piece := squashed(shown.removesuffix("^"))) else None

    def leads(self, unfinished: str) -> bool:
        """Whether the unfinished line starts with all that is left of the echo. A log message may be following."""
        if not self.is_open or self._trust == "never":
            return False
        rest, shown = self._aligned(unfinished)
        return bool(rest and squashed(shown).startswith(rest))

    def take(self, raw: str, columns: int) -> tuple[str, bool]:
        """The text that is no echo, and whether the echo ends here: all before it is then no output of the command."""
        line = render(raw, columns)
        self._lines += 1
        self.is_open = self._lines < _MOST_LINES
        if self._trust == "never":
            return self._in_case_it_has_begun(line), False
        rest, shown = self._aligned(line)
        if rest is None:
            return self._after_the_end(raw, line), False
        piece = squashed(shown)
        if self._is_the_end(rest, piece, is_redrawn=shown != line):
            self._owes_line_end = False
            return "", self._end()
        if piece and self._starts(rest, piece):
            self._rest, self.is_seen = rest[len(piece) :], False
            self._pieces.append(line + "\n")
            return "", False
        if shown != line and (not piece or (piece[0] != rest[0] and self._prompts.is_log(shown.lstrip()))):
            return line + "\n", False  # a prompt, shown once more
        return self._amid_other_text(raw, line, rest, shown)

    def finish(self) -> str:
        """Returns the lines that were held in vain."""
        pieces, self._pieces = self._pieces, []
        return "" if self.missing else "".join(pieces)

    def _aligned(self, line: str) -> tuple[str | None, str]:
        """What the line should go on with, and the line without a prompt: after one, the command is drawn anew."""
        shown = self._prompts.after_prompt(line) if self._whole else None
        if shown is not None and (not self.is_seen or (shown and self._whole.startswith(squashed(shown)))):
            return self._whole, shown
        is_parted = bool(self._pieces) and line.startswith("\ufffd")  # the wrap fell inside a character
        return None if self.is_seen else self._rest[is_parted:], line

    def _starts(self, rest: str, piece: str) -> bool:
        """A secret comes back as stars."""
        if "*" not in piece or self._trust != "loose" or len(piece) > len(rest):
            return rest.startswith(piece)
        return all(shown in (typed, "*") for shown, typed in zip(piece, rest, strict=False))

    def _is_the_end(self, rest: str, piece: str, *, is_redrawn: bool) -> bool:
        if self._has_output and not (is_redrawn or (self._trust == "loose" and piece)):
            return False
        # The key that asks for help is not always shown.
        return self._starts(rest, piece) and rest[len(piece) :] in ("", "?")

    def _end(self) -> bool:
        self.is_seen, self.has_logs, self._pieces = True, False, []
        return True

    def _in_case_it_has_begun(self, line: str) -> str:
        """A reply may equal its command, but hardly one that goes on."""
        if self._lines == 1 and self._whole and squashed(line) == self._whole:
            self._pieces.append(line + "\n")
            return ""
        self.is_open = False
        if self._pieces and line.strip():
            self._end()
        return self.finish() + line + "\n" if self._lines > 1 or squashed(line) else ""

    def _after_the_end(self, raw: str, line: str) -> str:
        """It stays open through log lines, after which a line editor may draw the command again."""
        if raw.startswith("\x1b[") and line.startswith(" ") and line.lstrip() == self.command[-1:]:
            return ""  # readline goes back up, and draws the last cell of a full row once more
        if self._owes_line_end and not line.strip():
            self._owes_line_end = False
            return ""
        is_log = self._prompts.is_log(line)
        self._owes_line_end &= is_log
        self.has_logs = is_log or (self.has_logs and self._is_filler(line))
        self.is_open &= is_log or self._is_filler(line)
        return line + "\n"

    def _amid_other_text(self, raw: str, line: str, rest: str, shown: str) -> tuple[str, bool]:
        if self._is_filler(line):
            # A device that does not echo may still answer Enter with a new line.
            if self._lines == 1 and self._prompts.learned.echoes is None:
                self._trust = "exact"
            return ("" if self._lines == 1 else line + "\n"), False
        if (log := self._take_log_apart(rest, shown)) is not None:
            return log + "\n", not self._rest and self._end()
        if self._trust == "loose" and not self._has_output:
            if self._is_mangled(raw, shown, rest):
                return "", self._end()
            if (message := self._message_before(shown)) is not None:
                return message + "\n", self._end()
        self._has_output = True
        self.is_open &= self._is_awaited
        held = self.finish()
        self._rest = self._rest if self.missing else self._whole
        return held + line + "\n", False

    def _is_filler(self, line: str) -> bool:
        return not squashed(line) or self._prompts.patterns.preamble.fullmatch(line.strip()) is not None

    def _take_log_apart(self, rest: str, line: str) -> str | None:
        """The log message on a line that may have pieces of the echo before and behind it."""
        ends = [0, *(match.end() for match in _SEEN.finditer(line) if match[1])]
        piece = squashed(line)
        typed = next((at for at, character in enumerate(piece) if rest[at : at + 1] != character), len(piece))
        # The message may start with the very character that the command goes on with, and a sign is likelier its own.
        counts = [typed, max(0, typed - 1)]
        for count in (*(counts if piece[:typed][-1:].isalnum() else reversed(counts)), 0):
            if self._prompts.is_log(log := line[ends[count] :].lstrip()):
                break
        else:
            return None
        if count:
            self._pieces.append(line[: ends[count]] + "\n")
        self._rest = rest[count:]
        self._owes_line_end = not self._rest
        is_begun = self._rest != self._whole or self._trust == "loose"
        if self._rest and is_begun and squashed(log).endswith(self._rest):
            log, self._rest = line[ends[count] : ends[-1 - len(self._rest)]].strip(), ""
        return log

    def _message_before(self, line: str) -> str | None:
        """`Unknown command: bogus` ends with the command too, on a device that has stopped echoing."""
        if self.command and line.rstrip().endswith(self.command) and not self._prompts.patterns.error.match(line):
            return line.rstrip().removesuffix(self.command)
        return None

    def _is_mangled(self, raw: str, line: str, rest: str) -> bool:
        piece, rest = squashed(line).casefold(), rest.casefold()
        visible = piece.strip("$<>")
        if not rest or piece == rest:
            return bool(rest)
        if _EDITING.search(without_styles(raw)) and (visible[:4] in rest or rest[-4:] in piece or rest[:4] in piece):
            return True
        if visible != piece and len(visible) >= _TELLING_LENGTH and visible in rest:  # scrolled sideways
            return True
        if not rest.isascii() and piece.startswith(_NOT_PLAIN.split(rest)[0]):
            return True
        return self._is_completed(line)

    def _is_completed(self, line: str) -> bool:
        """Junos echoes `sh ver` as `show version`."""
        shown, typed = line.split(), self.command.split()
        return len(shown) == len(typed) > 1 and all(
            word == start or (word.startswith(start) and word.replace("-", "").isalpha())
            for word, start in zip(shown, typed, strict=True)
        )
