"""Reading JSON-RPC within limits: lines from bytes, and messages from lines. It does no I/O."""

import gc
import json
import re
from typing import Any, NamedTuple

import msgspec

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, CONNECTION_CLOSED = -32700, -32600, -32602, -32000
REQUEST_CANCELLED = -32800

CANCELLED = "notifications/cancelled"
BYTE_ORDER_MARK = b"\xef\xbb\xbf"

RequestId = int | str
Message = dict[str, Any]

_FIRST_WITHOUT_NULL_ID = "2025-11-25"
_EDGE_BYTES = 256
_REREAD_BYTES = 1 << 20
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[^"\\]{0,100}")\s*'
_MEMBER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*'
_ID_AT_START = re.compile(rb"\s*\{\s*(?:" + _MEMBER + rb",\s*)*" + _ID + rb",")
_ID_AT_END = re.compile(rb"[,{]\s*" + _ID + rb"(?:,\s*" + _MEMBER + rb")*\}\s*\Z")
_decode = msgspec.json.Decoder().decode


class Malformed(Exception):
    def __init__(self, code: int, message: str, request_id: RequestId | None = None, data: object = None) -> None:
        super().__init__(message)
        self.reply = error_reply(request_id, code, message, data)


class Oversized(NamedTuple):
    """A line past the limit, of which only the two ends were kept."""

    head: bytes
    tail: bytes


def error_reply(request_id: RequestId | None, code: int, message: str, data: object = None) -> Message:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def for_revision(reply: Message, revision: str | None) -> Message:
    """An id that is not known is null in JSON-RPC, and left out in the later revisions of MCP."""
    if reply["id"] is None and revision and revision >= _FIRST_WITHOUT_NULL_ID:
        return {name: value for name, value in reply.items() if name != "id"}
    return reply


def notification(method: str, params: dict[str, Any]) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


class LineReader:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._line = bytearray()
        self._oversized: Oversized | None = None

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        *finished, rest = data.split(b"\n")
        lines: list[bytes | Oversized] = []
        for piece in finished:
            if self._line or self._oversized or len(piece) > self._max_bytes:
                self.add(piece)
                lines.append(self.take())
            else:
                lines.append(piece)
        self.add(rest)
        return [line for line in lines if isinstance(line, Oversized) or (line and not line.isspace())]

    def take(self) -> bytes | Oversized:
        """Ends the line."""
        line = self._oversized or bytes(self._line)
        self._line, self._oversized = bytearray(), None
        return line

    def add(self, piece: bytes) -> None:
        if self._oversized:
            self._oversized = Oversized(self._oversized.head, (self._oversized.tail + piece)[-_EDGE_BYTES:])
            return
        self._line += piece
        if len(self._line) > self._max_bytes:
            self._oversized = Oversized(bytes(self._line[:_EDGE_BYTES]), bytes(self._line[-_EDGE_BYTES:]))
            self._line = bytearray()


def parse(line: bytes | Oversized, max_bytes: int, max_depth: int) -> Any:
    """Raises `Malformed`, with the request's id wherever it can be found, so that the client stops waiting."""
    if isinstance(line, Oversized):
        message = f"the message is over {max_bytes} bytes (limits.message_bytes); send less at a time"
        raise Malformed(INVALID_REQUEST, message, _id_near_edges(*line))
    try:
        return decode(line.removeprefix(BYTE_ORDER_MARK), max_depth)
    except (ValueError, RecursionError) as error:
        raise refusal(line, max_depth, error) from None


def decode(text: bytes, max_depth: int) -> Any:
    """Raises `ValueError`, or `RecursionError` if it is too deep."""
    value = _decode(text)
    if text.count(b"[") + text.count(b"{") > max_depth and _is_deeper(value, max_depth):
        raise RecursionError
    return value


def refusal(line: bytes, max_depth: int, error: ValueError | RecursionError) -> Malformed:
    """For a line that `decode` has failed on."""
    if isinstance(error, RecursionError):
        message = f"the message is nested more than {max_depth} levels deep (limits.message_depth)"
        return Malformed(INVALID_REQUEST, message, _id_near_edges(line[:_EDGE_BYTES], line[-_EDGE_BYTES:]))
    return Malformed(PARSE_ERROR, f"the message is not valid JSON in UTF-8: {error}", _id_if_readable(line))


def check(message: Any) -> Message:
    """Raises `Malformed` unless it has the shape of a request, a notification or a response."""
    if not isinstance(message, dict):
        raise Malformed(INVALID_REQUEST, "a message must be a JSON object")
    request_id = message["id"] if is_id(message.get("id")) else None
    if message.get("jsonrpc") != "2.0":
        raise Malformed(INVALID_REQUEST, 'a message must have "jsonrpc": "2.0"', request_id)
    if "method" not in message and ("result" in message or "error" in message):
        return message
    if not isinstance(message.get("method"), str):
        raise Malformed(INVALID_REQUEST, "method must be text", request_id)
    if "id" in message and request_id is None:
        raise Malformed(INVALID_REQUEST, "id must be text or an integer")
    if (params := message.get("params")) is not None and not isinstance(params, dict):
        raise Malformed(INVALID_REQUEST, "params must be an object", request_id)
    return message


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def _is_deeper(value: Any, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        level = gc.get_referents(*level)  # what the lists and dicts hold, gathered many times as fast as by a loop
    return any(type(item) in (dict, list) for item in level)


def _id_near_edges(head: bytes, tail: bytes) -> RequestId | None:
    found = _ID_AT_START.match(head) or _ID_AT_END.search(tail)
    try:
        return _decode(found[1]) if found else None
    except ValueError:
        return None


def _id_if_readable(line: bytes) -> RequestId | None:
    """Half a surrogate pair, NaN or a huge number spoils one value, and leaves the rest readable."""
    try:
        if len(line) <= _REREAD_BYTES:  # a longer one would stall the loop, so is taken on trust like an oversized one
            json.loads(line)
    except (ValueError, RecursionError):
        return None
    return _id_near_edges(line[:_EDGE_BYTES], line[-_EDGE_BYTES:])
