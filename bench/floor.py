"""The least that this design can cost: trio and msgspec in front of one forked apsw worker, and nothing else.

No validation, policy, deadlines, cancellation or paging. It is a yardstick for the benchmark, and no use to anyone.
"""

import os
import socket
import sys

import apsw
import msgspec
import trio


def _work(pipe: socket.socket, database: str) -> None:
    connection = apsw.Connection(database)
    for sql in pipe.makefile("rb"):
        pipe.sendall(msgspec.json.encode({"rows": connection.execute(sql.decode()).fetchall()}) + b"\n")


async def _front(pipe: socket.socket) -> None:
    results, unfinished = pipe.makefile("rb"), b""
    while True:
        await trio.lowlevel.wait_readable(0)
        if not (data := os.read(0, 1 << 16)):
            return
        *lines, unfinished = (unfinished + data).split(b"\n")
        for message in map(msgspec.json.decode, lines):
            reply = {}
            if message["method"] == "tools/call":
                pipe.sendall(message["params"]["arguments"]["sql"].encode() + b"\n")
                await trio.lowlevel.wait_readable(pipe)
                result = results.readline()[:-1]
                reply = {
                    "content": [{"type": "text", "text": result.decode()}],
                    "structuredContent": msgspec.Raw(result),
                }
            if "id" in message:
                os.write(1, msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], "result": reply}) + b"\n")


if __name__ == "__main__":
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        trio.run(_front, ours)
    else:
        ours.close()
        _work(theirs, sys.argv[1])
