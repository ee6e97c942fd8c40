"""How a session passes from one worker to the next, and from one supervisor to the next."""

import contextlib
import fcntl
import os
import signal
import socket

from keepline.protocol.frames import frame
from keepline.protocol.ring import Ring
from keepline.protocol.session import HANDOVER_VERSION, Handover, Secrets
from keepline.protocol.sockets import short_path


def take_over(memory: int, ring: Ring) -> None:
    """Becomes the ring's only writer. Killing a predecessor is safe at any instant: that is the crash protocol."""
    try:
        fcntl.lockf(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        if ring.writer_pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(ring.writer_pid, signal.SIGKILL)
        fcntl.lockf(memory, fcntl.LOCK_EX)
    ring.writer_pid = os.getpid()


def await_adoption(path: str) -> socket.socket:
    """Listens at `path`, replacing a predecessor's socket in one step so that the session can always be found."""
    listener = socket.socket(socket.AF_UNIX)
    draft = f"{path}.{os.getpid()}"
    with short_path(draft) as address:
        listener.bind(address)
    listener.listen()
    os.rename(draft, path)
    return listener


def hand_over(listener: socket.socket, secrets: Secrets, descriptors: list[int]) -> None:
    """The worker carries on until its successor ends it, so a supervisor that dies while adopting loses nothing."""
    with contextlib.suppress(ConnectionError), listener.accept()[0] as supervisor:
        socket.send_fds(supervisor, [frame(Handover(HANDOVER_VERSION, secrets))], descriptors)
