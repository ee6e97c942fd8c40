"""A worker's end of its socket pair with the supervisor."""

import os
import socket
from collections.abc import Iterable
from typing import Any

import msgspec

from keepline.protocol.errors import ToolError
from keepline.protocol.frames import FrameReader, frame
from keepline.protocol.messages import Failure, FromWorker, Reply, Request, ToWorker

_decode = msgspec.json.Decoder(ToWorker).decode
_encode = msgspec.json.Encoder().encode


class Pipe:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self.descriptors: list[int] = []  # those that came with the messages so far
        self._frames = FrameReader()

    def receive(self) -> list[ToWorker]:
        """One read's worth of messages. Raises `EOFError` when the supervisor has gone."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, 4)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        self.descriptors += descriptors
        return [_decode(body) for body in self._frames.feed(data)]

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def send(self, message: FromWorker) -> None:
        try:
            self.socket.sendall(frame(message))
        except ConnectionError:
            return  # the next `receive` finds the end


def encoded(result: object) -> msgspec.Raw:
    return result if isinstance(result, msgspec.Raw) else msgspec.Raw(_encode(result))


def reply(request_id: int, result: object, cursor: int | None = None) -> Reply:
    return Reply(request_id, encoded(result), cursor)


def failure(request_id: int, error: ToolError) -> Failure:
    # File names and SQLite's messages can hold bytes that are no text.
    return Failure(request_id, error.code, error.message.encode(errors="replace").decode(), error.details)


class Operations:
    """Decodes a request's arguments into the struct that it names."""

    def __init__(self, structs: Iterable[type]) -> None:
        self._structs = {struct.__name__: struct for struct in structs}

    def decode(self, request: Request) -> Any:
        return msgspec.json.decode(request.arguments, type=self._structs[request.operation])
