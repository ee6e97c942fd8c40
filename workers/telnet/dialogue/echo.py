"""Finding a command's echo, however the device wraps, scrolls, redraws or completes it, and if there is one."""

import re

from keepline.protocol.rendering import render, without_styles
from keepline.workers.telnet.dialogue.prompts import Prompts

_MOST_LINES_BEFORE = 50
_EDITING = re.compile(r"[^\r]\r+[^\r]|\x08|\x1b\[\d*[DGH]")
_NOT_PLAIN = re.compile(r"[^!-~]|\?")


def _squashed(text: str) -> str:
    return "".join(text.replace("^@", "").split()).casefold()


def _offset(line: str, squashed_length: int) -> int:
    """Where the line's first so many characters end, blanks not counted."""
    ends = [at for at, character in enumerate(line, 1) if not character.isspace()]
    return [0, *ends][: squashed_length + 1][-1]


class Echo:
    """Takes the first lines after a command one at a time, for as long as it is `opening`."""

    def __init__(self, command: str, prompts: Prompts, *, awaited: bool, at_prompt: bool = True) -> None:
        self.command = command.strip()
        self.opening = True
        self.seen = False
        self.aside: list[str] = []  # what came before the echo
        self._prompts = prompts
        self._awaited = awaited and prompts.habits.echoes is not False
        # Only then can a line that merely ends with the command be trusted: `Unknown command: bogus` is no echo.
        self._expected = prompts.habits.echoes is True or not at_prompt
        self._whole = self._rest = _squashed(command)
        self._undecided: list[str] = []
        self._between: list[str] = []  # those of them that are no part of the command

    @property
    def overdue(self) -> bool:
        """A prompt that comes before the echo may be an earlier command's."""
        return self._awaited and not self.seen

    def could_be(self, unfinished: str) -> bool:
        return self.opening and not self.seen and self._rest.startswith(_squashed(unfinished))

    def take(self, raw: str) -> str:
        """Returns whatever this line shows to be output."""
        line = render(raw)
        if self.seen:
            self.opening = False
            return "" if self._whole and self._follows_prompt(line) else line + "\n"  # a line editor drew it again
        squashed = _squashed(line)
        if squashed == self._rest or (squashed and self._is_mangled(raw, line, squashed)):
            self._found()
            return ""
        self._undecided.append(line)
        if squashed and self._rest.startswith(squashed):
            self._rest = self._rest[len(squashed) :]
            return ""
        if self._take_apart(line, squashed):
            return ""
        if (not squashed or self._prompts.is_log(line)) and len(self._between) < _MOST_LINES_BEFORE:
            self._between.append(line)
            return ""
        self._undecided.pop()
        return self.give_up() + line + "\n"

    def give_up(self) -> str:
        """Ends the opening, and returns the lines that were held in vain."""
        self.opening = False
        if len(self._whole) - len(self._rest) >= 16:  # the device cut a long command short
            self._found()
        lines, self._undecided = self._undecided, []
        if lines and not lines[0].strip():  # a device that does not echo may still answer Enter with a new line
            del lines[0]
        return "".join(line + "\n" for line in lines)

    def find_late(self, text: str) -> tuple[int, int] | None:
        """The echo's line, where the rest of an earlier command's output came first."""
        if self.seen or not self.command or not self._awaited:
            return None
        at = 0
        while (found := text.find(self.command + "\n", at)) >= 0:
            start, at = text.rfind("\n", 0, found) + 1, found + len(self.command) + 1
            if self._expected if start == found else self._is_prompt(text[start:found]):
                self.seen = True
                return start, at
        return None

    def _found(self) -> None:
        self.seen = True
        self.aside += self._between
        self._undecided, self._between = [], []

    def _take_apart(self, line: str, squashed: str) -> bool:
        """Whether the line is a piece of the echo with a log message stuck to it, before or behind."""
        rest, is_log = self._rest, self._prompts.is_log
        if rest != self._whole and squashed.endswith(rest) and is_log(line):
            self._between.append(line[: _offset(line, len(squashed) - len(rest))])
            self._found()
            return True
        typed = next((at for at, character in enumerate(squashed) if rest[at : at + 1] != character), 0)
        if self._expected and typed and is_log(log := line[_offset(line, typed) :].lstrip()):
            self._rest = rest[typed:]
            self._between.append(log)
            return True
        return False

    def _is_prompt(self, text: str) -> bool:
        return self._prompts.is_known(text.strip()) or self._prompts.resemblance(text.strip()) is not None

    def _follows_prompt(self, line: str) -> bool:
        line = line.rstrip()
        return line.endswith(self.command) and self._prompts.is_known(line[: -len(self.command)].strip())

    def _is_mangled(self, raw: str, line: str, squashed: str) -> bool:
        whole = self._whole
        if not whole:
            return False
        if line.rstrip().endswith(self.command):
            before = line.rstrip()[: -len(self.command)]
            if self._is_prompt(before):
                return True
            if self._expected:
                self._between.append(before)
                return True
        if len(squashed) == len(whole) and all(
            shown in (typed, "*") for shown, typed in zip(squashed, whole, strict=True)
        ):
            return True
        if squashed + "?" == self._rest:  # the key that asks for help is not always shown
            return True
        visible = squashed.strip("$<>")
        if _EDITING.search(without_styles(raw)) and (
            visible[:4] in whole or whole[-4:] in squashed or whole[:4] in squashed
        ):
            return True
        if visible != squashed and len(visible) >= 16 and visible in whole:  # scrolled sideways
            return True
        if not self.command.isascii() and self._expected and squashed.startswith(_NOT_PLAIN.split(whole)[0]):
            return not self._rest.startswith(squashed)
        return self._is_completed(line)

    def _is_completed(self, line: str) -> bool:
        """Junos echoes `sh ver` as `show version`."""
        shown, typed = line.split(), self.command.split()
        return len(shown) == len(typed) > 1 and all(
            word == start or (word.startswith(start) and word.replace("-", "").isalpha())
            for word, start in zip(shown, typed, strict=True)
        )


class ForgottenEcho(Echo):
    """The echo of a command that an earlier call typed. At most its length is known."""

    def __init__(self, prompts: Prompts, length: int | None) -> None:
        super().__init__("", prompts, awaited=False)
        self._length = length

    def could_be(self, unfinished: str) -> bool:
        return False

    def take(self, raw: str) -> str:
        self.opening = False
        line = render(raw)
        if self._length is None:
            self.seen = self._prompts.leads(line) and self._prompts.with_log(line) is None
        else:
            self.seen = bool(self._prompts.habits.echoes) or len(line.strip()) in (0, self._length)
        return "" if self.seen else line + "\n"
