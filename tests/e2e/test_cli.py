"""The commands that need no daemon."""

import json
import os
import resource
import subprocess
import sys

import pytest

from keepline.supervisor import VERSION


def test_the_demo_passes_its_own_checks(home):
    shown = home.run("demo").stdout
    assert "kill -9" in shown and shown.endswith("Every check passed.\n")


def test_help_and_version_load_nothing_heavy(home):
    assert home.run("--version").stdout == f"keepline {VERSION}\n"
    command = [sys.executable, "-X", "importtime", "-m", "keepline.supervisor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "relay" in done.stdout and "argparse" in imported and not imported & {"mcp", "trio", "apsw"}


def test_call_prints_the_result_and_fails_with_the_tool(home):
    arguments = json.dumps({"db_path": "a.db", "sql": "CREATE TABLE t(x)"})
    assert json.loads(home.run("call", "sqlite_execute", "-", input=arguments).stdout)["db_created"] is True
    assert json.loads(home.run("call", "sqlite_execute", arguments, status=1).stdout)["error"]["code"] == "sql_error"


def test_options_stand_before_or_after_the_command(home):
    call = ["call", "sqlite_execute", '{"db_path": "a.db", "sql": "SELECT 1"}']
    for arguments in (["--read-only", *call], [*call, "--read-only"]):
        assert json.loads(home.run(*arguments, status=1).stdout)["error"]["code"] == "denied"


def test_wrong_usage_gets_one_line(home):
    for arguments, cause in [
        (["call", "telnet_lsit"], 'did you mean "telnet_list"?'),
        (["call", "telnet_list", "{oops"], "JSON object"),
        (["--role", "boss"], 'no role "boss"'),
        (["--config", "absent.toml"], "absent.toml"),
    ]:
        [complaint] = home.run(*arguments, status=2).stderr.splitlines()
        assert cause in complaint


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_standard_stream_counts_as_an_empty_one(home, closed):
    ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    done = home.run(input=ping, preexec_fn=lambda: os.close(closed))
    assert ('"result"' in done.stdout, done.stderr) == (closed == 2, "")


def test_what_the_system_refuses_gets_one_line(home):
    def in_a_deleted_folder():
        os.mkdir("gone")
        os.chdir("gone")
        os.rmdir("../gone")

    for prepare, status, cause in [
        (in_a_deleted_folder, 2, "the working folder has been deleted"),
        (lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1), 1, "No space left"),
        (lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (6, 6)), 1, "ulimit -n"),
    ]:
        [complaint] = home.run("call", "telnet_list", status=status, preexec_fn=prepare).stderr.splitlines()
        assert cause in complaint
