"""Waiting for what gives no event, which is another process's state; and ports for a process to take later."""

import contextlib
import socket
import time
from pathlib import Path

PATIENCE_S = 60

_reserved_to_the_end = contextlib.ExitStack()


def eventually(condition, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {patience_s} s"
        time.sleep(0.005)
    return value


def is_alive(pid):
    try:
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@contextlib.contextmanager
def reserved_port(host="127.0.0.1"):
    """A port that refuses connections until a server listens on it, and that the kernel gives to nobody else.

    Linux lets a server with SO_REUSEADDR bind beside a socket that has it too and does not listen.
    """
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        yield holder.getsockname()[1]


def free_port():
    """Reserved until the tests end."""
    return _reserved_to_the_end.enter_context(reserved_port())
