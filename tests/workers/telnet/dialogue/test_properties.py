"""Random scripts on random devices, with log lines, packet breaks and worker deaths anywhere.

Each result is compared with the device's own ledger. Where the bytes leave a client in doubt, either reading passes.
Set KEEPLINE_EXAMPLES to try more scripts for each kind of device.
"""

import itertools
import math
import os
import re
from dataclasses import dataclass, replace

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from keepline.protocol.errors import ToolError
from support.model_device import ROUTERS, Command, LogStyle, ModelDevice, Question, Traits

EXAMPLES = int(os.environ.get("KEEPLINE_EXAMPLES", "30"))
PROMPTS = {**dict.fromkeys(ROUTERS, ("r1", "core-sw.2")), "linux": ("pi@box:~$ ", "/ # ", "# "), "u-boot": ("=> ",)}

# The first of each is known to `generic` too.
REFUSALS = {
    "cisco_ios": ("% Invalid input detected at '^' marker.", "Command rejected: not a switching port"),
    "arista_eos": ("% Incomplete command", "% Unavailable command (not supported on this hardware platform)"),
    "frr": ("% Unknown command: widget", "BGP is already running; AS is 65001"),
    "linux": ("sh: widget: not found", "touch: widget: Read-only file system"),
    "u-boot": ("Unknown command 'widget' - try 'help'", "Failed (1)", "Bad magic!", "No ethernet found."),
}
UNLISTED_REFUSALS = ("% The left widget must be set up first", "%Widgets come in pairs")
HARMLESS_ON_IOS = "% Access VLAN does not exist. Creating vlan 5"
REMARK = "The widget was moved to the left"
BAD_ROW, FAIL_ON = "sector 7 is BAD", "BAD$"
# It matches an answer's `expect`, but the prompt follows at once.
DECOY, DECOY_ANSWER = "using cached credentials", {"expect": "credentials", "send": "decoy-secret"}
QUESTIONS = (
    Question("Erase bank {}? [y/n]: ", "y"),
    Question("Password for vault {}: ", "vault-secret", "hidden"),
    Question("Proceed with step {}? [confirm]", "\r", "key"),
)
STATUSES = {True: ["error"], False: ["done"], None: ["done", "error"]}  # by whether the command failed


@dataclass(frozen=True)
class Step:
    """One run, and what the client does if it leaves the device busy."""

    commands: tuple[Command, ...]
    idle_s: float = 0  # before it
    answers: bool = False
    fail_on: bool = False
    check_exit: bool = False
    until: str | None = None  # "row", "prompt" or "never"
    cancel_after_s: float = math.inf
    then: str = "wait"  # or "interrupt", "go on", "barge in"


def rarely(*values, otherwise):
    return st.sampled_from([otherwise] * 2 * len(values) + list(values))


@st.composite
def commands(draw, kind, number):
    """Texts and rows carry `number`, so that each can be traced."""
    shapes = ["plain", "plain", "plain", "question", "hang", "help", "bad row", "parrot"]
    # A blank line is how one asks U-Boot for a repeat.
    shapes += ["mode", "blank"] if kind in ROUTERS else ["blank"] if kind == "linux" else []
    shape = draw(st.sampled_from(shapes))
    rows = tuple(f"  row {number}.{row} is ready" for row in range(draw(st.sampled_from([0, 1, 2, 5]))))
    if shape == "blank":
        return Command("")
    if shape == "mode":
        return Command(draw(st.sampled_from(["configure terminal", "end"])))
    if shape == "help":
        return Command(f"erase bank{number} ?", (*rows, f"  <cr>  Erase bank {number}"))
    if shape == "parrot":
        return Command(f"on{number}", (f"ON{number}",))
    if shape == "bad row":
        return Command(f"verify {number}", (*rows, BAD_ROW, *[f"{row} again" for row in rows]))
    endings = [REMARK, DECOY, *REFUSALS[kind], *(UNLISTED_REFUSALS if kind in ROUTERS else ())]
    endings += [HARMLESS_ON_IOS] * (kind == "cisco_ios")
    last_words = draw(st.sampled_from([None] * len(endings) + endings))
    question = draw(st.sampled_from(QUESTIONS)) if shape == "question" else None
    return Command(
        f"widget {number} left",
        rows,
        draw(rarely(0.2, 2, otherwise=0)),
        question and replace(question, text=question.text.format(number)),
        shape == "hang",
        last_words,
        draw(st.sampled_from([1, 1, 0] if last_words in REFUSALS[kind] else [0, 0, 7])),
    )


@st.composite
def scripts(draw, kind, platform):
    numbers, steps = itertools.count(1), []
    for _ in range(draw(st.integers(1, 4))):
        lines = [draw(commands(kind, next(numbers))) for _ in range(draw(st.integers(1, 3)))]
        if kind in ROUTERS and draw(st.booleans()):
            lines[:0] = map(Command, ["configure terminal", "interface Gi1"][: draw(st.integers(1, 2))])
        check_exit = platform in ("linux", "u-boot") and all(line.text for line in lines) and draw(st.booleans())
        has_until = not check_exit and lines[-1].text.startswith("widget")
        step = Step(
            tuple(lines),
            draw(st.sampled_from([0, 1])),
            draw(st.booleans()),
            draw(st.booleans()),
            check_exit,
            draw(rarely("row", "prompt", "never", otherwise=None)) if has_until else None,
            draw(rarely(0.1, 3, otherwise=math.inf)),
            draw(st.sampled_from(["wait", "interrupt", "go on", "barge in"])),
        )
        steps.append(step)
    plain = Step((Command("version", ("v1",)),))
    # Until a command has shown whether the device echoes, a reply that resembles its command could be the echo.
    has_parrot = any(command.text.startswith("on") for step in steps for command in step.commands)
    return [plain] * has_parrot + steps + [plain]  # the last shows what the others have left behind


@st.composite
def devices(draw, kind):
    login = kind != "u-boot" and draw(rarely(True, otherwise=False))
    return Traits(
        kind,
        draw(st.sampled_from(PROMPTS[kind])),
        draw(rarely("newline", "off", otherwise="on")),
        draw(st.booleans() if kind == "u-boot" else rarely(True, otherwise=False)),
        login,
        login and kind in ROUTERS and draw(st.booleans()),
        None if kind == "u-boot" else draw(st.sampled_from([None, 2])),
        draw(rarely(0.02, otherwise=0)),
        draw(st.booleans()),
        draw(st.dictionaries(st.integers(1, 40), st.builds(LogStyle, st.booleans(), st.booleans()), max_size=8)),
    )


packet_sizes = st.just([1 << 16]) | st.lists(st.integers(1, 40), min_size=1, max_size=4)
worker_deaths = st.sets(st.integers(1, 120), max_size=8) | st.integers(5, 20).map(lambda gap: range(gap, 400, gap))


def reply_to(question, as_text):
    return {"key": "enter"} if question.style == "key" else {as_text: question.reply}


def squeezed(texts):
    return "".join("".join(texts).split())


class Client:
    """Plays a script as an agent would, and checks each result against the ledger."""

    def __init__(self, traits, platform, script, **line_options):
        known = [command for step in script for command in step.commands]
        # A blank line has no echo to show which prompts and log lines came before it was taken.
        self.has_blanks = not all(command.text for command in known)
        # A bare `#` with a log line after it could be a comment in a file.
        if self.has_blanks or traits.prompt == "# ":
            traits = replace(traits, logs={at: replace(style, redraws=False) for at, style in traits.logs.items()})
        self.device = ModelDevice(traits, known, platform=platform, **line_options)
        self.line, self.kind, self.is_generic = self.device.line, traits.kind, platform == "generic"
        self.asked = []  # the lines that the device should have got so far
        self.replies = {}  # by command, where one was meant to be given
        self.outputs, self.unreads = [], []

    def play(self, script):
        if self.device.traits.login:
            self.outputs.append(self.line.log_in().output)
            self.unreads.append("")
        for step in script:
            self.line.idle(step.idle_s)
            self.take(step)
        self.line.idle(5)
        self.run()
        self.check_typing()
        assert not self.device.pending, "text was left at the prompt"
        self.check_nothing_is_lost()

    def run(self, command=None, **arguments):
        note(f"run({command!r}, {arguments})")
        result = self.line.run(command, **arguments)
        note(f"  -> {result}\n  typed so far: {self.line.typed!r}")
        if result:
            self.outputs.append(result.output)
            self.unreads.append(result.unread or "")
        return result

    def take(self, step):
        ledger, lines = self.device.ledger, [command.text for command in step.commands]
        first = len(ledger)
        arguments = self.arguments_for(step)
        result = self.run("".join(f"{text}\n" for text in lines), cancel_after_s=step.cancel_after_s, **arguments)
        if result is None:
            self.line.idle(5)  # the device works through what has been typed
        entries = ledger[first:]
        self.asked += [text for text in lines if text][: len(entries)]
        self.check_typing()
        for entry in entries[:-1]:
            assert self.failed(entry, step) is not True, f"lines were typed after {entry.text!r} had failed"
        if result:
            self.check_run(step, arguments.get("until"), entries, result)
        self.follow_up(step, entries[-1] if entries else None, result)

    def arguments_for(self, step):
        arguments = {"check_exit": step.check_exit, "fail_on": FAIL_ON if step.fail_on else None}
        if step.answers:
            asking = {command.text: command.question for command in step.commands if command.question}
            self.replies |= {text: question.reply for text, question in asking.items()}
            answers = [{"expect": re.escape(each.text.strip()), **reply_to(each, "send")} for each in asking.values()]
            arguments["answers"] = [*answers, DECOY_ANSWER]
        if step.until == "row":
            arguments["until"] = r"\.0 is ready"
        elif step.until == "prompt":
            arguments["until"] = "[#$>]"
        elif step.until == "never":
            arguments["until"] = "widget \\d+ left"  # only the echo has it
        return arguments

    def follow_up(self, step, entry, result):
        """Gets the device back to its prompt, or leaves it about to get there."""
        if result is None and step.then == "go on" and (not entry or entry.state not in ("asking", "running")):
            self.device.finish_in(2)
            return
        if result is None or result.match:
            result = self.run(timeout_s=10)
            if entry and not self.device.pending:
                statuses = {"asking": ["question"], "hanging": ["running"], "running": []}
                assert result.status in statuses.get(entry.state, ["done", "error"])
        if not entry or entry.state not in ("asking", "hanging"):
            return
        printed = len(entry.output)
        if step.then == "interrupt":
            result = self.run(key="ctrl-c")
            assert entry.state == "interrupted"
        elif entry.state == "asking":
            self.replies[entry.text] = entry.command.question.reply
            result = self.run(**reply_to(entry.command.question, "command"))
        elif step.then == "wait":
            self.device.finish_in(2)
            result = self.run()
        else:
            if step.then == "barge in":
                with pytest.raises(ToolError) as refused:
                    self.run("uptime", timeout_s=3)
                assert refused.value.code == "session_busy"
            self.device.finish_in(2)
            return
        self.check_typing()
        assert entry.state in ("finished", "interrupted"), "the run ended before the command did"
        # Whether the first run's `check_exit` still holds is left open.
        failed = None if step.check_exit else self.failed(entry, step)
        assert result.status in STATUSES[failed]
        assert self.rows_of(result.output, [entry], also=("^C", "<INTERRUPT>")) == entry.output[printed:]

    def failed(self, entry, step):
        """True or False where a client can know, and None where it cannot."""
        if entry.state in ("help", "interrupted"):
            return False
        has_bad_row, words = step.fail_on and BAD_ROW in entry.output, entry.output[-1] if entry.output else None
        if step.check_exit and entry.state == "finished":
            return True if entry.command.exit_code else None if has_bad_row else False
        if has_bad_row or words == REFUSALS[self.kind][0]:
            return True
        if words in REFUSALS[self.kind]:
            return None if self.is_generic else True
        if words in UNLISTED_REFUSALS:
            return True if entry.in_configuration and not self.is_generic else None
        return None if words == HARMLESS_ON_IOS and self.is_generic else False

    def check_typing(self):
        device = self.device
        assert not device.failed_logins
        assert not device.swallowed, "text was typed into a running command"
        assert [entry.text for entry in device.ledger] == self.asked, "the device ran what was not asked"
        for entry in device.ledger:
            assert entry.reply in (None, self.replies.get(entry.text)), "a question got a reply not meant for it"

    def check_run(self, step, until, entries, result):
        numbers = [number for number, command in enumerate(step.commands, 1) if command.text]
        last = entries[-1] if entries else None
        number = numbers[len(entries) - 1] if entries else 0
        until = until if number == len(step.commands) else None
        awaited_row = next((row for row in last.output if re.search(until, row)), None) if until else None
        printed = [row for entry in entries for row in entry.output]
        prompt = self.device.prompt.strip()
        if awaited_row:  # the run may end anywhere after it
            before, found, after = result.output.partition(awaited_row)
            assert self.rows_of(before + found, entries) == printed[: printed.index(awaited_row) + 1]
            failed = self.failed(last, step)
            assert result.status in STATUSES[None if failed and last.output[-1] not in after else failed]
            assert result.status == "error" or (result.match or "").strip() == awaited_row.strip()
            return
        # What `until` has waited past is output, the prompt too.
        assert self.rows_of(result.output.partition(prompt)[0] if until else result.output, entries) == printed

        state, failed = (last.state, self.failed(last, step)) if last else ("finished", False)
        assert state not in ("running", "interrupted"), "the run ended before the command did"
        if state == "asking":
            assert not step.answers, "an answer was not given"
            assert (result.status, result.prompt) == ("question", last.command.question.text.strip())
        elif state == "hanging":
            assert result.status == "running"
        elif failed or (failed is None and result.status == "error"):
            assert result.status == "error"
            if not step.check_exit:
                assert result.device_error == (last.command.last_words or BAD_ROW)
        else:
            assert result.status == ("running" if until and step.until != "prompt" else "done")
            assert len(entries) == len(numbers), "a line was left out"
            assert result.device_error is None

        if result.status == "done":
            assert result.failed_line is None
            assert prompt in (result.match or "") if until else (result.prompt, result.match) == (prompt, None)
        else:
            assert result.failed_line == number or (len(step.commands) == 1 and result.failed_line is None)
        if not step.check_exit:
            assert result.exit_code is None
        elif state == "finished":
            assert result.exit_code == last.command.exit_code
        questions = [command.question for command in step.commands if command.question]
        answered = [questions.index(entry.command.question) for entry in entries if entry.reply]
        assert (result.answered or []) == answered
        self.check_warnings(dict(zip(numbers, entries, strict=False)), result)

    def check_warnings(self, entries, result):
        warned = {}
        for warning in result.warnings or ():
            warned.setdefault(warning.line, []).extend(row.strip() for row in warning.text.split("\n"))
        assert all(line in entries and entries[line].in_configuration for line in warned)
        for number, entry in entries.items():
            is_plain = entry.state == "finished" and not entry.command.question
            was_refused = result.status == "error" and number == max(entries)
            if entry.in_configuration and is_plain and not was_refused and (number in warned or not self.is_generic):
                assert warned.get(number, []) == [row.strip() for row in entry.output]

    def rows_of(self, output, entries, also=()):
        """The lines of `output`, less those that may be there or not: some log lines, questions and their replies."""
        for text, like_output in self.device.logs.items():
            assert like_output or self.has_blanks or text not in output, "a log line around the echo is in the output"
            output = output.replace(text, "\n")
        optional = {"", *also}
        for question in filter(None, (entry.command.question for entry in entries)):
            output = output.replace(question.text.strip(), "\n")
            optional |= {question.reply} if question.style == "line" else set()
        return [row for row in output.split("\n") if row.strip() not in optional]

    def check_nothing_is_lost(self):
        """A line may be split over two results."""
        outputs, unreads = squeezed(self.outputs), squeezed(self.unreads)
        pairs = list(zip(self.unreads, self.outputs, strict=True))
        readings = [outputs, unreads, *(squeezed("".join(pair[::order]) for pair in pairs) for order in (1, -1))]
        rows = [row for entry in self.device.ledger for row in entry.output]
        for text in (*self.device.logs, *rows):
            assert any(squeezed(text) in reading for reading in readings), f"{text!r} was lost"
        for text in self.device.logs:
            assert (outputs + unreads).count(squeezed(text)) <= 1, f"{text!r} was given twice"


@pytest.mark.parametrize("is_generic", [False, True], ids=["own", "generic"])
@pytest.mark.parametrize("kind", PROMPTS)
@settings(max_examples=EXAMPLES, report_multiple_bugs=False)
@given(data=st.data(), cuts=packet_sizes, restarts=worker_deaths)
def test_the_device_runs_what_was_asked_and_the_results_say_what_it_did(kind, is_generic, data, cuts, restarts):
    platform = "generic" if is_generic else kind
    traits = data.draw(devices(kind), label="device")
    script = data.draw(scripts(kind, platform), label="script")
    Client(traits, platform, script, cuts=cuts, restarts=restarts).play(script)
