from typing import Any

import pytest

from keepline.protocol.dialogue import Run
from keepline.protocol.sqlite import Insert, Query, Statement, Transaction
from keepline.protocol.telnet import Connect
from keepline.supervisor.runtime.decoding import STEP_ITEMS, decode, decode_in_steps


@pytest.mark.parametrize(
    ("struct", "sloppy", "clean"),
    [
        (Connect, {"port": "2323", "raw": "True", "timeout_s": "0.5"}, {"port": 2323, "raw": True, "timeout_s": 0.5}),
        (Connect, {"port": None, "rows": 24.0, "newline": "CR"}, {"rows": 24, "newline": "cr"}),
        (Connect, {"password": 1234}, {"password": "1234"}),
        (Query, {"params": '[null, "2"]', "named_params": None}, {"params": [None, "2"]}),
        (Insert, {"rows": '[{"a": null, "b": "1"}]'}, {"rows": [{"a": None, "b": "1"}]}),
        (Insert, {"rows": {"a": 1}}, {"rows": [{"a": 1}]}),
        (Run, {"answers": [{"expect": "y", "send": 1, "key": None}]}, {"answers": [{"expect": "y", "send": "1"}]}),
    ],
)
def test_arguments_with_one_reading_are_accepted(struct, sloppy, clean):
    needed = {Connect: {"host": "h"}, Query: {"db_path": "a", "sql": ""}, Insert: {"db_path": "a", "table": "t"}}
    needed = needed.get(struct, {"session_id": "s"})
    assert decode(needed | sloppy, struct, "argument") == decode(needed | clean, struct, "argument")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"session_id": None}, 'the argument "session_id" is required'),
        ({"comand": "x"}, 'unknown argument "comand"; did you mean "command"?'),
        ({"answers": [{"expect": "", "sned": ""}]}, 'unknown argument "answers[0].sned"; did you mean "send"?'),
        ({"timeout_s": "soon"}, "timeout_s: expected a number, got text"),
        ({"timeout_s": "inf"}, "timeout_s: expected a number, got text"),
        ({"max_bytes": 0}, "max_bytes: expected an integer >= 1"),
        ({"max_bytes": "1.5"}, "max_bytes: expected an integer, got a number"),
        ({"command": True}, "command: expected text, got true or false"),
    ],
)
def test_a_wrong_argument_is_named(given, message):
    with pytest.raises(ValueError) as raised:
        decode({"session_id": "s"} | given, Run, "argument")
    assert str(raised.value) == message


def test_a_long_list_is_taken_as_it_is_and_the_arguments_beside_it_are_mended():
    statements = [{"sql": "SELECT ?", "params": [number]} for number in range(1001)]
    given = {"db_path": "a", "statements": statements, "timeout_s": "5"}
    decoded = decode(given, Transaction, "argument")
    assert (decoded.timeout_s, decoded.statements[1000].params) == (5, [1000])
    statements[700]["params"] = "[700]"
    with pytest.raises(ValueError, match=r"^statements\[700\].params: expected `array"):
        decode(given, Transaction, "argument")
    statements.pop()
    assert decode(given, Transaction, "argument").statements[700].params == [700]


def many_statements():
    return [{"sql": "SELECT ?", "params": [number]} for number in range(2 * STEP_ITEMS + 1)]


async def test_a_long_list_is_decoded_in_steps_as_it_is_at_once():
    given = {"db_path": "a", "timeout_s": "30", "statements": many_statements()}
    stepped = await decode_in_steps(given, Transaction, "argument", "statements", Statement)
    assert stepped == decode(given, Transaction, "argument")
    assert given["statements"] == many_statements()  # a call may run again


@pytest.mark.parametrize("index", [0, STEP_ITEMS - 1, STEP_ITEMS, 2 * STEP_ITEMS])
@pytest.mark.parametrize(
    ("struct", "name", "item_type", "bad"),
    [
        (Transaction, "statements", Statement, {}),
        (Transaction, "statements", Statement, {"sql": 1}),
        (Transaction, "statements", Statement, {"sql": "", "parms": []}),
        (Transaction, "statements", Statement, {"sql": "", "params": [1], "named_params": {"a": 1}}),
        (Insert, "rows", dict[str, Any], [1]),
    ],
)
async def test_a_bad_item_gives_the_same_message_in_any_step(struct, name, item_type, bad, index):
    given = {"db_path": "a", name: many_statements()} | ({"table": "t"} if struct is Insert else {})
    given[name][index] = bad
    with pytest.raises(ValueError, match=rf"{name}\[{index}\]") as at_once:
        decode(given, struct, "argument")
    with pytest.raises(ValueError, match=name) as stepped:
        await decode_in_steps(given, struct, "argument", name, item_type)
    assert str(stepped.value) == str(at_once.value)
