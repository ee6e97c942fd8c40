"""Talking to a command line: `telnet_run` and logging in."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from keepline.protocol.fields import Arguments, MaxBytes, Pattern, QuietSeconds, Result
from keepline.protocol.keys import key_name

# Both bound the record of a run in progress, which must fit in the session's shared memory.
MAX_COMMAND_LINES = 2000
DEFAULT_RUN_BYTES = 50_000
MAX_ANSWERS = 64

Status = Literal["done", "error", "question", "running", "closed"]

_LINE_END = re.compile(r"\r\n|[\r\n]")


def command_lines(command: str) -> list[str]:
    """The lines that are typed, each with one Enter. A final line end adds none, and `""` types nothing."""
    lines = _LINE_END.split(command)
    return lines if lines[-1] else lines[:-1]


def check_secret(command: str | None) -> None:
    """The message never quotes the text."""
    if not command or not command.isprintable():
        raise ValueError("with secret, command is one line of text, with no line break or other control character")


class Answer(Arguments):
    expect: Annotated[Pattern, Meta(description="Regex.")]
    send: Annotated[str | None, Meta(description="A line to type.")] = None
    key: Annotated[str | None, Meta(description="Or a key.")] = None
    repeat_s: Annotated[
        Annotated[float, Meta(ge=0.01, le=3600)] | None,
        Meta(description="Repeat until the prompt."),
    ] = None

    def __post_init__(self) -> None:
        if self.key and not self.send:
            self.send = None
        if (self.send is None) == (self.key is None):
            raise ValueError('each of answers needs either send or key; for a bare Enter give key "enter"')
        if self.key is not None:
            self.key = key_name(self.key)


class Run(Arguments):
    """Type a command and return its clean output when the prompt is back; pages are turned. `status` is done; error
    (see device_error); question (in `prompt`: answer with the next run); running (run with no command to keep waiting,
    or with key ctrl-c); or closed. Several lines stop at the first that is not done. On a shell, only check_exit shows
    a failure. `unread` is other text, such as log lines. telnet_history has what max_bytes cut."""

    session_id: Annotated[str, Meta(description="The session.")]
    command: Annotated[str | None, Meta(description="One or more lines.")] = None
    key: Annotated[
        str | None, Meta(description="Or one key: a character, enter, ctrl-c, esc, tab, up, f1, break and the like.")
    ] = None
    timeout_s: Annotated[float, Meta(ge=0, description="For all lines together.")] = 30
    until: Annotated[
        Pattern | None,
        Meta(description="Regex to wait for, in place of the prompt."),
    ] = None
    answers: Annotated[
        list[Answer] | None,
        Meta(description="Replies to questions, each given once."),
    ] = None
    quiet_s: Annotated[QuietSeconds | None, Meta(description="Silence that ends an answer with no prompt.")] = None
    fail_on: Annotated[Pattern | None, Meta(description="Regex for output that is an error.")] = None
    check_exit: Annotated[bool, Meta(description="On a shell or U-Boot, go by exit codes.")] = False
    secret: Annotated[bool, Meta(description="The command is a password: hide it.")] = False
    login: Annotated[bool, Meta(description="Await the login question, and log in.")] = False
    platform: Annotated[str | None, Meta(description="Kind of device from now on.")] = None
    prompt: Annotated[Pattern | None, Meta(description="Regex for the prompt from now on; rarely needed.")] = None
    parse: Annotated[bool, Meta(description="Also give the output as objects.")] = False
    max_bytes: MaxBytes = DEFAULT_RUN_BYTES

    def __post_init__(self) -> None:
        if self.key is not None:
            if self.command:
                raise ValueError("give command or key, not both")
            self.key = key_name(self.key)
        if self.secret:
            check_secret(self.command)
        if self.login and self.until:
            raise ValueError("give login or until, not both: a login ends at the prompt")
        if self.check_exit and (self.until or self.quiet_s or self.login):
            raise ValueError("check_exit needs the prompt after each line, so leave until, quiet_s and login out")
        if self.answers and len(self.answers) > MAX_ANSWERS:
            raise ValueError(f"answers has {len(self.answers)} entries, and the most is {MAX_ANSWERS}")


class LineWarning(Result):
    """What a line of configuration printed, though it was not refused."""

    line: int
    text: str


class RunResult(Result):
    status: Status
    output: str
    prompt: str  # or the question; empty when the device shows neither
    start: int
    end: int
    unread: str | None = None
    device_error: str | None = None
    failed_line: int | None = None
    warnings: list[LineWarning] | None = None
    exit_code: int | None = None  # with `check_exit`, of the last line that ran
    match: str | None = None  # the line in which `until` was found
    answered: list[int] | None = None  # indexes into `answers`, in the order given
    parsed: list[dict[str, Any]] | None = None
    parse_error: str | None = None
    platform: str | None = None  # given with `parse`
    truncated: bool = False
    unread_truncated: bool = False
    dropped_bytes: int | None = None
    close_reason: str | None = None
    gap_s: float | None = None


class Login(Struct):
    """Logs in with the session's credentials, if it has any, and turns paging off."""


class AwaitGreeting(Struct):
    """Waits until the device has said anything, and wakes it if need be."""


class LoginResult(Struct):
    output: str
    prompt: str
    platform: str
