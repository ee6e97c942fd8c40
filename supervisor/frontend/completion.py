"""Completing the arguments of prompts and resource templates, with only what the caller could list for itself."""

import contextlib
import heapq
from collections.abc import Awaitable, Callable, Collection

import mcp_types as types

from keepline.protocol.errors import ToolError
from keepline.supervisor.config.inventory import labels_of
from keepline.supervisor.frontend.addresses import FORMS
from keepline.supervisor.frontend.prompts import prompt_named
from keepline.supervisor.frontend.request_context import RequestContext
from keepline.supervisor.tools.call import InputRequired

_MOST_VALUES = 100  # the protocol's limit
_LONGEST_TYPED = 20_000
_TABLE_NAME_BYTES = 1 << 20
_TABLES_WITHIN_S = 2

Given = dict[str, str]


async def complete(context: RequestContext, params: types.CompleteRequestParams) -> types.CompleteResult:
    name, typed = params.argument.name, params.argument.value
    if len(typed) > _LONGEST_TYPED:  # each value repeats it
        raise ToolError("limit_exceeded", f"a value of over {_LONGEST_TYPED} characters is not completed")
    candidates: Collection[str] = ()
    if name in _arguments_of(context, params.ref) and name in _SOURCES and context.may(_SOURCES[name][0]):
        # A path that is half typed or forbidden has no tables, and a completion cannot ask for the client's roots.
        with contextlib.suppress(ToolError, InputRequired):
            candidates = await _SOURCES[name][1](context, (params.context and params.context.arguments) or {})
    last = typed.rpartition(",")[2].lstrip() if name == "devices" else typed
    before, wanted = typed.removesuffix(last), last.casefold()
    unused = set(candidates) - {listed.strip() for listed in before.split(",")}
    found = [candidate for candidate in unused if wanted in candidate.casefold()]
    best = heapq.nsmallest(_MOST_VALUES, found, key=lambda each: (not each.casefold().startswith(wanted), each))
    values = [before + candidate for candidate in best]
    return types.CompleteResult(
        completion=types.Completion(values=values, total=len(found), has_more=len(found) > len(values))
    )


def _arguments_of(
    context: RequestContext, reference: types.PromptReference | types.ResourceTemplateReference
) -> list[str]:
    if isinstance(reference, types.PromptReference):
        prompt = prompt_named(context, reference.name)
        return [*prompt.required, *prompt.optional]
    if not any(form.template == reference.uri for form in FORMS.values()):
        raise ToolError("invalid_argument", f'there is no template "{reference.uri[:200]}"; list the templates')
    return [name for name in _SOURCES if f"{{{name}}}" in reference.uri]


async def _sessions(context: RequestContext, _: Given) -> list[str]:
    return [session["session_id"] for session in (await context.use("telnet_list", include_inactive=True))["sessions"]]


async def _devices(context: RequestContext, _: Given) -> list[str]:
    return [device.name for device in await context.devices()]


async def _devices_and_groups(context: RequestContext, _: Given) -> list[str]:
    return labels_of(await context.devices())


async def _tables(context: RequestContext, given: Given) -> list[str]:
    if not (db_path := given.get("db_path")):
        return []
    timeout_s = min(_TABLES_WITHIN_S, context.core.config.keys.limits.wait_s)
    listed = await context.use("sqlite_list_tables", db_path=db_path, max_bytes=_TABLE_NAME_BYTES, timeout_s=timeout_s)
    return [*listed["tables"], *listed["views"]]


_SOURCES: dict[str, tuple[str, Callable[[RequestContext, Given], Awaitable[list[str]]]]] = {
    "session_id": ("telnet_list", _sessions),
    "device": ("telnet_devices", _devices),
    "devices": ("telnet_devices", _devices_and_groups),
    "table": ("sqlite_list_tables", _tables),
}
