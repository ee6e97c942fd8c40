"""With a node name, clients are asked to repeat `session_id` in a header, for a proxy to route by."""

from typing import Any

from mcp.server.context import CallNext, HandlerResult

from keepline.supervisor.frontend.link import Context
from keepline.supervisor.frontend.server import Frontend
from keepline.supervisor.tools.schemas import Schema

_HEADER = "Session"  # arrives as Mcp-Param-Session


def mirror_session_ids(frontend: Frontend) -> None:
    plain_schema: Any = frontend.get_tool_input_schema
    frontend.get_tool_input_schema = lambda name: (schema := plain_schema(name)) and _mirrored(schema)
    frontend.middleware.append(_mirror_in_listing)


async def _mirror_in_listing(ctx: Context, call_next: CallNext) -> HandlerResult:
    result = await call_next(ctx)
    if ctx.method != "tools/list" or ctx.request is None or not isinstance(result, dict):
        return result
    return result | {"tools": [tool | {"inputSchema": _mirrored(tool["inputSchema"])} for tool in result["tools"]]}


def _mirrored(schema: Schema) -> Schema:
    if "session_id" not in (properties := schema["properties"]):
        return schema
    return schema | {"properties": properties | {"session_id": properties["session_id"] | {"x-mcp-header": _HEADER}}}
