import contextlib
from types import SimpleNamespace

import pytest

from keepline.protocol.dialogue import Answer
from keepline.protocol.errors import ToolError
from keepline.supervisor.access.lines import inputs_of
from keepline.supervisor.tools.unfinished_line import Typing, unfinished_line

UP = [Answer(expect="menu", key="up")]


class Session:
    is_closed, phase, unfinished_line = False, "active", ""

    def __init__(self):
        self.ring, self.settings = SimpleNamespace(half_typed=0, sent_bytes=0), SimpleNamespace(encoding="utf-8")

    def type(self, inputs, **ending):
        with Typing(self, inputs, may_be_cut=True) as typing:
            self.ring.sent_bytes += 10
            typing.done(**ending)


@pytest.mark.parametrize("code", ["session_busy", "denied"])
@pytest.mark.parametrize("before", [None, "rel"])
def test_a_refused_run_leaves_the_line_as_it_was_though_a_keepalive_went_out(code, before):
    session = Session()
    session.type(inputs_of(before, enter=False))
    with contextlib.suppress(ToolError), Typing(session, inputs_of("show version"), UP, may_be_cut=True):
        session.ring.sent_bytes += 2
        raise ToolError(code, "nothing was typed")
    assert unfinished_line(session) == before


def test_a_refused_run_does_not_undo_what_others_typed_while_it_waited():
    session = Session()
    with contextlib.suppress(ToolError), Typing(session, inputs_of("x"), UP, may_be_cut=False):
        session.type(inputs_of(None, "ctrl-c"))
        session.type(inputs_of(None, "up"))
        raise ToolError("session_busy", "nothing was typed")
    assert unfinished_line(session) == "<up>"


@pytest.mark.parametrize("before", [None, "rel"])
def test_a_line_that_may_have_been_erased_finishes_nothing(before):
    session = Session()
    session.type(inputs_of(before, enter=False))
    session.type(inputs_of("oad ?"), may_be_erased=True)
    assert unfinished_line(session) == before


@pytest.mark.parametrize(("sent", "left"), [("make\r\n", None), ("make\r\nech", "(unknown)")])
def test_a_check_of_the_exit_code_can_be_cut_short_too(sent, left):
    session = Session()
    with Typing(session, inputs_of("make"), may_be_cut=True, checks_exit=True):
        session.ring.sent_bytes += len(sent)
    assert unfinished_line(session) == left
