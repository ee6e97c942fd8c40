"""A device for `SimulatedLine` that handles each key as it arrives, and keeps a ledger of what it really did."""

import math
from dataclasses import dataclass, field

from support.simulated_line import KEY, SimulatedLine

CTRL_C, CTRL_U = "\x03", "\x15"
USERNAME, PASSWORD, ENABLE_PASSWORD = "ops", "hunter2222", "open-sesame"
ROUTERS = ("cisco_ios", "arista_eos", "frr")
MODES = {"configure terminal": "(config)", "interface Gi1": "(config-if)", "end": ""}

_PAGING_OFF = ("terminal length ", "terminal width ", "export PAGER=")
_TICK_S = 0.25
_LOGS = {
    "cisco_ios": (
        "*Mar  1 00:01:02.{n:03}: %LINK-3-UPDOWN: Interface Gi{n}, changed state to up",
        "%SYS-5-CONFIG_I: Configured from vty{n} by ops",
    ),
    "arista_eos": ("Mar  1 00:01:02 r1 Ebra: %LINEPROTO-5-UPDOWN: Line protocol on Ethernet{n}, changed state to up",),
    "frr": ("2026/03/01 00:01:02 BGP: neighbor 10.0.0.{n} went from Idle to Connect",),
    "linux": ("[   12.{n:06}] usb 1-1: new high-speed USB device",),
    "u-boot": (),
}


@dataclass(frozen=True)
class Question:
    text: str
    reply: str  # the one that the tests mean to give
    style: str = "line"  # or "hidden", or "key" where one key is the whole reply


@dataclass(frozen=True)
class Command:
    """Prints `rows`, asks its question, hangs, and prints `last_words`, in that order."""

    text: str
    rows: tuple[str, ...] = ()
    pause_s: float = 0  # after the first row
    question: Question | None = None
    hangs: bool = False  # until `ModelDevice.finish_in`, or Ctrl-C
    last_words: str | None = None
    exit_code: int = 0


@dataclass(frozen=True)
class LogStyle:
    stuck: bool = False  # to whatever is on the line
    redraws: bool = False  # the prompt and what has been typed, afterwards


@dataclass(frozen=True)
class Traits:
    kind: str  # the name of its own platform
    prompt: str  # on a router, the host name
    echo: str = "on"  # or "newline" for Enter alone, or "off"
    asleep: bool = False  # its first prompt was printed before the connection was made
    login: bool = False
    enable: bool = False
    page_rows: int | None = None
    latency_s: float = 0  # before it takes the first key of a line
    bursts: bool = False  # it sends nothing until it has to wait, so that a packet can hold several things
    logs: dict[int, LogStyle] = field(default_factory=dict)  # by the count of places where one could have landed


@dataclass
class Entry:
    """A line that was run, or for which help was given. `command` is None if the device does not know it."""

    text: str
    command: Command | None
    in_configuration: bool
    state: str = "running"  # or "asking", "hanging", "finished", "interrupted", "help"
    output: list[str] = field(default_factory=list)
    reply: str | None = None


class ModelDevice:
    """`line` is the session with it. The ledger leaves out blank lines, logins, paging commands and `echo $?`."""

    def __init__(self, traits, commands, **line_options):
        self.traits = traits
        self.ledger = []
        self.swallowed = ""  # typed into a running command
        self.failed_logins = []
        self.logs = {}  # each log line, and whether a client could take it for a command's output
        self.pending = ""  # typed at the prompt, and not yet entered
        self._commands = {command.text: command for command in commands}
        self._mode = ""
        self._is_privileged = not traits.enable
        self._page_rows = traits.page_rows
        self._repeats = "cp.l 41000004 41000000 2"  # left by U-Boot's previous user
        self._exit_code = self._keys_taken = self._places = 0
        self._hangs_until = math.inf
        self._is_asleep = traits.asleep
        if traits.login:
            line_options |= {"username": USERNAME, "password": PASSWORD}
        steps = self._in_bursts(self._serve()) if traits.bursts else self._serve()
        self.line = SimulatedLine(steps, enable=ENABLE_PASSWORD if traits.enable else None, **line_options)

    @property
    def prompt(self):
        if self.traits.kind not in ROUTERS:
            return self.traits.prompt
        return self.traits.prompt + self._mode + ("#" if self._is_privileged else ">")

    def finish_in(self, seconds):
        self._hangs_until = self.line.now + seconds

    def _in_bursts(self, steps):
        held, key = b"", None
        while True:
            step, key = steps.send(key), None
            if isinstance(step, bytes):
                held += step
            elif step is KEY and self._keys_taken < len(self.line.typed):
                key = yield KEY
            elif step:
                yield held
                held, key = b"", (yield step)

    def _serve(self):
        if not self._is_asleep:
            yield b"Welcome to the lab\r\n\r\n"
        while self.traits.login and not (yield from self._log_in()):
            pass
        while True:
            text = yield from self._read_line(self.prompt, is_command=True)
            if self.traits.kind == "u-boot" and text is not None:
                text = self._repeats = text or self._repeats
            if text and text.strip():
                yield from self._execute(text.strip())

    def _log_in(self):
        name = yield from self._read_line("Username: " if self.traits.kind in ROUTERS else "box login: ")
        if not (name and name.strip()):
            return False
        given = name, (yield from self._read_line("Password: ", is_hidden=True))
        if given != (USERNAME, PASSWORD):
            self.failed_logins.append(given)
            yield b"Login incorrect\r\n"
        return given == (USERNAME, PASSWORD)

    def _key(self):
        key = yield KEY
        self._keys_taken += 1
        return key

    def _maybe_log(self, *, shown=None, like_output=True, ends_echo=False, may_redraw=True):
        """`shown` is what stands on the current line, where that is not empty."""
        self._places += 1
        style, shapes = self.traits.logs.get(self._places), _LOGS[self.traits.kind]
        if not (style and shapes):
            return
        text = shapes[self._places % len(shapes)].format(n=self._places)
        echoes = self.traits.echo == "on"
        self.logs[text] = like_output or not echoes or (ends_echo and not style.stuck)
        before = "" if shown is None or style.stuck else "\r\n"
        # With no echo, no client could tell a redrawn prompt from the end of the command that it has just typed.
        after = shown if shown and style.redraws and echoes and may_redraw else ""
        yield f"{before}{text}\r\n{after}".encode()

    def _read_line(self, prompt, *, is_command=False, is_hidden=False):
        """Gives None for Ctrl-C."""
        echoes = self.traits.echo == "on" and not is_hidden
        text = visible = ""
        if not self._is_asleep:
            yield prompt.encode()
            yield from self._maybe_log(shown=prompt, like_output=not is_command)
        self._is_asleep = False
        while True:
            key = yield from self._key()
            if not text:
                yield self.traits.latency_s
            if is_command and text.strip() and (key == "\r" or len(text) == 4):
                yield from self._maybe_log(shown=prompt + visible, like_output=False, ends_echo=key == "\r")
            if key in ("\r", "\n", CTRL_C):
                self.pending = ""
                if key == CTRL_C:
                    yield b"<INTERRUPT>\r\n" if self.traits.kind == "u-boot" else b"^C\r\n"
                    return None
                yield b"" if is_command and self.traits.echo == "off" else b"\r\n"
                return text
            if key == "?" and is_command and self.traits.kind in ROUTERS:
                yield b"?\r\n" if echoes else b"\r\n"
                yield from self._help(text + key)
                yield (prompt + (visible := text)).encode()
                yield from self._maybe_log(shown=prompt + visible)
            elif key in (CTRL_U, "\b", "\x7f"):
                count = len(text) if key == CTRL_U else 1
                yield b"\b \b" * min(count, len(visible))
                text, visible = text[:-count], visible[:-count]
            elif key.isprintable():
                text += key
                if echoes:
                    visible += key
                    yield key.encode()
            self.pending = text

    def _help(self, text):
        entry = Entry(text, self._commands.get(text), bool(self._mode), "help")
        self.ledger.append(entry)
        for row in entry.command.rows if entry.command else ():
            yield from self._print(entry, row)

    def _print(self, entry, row):
        yield from self._maybe_log()
        entry.output.append(row)
        yield row.encode() + b"\r\n"

    def _execute(self, text):
        if text.startswith(_PAGING_OFF):
            self._page_rows = None
        elif text.startswith("echo ") and "$?" in text and self.traits.kind not in ROUTERS:
            words = text.removeprefix("echo ").replace("$?", str(self._exit_code)).replace('"', "")
            self._exit_code = 0
            yield from self._maybe_log()
            yield words.encode() + b"\r\n"
        elif text == "enable" and not self._is_privileged:
            given = yield from self._read_line("Password: ", is_hidden=True)
            self._is_privileged = given == ENABLE_PASSWORD
            if not self._is_privileged:
                self.failed_logins.append(given)
                yield b"% Access denied\r\n"
        else:
            entry = Entry(text, self._commands.get(text), bool(self._mode))
            self.ledger.append(entry)
            command = entry.command or Command(text, last_words=f"Unknown command '{text}'", exit_code=127)
            is_whole = yield from self._perform(command, entry)
            yield from self._maybe_log()
            yield from self._swallow_keys()
            entry.state, self._exit_code = ("finished", command.exit_code) if is_whole else ("interrupted", 130)
            self._mode = MODES.get(text, self._mode)

    def _perform(self, command, entry):
        """Says whether the command ran to its end."""
        for number, row in enumerate(command.rows):
            if number and self._page_rows and number % self._page_rows == 0 and not (yield from self._page()):
                return False
            yield from self._print(entry, row)
            yield 0 if number else command.pause_s
        if command.question:
            entry.state = "asking"
            entry.reply = yield from self._ask(command.question)
            entry.state = "running"
            if entry.reply is None:
                return False
        if command.hangs:
            entry.state, self._hangs_until = "hanging", math.inf
            while self.line.now < self._hangs_until:
                yield _TICK_S
                if (yield from self._swallow_keys()):
                    yield b"^C\r\n"
                    return False
            entry.state = "running"
        if command.last_words:
            yield from self._print(entry, command.last_words)
        return True

    def _page(self):
        marker = " --More-- " if self.traits.kind in ROUTERS else "\x1b[7m--More--(42%)\x1b[m"
        yield marker.encode()
        yield from self._maybe_log(shown=marker, may_redraw=False)  # it would look like the next page
        while (key := (yield from self._key())) not in (" ", "q", CTRL_C):
            self.swallowed += key
        yield b"\b" * 10 + b" " * 10 + b"\b" * 10 if self.traits.kind in ROUTERS else b"\r\x1b[K"
        return key == " "

    def _ask(self, question):
        if question.style != "key":
            return (yield from self._read_line(question.text, is_hidden=question.style == "hidden"))
        yield question.text.encode()
        yield from self._maybe_log(shown=question.text)
        key = yield from self._key()
        yield b"\r\n"
        return None if key == CTRL_C else key

    def _swallow_keys(self):
        """The running command reads whatever has been typed so far. Says whether Ctrl-C was among it."""
        while self._keys_taken < len(self.line.typed):
            if (key := (yield from self._key())) == CTRL_C:
                return True
            self.swallowed += key
        return False
