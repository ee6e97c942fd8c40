"""One dispatcher: a client cannot tell a stream from HTTP by any message."""

import contextlib
import json
import queue
import re

import pytest

from support.client import MODERN, PATIENCE_S
from support.devices import echoing, router
from support.eras import Person, calling, model_saying, naming_roots
from support.home import Home
from support.network import Served

CONFIG = '[roles.careful]\nconfirm = ["reload"]\nroots = "client"\n'
KEY = "io.modelcontextprotocol/"
ODD = [None, 5, 1.5, True, "text", [], [1], {}, {"a": None}]
_INCIDENTAL = re.compile(r'("(?:requestState|connected_at)": )"[^"]*"|(connected_at\\":)\\"[^"]*"|("progress": )[\d.]+')

pytestmark = pytest.mark.parametrize("revision", ["2024-11-05", "2025-11-25", MODERN])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("dispatcher"))) as home:
        yield Served(home, "--root", tmp_path_factory.getbasetemp(), config=CONFIG)


@pytest.fixture
def by_both(served, revision):
    """Plays a script of a client over WebSocket and over HTTP, and gives its messages once they are the same."""

    def play(script, transports=("ws", "http"), **options):
        token, played = served.token(role="careful"), []
        for transport in transports:
            with contextlib.closing(served.client(transport, token, revision=revision, **options)) as client:
                played.append([_INCIDENTAL.sub(r"\1\2\3null", json.dumps(m, sort_keys=True)) for m in script(client)])
                client.call("telnet_disconnect", session_id="r1")
        assert [pair for pair in zip(played[0], played[-1], strict=True) if pair[0] != pair[1]] == []
        return [json.loads(message) for message in played[0]]

    return play


def not_about_the_list(message):
    return message.get("method") != "notifications/resources/list_changed"


def test_results_and_tool_errors(by_both, device, tmp_path):
    box, db_path = device(router({b"show": "é 한글 \x1b[1m\r\n".encode()})), tmp_path / "a.db"
    db_path.touch()

    def script(mcp):
        yield mcp.start("telnet_connect", host="127.0.0.1", port=box.port, session_id="r1").message()
        yield mcp.start("telnet_run", session_id="r1", command="show").message()
        yield calling(mcp, "sqlite_query", db_path=str(db_path), sql="SELECT NULL, 1.0, x'00', 1 << 60").message()
        yield mcp.request("tools/call", name="telnet_devices")
        yield calling(mcp, "sqlite_query", db_path=str(db_path), sql="SELEC").message()
        yield mcp.start("telnet_read", session_id="none").message()
        yield mcp.start("telnet_list", unknown=1).message()

    messages = by_both(script, offers={"roots": naming_roots(tmp_path)})
    assert [message["result"]["isError"] for message in messages] == [False] * 4 + [True] * 3


def test_protocol_errors_and_malformed_params(by_both):
    name = {"name": "telnet_devices"}
    cases = [{}, {"name": "telnet_devics"}]
    cases += [name | {"_meta": {key: value}} for value in ODD for key in ("progressToken", "other")]
    cases += [name | {key: value} for value in ODD for key in ("name", "arguments", "task", "requestState", "other")]

    def script(mcp):
        for params in cases:
            yield {"sent": params} | mcp.request("tools/call", **params)
        for number, params in enumerate([*ODD, *(name | {"_meta": value} for value in ODD)]):
            mcp.write(
                json.dumps({"jsonrpc": "2.0", "id": f"raw{number}", "method": "tools/call", "params": params}).encode()
            )
            yield {"sent": params} | mcp.hear(lambda message: "id" in message)

    assert {message.get("error", {}).get("code") for message in by_both(script, ["ws"])} >= {None, -32600, -32602}


def test_malformed_envelopes(by_both):
    keys = ("protocolVersion", "clientCapabilities", "clientInfo", "logLevel")
    metas = [{KEY + key: value} for value in ODD for key in keys]
    metas += [{KEY + "clientCapabilities": {offer: value}} for value in ODD for offer in ("roots", "elicitation", "x")]
    metas += [{KEY + "clientCapabilities": {"elicitation": {"form": value}}} for value in ODD]
    metas += [{KEY + "clientInfo": {"name": "a", "version": "1", "title": value}} for value in ODD]
    replies = by_both(
        lambda mcp: ({"sent": meta} | mcp.request("tools/call", name="telnet_devices", _meta=meta) for meta in metas),
        ["ws"],
    )
    assert {"error" in reply for reply in replies} == {True, False}


def test_calls_that_are_sent_together_type_in_their_order(by_both, device):
    box = device(echoing)

    def script(mcp):
        mcp.connect(box, session_id="r1")
        for pending in [mcp.start("telnet_send", session_id="r1", command=str(number)) for number in range(100)]:
            pending.value()
        yield mcp.read_until("r1", r"(\d+\r\n){100}").split()

    assert by_both(script, ["ws"]) == [[str(number) for number in range(100)]]


def test_a_cancelled_call_has_no_reply_and_consumes_nothing(by_both, device):
    box = device(echoing)

    def script(mcp):
        mcp.connect(box, session_id="r1")
        reading = mcp.start("telnet_read", session_id="r1", until="never", wait_s=60)
        mcp.call("telnet_send", session_id="r1", command="kept")
        mcp.cancel(reading)
        mcp.notify("notifications/cancelled", requestId="unknown")
        yield mcp.start("telnet_read", session_id="r1", until="kept\r\n", wait_s=30).message()
        yield [reading.done(), *filter(not_about_the_list, mcp.heard)]

    read, stray = by_both(script, ["ws"])
    assert read["result"]["structuredContent"]["data"] == "kept\r\n" and stray == [False]


def test_progress_and_log_messages(by_both, device, revision):
    box = device(echoing)

    def script(mcp):
        if revision != MODERN:
            mcp.request("logging/setLevel", level="warning")
        mcp.connect(box, session_id="r1")
        meta = {"progressToken": 7} | ({KEY + "logLevel": "warning"} if revision == MODERN else {})
        reading = mcp.submit("tools/call", name="telnet_read", arguments={"session_id": "r1", "wait_s": 60}, _meta=meta)
        yield mcp.hear(not_about_the_list)["params"] | {"message": None}
        box.peers[-1].hang_up()
        yield mcp.hear(lambda message: message.get("method") == "notifications/message")
        yield reading.message()

    progress, logged, _ = by_both(script)
    assert progress["progressToken"] == 7 and logged["params"]["data"]["event"] == "dropped"


def test_what_needs_a_capability_that_the_client_lacks(by_both, revision):
    def script(mcp):
        yield mcp.start("telnet_history", session_id="r1", ask="Is it up?").message()
        yield mcp.start("sqlite_list_tables", db_path="a.db").message()

    for reply, capability, code in zip(
        by_both(script), ["sampling", "roots"], ["invalid_argument", "denied"], strict=True
    ):
        if revision == MODERN:
            assert (reply["error"]["code"], reply["error"]["data"]["requiredCapabilities"]) == (
                -32021,
                {capability: {}},
            )
        else:
            error = json.loads(reply["result"]["content"][0]["text"])["error"]
            assert error["code"] == code and capability in error["message"]


def test_a_cursor_that_was_never_given_is_refused(by_both):
    methods = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]
    replies = by_both(lambda mcp: (mcp.request(method, cursor="junk") for method in methods))
    assert [reply["error"]["code"] for reply in replies] == [-32602] * 4


def test_an_id_that_cannot_be_read_is_null_or_left_out(by_both, revision):
    def script(mcp):
        mcp.request("tools/list")
        mcp.write(b"{nonsense")
        yield mcp.hear(lambda message: "error" in message)

    [reply] = by_both(script)
    assert reply.get("id", "left out") == (None if revision < "2025-11-25" else "left out")


def test_a_long_value_crosses_both_ways_whole(by_both, tmp_path):
    (tmp_path / "a.db").touch()
    values = ['한"\\😀\n' * 60_000, *range(5)]

    def script(mcp):
        query = {"db_path": "a.db", "sql": "SELECT ?, ?, ?, ?, ?, ?", "params": values, "max_bytes": 5_000_000}
        yield calling(mcp, "sqlite_query", **query).value()["rows"]

    assert by_both(script, offers={"roots": naming_roots(tmp_path)}) == [[values]]


def test_questions(by_both, device, tmp_path):
    box, asked = device(router({b"reload": b"going down\r\n"})), queue.Queue()
    (tmp_path / "a.db").touch()
    offers = {"elicitation": (person := Person()), "sampling": model_saying("down"), "roots": naming_roots(tmp_path)}

    def noting(answer):
        return lambda params: (asked.put(params or {}), answer(params))[1]

    def script(mcp):
        mcp.connect(box, session_id="r1")
        for person.agrees, tool, arguments in [
            (True, "telnet_run", {"session_id": "r1", "command": "reload"}),
            (False, "telnet_run", {"session_id": "r1", "command": "reload"}),
            (True, "telnet_history", {"session_id": "r1", "ask": "Is it up?"}),
            (True, "sqlite_list_tables", {"db_path": "a.db"}),
        ]:
            yield calling(mcp, tool, **arguments).message()
            yield asked.get(timeout=PATIENCE_S)
        if mcp.revision == MODERN:
            yield mcp.start("telnet_send", session_id="r1", command="reload").message()

    messages = by_both(script, offers={name: noting(answer) for name, answer in offers.items()})
    assert [reply["result"]["isError"] for reply in messages[:8:2]] == [False, True, False, False]
