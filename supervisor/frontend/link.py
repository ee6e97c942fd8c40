"""What a request handler knows of where its request came from.

The SDK gives a low-level handler no public way to its connection or to a request's own stream. This file alone reaches
for them.
"""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import anyio
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from keepline.supervisor.access.caller import Caller
from keepline.supervisor.frontend.asking import KnownRoots
from keepline.supervisor.tools.call import ClientRefused

Context = ServerRequestContext[Any, Any]
LINK_IN_SCOPE = "keepline.link"


@dataclass(eq=False)
class Link:
    """One of our own streams, or one HTTP request."""

    caller: Caller
    known_roots: KnownRoots = field(default_factory=KnownRoots)
    takes_raw_json: bool = False


def link_of(context: Context) -> Link:
    link: Link = context.lifespan_context if context.request is None else context.request.scope[LINK_IN_SCOPE]
    return link


def connection_of(context: Context) -> Connection:
    """With a handshake it lasts as long as the client does, also over HTTP."""
    return context.session._connection


class SdkChannel:
    """The `Channel` of a request that came through the SDK. Like the fast path, it alters no message."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._outbound = context.session._request_outbound
        self.is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def known_roots(self) -> KnownRoots:
        """On our own streams these are the link's, which the fast path shares; over HTTP, its first request's."""
        known: KnownRoots = connection_of(self._context).state.setdefault("roots", link_of(self._context).known_roots)
        return known

    @property
    def capabilities(self) -> dict[str, Any]:
        offered = self._context.session.client_capabilities
        return offered.model_dump(by_alias=True, exclude_none=True) if offered else {}

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        try:
            return await self._outbound.send_raw_request(method, params)
        except MCPError as error:
            raise ClientRefused(error.message) from None

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # the client has left
            await self._outbound.notify(method, params)

    @property
    def is_congested(self) -> bool:
        return False

    async def has_room(self) -> None:
        return
