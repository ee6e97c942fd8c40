"""Replacing the daemon with an `exec` that keeps its pid, its lock and its listeners.

The program on disk may be another release by now, so it is the successor that judges the config, in a config check.
"""

import os
import signal
import socket
import subprocess
import sys
from typing import NoReturn

import msgspec

from keepline.protocol.ring import anonymous_file
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.logs import flush_logs
from keepline.supervisor.runtime.refusal import Refusal

SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_VARIABLE = "KEEPLINE_INHERITED"
_VERSION = 1
_CONFIG_CHECK_S = 60


class Inheritance(msgspec.Struct):
    """A later release must go on reading it: a field added later needs a default."""

    version: int
    descriptors: dict[str, int] = {}  # the lock and the listeners, by name
    is_config_check: bool = msgspec.field(default=False, name="is_rehearsal")  # as every release sends it
    ports: list[int] = []  # that the daemon still holds, during a config check
    audit_lines: int | None = None  # the descriptor of a file in memory, with lines that the disk has not taken

    def take_audit_lines(self) -> bytes:
        if self.audit_lines is None:
            return b""
        with open(self.audit_lines, "rb") as file:
            file.seek(0)
            return file.read()


def inherit() -> Inheritance:
    text = os.environ.pop(_VARIABLE, None)
    inheritance = msgspec.json.decode(text, type=Inheritance) if text else Inheritance(_VERSION)
    if inheritance.version > _VERSION:
        raise Refusal("the running daemon is of a later release; stop it, then start this one")
    for descriptor in inheritance.descriptors.values():
        os.set_inheritable(descriptor, False)
    return inheritance


class Successor:
    def __init__(self, lock: int, listeners: dict[str, socket.socket]) -> None:
        self._descriptors = {"lock": lock} | {name: listener.fileno() for name, listener in listeners.items()}
        self._ports = [listener.getsockname()[1] for name, listener in listeners.items() if name != "local"]
        self._command = [sys.executable, "-P", "-m", "keepline.supervisor", *sys.argv[1:]]

    def check_config(self) -> None:
        """Blocks. Raises `Refusal` if the successor would not start."""
        environment = _environment(Inheritance(_VERSION, is_config_check=True, ports=self._ports))
        try:
            done = subprocess.run(
                self._command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CONFIG_CHECK_S
            )
            last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("keepline: ")
            problem = done.returncode and (last_words or f"it ended with status {done.returncode}")
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        if problem:
            raise Refusal(f"not restarting, as the new daemon could not start: {problem}")

    def exec(self, audit_lines: bytes) -> NoReturn:
        inheritance = Inheritance(_VERSION, self._descriptors)
        if audit_lines:
            try:
                with open(descriptor := anonymous_file(), "wb", closefd=False) as file:
                    file.write(audit_lines)
                os.set_inheritable(descriptor, True)
                inheritance.audit_lines = descriptor
            except OSError as error:
                log.error("the lines that wait for the audit log are lost: %s", error)
        for descriptor in self._descriptors.values():
            os.set_inheritable(descriptor, True)
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # the successor hears them, once it can
        flush_logs()
        os.execve(sys.executable, self._command, _environment(inheritance))


def _environment(inheritance: Inheritance) -> dict[str, str]:
    return os.environ | {_VARIABLE: msgspec.json.encode(inheritance).decode()}
