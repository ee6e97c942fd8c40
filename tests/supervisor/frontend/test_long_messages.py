"""A message that is parsed in steps reads as it would in one."""

import json

import pytest

from keepline.supervisor.frontend import jsonrpc, long_messages

ROWS = [{"n": number, "text": "한,]" * 20, "more": [1.5, None]} for number in range(2000)]
LONG = "x" * 200_000


def nested(levels, value):
    return value if not levels else [nested(levels - 1, value)]


@pytest.mark.parametrize(
    "line",
    [
        json.dumps({"id": 1, "a": 2**70, "rows": ROWS, "text": LONG, "last": {}}).encode(),
        b"\xef\xbb\xbf" + json.dumps(ROWS, indent=1).encode(),
        b"7" + b" " * 200_000,
        b'{"id": 1, "text": "%s\xff"}' % LONG.encode(),
        b'{"id": 1, "a": "\\ud800", "text": "%s"}' % LONG.encode(),
        json.dumps(ROWS).encode()[:-1],
        *(json.dumps(nested(levels, value)).encode() for levels in range(4, 10) for value in (LONG, ROWS)),
    ],
    ids=lambda line: f"{line[:12]!r}{len(line)}",
)
async def test_it_gives_the_same_value_or_the_same_refusal(line):
    try:
        expected = jsonrpc.parse(line, 1 << 24, 8)
    except jsonrpc.Malformed as whole:
        with pytest.raises(jsonrpc.Malformed) as in_steps:
            await long_messages.parse(line, 1 << 24, 8)
        reply = in_steps.value.reply
        assert (reply["id"], reply["error"]["code"]) == (whole.reply["id"], whole.reply["error"]["code"])
    else:
        assert await long_messages.parse(line, 1 << 24, 8) == expected
