"""A request whose token is not let in, for the audit log."""

import contextlib

import msgspec

from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.access.audit.records import NO_OWNER
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.access.tokens import Token
from keepline.supervisor.config.keys import Role
from keepline.supervisor.core import Core
from keepline.supervisor.tools.attempts import note_attempt
from keepline.supervisor.tools.call import Call, Client

MOST_READ_BYTES = 64 << 10


class _Params(msgspec.Struct):
    name: str
    arguments: dict[str, object] | None = None


class _ToolCall(msgspec.Struct):
    params: _Params


async def note_refusal(core: Core, token: Token | None, via: str, reason: str, message: bytes = b"") -> None:
    """`token` is the one that was given, if it was ever good."""
    if not core.is_audited:
        return
    owner, role = (token.name, token.role) if token else (NO_OWNER, "")
    call = Call(core, Caller(core.config, owner, role, (Role(),), ([],), "/", via), Client(), "authenticate")
    call.decision, call.entry.facts["reason"] = "denied", reason
    if len(message) <= MOST_READ_BYTES:
        with contextlib.suppress(ValueError, RecursionError):
            params = msgspec.json.decode(message, type=_ToolCall).params
            if tool := TOOLS.get(params.name):
                call.tool = tool.name
                note_attempt(call, tool, params.arguments or {})
    await call.conclude("denied")
