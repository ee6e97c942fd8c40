"""`parse`, for a run and for a fleet: the text pool turns a command's output into objects."""

import msgspec

from keepline.protocol.dialogue import RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.text import Parse, Parsed
from keepline.supervisor.processes.backlog import Job
from keepline.supervisor.tools.call import Call

_PARSE_S = 120  # it includes the wait behind the rest of a fleet


async def add_parsed(call: Call, command: str | None, result: RunResult) -> None:
    """It never fails: the command has run, so its output must not be lost with the parse."""
    if result.status != "done":
        result.parse_error = "only the output of a finished command is parsed"
        return
    if result.truncated:
        result.parse_error = "the output was cut; raise max_bytes, or in a fleet give db_path"
        return
    config = call.core.config
    try:
        platform = config.platform(result.platform or "generic")
        job = Parse(platform.templates or platform.name, command or "", result.output, config.keys.telnet.templates)
        parsed = msgspec.json.decode(await call.core.text.run(Job(job, call.limits(_PARSE_S), call)), type=Parsed)
    except ToolError as error:
        parsed = Parsed(parse_error=error.message)
    result.parsed, result.parse_error = parsed.parsed, parsed.parse_error
