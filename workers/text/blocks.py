"""Cuts a stream into blocks of whole lines, and never within a character or an escape code."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from operator import itemgetter

from keepline.protocol.rendering import decoded, render, text_decoder, unfinished_escape
from keepline.workers.recording.reader import Chunk

# A line longer than this counts as several, which keeps memory bounded.
BLOCK_BYTES = 128 << 10
LONGEST_ESCAPE = 2100


def whole_length(data: bytes, encoding: str) -> int:
    """How much of `data` is left without a last character or escape code that is unfinished."""
    line_start = data.rfind(b"\n") + 1
    decoder = text_decoder(encoding)
    text = decoder.decode(data[line_start:])[-LONGEST_ESCAPE:]
    length = len(data) - decoder.pending_bytes
    for _ in range(text[len(text) - unfinished_escape(text) :].count("\x1b")):
        length = max(line_start, data.rfind(b"\x1b", line_start, length))
    return length


class Block:
    """Lines of the stream. Nothing is worked out until it is needed, since a search skips most blocks."""

    def __init__(self, chunk: Chunk, encoding: str, columns: int | None = None) -> None:
        self.position, self.end = chunk.position, chunk.end
        self.data = chunk.data
        self.encoding = encoding
        self._columns = columns
        self._arrivals = chunk.arrivals

    def clean(self, data: bytes) -> str:
        return render(decoded(data, self.encoding), self._columns)

    @cached_property
    def text(self) -> str:
        return self.clean(self.data)

    @cached_property
    def newlines(self) -> int:
        return self.data.count(b"\n")

    @property
    def line_count(self) -> int:
        return self.newlines + (not self.data.endswith(b"\n"))

    @cached_property
    def lines(self) -> list[str]:
        """One for each line that was sent. Where the cursor jumped between rows, that one holds several."""
        lines = self.text.split("\n")
        if len(lines) != self.newlines + 1:
            *ended, last = self.data.split(b"\n")
            lines = [self.clean(line + b"\n")[:-1] for line in ended] + [self.clean(last)]
        return lines[: self.line_count]

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate(map(len, self.data.split(b"\n")), initial=0))

    def position_of(self, line: int) -> int:
        return min(self.position + self._offsets[line] + line, self.end)

    def arrival_of(self, line: int) -> float | None:
        """When its last text came, so that a command is dated by its echo and not by the prompt before it."""
        start, end = self.position_of(line), self.position_of(line + 1)
        first, last = (bisect_right(self._arrivals, at, key=itemgetter(0)) - 1 for at in (start, end - 1))
        for position, moment in reversed(self._arrivals[first + 1 : last + 1]):
            piece, end = self.data[position - self.position : end - self.position], position
            if self.clean(piece).strip():
                return moment or None
        return self._arrivals[first][1] or None if first >= 0 else None


def blocks(chunks: Iterable[Chunk], encoding: str, columns: int | None) -> Iterator[Block]:
    """What is unfinished at the very end is left out, for a later call to find whole."""
    held = Chunk(0, b"")
    for chunk in chunks:
        if not chunk.data:
            continue
        if chunk.position != held.end:
            if held.data:
                yield Block(held, encoding, columns)
            held = chunk
        else:
            # Output that reached only the ring, after the recording had stopped, has no time.
            untimed = [(chunk.position, 0.0)] if held.arrivals else []
            held = Chunk(held.position, held.data + chunk.data, held.arrivals + (chunk.arrivals or untimed))
        while len(held.data) >= BLOCK_BYTES:
            head = held.data[:BLOCK_BYTES]
            length = head.rfind(b"\n") + 1 or whole_length(head, encoding) or len(head)
            yield Block(Chunk(held.position, head[:length], held.arrivals), encoding, columns)
            held = _after(held, length)
    if length := whole_length(held.data, encoding):
        yield Block(Chunk(held.position, held.data[:length], held.arrivals), encoding, columns)


def _after(chunk: Chunk, length: int) -> Chunk:
    position = chunk.position + length
    first = max(0, bisect_right(chunk.arrivals, position, key=itemgetter(0)) - 1)
    return Chunk(position, chunk.data[length:], chunk.arrivals[first:])
