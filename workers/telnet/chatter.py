"""Bounds how often a device wakes a worker that nobody is waiting on.

A wake-up costs the same for a line as for a thousand, so a few hundred consoles that log without a pause would take
every core. The kernel keeps what arrives meanwhile.
"""

_EVERY_S = 0.05
_BURST = 16  # chunks that are taken at once after a quiet spell
_WORTH_A_WAKE_UP_BYTES = 16 << 10


class Chatter:
    def __init__(self, ring_bytes: int) -> None:
        self.listen_at = 0.0
        self._large_bytes = min(_WORTH_A_WAKE_UP_BYTES, ring_bytes // 2)  # no chunk is longer than the ring

    def note(self, size: int, now: float) -> None:
        """A chunk has been taken in."""
        if size >= self._large_bytes:
            self.forget()
        else:
            self.listen_at = max(self.listen_at, now - _BURST * _EVERY_S) + _EVERY_S

    def forget(self) -> None:
        self.listen_at = 0.0
