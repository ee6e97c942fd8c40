"""Parsing a message of megabytes in steps, between which other clients are served."""

import contextlib
from typing import Any

import msgspec

from keepline.supervisor.frontend import jsonrpc
from keepline.supervisor.runtime.tasks import let_others_in

_STEP_BYTES = 1 << 17
_MAY_BE_JSON_TEXT = ("rows", "statements", "params", "named_params")  # which would otherwise be parsed in one go
_outline = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | str | int | float | bool | None).decode


async def parse(line: bytes | jsonrpc.Oversized, max_bytes: int, max_depth: int) -> Any:
    """As `jsonrpc.parse`. It waits only for a long message."""
    if isinstance(line, jsonrpc.Oversized) or len(line) <= _STEP_BYTES:
        return jsonrpc.parse(line, max_bytes, max_depth)
    try:
        message = await _decode_long(line.removeprefix(jsonrpc.BYTE_ORDER_MARK), max_depth)
    except (ValueError, RecursionError) as error:
        raise jsonrpc.refusal(line, max_depth, error) from None
    match message:
        case {"params": {"arguments": dict(arguments)}}:
            for name in _MAY_BE_JSON_TEXT:
                if isinstance(text := arguments.get(name), str) and len(text) > _STEP_BYTES:
                    with contextlib.suppress(ValueError, RecursionError):  # the tool will say what it expected
                        arguments[name] = await _decode_long(text.encode(), max_depth)
    return message


async def _decode_long(text: bytes | msgspec.Raw, max_depth: int) -> Any:
    await let_others_in()
    if not isinstance(outline := _outline(text), dict | list):
        return outline
    if not max_depth:
        raise RecursionError
    values: list[Any] = []
    step: list[msgspec.Raw] = []
    size = 0
    for item in outline.values() if isinstance(outline, dict) else outline:
        if step and size + len(item) > _STEP_BYTES:
            await let_others_in()
            values += jsonrpc.decode(b"[%s]" % b",".join(step), max_depth)
            step, size = [], 0
        if len(item) > _STEP_BYTES:
            values.append(await _decode_long(item, max_depth - 1))
        else:
            step.append(item)
            size += len(item) + 1
    values += jsonrpc.decode(b"[%s]" % b",".join(step), max_depth)
    return dict(zip(outline, values, strict=True)) if isinstance(outline, dict) else values
