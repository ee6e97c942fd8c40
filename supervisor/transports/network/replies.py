"""What the network says for itself, where a request reaches no dispatcher."""

from typing import Any, NamedTuple

import msgspec

from keepline.supervisor.frontend.jsonrpc import INVALID_REQUEST, error_reply, for_revision

GOING_AWAY = "the Keepline daemon went away during the call; sessions survive a restart, so check its effect first"
EXPIRED = "the token has expired"
Headers = list[tuple[bytes, bytes]]
JSON: Headers = [(b"content-type", b"application/json")]


class Holder(NamedTuple):
    """Whose a refused token is, where that is certain."""

    name: str
    role: str


class Rejection(Exception):
    """Ends an HTTP request, or a WebSocket's handshake, with a status and a JSON-RPC error."""

    def __init__(
        self, status: int, message: str, reply: dict[str, Any] | None = None, *, holder: Holder | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self._reply = reply or error_reply(None, INVALID_REQUEST, message)
        self.holder = holder
        self.challenge: dict[str, str | None] = {"realm": "keepline"} if status == 401 else {}
        self.more_headers: Headers = [(b"retry-after", b"1")] if status in (429, 503) else []

    @property
    def headers(self) -> Headers:
        challenge = ", ".join(f'{name}="{value}"' for name, value in self.challenge.items() if value)
        asking = [(b"www-authenticate", f"Bearer {challenge}".encode())] if challenge else []
        return [*JSON, *asking, *self.more_headers]

    def body(self, revision: str | None = None) -> bytes:
        return msgspec.json.encode(for_revision(self._reply, revision))


def by_name(headers: Headers) -> dict[bytes, str]:
    """A header given twice comes back joined, and so matches nothing."""
    named: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        named.setdefault(name, []).append(value)
    return {name: b", ".join(values).decode("latin-1") for name, values in named.items()}


def header(headers: Headers, name: bytes) -> str | None:
    return by_name(headers).get(name)
