"""The fast path is only a shortcut: a client cannot tell it from the SDK's by any message."""

import contextlib
import json
import queue
import re

import pytest

from support.client import MODERN, PATIENCE_S
from support.devices import echoing, router
from support.eras import Person, calling, model_saying, naming_roots
from support.shared_daemon import SharedDaemon

CONFIG = '[server]\ndirect_calls = {}\n[roles.careful]\nconfirm = ["reload"]\n'
KEY = "io.modelcontextprotocol/"
ODD = [None, 5, 1.5, True, "text", [], [1], {}, {"a": None}]
_INCIDENTAL = re.compile(r'("(?:requestState|connected_at)": )"[^"]*"|(connected_at\\":)\\"[^"]*"|("progress": )[\d.]+')

pytestmark = pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN])


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(contextlib.closing(SharedDaemon(tmp_path_factory.mktemp("path"), CONFIG.format(flag))))
            for flag in ("true", "false")
        ]


@pytest.fixture
def by_both_paths(running, revision):
    """Plays a script of a client in each path, and gives its messages once they are found to be the same."""

    def play(script, **options):
        direct, through_sdk = (
            [_INCIDENTAL.sub(r"\1\2\3null", json.dumps(message, sort_keys=True)) for message in script(client)]
            for client in [daemon.client(revision, **options) for daemon in running]
        )
        assert [pair for pair in zip(direct, through_sdk, strict=True) if pair[0] != pair[1]] == []
        return [json.loads(message) for message in direct]

    yield play
    for daemon in running:
        daemon.end_test()


def not_about_the_list(message):
    return message.get("method") != "notifications/resources/list_changed"


def test_results_and_tool_errors(by_both_paths, device, tmp_path):
    box, db_path = device(router({b"show": "é 한글 \x1b[1m\r\n".encode()})), tmp_path / "a.db"
    db_path.touch()

    def script(mcp):
        yield mcp.start("telnet_connect", host="127.0.0.1", port=box.port, session_id="r1").message()
        yield mcp.start("telnet_run", session_id="r1", command="show").message()
        yield mcp.start("sqlite_query", db_path=str(db_path), sql="SELECT NULL, 1.0, x'00', 1 << 60").message()
        yield mcp.request("tools/call", name="telnet_devices")
        yield mcp.start("sqlite_query", db_path=str(db_path), sql="SELEC").message()
        yield mcp.start("telnet_read", session_id="none").message()
        yield mcp.start("telnet_list", unknown=1).message()

    assert [message["result"]["isError"] for message in by_both_paths(script)] == [False] * 4 + [True] * 3


def test_protocol_errors_and_malformed_params(by_both_paths):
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

    assert {message.get("error", {}).get("code") for message in by_both_paths(script)} >= {None, -32600, -32602}


def test_malformed_envelopes(by_both_paths):
    keys = ("protocolVersion", "clientCapabilities", "clientInfo", "logLevel")
    metas = [{KEY + key: value} for value in ODD for key in keys]
    metas += [{KEY + "clientCapabilities": {offer: value}} for value in ODD for offer in ("roots", "elicitation", "x")]
    metas += [{KEY + "clientCapabilities": {"elicitation": {"form": value}}} for value in ODD]
    metas += [{KEY + "clientInfo": {"name": "a", "version": "1", "title": value}} for value in ODD]
    replies = by_both_paths(
        lambda mcp: ({"sent": meta} | mcp.request("tools/call", name="telnet_devices", _meta=meta) for meta in metas)
    )
    assert {"error" in reply for reply in replies} == {True, False}


def test_calls_that_are_sent_together_type_in_their_order(by_both_paths, device):
    box = device(echoing)

    def script(mcp):
        mcp.connect(box, session_id="r1")
        for pending in [mcp.start("telnet_send", session_id="r1", command=str(number)) for number in range(100)]:
            pending.value()
        yield mcp.read_until("r1", r"(\d+\r\n){100}").split()

    assert by_both_paths(script) == [[str(number) for number in range(100)]]


def test_a_cancelled_call_has_no_reply_and_consumes_nothing(by_both_paths, device):
    box = device(echoing)

    def script(mcp):
        mcp.connect(box, session_id="r1")
        reading = mcp.start("telnet_read", session_id="r1", until="never", wait_s=60)
        mcp.call("telnet_send", session_id="r1", command="kept")
        mcp.cancel(reading)
        mcp.notify("notifications/cancelled", requestId="unknown")
        yield mcp.start("telnet_read", session_id="r1", until="kept\r\n", wait_s=30).message()
        yield [reading.done(), *filter(not_about_the_list, mcp.heard)]

    read, stray = by_both_paths(script)
    assert read["result"]["structuredContent"]["data"] == "kept\r\n" and stray == [False]


def test_progress_and_log_messages(by_both_paths, device, revision):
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

    progress, logged, _ = by_both_paths(script)
    assert progress["progressToken"] == 7 and logged["params"]["data"]["event"] == "dropped"


def test_questions(by_both_paths, device, tmp_path):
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

    messages = by_both_paths(script, role="careful", offers={name: noting(answer) for name, answer in offers.items()})
    assert [reply["result"]["isError"] for reply in messages[:8:2]] == [False, True, False, False]
