"""Bounds how often a device wakes a worker that nobody is waiting on, while the machine is short of cores.

A wake-up costs the same for a line as for a thousand, so a few hundred consoles that log without a pause would starve
everyone. The kernel keeps what arrives meanwhile. With cores to spare there is no rest, so the ring is never behind.
"""

from collections.abc import Callable

_BURST = 16  # chunks that are taken at once after a quiet spell, and between two looks at the load
_WORTH_A_WAKE_UP_BYTES = 16 << 10
_HARMLESS_WAIT_S = 0.001  # for a core
_REST_FOR_EACH_WAIT = 25
_LONGEST_REST_S = 0.05


def waits_for_a_core() -> tuple[float, int]:
    """The seconds that this process has waited in all, and how often. Only Linux says."""
    try:
        with open("/proc/self/schedstat", "rb", buffering=0) as file:
            _, waited_ns, turns = file.read().split()
    except OSError:
        return 0, 0
    return int(waited_ns) / 1e9, int(turns)


class Chatter:
    def __init__(self, ring_bytes: int, waits: Callable[[], tuple[float, int]] = waits_for_a_core) -> None:
        self.listen_at = 0.0
        self._large_bytes = min(_WORTH_A_WAKE_UP_BYTES, ring_bytes // 2)  # no chunk is longer than the ring
        self._waits = waits
        self._waited_s, self._turns = 0.0, 0
        self._rest_s = 0.0
        self._chunks = 0

    def note(self, size: int, now: float) -> None:
        """A chunk has been taken in."""
        if size >= self._large_bytes:
            self.forget()
            return
        self._chunks += 1
        if self._chunks % _BURST == 0:
            self._fit_to_the_load()
        self.listen_at = max(self.listen_at, now - _BURST * self._rest_s) + self._rest_s

    def forget(self) -> None:
        self.listen_at = 0.0

    def _fit_to_the_load(self) -> None:
        waited_s, turns = self._waits()
        each_s = (waited_s - self._waited_s) / max(1, turns - self._turns)
        self._waited_s, self._turns = waited_s, turns
        self._rest_s = min(max(0, each_s - _HARMLESS_WAIT_S) * _REST_FOR_EACH_WAIT, _LONGEST_REST_S)
