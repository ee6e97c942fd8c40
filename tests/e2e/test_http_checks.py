"""What Streamable HTTP asks of a request's head, before any tool runs."""

import contextlib
import json

import pytest

from support.client import MODERN
from support.home import Home
from support.network import ACCEPTS, Served, bearer, open_http

KEY = "io.modelcontextprotocol/"
ENVELOPE = {KEY + "protocolVersion": MODERN, KEY + "clientCapabilities": {}}
PARAMS = {"name": "telnet_disconnect", "arguments": {"session_id": "r1"}}
CALL = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": PARAMS}
ROUTING = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": PARAMS["name"]}
ROUTING["Mcp-Param-Session"] = "r1"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("http"))) as home:
        yield Served(home, config='[server]\nnode = "a"')


def after_a_handshake(served):
    token = served.token()
    return ACCEPTS | bearer(token) | {"Mcp-Session-Id": served.post(token).headers["Mcp-Session-Id"]}


def outcome(served, method, body, headers):
    """The status, and the code of the error if there is one."""
    response = served.fetch(method, "/mcp", body, {name: value for name, value in headers.items() if value})
    text = response.text.rpartition("data: ")[2]
    return response.status, json.loads(text).get("error", {}).get("code") if text else None


@pytest.mark.parametrize(
    ("headers", "meta", "expected"),
    [
        ({}, {}, (200, None)),
        ({"Mcp-Name": "=?base64?dGVsbmV0X2Rpc2Nvbm5lY3Q=?="}, {}, (200, None)),
        *[({name: wrong}, {}, (400, -32020)) for name in list(ROUTING)[1:] for wrong in (None, "other")],
        ({"mcp-name": PARAMS["name"]}, {}, (400, -32020)),
        ({"mcp-param-session": "r1"}, {}, (400, -32020)),
        ({"MCP-Protocol-Version": "2099-01-01"}, {}, (400, -32020)),
        ({"MCP-Protocol-Version": "2099-01-01"}, {KEY + "protocolVersion": "2099-01-01"}, (400, -32022)),
        ({"MCP-Protocol-Version": None}, {}, (400, -32600)),
        ({}, {KEY + "clientCapabilities": 5}, (400, -32602)),
        ({"Accept": "application/json"}, {}, (406, -32600)),
        ({"Content-Type": "text/plain"}, {}, (415, -32600)),
        ({"content-type": "application/json"}, {}, (200, None)),  # a second one
    ],
    ids=str,
)
def test_the_headers_must_agree_with_the_call(served, headers, meta, expected):
    call = CALL | {"params": PARAMS | {"_meta": ENVELOPE | meta}}
    assert outcome(served, "POST", call, ACCEPTS | bearer(served.token()) | ROUTING | headers) == expected


@pytest.mark.parametrize(
    ("method", "params", "expected"),
    [
        ("no/such", {}, (404, -32601)),
        ("tools/call", {"name": "telnet_fly"}, (200, -32602)),
        ("tools/call", {"name": "telnet_history", "arguments": {"session_id": "r1", "ask": "Up?"}}, (400, -32021)),
    ],
)
def test_an_errors_status_follows_its_code(served, method, params, expected):
    headers = ACCEPTS | bearer(served.token()) | ROUTING | {"Mcp-Method": method, "Mcp-Name": params.get("name")}
    call = CALL | {"method": method, "params": params | {"_meta": ENVELOPE}}
    assert outcome(served, "POST", call, headers) == expected


def test_a_call_after_a_handshake_needs_its_session(served):
    headers = after_a_handshake(served)
    changes = [{}, {"Mcp-Session-Id": None}, {"Mcp-Session-Id": "a-0"}, {"MCP-Protocol-Version": "1999-01-01"}]
    assert [outcome(served, "POST", CALL, headers | change)[0] for change in changes] == [200, 400, 404, 400]
    assert outcome(served, "PUT", CALL, headers)[0] == outcome(served, "GET", None, headers | ROUTING)[0] == 405


def test_a_session_has_one_stream_of_its_own_which_ends_with_it(served):
    headers = after_a_handshake(served)
    with contextlib.closing(open_http(served.http_port, None)) as connection:
        connection.request("GET", "/mcp", headers=headers)
        assert (stream := connection.getresponse()).status == 200
        assert [outcome(served, method, None, headers)[0] for method in ("GET", "DELETE")] == [409, 200]
        assert stream.read() == b""
