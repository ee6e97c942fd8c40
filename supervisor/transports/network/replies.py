"""What the network says for itself, before or in place of the SDK."""

from typing import Any

import msgspec

from keepline.supervisor.frontend.jsonrpc import CONNECTION_CLOSED, INVALID_REQUEST, RequestId, error_reply

GOING_AWAY = "the Keepline daemon went away during the call; sessions survive a restart, so check its effect first"
Headers = list[tuple[bytes, bytes]]


class Rejection(Exception):
    """Ends an HTTP request, or a WebSocket's handshake, with a status and a JSON-RPC error."""

    def __init__(self, status: int, message: str, reply: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = msgspec.json.encode(reply or error_reply(None, INVALID_REQUEST, message))
        self.headers: Headers = [(b"content-type", b"application/json")]
        if status == 401:
            self.headers.append((b"www-authenticate", b'Bearer realm="keepline"'))
        elif status in (429, 503):
            self.headers.append((b"retry-after", b"1"))


def cut_short(request_id: RequestId | None, reason: str) -> dict[str, Any]:
    return error_reply(request_id, CONNECTION_CLOSED, reason)


def header(headers: Headers, name: bytes) -> str | None:
    """A header given twice comes back joined, and so matches nothing."""
    values = [value for key, value in headers if key == name]
    return b", ".join(values).decode("latin-1") if values else None
