"""`serve --detach`: the command ends once the daemon serves, or with the reason why it does not."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

from keepline.supervisor.runtime.folders import StateFolder

_LOG_BYTES_KEPT = 16 << 20


@contextlib.contextmanager
def detached(state: StateFolder) -> Iterator[Callable[[], None]]:
    """Goes on in a child. Until that calls the function it is given, an error goes to the command's own stderr."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(state.log) > _LOG_BYTES_KEPT:
            os.replace(state.log, f"{state.log}.1")
    log = os.open(state.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    listening, telling = os.pipe()
    if child := os.fork():
        os.close(telling)
        _wait_for(child, listening, state)
    os.setsid()
    stderr: int | None = os.dup(2)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.close(listening)

    def now_serving() -> None:
        nonlocal stderr
        assert stderr is not None
        os.close(stderr)
        stderr = None
        with contextlib.suppress(BrokenPipeError):  # the command was interrupted
            os.write(telling, b"!")
        os.close(telling)

    try:
        yield now_serving
    finally:
        if stderr is not None:
            os.dup2(stderr, 2)  # the log may be on the very disk that is full


def _wait_for(child: int, listening: int, state: StateFolder) -> NoReturn:
    if os.read(listening, 1):
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) <= 0:
        print(f"keepline: the daemon was ended before it served; see {state.log}", file=sys.stderr, flush=True)
    os._exit(max(status, 1))
