"""Writes a session's output to disk, in step with the commits to its ring.

Events are written first, and the state that counts them is committed after. A successor cuts the files back to the
committed state and is then given the same bytes again, so a death at any instant loses and repeats nothing.

While the disk refuses writes, the last segment is an empty file that is renamed as the stream goes on. That takes no
space, and its name tells a reader how much is missing, also after the session has closed.
"""

import binascii
import codecs
import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from keepline.protocol.session import Settings
from keepline.workers.recording.format import (
    EXACT_BYTES,
    FORMAT_VERSION,
    MARKER,
    OUTPUT,
    Event,
    Extension,
    Header,
    Segment,
    list_segments,
    recording_name,
)
from keepline.workers.recording.retention import ShareKeeper, expire, shrink
from keepline.workers.window import visible_size

# A limit is kept by removing whole segments, so each is a small share of it.
_SEGMENTS_IN_A_LIMIT = 8
# A reader finds a position by decoding its segment from the top.
_LARGEST_SEGMENT = 8 << 20
_SMALLEST_SEGMENT = 1 << 10
# At worst a byte takes six in its output event, and more than one in base64.
_WORST_GROWTH = 8
_LONGEST_PAUSE_IN_REPLAY_S = 2

_encode = msgspec.json.Encoder().encode


class RecorderState(Struct, omit_defaults=True):
    segment: Segment | None = None
    timestamp: int = 0  # the segment's
    size: int = 0  # of the segment's file
    elapsed: float = 0  # the time of its last event
    position: int = 0  # where its output ends
    cut_character: bytes = b""  # what follows that, until the rest arrives
    stopped: bool = False  # the last write failed
    lost_bytes: int = 0


class Recorder:
    def __init__(self, settings: Settings, state: RecorderState, warn: Callable[[str], None]) -> None:
        assert settings.recording is not None
        self._settings = settings
        self._limits = settings.recording
        self._folder = settings.recording.folder
        self._name = recording_name(settings.opened_at)
        self._state = state
        self._warn = warn
        self._decoder = codecs.getincrementaldecoder(settings.encoding)("replace")
        self._segment_bytes = max(
            _SMALLEST_SEGMENT, min(self._limits.max_bytes // _SEGMENTS_IN_A_LIMIT, _LARGEST_SEGMENT)
        )
        self._file: int | None = None
        self._folder_bytes = 0
        self._share = ShareKeeper(self._limits.share)
        self._attempt(self._resume)

    def append(self, data: bytes, position: int) -> None:
        """Call it just before the commit of `data`, whose first byte is at `position` in the stream."""
        if data:
            self._attempt(lambda: self._append(data, position), position + len(data))

    def mark(self, label: str) -> None:
        """Notes a drop or a reconnection. Like output, it lasts once the state is committed."""
        self._attempt(lambda: self._write_events((MARKER, label.encode(errors="replace").decode())))

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            with suppress(OSError):
                os.close(file)

    def _attempt(self, step: Callable[[], None], end: int | None = None) -> None:
        """`end` is where the stream will stand, whether or not the step succeeds."""
        state = self._state
        try:
            step()
        except OSError as error:
            if not state.stopped:
                cause = error.strerror or error
                self._warn(f"the recording in {self._folder} has stopped ({cause}); it goes on when it can be written")
            elif self._file is not None:
                state.size = 0  # it holds a header at most
            state.stopped = True
            if self._file is not None:
                with suppress(OSError):  # failing that, readers ignore a torn last line
                    os.ftruncate(self._file, state.size)
            self.close()
            self._skip_to(state.position + len(state.cut_character) if end is None else end)
            with suppress(OSError):
                self._open_empty_segment()

    def _skip_to(self, position: int) -> None:
        state = self._state
        state.lost_bytes += position - state.position
        state.position, state.cut_character = position, b""

    def _resume(self) -> None:
        committed = self._state.segment
        for segment in list_segments(self._folder):
            if segment.recording == self._name and (committed is None or segment > committed):
                os.unlink(segment.path(self._folder))
        if self._state.stopped:
            self._open_empty_segment()
            return
        if committed is not None:
            with suppress(FileNotFoundError):  # it may have expired while nobody held it
                self._file = _open_locked(committed.path(self._folder), 0)
        if self._file is None or os.fstat(self._file).st_size < self._state.size:
            self._begin_segment()
        else:
            os.ftruncate(self._file, self._state.size)
            self._folder_bytes = shrink(self._folder, self._limits.max_bytes)

    def _append(self, data: bytes, position: int) -> None:
        state = self._state
        if position != state.position + len(state.cut_character):
            self._skip_to(position)
            if not state.stopped:  # else the next write begins one
                self._begin_segment()
        step = self._segment_bytes // _WORST_GROWTH
        for offset in range(0, len(data), step):
            self._write_output(state.cut_character + data[offset : offset + step])

    def _write_output(self, data: bytes) -> None:
        self._decoder.reset()
        try:
            text = self._decoder.decode(data)
            whole = data[: len(data) - len(self._decoder.getstate()[0])]
        except UnicodeError:  # the ISO 2022 decoders refuse a long unfinished escape, whatever `errors` says
            text, whole = data.decode(self._settings.encoding, "replace"), data
        if text.encode(self._settings.encoding, "ignore") != whole:
            self._write_events((EXACT_BYTES, binascii.b2a_base64(whole, newline=False).decode()), (OUTPUT, text))
        elif whole:
            self._write_events((OUTPUT, text))
        self._state.position += len(whole)
        self._state.cut_character = data[len(whole) :]

    def _write_events(self, *events: tuple[str, str]) -> None:
        state, now = self._state, time.time()
        too_old = now - state.timestamp > 1 + self._limits.max_age_s / _SEGMENTS_IN_A_LIMIT
        is_over_share = self._share.is_exceeded(state.position)
        is_full = state.size >= min(self._segment_bytes, self._share.segment_bytes)
        if too_old or is_over_share or is_full or state.stopped:
            self._begin_segment()
        # The clock can be set back, and players want times in order.
        state.elapsed = max(state.elapsed, round(now - state.timestamp, 6))
        self._write(b"".join([_encode(Event(state.elapsed, code, text)) + b"\n" for code, text in events]))
        state.stopped = False

    def _begin_segment(self) -> None:
        state, settings = self._state, self._settings
        self.close()
        self._share.make_room()
        expire(self._folder, self._limits.max_age_s)
        self._folder_bytes = shrink(self._folder, self._limits.max_bytes)
        self._open_empty_segment()
        header = Header(
            2,
            *visible_size(settings),
            timestamp=state.timestamp,
            idle_time_limit=_LONGEST_PAUSE_IN_REPLAY_S,
            title=f"{settings.name} ({settings.host}:{settings.port})",
            env={"TERM": settings.terminal_type},
            keepline=Extension(FORMAT_VERSION, codecs.lookup(settings.encoding).name, settings.columns),
        )
        self._write(_encode(header) + b"\n")

    def _open_empty_segment(self) -> None:
        state, last = self._state, self._state.segment
        segment = Segment(self._name, last.number + bool(state.size) if last else 1, state.position)
        if last and not state.size:
            with suppress(FileNotFoundError):
                os.rename(last.path(self._folder), segment.path(self._folder))
        self._file = _create(segment.path(self._folder))
        state.segment, state.timestamp, state.size, state.elapsed = segment, int(time.time()), 0, 0

    def _write(self, lines: bytes) -> None:
        assert self._file is not None
        if self._folder_bytes + len(lines) > self._limits.max_bytes:
            self._folder_bytes = shrink(self._folder, self._limits.max_bytes - len(lines))
        written = 0
        while written < len(lines):
            written += os.pwrite(self._file, lines[written:], self._state.size + written)
        self._state.size += written
        self._folder_bytes += written


def _open_locked(path: str, flags: int) -> int:
    file = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o600)
    with suppress(OSError):  # some network file systems have no locks
        fcntl.flock(file, fcntl.LOCK_SH)
    return file


def _create(path: str) -> int:
    # Only when the folder is found missing, since the sweep may remove an empty one at any time.
    try:
        return _open_locked(path, os.O_CREAT | os.O_TRUNC)
    except FileNotFoundError:
        _make_private_folder(os.path.dirname(os.path.abspath(path)))
        return _open_locked(path, os.O_CREAT | os.O_TRUNC)


def _make_private_folder(folder: str) -> None:
    """`os.makedirs` would give the mode to the last folder alone."""
    if not os.path.lexists(folder):
        _make_private_folder(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
