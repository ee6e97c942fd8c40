"""Everything in one process tree, which ends with this process: `keepline`, and `keepline call` with no daemon.

The spawner is launched before the heavy imports, so that the two overlap.
"""

import gc
import os
import sys
from typing import Any, NoReturn

from keepline.supervisor.daemon.options import Options
from keepline.supervisor.processes.launch import launch_spawner, raise_descriptor_limit
from keepline.supervisor.runtime.refusal import Refusal


def serve_on_stdio(options: Options) -> NoReturn:
    raise_descriptor_limit()
    launched = launch_spawner()
    source, sink = _take_stdio()
    gc.disable()  # importing makes much that lasts and little garbage

    from keepline.supervisor.daemon.local_user import configured_caller

    caller = configured_caller(options, "stdio")

    import trio

    from keepline.supervisor.core import open_core
    from keepline.supervisor.frontend.server import Frontend
    from keepline.supervisor.runtime.logs import flush_logs, start_logging
    from keepline.supervisor.transports.streams import serve_stdio

    async def serve() -> None:
        async with open_core(caller.config, launched) as core:
            await serve_stdio(Frontend(core), caller, source, sink)

    gc.freeze()
    gc.enable()
    start_logging(options.log_level or "info", caller.config.keys.server.log_format)
    if os.isatty(source):
        print(
            "keepline: waiting for an MCP client on stdin; see `keepline --help` and `keepline demo`", file=sys.stderr
        )
    trio.run(serve)
    flush_logs()
    os._exit(0)  # unloading the SDK would take longer than the rest of the shutdown


def call_once(options: Options, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
    """The result or the error as JSON, and whether the call succeeded."""
    raise_descriptor_limit()
    launched = launch_spawner()

    import msgspec
    import trio

    from keepline.protocol.catalogue import TOOLS, no_such_tool
    from keepline.protocol.errors import ToolError
    from keepline.supervisor.core import open_core
    from keepline.supervisor.daemon.local_user import configured_caller
    from keepline.supervisor.runtime.logs import start_logging
    from keepline.supervisor.tools.call import Call, Client
    from keepline.supervisor.tools.pipeline import call_tool

    if name not in TOOLS:
        raise Refusal(no_such_tool(name))
    caller = configured_caller(options, "cli", roots_replace=False)

    async def call() -> tuple[str, bool]:
        async with open_core(caller.config, launched) as core:
            try:
                return str(await call_tool(Call(core, caller, Client()), TOOLS[name], arguments), "utf-8"), True
            except ToolError as error:
                return msgspec.json.encode({"error": error.as_object()}).decode(), False

    start_logging(options.log_level or "warning", caller.config.keys.server.log_format)
    return trio.run(call)


def _take_stdio() -> tuple[int, int]:
    """Moves the MCP stream out of reach of any stray print, and of any child."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink
