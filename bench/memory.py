"""The most memory that some processes hold while work goes on."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def peak_memory(pids: Callable[[], list[int]]) -> Iterator[dict[int, float]]:
    """Each one's peak resident megabytes. It is sampled, since a worker is retired at the end of a long job."""
    peaks: dict[int, float] = {}
    is_over = threading.Event()

    def sample() -> None:
        for pid in pids():
            with contextlib.suppress(OSError, IndexError):  # it has ended
                peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def keep_sampling() -> None:
        while not is_over.wait(0.02):
            sample()

    sample()
    (sampler := threading.Thread(target=keep_sampling)).start()
    try:
        yield peaks
    finally:
        is_over.set()
        sampler.join()
        sample()


def children_of(pid: int) -> list[int]:
    return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
