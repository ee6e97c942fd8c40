"""The manual's CI job, run as it is printed, with BusyBox as the board."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.client import PATIENCE_S
from support.inventory import entry

MANUAL = Path(__file__).parents[2] / "docs" / "long-sessions.md"


@pytest.mark.parametrize(
    ("tests", "passes"),
    [("echo 3 failed; exit 1", False), ("echo 'cat: x: No such file or directory'; echo 3 passed", True)],
    ids=["failing", "passing"],
)
def test_the_job_ends_as_its_tests_do_and_frees_the_board(home, port_of, tests, passes):
    home.config.write_text(entry("board", port_of("busybox"), groups=["rack"], max_sessions=1, platform="linux"))
    home.run("serve", "--detach")
    mcp = home.launch("relay")
    mcp.call("telnet_connect", device="board", session_id="setup")
    script = Path(mcp.call("telnet_run", session_id="setup", command="pwd")["output"], "run-tests")
    mcp.call("telnet_disconnect", session_id="setup")
    script.write_text(f"#!/bin/sh\n{tests}\n")
    script.chmod(0o700)

    recipe = re.search(r"## A CI farm\n.*?```sh\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    env = home.env | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), home.env["PATH"]])}
    job = subprocess.run(["sh", "-c", recipe], env=env, capture_output=True, text=True, timeout=PATIENCE_S)

    assert ("3 passed" if passes else "3 failed") in job.stdout, job
    assert (job.returncode == 0) == passes, job
    assert mcp.call("telnet_list")["sessions"] == []
