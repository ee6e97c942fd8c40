"""What a line of a device's text is: its prompt in some mode, something like a prompt, a question, a log line."""

import re
from functools import cache, lru_cache

from msgspec.structs import replace

from keepline.protocol.dialogue import Habits
from keepline.protocol.platforms import Platform, any_of, builtin_platforms
from keepline.workers.patterns import bounded

# How long the device must stay quiet before a sign is believed.
BRIEF_S = 0.03  # the next byte could still show it to be something else
QUIET_S = 0.4  # it is likely
PATIENT_S = 1.5  # it is possible

LONGEST_PROMPT = 300

_BRACKETED = re.compile(r"(?:HRP_[A-Z])?[<\[][~*]?([^\s<>\[\]@]+)[>\]]")
# What stays the same from mode to mode and from folder to folder, in each family of prompts.
_STEMS = [
    _BRACKETED,
    re.compile(r"(?:\(\S+\) )?(\S*?@[\w.-]+)(?:[ :(\]].*)?[#>$%]"),  # pi@box:~ $, [admin@gw] /ip>
    re.compile(r"(|\S+?[: ])[~/]\S* ?[#>$%]"),  # /tmp #, box:/etc#
    re.compile(r"(➜ ) \S.*"),  # Oh My Zsh
    re.compile(r"([A-Z]:\\).*>"),
    re.compile(r"(?:\* ?)?(.*?\w.*?)(?: ?\([^()]*\))* ?[#>$%]"),  # r1(config-if)#, FGT (global) #
]
_CONTINUATIONS = {">>>": "... ", "sqlite>": "   ...> "}  # the prompt for the rest of a statement
_TERMINATOR = re.compile(r"[#>$%\]]")
_NUMBER = re.compile(r"\d+")
_LETTER = re.compile(r"\w")
_MARKUP = re.compile(r"^(?: {2}|\t)\s*<|</\w|/>$|-->$|^\s*<[?!]")
_SHELL_PLACE = re.compile(r"@|^[~/]")


class Patterns:
    """A platform's patterns, compiled."""

    def __init__(self, platform: Platform) -> None:
        def one(patterns: tuple[str, ...]) -> re.Pattern[str]:
            return re.compile(any_of(patterns))

        self.prompt = one(platform.prompts)
        self.preamble = one(platform.preambles)
        self.pager = one(platform.pagers)
        self.pager_end = one(platform.pager_ends)
        self.marker = re.compile(rf"(?m)^[\r ]*{any_of(platform.pager_ends + platform.pagers)} ?(?:\r*\n)?")
        self.question = one(platform.questions)
        self.error = one(platform.errors)
        self.log = one(platform.logs)
        self.username = one(platform.username_prompts)
        self.password = one(platform.password_prompts)
        self.rejection = one(platform.rejections)
        self.wake_request = one(platform.wake_requests)
        self.offer = one(platform.login_offers)
        self.unprivileged = one(platform.unprivileged)


patterns_of = cache(Patterns)


def warm() -> None:
    """Compiles the built-in platforms, so that processes forked afterwards share them."""
    for platform in builtin_platforms().values():
        patterns_of(platform)


@lru_cache(maxsize=16)
def _stem(prompt: str) -> str:
    for family in _STEMS:
        if match := family.fullmatch(prompt):
            return match[1]
    return prompt


@lru_cache(maxsize=4)
def _line_start(home: str, needle: str) -> re.Pattern[str]:
    """A line end, then the way in which every mode of the prompt begins, and somewhere the way that one ends."""
    lead = re.escape(home.partition(needle)[0]) if needle else ""
    start = rf"(?:[<\[~*]{{0,2}}|{lead}){re.escape(needle or home[0])}"
    return re.compile(rf"\n(?={start})[^\n]{{0,{LONGEST_PROMPT}}}[#>$%\]{re.escape(home[-1])}]")


class Prompts:
    """One session's prompts: the platform's, the caller's, and the one that has been learned."""

    def __init__(self, platform: Platform, given: re.Pattern[str] | None, habits: Habits) -> None:
        self.patterns = patterns_of(platform)
        self.given = given
        self.adopt(habits)

    def adopt(self, habits: Habits) -> None:
        self.habits = habits
        self._home = (habits.prompt or "").strip()
        self._stem = _stem(self._home)
        self._needle = _NUMBER.split(self._stem)[0] if habits.counts else self._stem  # every mode contains it
        self.distinctive = _LETTER.search(self._home) is not None

    def learn(self, shown: str) -> None:
        text = shown.strip()[-LONGEST_PROMPT:]
        prompt = " " * shown.startswith(" ") + text + " " * shown.endswith(" ")
        if not text or prompt == self.habits.prompt or self.certainty(shown) == 0 or self._continues(shown):
            return
        counts = text != self._home and _NUMBER.sub("0", text) == _NUMBER.sub("0", self._home)
        self.adopt(replace(self.habits, prompt=prompt, counts=counts))

    def is_known(self, text: str) -> bool:
        """Whether the stripped line is the learned prompt, or a mode of it."""
        if not self._home or len(text) > LONGEST_PROMPT or self._needle not in text:
            return False
        if text != self._home and not self._is_mode(text):
            return False
        return self.given is None or self.given_start(text + " ") is not None

    def _continues(self, shown: str) -> bool:
        return self.given is None and shown.rstrip() + " " == _CONTINUATIONS.get(self._home) and shown[-1] == " "

    def _is_mode(self, text: str) -> bool:
        stem = _stem(text)
        if self.habits.counts and _NUMBER.sub("0", text) == _NUMBER.sub("0", self._home):
            return True
        if stem == text or bool(_BRACKETED.fullmatch(text)) != bool(_BRACKETED.fullmatch(self._home)):
            return False
        return stem == self._stem or (text.endswith("]") and stem.startswith(self._stem + "-"))

    def certainty(self, shown: str) -> float | None:
        """How long to wait before taking a last line for the known prompt; None if it is not that."""
        text = shown.strip()
        if self._continues(shown):
            return BRIEF_S
        if not self.is_known(text):
            return None
        home = self.habits.prompt or ""
        if (shown[0] == " " and home[0] != " ") or (home[-1] == " " and shown[-1] != " "):
            return QUIET_S
        # A comment or a quotation starts the same way, and no sign shows where Oh My Zsh's prompt ends.
        return BRIEF_S if text in ("#", ">") or text[0] == "➜" else 0

    def given_start(self, shown: str) -> int | None:
        """Where the caller's pattern starts to match, if it matches up to the end of the line."""
        if self.given is None:
            return None
        with bounded("prompt"):
            for text in (shown, shown.rstrip(), "\n" + shown):
                for match in self.given.finditer(text):
                    if match[0].strip() and not text[match.end() :].strip():
                        return len(text[: match.start()].lstrip())
        return None

    def resemblance(self, text: str) -> float | None:
        """How long to wait before taking the stripped line for a new prompt; None if it looks like none."""
        if len(text) > LONGEST_PROMPT:
            return None
        if self.given is not None:
            return None if self.given_start(text + " ") is None else QUIET_S
        generic = patterns_of(builtin_platforms()["generic"]).prompt
        if self.patterns.prompt.pattern != generic.pattern and self.patterns.prompt.fullmatch(text):
            return QUIET_S
        if not generic.fullmatch(text):
            return None
        wordy = text.count(" ") > 1 and "@" not in text
        tag = self._home and _BRACKETED.fullmatch(text) and not _BRACKETED.fullmatch(self._home)
        return PATIENT_S if wordy or tag or self.patterns.prompt.pattern != generic.pattern else QUIET_S

    def novelty(self, shown: str) -> float | None:
        """As `resemblance`, for a line as it is shown, on which a command may merely have paused."""
        wait_s = self.resemblance(shown.strip())
        if wait_s is None or self.given is not None:
            return wait_s
        if _MARKUP.search(shown):
            return None
        if self.distinctive and len(shown) == 1:  # a shell puts a space after its sign
            return None if _BRACKETED.fullmatch(self._home) else PATIENT_S  # Huawei parts its configuration with `#`
        return wait_s

    def before_prompt(self, shown: str, latest: str | None, command: str) -> str | None:
        """Output that lacked a final newline, where the prompt follows it on the same line."""
        text = shown.rstrip()
        prompt = next((each for each in (latest, self._home) if each and text.endswith(each)), None)
        if prompt is None or prompt == text or not self.is_known(prompt):
            return None
        if self.resemblance(text.strip()) is not None:
            renamed = _stem(text) in command  # `hostname core-r1`
            if renamed or (not self.distinctive and _SHELL_PLACE.search(text)):
                return None
        return text[: -len(prompt)]

    def next_candidate(self, lines: str, at: int) -> int | None:
        """The start of the next line that may begin with the known prompt, found at the speed of C."""
        if not self._home or lines.find(self._needle, at) < 0:
            return None
        pattern = _line_start(self._home, self._needle)
        if at == 0 and pattern.match("\n" + lines[:LONGEST_PROMPT]):
            return 0
        match = pattern.search(lines, max(0, at - 1))
        return match.start() + 1 if match else None

    def with_log(self, line: str) -> tuple[str, str] | None:
        """Splits a line that is the known prompt, alone or followed by a log message."""
        if self.is_known(line.rstrip()):
            return line, ""
        for _, end in zip(range(3), _TERMINATOR.finditer(line, 0, LONGEST_PROMPT), strict=False):
            if self.is_log(rest := line[end.end() :].lstrip()) and self.is_known(line[: end.end()]):
                return line[: len(line) - len(rest)], rest
        return None

    def leads(self, line: str) -> bool:
        """Whether the line starts with the known prompt."""
        ends = zip(range(3), _TERMINATOR.finditer(line, 0, LONGEST_PROMPT), strict=False)
        return any(self.is_known(line[: end.end()]) for _, end in ends)

    def is_log(self, line: str) -> bool:
        return self.patterns.log.match(line) is not None
