"""A recording is a series of segments, each a whole asciicast v2 file: a header line, then one event to a line.

A segment's name holds the stream position of its first byte, and its output events, encoded again, are the stream
from there on. Where they would not be, as with bytes that are no text, an event of our own comes first with the exact
bytes; players skip codes that they do not know.
"""

import codecs
import os
import re
import time
from typing import BinaryIO

import msgspec
from msgspec import Struct

from keepline.protocol.errors import ToolError

FORMAT_VERSION = 1
OUTPUT = "o"
MARKER = "m"
EXACT_BYTES = "b"  # base64 of the bytes behind the output event on the next line
LONGEST_LINE = 4 << 20

_SEGMENT_NAME = re.compile(r"(\d{8}T\d{6}\.\d{6}Z)-(\d+)-(\d+)\.cast")


class Extension(Struct):
    format: int
    encoding: str = "utf-8"
    columns: int | None = None  # as the device was told, where the header's width is one that a player can show


class _Versioned(Struct):
    keepline: Extension


class Header(Struct):
    version: int
    width: int
    height: int
    timestamp: int
    idle_time_limit: float
    title: str
    env: dict[str, str]
    keepline: Extension


class Event(Struct, array_like=True, gc=False):
    time: float  # seconds after the header's timestamp
    code: str
    text: str


class Segment(Struct, frozen=True, order=True):
    recording: str
    number: int
    position: int

    def path(self, folder: str) -> str:
        return os.path.join(folder, f"{self.recording}-{self.number:06d}-{self.position}.cast")


def recording_name(opened_at: float) -> str:
    """Tells apart the sessions that have had one name, and sorts them by age."""
    seconds, microseconds = divmod(int(opened_at * 1e6), 1_000_000)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{microseconds:06d}Z"


def list_segments(folder: str) -> list[Segment]:
    """Those of every recording in the folder, oldest first."""
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    matches = filter(None, map(_SEGMENT_NAME.fullmatch, names))
    return sorted(Segment(match[1], int(match[2]), int(match[3])) for match in matches)


def read_header(file: BinaryIO) -> Header | None:
    """None where it is torn or damaged."""
    line = file.readline(LONGEST_LINE)
    try:
        version = msgspec.json.decode(line, type=_Versioned).keepline.format
        if version != FORMAT_VERSION:
            message = f"{file.name} has format {version}, and this release reads {FORMAT_VERSION}; upgrade Keepline"
            raise ToolError("bad_file", message)
        header = msgspec.json.decode(line, type=Header)
        codecs.lookup(header.keepline.encoding)
    except (msgspec.DecodeError, UnicodeDecodeError, LookupError):
        return None
    return header
