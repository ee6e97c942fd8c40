"""What resources, prompts and completion share: they call tools, with the caller's rights, and only to look."""

from dataclasses import dataclass
from typing import Any

import msgspec
from mcp.shared.exceptions import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.errors import ToolError
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.config.inventory import Device
from keepline.supervisor.core import Core
from keepline.supervisor.tools.call import Call, Client, MissingCapability
from keepline.supervisor.tools.pipeline import call_tool, guarded, is_allowed

_RESOURCE_NOT_FOUND = -32002  # until 2026-07-28, which retired it
_MISSING = ("session_not_found", "bad_path", "no_such_table")
_OUR_FAULT = ("internal_error", "worker_crashed", "timeout", "database_busy")


@dataclass(frozen=True)
class RequestContext:
    """One request that is no tool call."""

    core: Core
    caller: Caller
    client: Client
    method: str

    def may(self, tool: str) -> bool:
        return tool in TOOLS and is_allowed(self.caller, TOOLS[tool])

    def new_call(self) -> Call:
        return Call(self.core, self.caller, self.client, may_create=False)

    async def use(self, tool: str, **arguments: Any) -> dict[str, Any]:
        """Raises `ToolError`."""
        result = await call_tool(self.new_call(), TOOLS[tool], arguments)
        return msgspec.json.decode(result, type=dict[str, Any])

    async def devices(self) -> list[Device]:
        """Those that telnet_devices would list, without the trip through JSON."""
        async with guarded(self.new_call(), TOOLS["telnet_devices"]):
            return self.caller.usable_devices()


def protocol_error(error: ToolError, uri: str | None, *, is_modern: bool) -> MCPError:
    """Only a tool has a result that can say that it failed."""
    if is_modern and isinstance(error, MissingCapability):
        data: dict[str, Any] = {"code": error.code, "requiredCapabilities": {error.capability: {}}}
        return MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, error.message, data)
    code = INTERNAL_ERROR if error.code in _OUR_FAULT else INVALID_PARAMS
    if uri is not None and not is_modern and (error.code in _MISSING or "uri" in error.details):
        code = _RESOURCE_NOT_FOUND
    return MCPError(code, error.message, {"code": error.code} | ({"uri": uri} if uri else {}))
