"""A command that names a config is never served by a daemon that has another."""

import json

import pytest

from support.devices import echoing
from support.installation import Installation

STRICT = '[sqlite]\nroots = ["only"]\n[roles.noc]\nread_only = true\n'
WRITE = {"db_path": "../outside.db", "sql": "CREATE TABLE t(x)"}
CALL = ("call", "sqlite_execute", json.dumps(WRITE))


@pytest.fixture
def strict(home):
    (home.folder / "only").mkdir()
    (file := home.folder / "strict.toml").write_text(STRICT)
    return file


def test_every_command_refuses_a_daemon_with_another_config(home, strict, device):
    mcp = home.launch("relay")
    session, started = mcp.connect(device(echoing)), mcp.call("server_status")["uptime_s"]
    create = ("call", "sqlite_execute", json.dumps(WRITE | {"db_path": "outside.db"}))
    for command in create, ["relay"], ["ps"], ["ps", "--role", "noc"], ["watch", session], ["console"], ["restart"]:
        done = home.run(*command, "--config", strict, input="", status=2)
        assert not done.stdout
        assert all(part in done.stderr for part in (str(home.config), str(strict), "keepline stop", "--state-dir"))
    home.env["KEEPLINE_CONFIG"] = str(strict)
    assert "differs" in home.run(*create, status=2).stderr
    assert not (home.folder / "outside.db").exists() and mcp.call("server_status")["uptime_s"] > started
    home.run("stop")  # the way out, which must not be refused too
    home.run("serve", "--detach")
    assert "denied" in home.run(*CALL, status=1).stdout


def test_a_file_that_has_changed_is_refused_until_a_restart(home, strict):
    mcp = home.launch("relay")
    home.config.write_text(STRICT)
    assert "has changed" in (said := home.run(*CALL, status=2).stderr) and "keepline restart" in said
    home.run("restart")
    assert "denied" in home.run(*CALL, status=1).stdout
    assert mcp.error("sqlite_execute", **WRITE)["code"] == "denied"


def test_so_is_a_change_to_a_file_that_it_names(home):
    home.config.write_text('[telnet]\ninventory = "devices.csv"\nplatforms = ["platforms"]\n')
    (inventory := home.folder / "devices.csv").write_text(before := "name,host,groups\nr1,127.0.0.1,lab\n")
    (home.folder / "platforms").mkdir()
    home.run("serve", "--detach")
    inventory.write_text(before.replace("lab", "core"))
    assert "has changed" in home.run("ps", status=2).stderr
    inventory.write_text(before)
    home.run("ps")
    (home.folder / "platforms/acme.toml").write_text("errors = ['NOPE']\n")
    assert "has changed" in home.run("ps", status=2).stderr


def test_only_what_a_config_means_counts(home, strict):
    home.config.write_text(STRICT)
    home.run("serve", "--detach", "--root", home.folder)
    home.config.write_text(f"# a remark\n{STRICT}[telnet]\nrecord = false\n")
    home.run("ps")
    home.run("restart", "--config", strict)
    (elsewhere := home.folder / "only/strict.toml").write_text(STRICT)  # where "only" is another folder
    home.run("ps", "--config", elsewhere, status=2)
    assert "missing.toml" in home.run("ps", "--config", "missing.toml", status=2).stderr
    del home.env["KEEPLINE_CONFIG"]
    home.run("ps")


def test_a_relay_does_not_follow_to_a_laxer_daemon(home, strict):
    mcp = home.launch("relay", "--config", strict)
    home.run("stop")
    home.run("serve", "--detach")
    error = mcp.error("sqlite_execute", db_path="outside.db", sql="CREATE TABLE t(x)")
    assert (error["code"], error["outcome"]) == ("denied", "not_applied") and "differs" in error["message"]
    home.run("stop")
    assert "outside the allowed" in mcp.error("sqlite_execute", **WRITE)["message"]


def test_the_first_releases_daemon_is_refused_until_a_restart(home, strict):
    installation = Installation(home.folder / "site-packages")
    home.env["PYTHONPATH"], program = str(installation.folder), home.program
    home.program = installation.install_commit("3f113c6")
    home.run("serve", "--detach")
    home.run("ps")  # that release detaches before it serves
    installation.install_working_tree()
    home.program = program
    assert "earlier release" in (said := home.run("ps", status=2).stderr) and "keepline restart" in said
    assert "differs" in home.run("restart", "--config", strict, status=2).stderr  # which only its successor can tell
    home.run("ps")


def test_a_token_gets_the_roles_and_the_node_of_the_daemon_that_runs(home, strict):
    strict.write_text(STRICT + '[server]\nnode = "a"\n')
    home.run("serve", "--detach", "--config", strict)
    del home.env["KEEPLINE_CONFIG"]
    assert home.run("token", "add", "night", "--role", "noc").stdout.startswith("kl_a.")
