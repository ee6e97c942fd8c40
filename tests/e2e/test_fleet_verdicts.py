"""fail_on, check_exit and warnings in a fleet run: in its results, and in its table."""

import contextlib
import json
import sqlite3

import pytest

from support.devices import router
from support.inventory import entry


@pytest.fixture
def outcomes(home, tmp_path):
    """Runs the commands twice, and gives the named fields of the results, once the stored rows agree with them."""

    def outcomes(config, commands, fields, **more):
        mcp, db = home.launch(config=config), str(tmp_path / "fleet.db")
        arguments = {"devices": ["box"], "commands": commands, **more}
        results = mcp.call("fleet_run", **arguments)["results"]
        failures = mcp.call("fleet_run", **arguments, db_path=db)["results"]
        assert failures == [each for each in results if each["status"] == "error"]
        with contextlib.closing(sqlite3.connect(db)) as connection:
            rows = connection.execute(f"SELECT {', '.join(fields)} FROM fleet_results ORDER BY rowid").fetchall()
        stored = [[json.loads(v) if f == "warnings" and v else v for f, v in zip(fields, r, strict=True)] for r in rows]
        assert stored == [[each.get(field) for field in fields] for each in results]
        return stored

    return outcomes


def test_fail_on_stops_a_device_at_the_line_that_matches(outcomes, device):
    box = device(router({b"good": b"PASS\r\n", b"bad": b"one\r\nFAIL: two\r\nthree\r\n"}))
    commands, fields = ["good", "good\nbad\nnever", "never"], ["status", "failed_line", "error"]
    good, bad, never = outcomes(entry("box", box.port), commands, fields, fail_on="^FAIL")
    assert (good, bad, never[0]) == (["done", None, None], ["error", 2, "FAIL: two"], "skipped")
    assert not any(b"never" in peer.typed for peer in box.peers)


def test_check_exit_lets_a_real_shells_exit_code_decide(outcomes, port_of):
    config = entry("box", port_of("busybox"), platform="linux")
    found = outcomes(config, ["true", "sh -c 'exit 3'", "true"], ["status", "exit_code"], check_exit=True)
    assert found == [["done", 0], ["error", 3], ["skipped", None]]


def test_what_a_line_of_configuration_prints_is_a_warning(outcomes, device):
    outputs = {b"hostname r1": b"", b"portfast": b"Only for a single host\r\n"}
    config = entry("box", device(router(outputs, prompt=b"r1(config)#")).port, platform="cisco_ios", login=False)
    found = outcomes(config, ["hostname r1\nportfast"], ["status", "warnings"])
    assert found == [["done", [{"line": 2, "text": "Only for a single host"}]]]
