"""Turns secrets into asterisks on their way into the ring, at the same length, however the packets cut them."""

from collections.abc import Sequence

from msgspec import Struct

ALWAYS_MASKED_CHARACTERS = 8
# A tail made of these is shown at once: holding it back would delay every prompt.
_PROMPT_ENDINGS = b"#$%>:] "


class MaskState(Struct, array_like=True):
    """The stream ends with the first `matched` bytes of a secret, which it names by number and never holds."""

    secret: int = 0
    matched: int = 0
    shown: int = 0  # how many of those are in the ring already
    echoing: int | None = None  # a secret that was typed on the present line


class Masker:
    def __init__(self, secrets: Sequence[str | None], encoding: str, state: MaskState) -> None:
        self.secrets = [(secret or "").encode(encoding) for secret in secrets]
        self.state = state
        long = [number for number, secret in enumerate(secrets) if len(secret or "") >= ALWAYS_MASKED_CHARACTERS]
        self._always = sorted(long, key=lambda number: -len(self.secrets[number]))

    @property
    def is_holding(self) -> bool:
        return self.state.matched > self.state.shown

    def feed(self, data: bytes) -> bytes:
        """What may be shown now. A tail that could be the start of a secret is held back."""
        state = self.state
        if not self._always and state.echoing is None:
            return data
        plain = masked = self.secrets[state.secret][: state.matched] + data
        watched = self._always
        for number in watched:
            masked = self._starred(masked, number)
        if state.echoing is not None:
            line, line_end, rest = masked.partition(b"\n")
            masked = self._starred(line, state.echoing) + line_end + rest
            if line_end:
                state.echoing = None
            else:
                watched = [*watched, state.echoing]
        state.matched, state.secret = max(((_overlap(plain, self.secrets[n]), n) for n in watched), default=(0, 0))
        tail_at = len(plain) - state.matched
        show_to = len(plain)
        if plain[tail_at:].strip(_PROMPT_ENDINGS):
            while show_to > max(tail_at, state.shown) and masked[show_to - 1] == plain[show_to - 1]:
                show_to -= 1
        show_from, state.shown = state.shown, show_to - tail_at
        return masked[show_from:show_to]

    def release(self) -> bytes:
        """Gives up waiting for the rest. Should it come after all, it is still masked."""
        state = self.state
        held, state.shown = self.secrets[state.secret][state.shown : state.matched], state.matched
        return held

    def _starred(self, text: bytes, number: int) -> bytes:
        return text.replace(self.secrets[number], b"*" * len(self.secrets[number]))


def _overlap(text: bytes, secret: bytes) -> int:
    """The length of the longest unfinished secret that `text` ends with."""
    tail = text[max(0, len(text) - len(secret) + 1) :]
    at = tail.find(secret[:1])
    while at >= 0 and not secret.startswith(tail[at:]):
        at = tail.find(secret[:1], at + 1)
    return 0 if at < 0 else len(tail) - at
