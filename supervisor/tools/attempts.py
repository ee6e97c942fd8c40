"""What a call that was refused outright would have done, for the audit log."""

import contextlib
from typing import Any

from keepline.protocol.catalogue import Tool
from keepline.protocol.dialogue import Run
from keepline.protocol.errors import ToolError
from keepline.protocol.fleet import FleetRun
from keepline.protocol.sqlite import DatabaseCall, Insert
from keepline.protocol.telnet import Connect, Send
from keepline.supervisor.access.command_guard import Command
from keepline.supervisor.access.lines import Lines
from keepline.supervisor.jobs.fleet.passwords import Passwords
from keepline.supervisor.runtime.decoding import STEP_ITEMS, decode
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.databases import in_words
from keepline.supervisor.tools.sessions import look_up
from keepline.supervisor.tools.typing_in import command_of

_TARGETS = ("db_path", "session_id", "device", "host", "run_id", "folder")
_MOST_PATTERNS = 20  # whose devices' passwords are masked; each may go through the whole inventory
_BULK = ("rows", "statements", "commands")


def note_attempt(call: Call, tool: Tool, arguments: dict[str, Any]) -> None:
    """Fills in the target and the text. Of arguments that do not decode, only the target and any SQL are kept."""
    texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
    call.target = call.target or next((texts[name] for name in _TARGETS if name in texts), None)
    call.text = texts.get("sql")
    heads = {name: items[:STEP_ITEMS] for name in _BULK if isinstance(items := arguments.get(name), list)}
    with contextlib.suppress(ValueError, ToolError):
        request = decode(arguments | heads, tool.arguments, "argument")
        if isinstance(request, Insert) and "rows" in heads:
            request.rows = arguments["rows"]  # they are only counted
        _note(call, request)


def _note(call: Call, request: object) -> None:
    if isinstance(request, DatabaseCall):
        call.text = in_words(request)
        if all(call.caller.paths.fences):
            call.target = call.caller.paths.locate(request.db_path)
    elif isinstance(request, Send | Run):
        command = command_of(call, session := look_up(call, request.session_id), request)
        if session:
            session.guard.look_at(command)
        call.text = command.for_the_log()
    elif isinstance(request, FleetRun):
        call.target, inventory = ", ".join(request.devices), call.core.config.inventory
        names = {name for pattern in request.devices[:_MOST_PATTERNS] for name in inventory.matching(pattern)}
        masked = Passwords(call.core.secrets, (inventory.devices[name] for name in names)).masked
        call.text = Command((), Lines.of_runs(request.commands), masked, request.answers or ()).for_the_log()
    elif isinstance(request, Connect):
        call.target = request.device or f"{request.host} port {request.port}"
