"""Signals that can reach only this run's own processes, however soon a pid is used again."""

import contextlib
import os
import re
import signal
from pathlib import Path

_KILL_BIT = 1 << (signal.SIGKILL - 1)


class Processes:
    def __init__(self, mark: str) -> None:
        """`mark` is in the environment of the server and all its children, and of nothing else."""
        self._mark = mark.encode()

    def send(self, pid: int | None, number: signal.Signals) -> bool:
        """False if that process has gone, or is on its way out."""
        with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as closing:
            if pid:
                closing.callback(os.close, process := os.pidfd_open(pid))
                if self.is_alive(pid):
                    signal.pidfd_send_signal(process, number)
                    return True
        return False

    def is_alive(self, pid: int | None) -> bool:
        pending = re.findall(rb"(?:Sig|Shd)Pnd:\t(\w+)", _about(pid, "status"))
        return self._mark in _about(pid, "environ") and not any(int(mask, 16) & _KILL_BIT for mask in pending)

    def is_running(self, pid: int) -> bool:
        """Neither stopped nor dead."""
        return bool(re.search(rb"State:\t[RSD]", _about(pid, "status")))


def _about(pid: int | None, subject: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{subject}").read_bytes()
    except OSError:
        return b""
