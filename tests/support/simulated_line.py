"""A `Line` in memory, with a simulated clock, and devices written as generators.

A device yields bytes to send them, a number to pause for so many seconds, `KEY` to get the next character typed
(Enter is "\\r"), `GO_AHEAD` to mark a prompt, `SUPPRESSED_GO_AHEAD`, or `HANG_UP`.
"""

import itertools
import math
from collections import deque

import msgspec

from keepline.protocol.dialogue import Run
from keepline.protocol.keys import KEY_BYTES
from keepline.protocol.platforms import builtin_platforms
from keepline.protocol.session import Secrets, Settings
from keepline.workers.telnet.dialogue.checkpoint import Dialogue, new_dialogue
from keepline.workers.telnet.dialogue.login import await_greeting, log_in
from keepline.workers.telnet.dialogue.run import run
from keepline.workers.telnet.dialogue.typist import ENTER, Input, type_input

KEY, GO_AHEAD, SUPPRESSED_GO_AHEAD, HANG_UP = object(), object(), object(), object()
WILL_ECHO = {1}
CTRL_U = "\x15"
WAKE = CTRL_U + " \r"


class SimulatedLine:
    """`cuts` are the sizes of the packets, in a cycle. The worker is replaced before each step in `restarts`."""

    def __init__(
        self, device, *, cuts=(1 << 16,), restarts=(), ring=1 << 20, password=None, enable=None, offers=(), **settings
    ):
        self.settings = Settings(**settings, enable=enable is True)
        self.secrets = Secrets(password, None if enable is True else enable)
        self.offers = set(offers)
        self.platforms = dict(builtin_platforms())
        self.dialogue = new_dialogue()
        self.now = 0.0
        self.start = self.end = self.connected_at_position = self.cursor = self.steps = 0
        self.prompt_mark = self.suppressed_mark = self.close_reason = None
        self.typed = ""
        self.took = 0.0  # simulated seconds of the last call
        self._held = bytearray()
        self._ring = ring
        self._device = device
        self._cuts = itertools.cycle(cuts)
        self._restarts = restarts
        self._requests = itertools.count(1)
        self._keys = deque()
        self._doing = 0.0

    @property
    def has_typed(self):
        return bool(self.typed)

    def read(self, start, end):
        assert self.start <= start <= end <= self.end
        return bytes(self._held[start - self.start : end - self.start])

    def key_bytes(self, key):
        return b"\r" if key == "enter" else KEY_BYTES.get(key) or key.encode()

    def type_text(self, text, *, enter, is_secret=False):
        self.typed += text + "\r" * enter
        self._keys.extend(text + "\r" * enter)

    def type_key(self, key):
        self.type_text(self.key_bytes(key).decode(), enter=False)

    def type_secret(self, which):
        self.type_text(getattr(self.secrets, which), enter=True)

    def run(self, command=None, *, cancel_after_s=math.inf, **arguments):
        request = msgspec.convert({"session_id": "s", "command": command, **arguments}, Run)
        return self._drive(lambda *where: run(self, request, *where), self.now + cancel_after_s)

    def send(self, text="", *, enter=True, key=None, secret=False):
        typed = Input(text, (key,) if key else ENTER.keys * enter, is_secret=secret)
        type_input(self, typed, "send", next(self._requests))

    def await_greeting(self):
        return self._drive(lambda *where: await_greeting(self, *where), math.inf)

    def log_in(self):
        return self._drive(lambda *where: log_in(self, *where), math.inf)

    def idle(self, seconds):
        until = self.now + seconds
        while self.now < until:
            self._next_event(until)

    def _drive(self, begin, cancel_at):
        where, began = (next(self._requests), self.cursor), self.now
        task, replaced_at, has_lost_reply = begin(*where), None, False
        while self.now < cancel_at:
            self.steps += 1
            if self.steps in self._restarts and replaced_at != self.end:  # a successor must get its quiet spell
                task, replaced_at = self._replace_worker(begin, where), self.end
            try:
                wake_at = next(task)
            except StopIteration as stop:
                if self.steps + 1 in self._restarts and not has_lost_reply:
                    task, has_lost_reply = self._replace_worker(begin, where), True
                    continue
                result, cursor = stop.value
                self.cursor = self.cursor if cursor is None else cursor
                return result
            finally:
                self.took = self.now - began
            assert wake_at > self.now, "the task would spin"
            self._next_event(min(wake_at, cancel_at))
        task.close()
        return None

    def _replace_worker(self, begin, where):
        self.dialogue = msgspec.msgpack.decode(msgspec.msgpack.encode(self.dialogue), type=Dialogue)
        return begin(*where)

    def _next_event(self, until):
        """Lets the device go on until it has sent one packet, or time is up."""
        while True:
            doing, key = self._doing, None
            if isinstance(doing, memoryview) and doing:
                size = min(next(self._cuts), self._ring)
                self._receive(doing[:size])
                self._doing = doing[size:]
                return
            if doing is GO_AHEAD or doing is SUPPRESSED_GO_AHEAD:
                setattr(self, "prompt_mark" if doing is GO_AHEAD else "suppressed_mark", self.end)
                self._doing = 0.0
                return
            if doing is HANG_UP:
                self.close_reason, self._doing = "closed by the device", math.inf
                return
            if doing is KEY and self._keys:
                key = self._keys.popleft()
            elif doing is KEY or (isinstance(doing, float) and doing > until):
                self.now = until
                return
            elif isinstance(doing, float):
                self.now = max(self.now, doing)
            try:
                step = self._device.send(key)
            except StopIteration:
                step = math.inf
            if isinstance(step, int | float):
                step = self.now + step
            self._doing = memoryview(step) if isinstance(step, bytes) else step

    def _receive(self, data):
        self._held += data
        self.end += len(data)
        if (surplus := len(self._held) - self._ring) > 0:
            del self._held[:surplus]
            self.start += surplus


def read_line(echo=lambda text: text):
    text = ""
    while (key := (yield KEY)) != "\r":
        text = "" if key == CTRL_U else text + key
    yield echo(text).encode() + b"\r\n"
    return text


def hidden(_):
    return ""


def cli(answers=None, prompt=b"r1#", banner=b"", echo=lambda text: text):
    """An answer is bytes, or a function that gives a device, which may return a new prompt."""
    yield banner
    while True:
        yield prompt
        command = (yield from read_line(echo)).rstrip()
        answer = (answers or {}).get(command, b"% Unknown command\r\n" if command else b"")
        if isinstance(answer, bytes):
            yield answer
        else:
            prompt = (yield from answer()) or prompt


def does(*steps, then=None):
    def answer():
        for step in steps:  # noqa: UP028 (a tuple cannot be sent keys)
            yield step
        return then

    return answer


def guarded(inside, username="ops", password="hunter2222", asks=(b"Username: ", b"Password: "), banner=b""):
    yield banner
    while True:
        name = None
        if username:
            yield asks[0]
            if not (name := (yield from read_line()).strip()):
                continue
        yield asks[1]
        if (name, (yield from read_line(hidden))) == (username, password):
            yield from inside
            return
        yield b"% Authentication failed\r\n\r\n"


def paged(lines, marker, erase, height=20):
    def answer():
        for number, text in enumerate(lines, 1):
            yield text.encode() + b"\r\n"
            if number % height == 0 and number < len(lines):
                yield marker
                if (yield KEY) != " ":
                    yield erase
                    return
                yield erase

    return answer


def _runs(text):
    return b"fine\r\n" * (text == "ok")


def line_editor(
    ran,
    prompt=b"r1#",
    *,
    help_echo=None,
    pause_s=0,
    erase=CTRL_U,
    limit=9999,
    typed="",
    is_asleep=False,
    on_enter=_runs,
):
    """Echoes each key as it comes, and adds each line to `ran`. With no `on_enter` it returns its first line.

    With `help_echo`, it shows that for `?`, gives help at once, and offers the line again.
    """
    yield b"" if is_asleep else prompt
    while True:
        if (key := (yield KEY)) == "\r":
            yield b"\r\n"
            if on_enter is None:
                return typed
            ran += [typed] * bool(typed.strip())
            yield on_enter(typed) + prompt
            typed = ""
        elif key == "?" and help_echo is not None:
            yield from does(help_echo.encode(), pause_s, b"\r\n  <cr>\r\n", prompt + typed.encode())()
        elif key in (erase, "\b"):
            count = len(typed) if key == erase else len(typed[:1])
            yield b"\b \b" * count
            typed = typed[: len(typed) - count]
        elif key.isprintable() and len(typed) < limit:
            typed += key
            yield key.encode()
