"""Messages on a byte stream: a four-byte length, then that much JSON."""

import struct

import msgspec

MAX_FRAME_BYTES = 1 << 30
_LENGTH = struct.Struct(">I")
_encode = msgspec.json.Encoder().encode


class FrameError(Exception):
    """The other end sent something that is no frame."""


def frame(message: object) -> bytes:
    body = _encode(message)
    return _LENGTH.pack(len(body)) + body


class FrameReader:
    """Bytes in, cut anywhere; whole frames' bodies out."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytearray]:
        buffer = self._buffer
        buffer += data
        bodies = []
        while len(buffer) >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(buffer)
            if length > MAX_FRAME_BYTES:
                raise FrameError(f"a frame of {length} bytes was announced")
            end = _LENGTH.size + length
            if len(buffer) < end:
                break
            if len(buffer) < 2 * end:  # the shorter part is the one to copy, since a frame may have many megabytes
                body, buffer = buffer, buffer[end:]
                del body[end:], body[: _LENGTH.size]
                bodies.append(body)
                self._buffer = buffer
                continue
            bodies.append(buffer[_LENGTH.size : end])
            del buffer[:end]
        return bodies
