"""What a page may ask for: some of the tools, as they are, and a few things of the console's own."""

from collections.abc import Awaitable, Callable
from typing import Any

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.errors import ToolError
from keepline.protocol.finding import ListDatabases
from keepline.supervisor.console import activity, databases, deciding
from keepline.supervisor.console.page import Page
from keepline.supervisor.runtime.decoding import decode
from keepline.supervisor.tools.pipeline import call_tool

_TOOLS = (
    *("telnet_history", "telnet_send", "telnet_disconnect", "fleet_stop"),
    *("sqlite_list_tables", "sqlite_describe_table", "sqlite_query", "sqlite_cancel"),
)
_OWN: dict[str, tuple[type[Any], Callable[[Page, Any], Awaitable[object]]]] = {
    "decide": (deciding.Decide, deciding.decide),
    "older_activity": (activity.Older, activity.older),
    "find_databases": (ListDatabases, databases.find_databases),
}


async def perform(page: Page, action: str, arguments: dict[str, Any]) -> object:
    """Raises `ToolError`."""
    if action in _TOOLS:
        call = page.new_call()
        call.may_create = False  # a mistyped path leaves no file
        return await call_tool(call, TOOLS[action], arguments)
    if action not in _OWN:
        raise ToolError("invalid_argument", f'the console has no action "{action[:100]}"; reload the page')
    struct, function = _OWN[action]
    try:
        decoded = decode(arguments, struct, "argument")
    except ValueError as error:
        raise ToolError("invalid_argument", str(error)) from None
    return await function(page, decoded)
