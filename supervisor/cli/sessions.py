"""`keepline ps`, `watch` and `attach`: looking over an agent's shoulder."""

import codecs
import os
import select
import signal
import sys
import termios
import tty
from typing import Any

import msgspec

from keepline.supervisor.cli.daemon_client import DaemonClient, bound, require
from keepline.supervisor.cli.options import Options, Refusal
from keepline.supervisor.cli.terminal import HarmlessOutput, print_table

_ESCAPE_KEY = "\x1d"  # Ctrl-], as in telnet


def ps(options: Options) -> int:
    sessions = bound(require(options), options).result("telnet_list", include_inactive=True)["sessions"]
    headers = ["SESSION", "DEVICE", "ADDRESS", "STATE", "SINCE", "PID", "RESTARTS", "UNREAD"]
    print_table(headers, [_row(session) for session in sessions])
    return 0


def watch(options: Options) -> int:
    following = _Following(options)
    while following.show_more():
        pass
    print(f"\nkeepline: {following.ending}", file=sys.stderr)
    return 0


def attach(options: Options) -> int:
    if not os.isatty(0):
        raise Refusal("attach needs a terminal; in a script, use `keepline call telnet_run`")
    following, keyboard = _Following(options), bound(require(options), options)
    print("keepline: attached; Ctrl-] leaves, and the session goes on", file=sys.stderr)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the terminal is restored
    saved, decoder = termios.tcgetattr(0), codecs.getincrementaldecoder("utf-8")("ignore")
    tty.setraw(0)
    try:
        while True:
            ready = select.select([0, daemon := following.daemon.socket.fileno()], [], [])[0]
            if daemon in ready and not following.show_more():
                break
            if 0 in ready:
                typed, escaped, _ = decoder.decode(keys := os.read(0, 4096)).partition(_ESCAPE_KEY)
                _type(keyboard, options.session, typed)
                if escaped or not keys:
                    following.ending = "left the session"
                    break
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
    print(f"\nkeepline: {following.ending}", file=sys.stderr)
    return 0


class _Following:
    def __init__(self, options: Options) -> None:
        self.daemon = require(options)
        self.ending = "the daemon went away"
        self._output = HarmlessOutput()
        self._unfinished = b""
        self.daemon.request("keepline/follow", {"session_id": options.session, "limits": options.narrowing()})
        self.daemon.socket.sendall(b"\n")  # only now, so that no output lands in the reader of `request`

    def show_more(self) -> bool:
        try:
            data = self.daemon.socket.recv(1 << 16)
        except ConnectionError:
            return False
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for news in map(msgspec.json.decode, lines):
            self._output.write(news.get("text", ""))
            self.ending = news.get("ending", self.ending)
        return bool(data)


def _type(keyboard: DaemonClient, session_id: str, typed: str) -> None:
    *lines, rest = typed.split("\r")
    try:
        for line in lines:
            keyboard.result("telnet_send", session_id=session_id, command=line)
        if rest:
            keys = {"key": "ctrl-c"} if rest == "\x03" else {"command": rest, "enter": False}
            keyboard.result("telnet_send", session_id=session_id, **keys)
    except Refusal as refusal:
        print(f"\r\nkeepline: {refusal}\r", file=sys.stderr)


def _row(session: dict[str, Any]) -> list[object]:
    state = "active" if session["active"] else "reconnecting" if session.get("reconnecting") else "inactive"
    return [
        session["session_id"],
        session.get("device", "-"),
        f"{session['host']}:{session['port']}",
        state,
        session["connected_at"][:19] + "Z",
        session.get("pid", "-"),
        session["restarts"],
        session["buffered_bytes"],
    ]
