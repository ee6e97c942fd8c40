"""What the daemon allows on the live connection, whatever the page offers."""

import contextlib
import http.client
import itertools
import json
import socket
from urllib.parse import urlsplit

import pytest
from wsproto import ConnectionType, WSConnection, events

from support.client import MODERN, PATIENCE_S
from support.devices import router, saying
from support.shared_daemon import SharedDaemon
from support.waiting import eventually, free_port

CONFIG = """
[network]
http = "127.0.0.1:{port}"
origins = ["https://tools.example"]
[server]
approval_s = 3
[roles.careful]
confirm = ["reload.*"]
confirm_rows = 0
[roles.lab]
hosts = ["192.0.2.0/24"]
sees_all = true
"""


class Live:
    def __init__(self, port, cookie, origin):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
        self._wire, self._ids = WSConnection(ConnectionType.CLIENT), itertools.count()
        headers = [(b"cookie", cookie.encode()), *([(b"origin", origin.encode())] if origin else [])]
        self.socket.sendall(self._wire.send(events.Request(f"127.0.0.1:{port}", "/live", extra_headers=headers)))
        self._events = self._receive()
        self.is_accepted = isinstance(next(self._events), events.AcceptConnection)

    def say(self, kind, **fields):
        self.socket.sendall(self._wire.send(events.TextMessage(json.dumps({"type": kind, **fields}))))

    def hear(self, kind, wanted=lambda body: True):
        """The body of the next such message, or the code with which the daemon closed."""
        text = ""
        for event in self._events:
            if isinstance(event, events.CloseConnection):
                return event.code
            text += event.data
            if event.message_finished:
                message, text = json.loads(text), ""
                if message["kind"] == kind and wanted(message["body"]):
                    return message["body"]
        raise EOFError

    def watch(self, view, answer, **fields):
        self.say("watch", view={"type": view, **fields})
        return self.hear(answer)

    def ask(self, action, **arguments):
        self.say("request", id=next(self._ids), action=action, arguments=arguments)
        return self.hear("reply")

    def _receive(self):
        while data := self.socket.recv(1 << 16):
            self._wire.receive_data(data)
            yield from self._wire.events()


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def one_daemon(tmp_path_factory, port):
    with contextlib.closing(SharedDaemon(tmp_path_factory.mktemp("live"), CONFIG.format(port=port))) as daemon:
        yield daemon


@pytest.fixture
def daemon(one_daemon):
    yield one_daemon
    one_daemon.end_test()


@pytest.fixture
def fetch(daemon, port):
    def fetch(path, method="GET", **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.read()
            return response

    return fetch


@pytest.fixture
def sign_in(daemon, fetch, port):
    """Gives the cookie and the key."""

    def sign_in(*limits):
        address = urlsplit(daemon.home.run("console", *limits).stdout.strip())
        assert fetch(f"{address.path}?{address.query}", "HEAD").status == 405  # and that does not spend it
        response = fetch(f"{address.path}?{address.query}")
        return response.headers["set-cookie"].partition(";")[0], response.headers["location"].partition("=")[2]

    return sign_in


@pytest.fixture
def connect(port):
    with contextlib.ExitStack() as sockets:

        def connect(cookie, key, origin=f"http://127.0.0.1:{port}"):
            live = Live(port, cookie, origin)
            sockets.enter_context(live.socket)
            if live.is_accepted:
                live.say("hello", key=key)
                live.welcome = live.hear("welcome")
            return live

        yield connect


def test_every_answer_carries_the_policy_and_only_the_pages_files_are_served(fetch):
    statuses = {"/": 200, "/static/main.js": 200, "/static/../app.py": 404, "/static/": 404, "/sign-in?code=%ff": 403}
    for path, status in statuses.items():
        response = fetch(path)
        policy = response.headers["content-security-policy"]
        assert (response.status, "default-src 'none'" in policy, "unsafe" in policy) == (status, True, False), path
    assert fetch("/", "POST").status == 405
    assert fetch("/", **{"If-None-Match": fetch("/").headers["etag"]}).status == 304


def test_it_takes_the_cookie_the_key_and_our_own_origin(sign_in, connect):
    cookie, key = sign_in()
    assert connect(cookie, key).welcome["role"] == "admin"
    assert connect(cookie, "").welcome == connect("", key).welcome == 4401
    for origin in (None, "null", "http://127.0.0.1:1", "https://tools.example"):
        assert not connect(cookie, key, origin).is_accepted, origin


def test_signing_out_ends_every_page_of_that_browser(sign_in, connect):
    credentials = sign_in()
    one, other = connect(*credentials), connect(*credentials)
    one.say("sign_out")
    assert one.hear("reply") == other.ask("find_databases") == connect(*credentials).welcome == 4401


def test_wrong_requests_are_refused_and_nonsense_ends_the_connection(sign_in, connect):
    live = connect(*sign_in())
    assert "no action" in live.ask("sqlite_execute", db_path="a.db", sql="SELECT 1")["error"]["message"]
    assert live.ask("decide", id="x", grant="perhaps")["error"]["code"] == "invalid_argument"
    assert "no longer waits" in live.ask("decide", id="x", grant=True)["error"]["message"]
    assert live.watch("overview", "sessions", offset=-1) == 1008


def test_watching_is_one_audit_record_and_no_part_of_the_charts(daemon, device, sign_in, connect):
    daemon.client(MODERN).connect(switch := device(saying(b"0")), session_id="sw")
    live = connect(*sign_in())
    before = live.watch("overview", "charts")["whole"]["calls"]
    live.watch("session", "screen", id="sw")
    for number in range(3):
        switch.peer().send(b" %d" % number)
        live.hear("screen")
    live.ask("telnet_history", session_id="sw")
    assert live.watch("overview", "charts", search="s")["whole"]["calls"] == before > 0
    own = [record["tool"] for record in daemon.audit() if record["via"] == "console"]
    assert own == ["console_overview", "console_watch", "telnet_history"]


def test_a_role_sees_only_its_own_sessions_and_records(daemon, device, sign_in, connect):
    daemon.client(MODERN).connect(device(saying(b"hi")), session_id="sw")
    with open(daemon.home.state / "audit.jsonl", "a") as log:
        log.write(json.dumps(daemon.audit()[-1] | {"owner": "robot", "role": "operator"}) + "\n")

    def seen(*limits):
        live = connect(*sign_in(*limits))
        records = live.watch("activity", "activity", tool="telnet_connect")["records"]
        return {record["owner"] for record in records}, live.watch("session", "session", id="sw") is not None

    assert seen() == ({"local", "robot"}, True)
    assert seen("--role", "operator") == ({"local"}, True)
    assert seen("--role", "lab") == (set(), False)
    databases_only = connect(*sign_in("--tools", "sqlite"))
    assert databases_only.watch("overview", "sessions") is None
    assert databases_only.watch("session", "refusal", id="sw")["code"] == "denied"
    assert databases_only.watch("activity", "activity", tool="telnet")["records"] == []


def test_only_someone_who_may_decide_makes_a_call_wait_or_decides_it(daemon, device, sign_in, connect):
    careful = daemon.client(MODERN, role="careful")
    careful.connect(switch := device(router()), session_id="sw")
    viewer, admin_credentials = connect(*sign_in("--read-only")), sign_in()
    assert viewer.ask("telnet_send", session_id="sw", command="x")["error"]["code"] == "denied"
    assert "nobody can be asked" in careful.error("telnet_send", session_id="sw", command="reload")["message"]

    admin = connect(*admin_credentials)
    call = careful.start("telnet_send", session_id="sw", command="reload")
    [waiting] = viewer.hear("approvals", lambda body: body["count"])["waiting"]
    assert not waiting["may_decide"]
    assert viewer.ask("decide", id=waiting["id"], grant=True)["error"]["code"] == "denied"
    assert "in time" in call.error()["message"]
    assert "no longer waits" in admin.ask("decide", id=waiting["id"], grant=True)["error"]["message"]

    call = careful.start("telnet_send", session_id="sw", command="reload")
    admin.hear("approvals", lambda body: body["count"])
    careful.cancel(call)
    admin.hear("approvals", lambda body: not body["count"])
    assert b"reload" not in switch.peer().typed

    call = careful.start("telnet_send", session_id="sw", command="reload")
    admin.ask("decide", id=admin.hear("approvals", lambda body: body["count"])["waiting"][0]["id"], grant=True)
    call.value()
    last = [(record["tool"], record["via"], record["decision"]) for record in daemon.audit()[-2:]]
    assert last == [("console_approve", "console", "allowed"), ("telnet_send", "socket", "confirmed")]


def test_a_person_neither_sees_nor_decides_a_call_on_a_host_or_file_beyond_their_limits(
    daemon, device, sign_in, connect, tmp_path
):
    careful, inner = daemon.client(MODERN, role="careful"), tmp_path / "inner"
    inner.mkdir()
    careful.connect(device(router()), session_id="sw")
    outside, inside = str(inner / ".." / "outside.db"), str(inner / "inside.db")
    for path in (outside, inside):
        careful.call("sqlite_execute", db_path=path, sql="CREATE TABLE t(a)")
    connect(*sign_in("--role", "lab")).watch("overview", "sessions")
    assert "nobody can be asked" in careful.error("telnet_send", session_id="sw", command="reload")["message"]

    confined = connect(*sign_in("--root", inner))
    records = confined.watch("activity", "activity", tool="sqlite_execute")["records"]
    assert [record["target"] for record in records] == [inside]
    assert "nobody can be asked" in careful.error("sqlite_execute", db_path=outside, sql="DROP TABLE t")["message"]
    call = careful.start("sqlite_execute", db_path=inside, sql="DROP TABLE t")
    [waiting] = confined.hear("approvals", lambda body: body["count"])["waiting"]
    assert waiting["role"] == "careful"
    confined.ask("decide", id=waiting["id"], grant=True)
    call.value()


def test_closing_the_page_stops_its_query(daemon, sign_in, connect, tmp_path):
    agent, live, path = daemon.client(MODERN), connect(*sign_in()), str(tmp_path / "a.db")
    agent.call("sqlite_execute", db_path=path, sql="CREATE TABLE t(a)")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    live.say("request", id=1, action="sqlite_query", arguments={"db_path": path, "sql": endless, "timeout_s": 600})

    def is_running():
        return any(worker["busy"] for worker in agent.call("server_status")["sqlite_workers"])

    eventually(is_running)
    live.socket.close()
    eventually(lambda: not is_running())
