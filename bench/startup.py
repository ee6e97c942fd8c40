"""From starting `keepline` to its first tool result, beside a bare `import mcp`."""

import os
import statistics
import subprocess
import sys
import time

from bench.client import KEEPLINE, Client, scratch_home
from bench.timing import check


def measure() -> dict[str, float]:
    ours, bare = [], []
    with scratch_home() as (folder, env):
        for _ in range(15):
            started_at = time.perf_counter()
            client = Client(KEEPLINE, env=env, cwd=folder)
            check(client.call("sqlite_query", db_path="a.db", sql="SELECT 1")["rows"] == [[1]], "the first query")
            ours.append(time.perf_counter() - started_at)
            client.close()
            started_at = time.perf_counter()
            # Like the server, it is timed to its first output and not to its exit.
            with subprocess.Popen(
                [sys.executable, "-c", "import mcp; print(flush=True)"], stdout=subprocess.PIPE
            ) as process:
                assert process.stdout
                os.read(process.stdout.fileno(), 1)
                bare.append(time.perf_counter() - started_at)
    embedded_s, import_s = statistics.median(ours), statistics.median(bare)
    return {"start.embedded_s": embedded_s, "start.import_mcp_s": import_s, "start.ratio": embedded_s / import_s}
