"""One upgrade under load from each released commit. Each test looks at what one kind of session made of it."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepline.supervisor import VERSION
from support.client import MODERN
from support.devices import Device, router
from support.home import Home
from support.installation import Installation
from support.waiting import eventually, is_alive

RELEASED = ["3f113c6"]
CONFIG = '[telnet]\nbuffer_bytes = 8388608\n[roles.looker]\ncommands = ["show .*"]'
PASSWORD = "correct horse"
LOGIN, CREDENTIALS = (b"ops", PASSWORD.encode()), {"username": "ops", "password": PASSWORD}
STREAMS = {
    "plain": {},
    "recorded": {"record": True},
    "logged-in": CREDENTIALS,
    "logged-in-recorded": CREDENTIALS | {"record": True},
}
BUSY = ["busy1", "busy2"]
ANSWERS = {b"show %d" % number: b"answer %d\r\n" % number for number in range(100_000)}


class Stream:
    """A device that prints numbered lines until it is told to end, each cut in two packets."""

    def __init__(self, ending, *, logs_in):
        self.sent = []
        self._ending, self._logs_in = ending, logs_in

    def __call__(self, peer):
        router({b"monitor": self._print}, login=LOGIN if self._logs_in else None)(peer)

    def _print(self, peer):
        for number in itertools.count():
            self.sent.append(line := f"line {number} 줄\r\n")
            peer.send(line.encode()[:-4])
            is_last = self._ending.wait(0.01)
            peer.send(line.encode()[-4:])
            if is_last:
                break
        return b"the end\r\n"

    def whole(self):
        return "monitor\r\n" + "".join(self.sent) + "the end\r\nr1#"


def configurable(peer):
    def configure(peer):
        peer.send(b"r1(config)#")
        while peer.read_line() != b"end":
            peer.send(b"r1(config)#")

    router({b"configure terminal": configure, b"show key": PASSWORD.encode() + b"\r\n"}, login=LOGIN)(peer)


def restless(peer):
    """It is never quiet after `fidget`, so only a prompt that was learned before can end a run."""

    def fidget(peer):
        peer.send(b"fidgeting\r\n")
        while not peer.ended.wait(0.01):
            peer.send(b"\x1b[m")

    router({b"fidget": fidget}, prompt=b"lab-7>")(peer)


class Upgrade:
    def __init__(self, commit, folder, stack):
        self._stack, self._ending, self.copied = stack, threading.Event(), threading.Event()
        self.home = stack.enter_context(contextlib.closing(Home(folder)))
        self.devices, self.streams, self.reads, self.runs = {}, {}, {}, {}
        installation = Installation(folder / "site-packages")
        self.home.env["PYTHONPATH"] = str(installation.folder)
        self.home.program = installation.install_commit(commit)
        # These relays run the old code to the end, as those of a client that stays open do.
        self.mcp, modern = self.home.launch("relay", config=CONFIG), self.home.launch("relay", revision=MODERN)
        assert self.mcp.call("server_status")["version"].endswith(f"+{commit}")

        self._open_sessions()
        self.before = self.mcp.call("telnet_list")["sessions"]
        with ThreadPoolExecutor(len(STREAMS) + len(BUSY)) as threads:
            clients = itertools.cycle([self.mcp, modern])
            self._work = [threads.submit(self._keep_reading, next(clients), name) for name in STREAMS]
            self._work += [threads.submit(self._keep_running, next(clients), name) for name in BUSY]
            try:
                self._let_all_work()
                installation.install_working_tree()
                self._let_all_work()
                self.home.run("restart")
                self._let_all_work()
            finally:
                self._ending.set()
        for work in self._work:
            work.result()

    def run(self, name, command=None, **arguments):
        return self.mcp.call("telnet_run", session_id=name, command=command, timeout_s=30, **arguments)

    def typed(self, name):
        return self.devices[name].peer().typed.decode().splitlines()

    def history(self, name):
        pages = [self.mcp.call("telnet_history", session_id=name)]
        while "next_start" in pages[-1]:
            pages.append(self.mcp.call("telnet_history", session_id=name, start=pages[-1]["next_start"]))
        return "".join(page["text"] for page in pages)

    def _open(self, name, script, **arguments):
        self.devices[name] = self._stack.enter_context(contextlib.closing(Device(script)))
        self.mcp.connect(self.devices[name], session_id=name, **arguments)

    def _open_sessions(self):
        def copy(peer):
            peer.send(b"first half\r\n")
            self.copied.wait()
            return b"second half\r\n"

        for name, arguments in STREAMS.items():
            self.streams[name], self.reads[name] = Stream(self._ending, logs_in="username" in arguments), []
            self._open(name, self.streams[name], **arguments)
            if "username" not in arguments:
                self.mcp.read_until(name, "r1#")
            self.mcp.call("telnet_send", session_id=name, command="monitor")
        for name in BUSY:
            self.runs[name] = []
            self._open(name, router(ANSWERS, login=LOGIN), **CREDENTIALS)
        self._open("configuring", configurable, platform="cisco_ios", **CREDENTIALS)
        assert self.run("configuring", "configure terminal")["prompt"] == "r1(config)#"
        self._open("restless", restless)
        assert self.run("restless", "fidget", until="fidgeting")["status"] == "done"
        self._open("half-typed", router({b"show clock": b"noon\r\n"}, login=LOGIN), **CREDENTIALS)
        self.mcp.call("telnet_send", session_id="half-typed", command="show cl", enter=False)
        self._open("copying", router({b"copy": copy}, login=LOGIN), **CREDENTIALS)
        self._stack.callback(self.copied.set)
        self.copying = self.mcp.start("telnet_run", session_id="copying", command="copy", timeout_s=600)
        eventually(lambda: "copy" in self.typed("copying"))

    def _let_all_work(self):
        for calls, before in [(calls, len(calls)) for calls in (self.reads | self.runs).values()]:
            eventually(lambda calls=calls, before=before: len(calls) > before + 10 or any(w.done() for w in self._work))

    def _keep_reading(self, client, name):
        while not "".join(filter(None, self.reads[name])).endswith("the end\r\nr1#"):
            read = unless_cut_short(client.start("telnet_read", session_id=name, until=r"(\n.*){3}|#", wait_s=30))
            self.reads[name].append(read and read["data"])
            assert not read or read["matched"], read

    def _keep_running(self, client, name):
        for number in itertools.count():
            if self._ending.is_set():
                return
            run = client.start("telnet_run", session_id=name, command=f"show {number}", timeout_s=30)
            self.runs[name].append(unless_cut_short(run))
            if not self.runs[name][-1]:  # the manual says to check its effect first
                eventually(lambda: unless_cut_short(client.start("telnet_run", session_id=name, timeout_s=30)))


def unless_cut_short(call):
    """The result, or None for a call that was in flight when the old daemon went."""
    if not call.message().get("result", {}).get("isError"):
        return call.value()
    assert call.error()["outcome"] == "unknown" and "daemon went away" in call.error()["message"]
    return None


@pytest.fixture(scope="module", params=RELEASED)
def upgrade(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Upgrade(request.param, tmp_path_factory.mktemp("upgrade"), stack)


def test_every_session_moves_to_the_new_code_on_its_one_connection(upgrade):
    assert upgrade.mcp.call("server_status")["version"] == VERSION
    assert len(upgrade.before) == len(upgrade.devices)
    kept = ("host", "port", "connected_at", "owner", "active", "restarts", "recorded")
    for earlier in upgrade.before:
        later, device = upgrade.mcp.session(earlier["session_id"]), upgrade.devices[earlier["session_id"]]
        assert [later.get(field) for field in kept] == [earlier.get(field) for field in kept]
        eventually(lambda earlier=earlier: not is_alive(earlier["pid"]))
        assert len(device.peers) == 1 and not device.peer().ended.is_set()
        assert device.peer().wire.count(b"\xff") == 2  # its two offers were answered once


@pytest.mark.parametrize("name", STREAMS)
def test_history_has_each_byte_once(upgrade, name):
    _, prompt, streamed = upgrade.history(name).partition("r1#")
    assert prompt and streamed == upgrade.streams[name].whole().replace("\r", "")
    assert upgrade.typed(name) == ["ops", PASSWORD] * ("username" in STREAMS[name]) + ["monitor"]


@pytest.mark.parametrize("name", [name for name in STREAMS if "record" in STREAMS[name]])
def test_so_has_the_recording(upgrade, name):
    files = sorted(upgrade.home.state.glob(f"recordings/*/{name}/*.cast"))

    def recorded():
        lines = [line for file in files for line in file.read_text().split("\n")[1:-1]]
        return "".join(text for _, kind, text in map(json.loads, lines) if kind == "o")

    eventually(lambda: recorded().endswith("the end\r\nr1#"))
    assert recorded().partition("r1#")[2] == upgrade.streams[name].whole()


@pytest.mark.parametrize("name", STREAMS)
def test_a_reader_gets_nothing_twice_and_misses_at_most_the_reply_in_flight(upgrade, name):
    reads, whole = upgrade.reads[name], upgrade.streams[name].whole()
    if None not in reads:
        assert "".join(reads) == whole
        return
    before = "".join(itertools.takewhile(lambda data: data is not None, reads))
    after = "".join(filter(None, reads[reads.index(None) :]))
    assert whole.startswith(before) and whole.endswith(after) and len(before + after) <= len(whole)


@pytest.mark.parametrize("name", BUSY)
def test_each_command_is_typed_once_and_gets_its_own_answer(upgrade, name):
    runs, typed = upgrade.runs[name], upgrade.typed(name)
    commands = [f"show {number}" for number, run in enumerate(runs) if run or f"show {number}" in typed]
    assert typed == ["ops", PASSWORD, *commands]
    outcomes = {number: (run["status"], run["output"], run["prompt"]) for number, run in enumerate(runs) if run}
    assert outcomes == {number: ("done", f"answer {number}", "r1#") for number in outcomes}


def test_a_command_in_flight_is_not_typed_again_and_its_output_is_picked_up(upgrade):
    assert unless_cut_short(upgrade.copying) is None
    upgrade.copied.set()
    result = upgrade.run("copying")
    assert (result["status"], result["output"]) == ("done", "first half\nsecond half")
    assert upgrade.typed("copying") == ["ops", PASSWORD, "copy"]


def test_a_half_typed_line_is_still_guarded_and_can_be_finished(upgrade):
    looker = upgrade.home.launch("relay", "--role", "looker")
    assert looker.error("telnet_run", session_id="half-typed", command="show clock")["code"] == "denied"
    result = upgrade.run("half-typed", "ock")
    assert result["status"] == "done" and result["output"].endswith("noon")
    assert upgrade.typed("half-typed") == ["ops", PASSWORD, "show clock"]


def test_configuration_goes_on_and_the_password_is_still_masked(upgrade):
    results = [upgrade.run("configuring", command) for command in ("no ip routing", "end", "show key")]
    assert [(result["status"], result["prompt"], result["output"]) for result in results] == [
        ("done", "r1(config)#", ""),
        ("done", "r1#", ""),
        ("done", "r1#", "*" * len(PASSWORD)),
    ]
    paging_off = ["terminal length 0", "terminal width 511"]
    typed = ["ops", PASSWORD, *paging_off, "configure terminal", "no ip routing", "end", "show key"]
    assert upgrade.typed("configuring") == typed


def test_the_learned_prompt_is_still_known(upgrade):
    upgrade.devices["restless"].peer().send(b"at last\r\nlab-7>")
    result = upgrade.run("restless")
    assert (result["status"], result["prompt"]) == ("done", "lab-7>") and result["output"].endswith("at last")
