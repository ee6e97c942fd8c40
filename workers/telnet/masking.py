"""Turns secrets into asterisks on their way into the ring, at the same length, however the packets cut them."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from keepline.protocol.errors import ToolError

ALWAYS_MASKED_CHARACTERS = 8
MAX_ONE_OFF_BYTES = 16 << 10  # they must fit in the state record, beside a full outbox
# A tail made of these is shown at once: holding it back would delay every prompt.
_PROMPT_ENDINGS = b"#$%>:] "


class MaskState(Struct, array_like=True):
    """The stream ends with the first `matched` bytes of a secret, which it names by number."""

    secret: int = 0
    matched: int = 0
    shown: int = 0  # how many of those are in the ring already
    echoing: int | None = None  # a secret that was typed on the present line
    # For `colours`: what is held back, as lengths of text and the codes between them; and a code cut short.
    layout: list[int | bytes] = []
    open_code: bytes = b""
    # Secrets typed on the present line that a successor has no other way to know. Their numbers follow the session's.
    one_offs: list[bytes] = []


class Masker:
    def __init__(self, secrets: Sequence[str | None], encoding: str, state: MaskState) -> None:
        self.secrets = [(secret or "").encode(encoding) for secret in secrets]
        self.state = state
        self._always = [n for n, secret in enumerate(secrets) if len(secret or "") >= ALWAYS_MASKED_CHARACTERS]

    @property
    def is_watching(self) -> bool:
        return bool(self._always or self.state.one_offs) or self.state.echoing is not None

    def hide_echo(self, secret: bytes) -> None:
        """Masks a secret that is about to be typed, until the device ends the line."""
        if secret in (one_offs := self.state.one_offs):
            return
        if sum(map(len, one_offs)) + len(secret) > MAX_ONE_OFF_BYTES:
            message = f"the secrets on one line may be {MAX_ONE_OFF_BYTES} bytes, so nothing was typed"
            raise ToolError("invalid_argument", f"{message}; send a shorter one, or end the line first")
        one_offs.append(secret)

    def feed(self, data: bytes) -> bytes:
        """What may be shown now. A tail that could be the start of a secret is held back."""
        state = self.state
        if not self.is_watching:
            return data
        plain = self._tail() + data
        masked, spans = self._starred(plain)
        if b"\n" in data:
            state.echoing, state.one_offs = None, []
        watched = [*self._always, *self._on_this_line()]
        state.matched, state.secret = max(((_overlap(plain, self._secret(n)), n) for n in watched), default=(0, 0))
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
        tail, _ = self._starred(self._tail())
        held, state.shown = tail[state.shown :], state.matched
        return held

    def finish(self) -> bytes:
        """For when the connection has ended: gives what was held back, and forgets the one-off secrets."""
        held, state = self.release(), self.state
        state.secret, state.matched, state.shown, state.one_offs = 0, 0, 0, []
        return held

    def _secret(self, number: int) -> bytes:
        return self.secrets[number] if number < len(self.secrets) else self.state.one_offs[number - len(self.secrets)]

    def _tail(self) -> bytes:
        return self._secret(self.state.secret)[: self.state.matched]

    def _on_this_line(self) -> list[int]:
        state, first = self.state, len(self.secrets)
        return [*([] if state.echoing is None else [state.echoing]), *range(first, first + len(state.one_offs))]

    def _starred(self, plain: bytes) -> tuple[bytes, list[tuple[int, int]]]:
        """Every secret is sought in the plain text, so that masking one cannot hide another that overlaps it."""
        spans = [span for number in self._always for span in _spans(plain, self.secrets[number])]
        for number in self._on_this_line():
            spans += _spans(plain.partition(b"\n")[0], self._secret(number))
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
