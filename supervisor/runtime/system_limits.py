"""Turning the system's limits on descriptors, processes and memory into an error that names the way out."""

import contextlib
import errno
import os
from collections.abc import Iterator

from keepline.protocol.errors import ToolError

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN, errno.ETOOMANYREFS)
_SPARE_DESCRIPTORS = 16


@contextlib.contextmanager
def within_system_limits() -> Iterator[None]:
    """Running out of descriptors, processes, threads or memory refuses one call."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if refusal := exhaustion(error):
            raise refusal from None
        raise


@contextlib.contextmanager
def spare_descriptors() -> Iterator[None]:
    """Holds those that sessions must leave, so that a client can still come to close one, and a worker be replaced."""
    with contextlib.ExitStack() as held:
        with within_system_limits():
            for _ in range(_SPARE_DESCRIPTORS):
                held.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


def exhaustion(error: Exception) -> ToolError | None:
    if isinstance(error, OSError) and error.errno in _EXHAUSTED:
        cause, flag = error.strerror, "-u" if error.errno == errno.EAGAIN else "-n"
    elif isinstance(error, RuntimeError) and "new thread" in str(error):  # Python gives this no type of its own
        cause, flag = str(error), "-u"
    else:
        return None
    message = f"the system's limit is reached ({cause}); close some sessions, or raise `ulimit {flag}`"
    return ToolError("limit_exceeded", message)
