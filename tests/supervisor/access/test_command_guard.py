"""The guard over a real ring, with no worker and no socket."""

import contextlib
import os

import pytest

from keepline.protocol.dialogue import Answer
from keepline.protocol.errors import ToolError
from keepline.protocol.ring import Ring
from keepline.protocol.session import Settings
from keepline.supervisor.access.command_guard import Command, CommandGuard, Outcome
from keepline.supervisor.access.lines import EXIT_CHECK, Lines
from keepline.supervisor.config.keys import Role

UP = [Answer(expect="menu", key="up")]


@pytest.fixture
def ring():
    with contextlib.closing(Ring(memory := Ring.create(Settings(), 4096))) as ring:
        os.close(memory)
        yield ring


@pytest.fixture
def guard(ring):
    return CommandGuard(ring, "utf-8", "generic", {})


@pytest.fixture
def type_in(guard, ring):
    def type_in(typed, outcome=None):
        with guard.admitting(typed):
            guard.check_again(typed)
            with guard.typing(typed, may_be_cut=True):
                ring.sent_bytes += 10
                typed.outcome = outcome
        return typed.for_the_log()

    return type_in


def command(text=None, key=None, *, enter=True, answers=(), extras=()):
    return Command([Role(confirm=["reload"])], Lines(text, key, enter=enter), str, answers, extras)


@pytest.mark.parametrize("code", ["session_busy", "denied"])
@pytest.mark.parametrize("before", [None, "rel"])
def test_a_refused_run_leaves_the_line_as_it_was_though_a_keepalive_went_out(guard, ring, type_in, code, before):
    type_in(command(before, enter=False))
    with contextlib.suppress(ToolError), guard.typing(command("show version", answers=UP), may_be_cut=True):
        ring.sent_bytes += 2
        raise ToolError(code, "nothing was typed")
    assert guard.unfinished_line == before


def test_a_refused_run_does_not_undo_what_others_typed_while_it_waited(guard, type_in):
    with contextlib.suppress(ToolError), guard.typing(command("x", answers=UP), may_be_cut=False):
        type_in(command(key="ctrl-c"))
        type_in(command(key="up"))
        raise ToolError("session_busy", "nothing was typed")
    assert guard.unfinished_line == "<up>"


@pytest.mark.parametrize("before", [None, "rel"])
def test_a_line_that_may_have_been_erased_finishes_nothing(guard, type_in, before):
    type_in(command(before, enter=False))
    type_in(command("oad ?"), Outcome("done", "r1#"))
    assert guard.unfinished_line == before


@pytest.mark.parametrize(("sent", "left"), [("make\r\n", None), ("ma", "(unknown)"), ("make\r\nech", "(unknown)")])
def test_a_line_or_the_check_of_its_exit_code_can_be_cut_short(guard, ring, sent, left):
    with contextlib.suppress(TimeoutError), guard.typing(command("make", extras=[EXIT_CHECK]), may_be_cut=True):
        ring.sent_bytes += len(sent)
        raise TimeoutError
    assert guard.unfinished_line == left


def test_the_next_supervisor_knows_of_an_unfinished_line_and_a_new_connection_has_none(guard, ring, type_in):
    type_in(command("show x\nrel", enter=False))
    assert (guard.unfinished_line, CommandGuard(ring, "utf-8", "generic", {}).unfinished_line) == ("rel", "(unknown)")
    with contextlib.suppress(ToolError), guard.typing(command("oad"), may_be_cut=True):
        ring.connection += 1
        guard.start_afresh()
        raise ToolError("connection_closed", "it dropped")
    assert guard.unfinished_line is None


def test_a_line_that_was_harmless_on_arrival_is_declined_once_another_is_begun(guard, type_in):
    with guard.admitting(queued := command("oad")):
        assert not any(queued.doubts("utf-8", half_typed=False))
        type_in(command("rel", enter=False))
        with pytest.raises(ToolError, match="meanwhile"):
            guard.check_again(queued)


def test_what_follows_enable_or_a_password_prompt_is_hidden_until_the_prompt_is_back(guard, ring, type_in):
    assert [type_in(command(text)) for text in ("enable", "early")] == ["enable", "********"]
    ring.commit(b"\r\nPassword: ", b"")
    assert type_in(command("late", enter=False)) == "********<no Enter>" and guard.unfinished_line == "********"
    ring.commit(b"\r\nr1#", b"")
    assert type_in(command("show x\nsu\nsesame", enter=False)) == "show x\nsu\n********<no Enter>"
    assert guard.unfinished_line == "********"


@pytest.mark.parametrize(
    ("before", "sent", "after", "next_line"),
    [
        ("r1>", "enable", "enable\r\nr1#", "next"),
        ("$ ", "su", "su\r\nsu: must be suid\r\n$ ", "next"),
        ("r1>", "show clock\nenable", "show clock\r\n12:00\r\nr1>enable\r\nr1#", "next"),
        ("\x1b[1m$\x1b[0m ", "su", "\x1b[32msu\x1b[m\r\n\x1b[1m#\x1b[0m ", "next"),
        ("r1>", "enable", "enable\r\n", "********"),
        ("r1>", "enable", "enable\r\n%LINK-3-UPDOWN: Interf", "********"),
        ("r1>", "enable", "enable\r\nKennwort: ", "********"),
        ("r1>enable\r\nr1#disable\r\n", "enable", "r1>", "********"),
        ("r1>", "en", "show ports open\r\nr1>", "********"),
        ("r1>", "enable", "show clock\r\n12:00\r\nr1>", "********"),
        ("r1>", "en", "show environment\r\nok\r\nr1>", "********"),
        ("r1>", "show clock\nenable", "show clock\r\n12:00\r\nr1>", "********"),
        ("r1>show tech\r\nhalf a li", "enable", "ne\r\nr1>", "********"),
        ("$ sleep 9\r\n", "su", "su\r\n$ ", "********"),
    ],
)
def test_only_the_answer_to_enable_itself_ends_the_suspicion(ring, type_in, before, sent, after, next_line):
    ring.commit(before.encode(), b"")
    type_in(command(sent))
    ring.commit(after.encode(), b"")
    assert type_in(command("next")) == next_line


def test_enable_may_have_its_enter_from_a_later_call(type_in):
    sent = [command("enable", enter=False), command(key="enter"), command("sesame"), command("next")]
    assert [*map(type_in, sent)] == ["enable<no Enter>", "<enter>", "********", "next"]


def test_a_run_that_saw_the_prompt_after_enable_leaves_no_suspicion(type_in):
    type_in(command("show clock\nenable"), Outcome("done", "r1#"))
    assert type_in(command("next")) == "next"


def test_the_log_has_the_start_of_a_long_text_and_its_length(type_in):
    logged = type_in(command("enable\nsesame\n" + "line\n" * 300_000))
    assert logged.startswith("enable\n********\nline\n") and logged.endswith("… (1500015 characters)")
    assert len(logged) == 4096


@pytest.mark.parametrize(
    ("typed", "shown", "left"),
    [
        ("q", b"\x1b[?1l\x1b>\r\n$ ", None),
        ("q", b"\x1b[?1049l$ ", None),
        ("q", b"\r\n$ ", None),
        ("q", b"\x1b[24;0H\x1b[K$ ", None),
        ("q", b"q", "q"),
        ("q", b"q\r\n%LINK-3: down\r\nr1#", "q"),
        ("q", b"\r\n%LINK-3: down\r\n", "q"),
        ("r", b"\r\n$ ", "r"),
        ("q", b"\x1b[?1l\x1b[?1h", "q"),
        ("qrel", b"\x1b[?1l\x1b>\r\n$ ", "qrel"),
    ],
)
def test_only_the_key_that_ends_a_full_screen_program_is_off_the_line(guard, ring, type_in, typed, shown, left):
    ring.commit(b"\x1b[?1l an earlier one \x1b[?1h", b"")
    type_in(command(typed, enter=False))
    ring.commit(shown, b"")
    assert guard.unfinished_line == left
