"""What a request handler knows of where its request came from."""

import functools
from dataclasses import dataclass, field
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types import CreateMessageResult, ElicitResult, ListRootsResult, ServerNotification, ServerRequest
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, TypeAdapter, ValidationError

from keepline.supervisor.access.caller import Caller
from keepline.supervisor.frontend.asking import KnownRoots
from keepline.supervisor.tools.call import ClientRefused

Context = ServerRequestContext[Any, Any]
LINK_IN_SCOPE = "keepline.link"

_ANSWERS: dict[str, type[BaseModel]] = {
    "roots/list": ListRootsResult,
    "sampling/createMessage": CreateMessageResult,
    "elicitation/create": ElicitResult,
}


_adapter = functools.cache(TypeAdapter[Any])  # built on first use, to keep it out of start-up


@dataclass(eq=False)
class Link:
    """One of our own streams, or one HTTP request."""

    caller: Caller
    known_roots: KnownRoots = field(default_factory=KnownRoots)
    takes_raw_json: bool = False


def link_of(context: Context) -> Link:
    link: Link = context.lifespan_context if context.request is None else context.request.scope[LINK_IN_SCOPE]
    return link


class SdkChannel:
    """The `Channel` of a request that came through the SDK."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        self.known_roots = link_of(context).known_roots

    @property
    def capabilities(self) -> dict[str, Any]:
        offered = self._context.session.client_capabilities
        return offered.model_dump(by_alias=True, exclude_none=True) if offered else {}

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        request: ServerRequest = _adapter(ServerRequest).validate_python({"method": method, "params": params})
        metadata = ServerMessageMetadata(related_request_id=self._context.request_id)
        try:
            answer = await self._context.session.send_request(request, _ANSWERS[method], metadata=metadata)
        except (MCPError, ValidationError) as error:
            raise ClientRefused(str(error)) from None
        return answer.model_dump(by_alias=True, mode="json", exclude_none=True)

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        notification: ServerNotification = _adapter(ServerNotification).validate_python(
            {"method": method, "params": params}
        )
        await self._context.session.send_notification(notification, self._context.request_id)

    async def has_room(self) -> None:
        return
