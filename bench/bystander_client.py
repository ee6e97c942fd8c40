"""The bystander: small calls to a daemon until its input ends. It has a process of its own, to time only the daemon."""

import contextlib
import functools
import select
import sys
import time
from collections.abc import Callable
from pathlib import Path

from bench.client import KEEPLINE, Client
from bench.timing import check

_PAUSE_S = 0.005


def _calls(client: Client, session: str, *, with_text_jobs: bool) -> list[Callable[[], bool]]:
    """Each says whether its answer was right."""
    use = functools.partial(client.call, session_id=session)
    plain = [
        lambda: client.call("sqlite_query", db_path="bystander.db", sql="SELECT 1")["rows"] == [[1]],
        lambda: use("telnet_run", command="word")["output"] == "WORD",
    ]
    text_jobs = [
        lambda: use("telnet_run", command="[7]", parse=True)["parsed"] == [{"value": 7}],
        lambda: "WORD" in use("telnet_read", format="screen")["data"],
        lambda: "WORD" in use("telnet_history", start=-200)["text"],
    ]
    return plain + text_jobs if with_text_jobs else plain


def main(device_port: int, *, with_text_jobs: bool) -> None:
    """Prints its longest wait, and the most processor time that the supervisor's loop spent during one wait."""
    with contextlib.closing(Client([*KEEPLINE, "relay"])) as client:
        schedstat = Path(f"/proc/{client.call('server_status')['pid']}/schedstat")

        def clocks_ns() -> tuple[int, int]:
            return time.perf_counter_ns(), int(schedstat.read_text().split()[0])

        session = client.call("telnet_connect", host="127.0.0.1", port=device_port)["session_id"]
        calls, longest = _calls(client, session, with_text_jobs=with_text_jobs), [0, 0]
        check(all(call() for call in calls), "a bystander's first calls")
        print("ready", flush=True)
        is_last = False
        while not is_last:
            is_last = bool(select.select([sys.stdin], [], [], _PAUSE_S)[0])
            for call in calls:
                before = clocks_ns()
                check(call(), "a bystander's call")
                longest = [
                    max(most, end - start) for most, start, end in zip(longest, before, clocks_ns(), strict=True)
                ]
        client.call("telnet_disconnect", session_id=session)
    print(*(ns / 1e6 for ns in longest))


if __name__ == "__main__":
    main(int(sys.argv[1]), with_text_jobs="text" in sys.argv[2:])
