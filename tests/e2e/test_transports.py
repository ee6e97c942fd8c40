"""One suite for every transport, in both eras of the protocol."""

import contextlib
import json

import pytest

from support.client import MODERN
from support.devices import echoing, router
from support.home import Home
from support.network import Served

CONFIG = """
[limits]
message_bytes = 400000
calls_in_flight = 64
[roles.careful]
confirm = ["reload"]
"""
TRANSPORTS = ["stdio", "relay", "socket", "http", "ws"]
COUNT = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, printf('%0100d', i) FROM n"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("transports"))) as home:
        yield Served(home, "--role", "careful", config=CONFIG)


def open_client(served, transport, revision):
    options = {
        "revision": revision,
        "offers": {"elicitation": lambda _: {"action": "accept", "content": {"confirm": True}}},
    }
    if transport in ("stdio", "relay"):
        return served.home.launch(*["relay"] * (transport == "relay"), "--role", "careful", **options)
    if transport == "socket":
        return served.client(transport, **options)
    return served.client(transport, served.token(role="careful"), **options)


@pytest.fixture(
    scope="module", params=[(way, era) for way in TRANSPORTS for era in ("2025-03-26", MODERN)], ids="-".join
)
def client(served, request):
    with contextlib.closing(open_client(served, *request.param)) as client:
        client.transport = request.param[0]
        yield client


def is_error(message):
    return isinstance(message, dict) and "error" in message


def test_a_command_runs_on_a_device(client, device):
    session = client.connect(device(router({b"show clock": "정오\r\n".encode()})))
    result = client.call("telnet_run", session_id=session, command="show clock")
    assert (result["status"], result["output"]) == ("done", "정오")
    assert client.call("telnet_disconnect", session_id=session)["was_open"] is True


def test_values_cross_without_loss(client):
    values = ["a\u2028\n\0😀", 0.1, None, {"$blob": "AP8="}, {"$int": "9007199254740993"}]
    assert client.call("sqlite_query", db_path="a.db", sql="SELECT ?, ?, ?, ?, ?", params=values)["rows"] == [values]


def test_a_large_result_arrives_whole(client):
    rows = client.call("sqlite_query", db_path="a.db", sql=COUNT, max_rows=10_000, max_bytes=5_000_000)["rows"]
    assert rows == [[number, f"{number:0100}"] for number in range(1, 10_001)]


def test_a_wrong_argument_fails_the_tool_and_an_unknown_tool_the_request(client):
    assert client.error("telnet_list", colour="red")["code"] == "invalid_argument"
    assert client.start("telnet_lisp").message()["error"]["code"] == -32602


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        (b"{nonsense", -32700, "not valid JSON"),
        (b"7", -32600, "JSON object"),
        (b'{"jsonrpc":"2.0","method":"ping","params":' + b'{"a":' * 70 + b"1" + b"}" * 71, -32600, "message_depth"),
        (b'{"jsonrpc":"2.0","method":"ping","params":{"a":"' + b"x" * 500_000 + b'"}}', -32600, "message_bytes"),
    ],
    ids=["json", "number", "deep", "large"],
)
def test_a_bad_message_is_refused_alone(client, line, code, words):
    client.write(line)
    error = client.hear(is_error)["error"]
    assert error["code"] == code and words in error["message"]
    assert client.call("server_status")["pid"]


def test_a_waiting_call_holds_up_no_other(client, device):
    session = client.connect(device(echoing))
    waiting = client.start("telnet_read", session_id=session, until="hello", wait_s=30)
    client.call("telnet_send", session_id=session, command="hello")
    assert waiting.value()["data"].startswith("hello")


def test_a_cancelled_read_reports_progress_and_consumes_nothing(client, device):
    session = client.connect(box := device(echoing))
    box.peer().send(b"kept")
    arguments = {"session_id": session, "until": "never", "wait_s": 600}
    waiting = client.submit("tools/call", name="telnet_read", arguments=arguments, _meta={"progressToken": "p"})
    client.hear(lambda message: "progressToken" in str(message))
    client.cancel(waiting)
    assert client.read_until(session, "kept") == "kept"


def test_a_person_can_be_asked(client, device):
    session = client.connect(device(router({b"reload": b"going down\r\n"})))
    call = {"name": "telnet_run", "arguments": {"session_id": session, "command": "reload"}}
    result = client.request("tools/call", **call)["result"]
    if client.revision == MODERN:
        answers = {key: client.offers["elicitation"](None) for key in result["inputRequests"]}
        result = client.request("tools/call", **call, inputResponses=answers, requestState=result["requestState"])[
            "result"
        ]
    assert result["structuredContent"]["output"] == "going down"


def test_a_subscriber_hears_of_output(client, device):
    uri = f"keepline://sessions/{client.connect(box := device(echoing))}"
    if client.revision == MODERN:
        listening = client.submit("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
        client.hear(lambda message: "acknowledged" in str(message))
    else:
        assert client.request("resources/subscribe", uri=uri)["result"] == {}
    box.peer().send(b"news")
    assert client.hear(lambda message: "resources/updated" in str(message))["params"]["uri"] == uri
    if client.revision == MODERN:
        client.cancel(listening)


def test_a_batch_runs_in_order_where_the_revision_has_batches(client, device):
    session = client.connect(device(echoing))
    sends = [{"name": "telnet_send", "arguments": {"session_id": session, "command": str(n)}} for n in range(30)]
    batch = [{"jsonrpc": "2.0", "id": f"b{n}", "method": "tools/call", "params": send} for n, send in enumerate(sends)]
    client.write(json.dumps(batch).encode())
    if client.revision == MODERN:
        assert "2025-03-26" in client.hear(is_error)["error"]["message"]
        return
    assert client.read_until(session, "29\r\n").split() == [str(n) for n in range(30)]
    if client.transport == "http":  # as events, each when it is ready
        replies = [client.hear(lambda message: "result" in message) for _ in batch]
    else:
        replies = client.hear(lambda message: isinstance(message, list))
    assert {reply["id"] for reply in replies} == {request["id"] for request in batch}


@pytest.mark.parametrize("transport", ["relay", "socket", "ws"])
def test_calls_on_one_stream_start_in_order(served, device, transport):
    with contextlib.closing(open_client(served, transport, MODERN)) as client:
        session = client.connect(device(echoing))
        for number in range(50):
            client.start("telnet_send", session_id=session, command=str(number))
        assert client.read_until(session, "49\r\n").split() == [str(number) for number in range(50)]


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
@pytest.mark.parametrize("transport", ["socket", "http", "ws"])
def test_a_client_that_vanishes_consumes_nothing(served, device, transport, revision):
    token = served.token()
    first, second = (served.client(transport, token, revision=revision) for _ in range(2))
    session = first.connect(box := device(echoing))
    box.peer().send(b"kept")
    arguments = {"session_id": session, "until": "never", "wait_s": 600}
    first.submit("tools/call", name="telnet_read", arguments=arguments, _meta={"progressToken": "p"})
    first.hear(lambda message: "progressToken" in str(message))
    first.close()
    assert second.read_until(session, "kept") == "kept"
    second.close()
