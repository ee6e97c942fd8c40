"""Reads a recording back as the bytes that the device sent, a block at a time, even while it is being written."""

import binascii
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import BinaryIO

import msgspec
from msgspec import Struct

from keepline.workers.recording.format import (
    EXACT_BYTES,
    FORMAT_VERSION,
    LONGEST_LINE,
    MARKER,
    OUTPUT,
    Event,
    Extension,
    Header,
    Segment,
    list_segments,
    read_header,
)

_READ_BYTES = 256 << 10
_EXACT_BYTES_CODE = f',"{EXACT_BYTES}","'.encode()  # within a JSON string, the quotes would be escaped

_events = msgspec.json.Decoder(Event)


class Chunk(Struct):
    """A stretch of the stream. Times, in seconds since the epoch, are there only when asked for."""

    position: int
    data: bytes
    arrivals: list[tuple[int, float]] = []  # the position and time of each piece
    marks: list[tuple[int, float, str]] = []

    @property
    def end(self) -> int:
        return self.position + len(self.data)


class Transcript:
    def __init__(self, folder: str, name: str | None = None) -> None:
        """The recording of that name, or else the folder's latest. It may have no segments."""
        segments = list_segments(folder)
        if name is None and segments:
            name = segments[-1].recording
        self._folder = folder
        self.segments = [segment for segment in segments if segment.recording == name]

    def extension(self) -> Extension:
        headers = filter(None, map(self._header, reversed(self.segments)))
        return next((header.keepline for header in headers), Extension(FORMAT_VERSION))

    def end(self) -> int:
        last = self.segments[-1]
        return max((chunk.end for chunk in self._read(last, timed=False)), default=last.position)

    def position_at(self, moment: float) -> int | None:
        """Where the first output at or after that time begins, if there is any."""
        first = 0
        for index in reversed(range(len(self.segments))):
            header = self._header(self.segments[index])
            if header and header.timestamp + 1 <= moment:  # a timestamp is rounded down
                first = index
                break
        for segment in self.segments[first:]:
            for chunk in self._read(segment, timed=True):
                if chunk.arrivals and chunk.arrivals[-1][1] >= moment:
                    return next(position for position, arrived in chunk.arrivals if arrived >= moment)
        return None

    def chunks(self, start: int, end: int, timed: bool = False) -> Iterator[Chunk]:
        """What is kept of a stretch, in order. Segments that are gone or damaged leave gaps."""
        # A marker at `start` may be the last event of the segment before.
        first = max(0, bisect_left(self.segments, start, key=lambda segment: segment.position) - 1)
        for segment in self.segments[first:]:
            for chunk in self._read(segment, timed):
                if chunk.position > end:
                    return
                if chunk.end >= start:
                    chunk.data = chunk.data[max(0, start - chunk.position) : end - chunk.position]
                    chunk.position = max(start, chunk.position)
                    start = chunk.end
                    yield chunk

    def _header(self, segment: Segment) -> Header | None:
        with suppress(FileNotFoundError), open(segment.path(self._folder), "rb") as file:
            return read_header(file)
        return None

    def _read(self, segment: Segment, timed: bool) -> Iterator[Chunk]:
        with suppress(FileNotFoundError), open(segment.path(self._folder), "rb") as file:
            if header := read_header(file):
                position = segment.position
                for events, exact in _event_blocks(file):
                    chunk = _chunk(events, header, position, timed, exact)
                    position = chunk.end
                    yield chunk


def _event_blocks(file: BinaryIO) -> Iterator[tuple[list[Event], bool]]:
    """Events, and whether any holds exact bytes. It ends at a torn or damaged line: positions past it are unknown."""
    while block := file.read(_READ_BYTES):
        if not block.endswith(b"\n"):
            block += file.readline(LONGEST_LINE)
        if _EXACT_BYTES_CODE in block[block.rfind(b"\n", 0, -1) + 1 :]:
            block += file.readline(LONGEST_LINE)
        whole = block.endswith(b"\n")
        try:
            events = _events.decode_lines(block)
        except (msgspec.DecodeError, UnicodeDecodeError):
            events, whole = [], False
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                for line in block.split(b"\n"):
                    events.append(_events.decode(line))
        yield events, _EXACT_BYTES_CODE in block
        if not whole:
            return


def _chunk(events: list[Event], header: Header, position: int, timed: bool, exact: bool) -> Chunk:
    encoding = header.keepline.encoding
    if not timed and not exact and encoding == "utf-8":
        return Chunk(position, "".join([event.text for event in events if event.code == OUTPUT]).encode())
    pieces = list(_pieces(events, encoding))
    chunk = Chunk(position, b"".join(pieces))
    if timed:
        for event, piece, at in zip(events, pieces, accumulate(map(len, pieces), initial=position), strict=False):
            if piece:
                chunk.arrivals.append((at, header.timestamp + event.time))
            elif event.code == MARKER:
                chunk.marks.append((at, header.timestamp + event.time, event.text))
    return chunk


def _pieces(events: list[Event], encoding: str) -> Iterator[bytes]:
    """The bytes of the stream that each event stands for."""
    exact = None
    for event in events:
        if event.code == OUTPUT:
            yield event.text.encode(encoding, "ignore") if exact is None else exact
        else:
            yield b""
        try:
            exact = binascii.a2b_base64(event.text) if event.code == EXACT_BYTES else None
        except ValueError:
            exact = None
