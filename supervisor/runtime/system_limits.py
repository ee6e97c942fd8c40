"""Turning the system's limits on descriptors, processes and memory into an error that names the way out."""

import contextlib
import errno
from collections.abc import Iterator

from keepline.protocol.errors import ToolError

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN, errno.ETOOMANYREFS)


@contextlib.contextmanager
def within_system_limits() -> Iterator[None]:
    """Running out of descriptors, processes, threads or memory refuses one call."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if refusal := exhaustion(error):
            raise refusal from None
        raise


def exhaustion(error: Exception) -> ToolError | None:
    if isinstance(error, OSError) and error.errno in _EXHAUSTED:
        cause, flag = error.strerror, "-u" if error.errno == errno.EAGAIN else "-n"
    elif isinstance(error, RuntimeError) and "new thread" in str(error):  # Python gives this no type of its own
        cause, flag = str(error), "-u"
    else:
        return None
    message = f"the system's limit is reached ({cause}); close some sessions, or raise `ulimit {flag}`"
    return ToolError("limit_exceeded", message)
