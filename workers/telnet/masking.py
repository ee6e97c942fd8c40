"""Turns secrets into asterisks on their way into the ring, at the same length, however the packets cut them."""

from collections.abc import Iterator, Sequence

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
    # For `colours`: what is held back, as lengths of text and the codes between them; and a code cut short.
    layout: list[int | bytes] = []
    open_code: bytes = b""


class Masker:
    def __init__(self, secrets: Sequence[str | None], encoding: str, state: MaskState) -> None:
        self.secrets = [(secret or "").encode(encoding) for secret in secrets]
        self.state = state
        self._always = [n for n, secret in enumerate(secrets) if len(secret or "") >= ALWAYS_MASKED_CHARACTERS]

    @property
    def is_watching(self) -> bool:
        return bool(self._always) or self.state.echoing is not None

    def feed(self, data: bytes) -> bytes:
        """What may be shown now. A tail that could be the start of a secret is held back."""
        state = self.state
        if not self.is_watching:
            return data
        plain = self.secrets[state.secret][: state.matched] + data
        masked, spans = self._starred(plain)
        if b"\n" in data:
            state.echoing = None
        watched = self._always if state.echoing is None else [*self._always, state.echoing]
        state.matched, state.secret = max(((_overlap(plain, self.secrets[n]), n) for n in watched), default=(0, 0))
        tail_at = len(plain) - state.matched
        show_to = len(plain)
        if plain[tail_at:].strip(_PROMPT_ENDINGS):
            # Of the tail, only what is asterisks whatever comes next.
            show_to = max(tail_at, state.shown)
            for start, end in spans:
                if start <= show_to < end:
                    show_to = end
        show_from, state.shown = state.shown, show_to - tail_at
        return masked[show_from:show_to]

    def release(self) -> bytes:
        """Gives up waiting for the rest. Should it come after all, it is still masked."""
        state = self.state
        tail, _ = self._starred(self.secrets[state.secret][: state.matched])
        held, state.shown = tail[state.shown :], state.matched
        return held

    def _starred(self, plain: bytes) -> tuple[bytes, list[tuple[int, int]]]:
        """Every secret is sought in the plain text, so that masking one cannot hide another that overlaps it."""
        spans = [span for number in self._always for span in _spans(plain, self.secrets[number])]
        if self.state.echoing is not None:
            spans += _spans(plain.partition(b"\n")[0], self.secrets[self.state.echoing])
        masked = bytearray(plain)
        for start, end in spans:
            masked[start:end] = b"*" * (end - start)
        return bytes(masked), sorted(spans)


def _spans(text: bytes, secret: bytes) -> Iterator[tuple[int, int]]:
    at = -1
    while secret and (at := text.find(secret, at + 1)) >= 0:
        yield at, at + len(secret)


def _overlap(text: bytes, secret: bytes) -> int:
    """The length of the longest unfinished secret that `text` ends with."""
    tail = text[max(0, len(text) - len(secret) + 1) :]
    at = tail.find(secret[:1])
    while at >= 0 and not secret.startswith(tail[at:]):
        at = tail.find(secret[:1], at + 1)
    return 0 if at < 0 else len(tail) - at
