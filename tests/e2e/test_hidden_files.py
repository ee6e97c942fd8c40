"""With no config, no tool reads or creates a hidden file of the home folder, even when it works in that folder."""

import contextlib
import sqlite3

import pytest

from support.home import Home

FILES = {".ssh/key": "one\ntwo\n", ".hushlogin": "", "dotfiles/bashrc": "alias l=ls\n"}


@pytest.fixture(scope="module")
def me(tmp_path_factory):
    folder = tmp_path_factory.mktemp("me")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / ".bashrc").symlink_to("dotfiles/bashrc")
    return folder


@pytest.fixture(scope="module")
def client(me):
    with contextlib.closing(Home(me)) as home:
        home.env["HOME"] = str(me)
        client = home.launch(config='[devices.r1]\nhost = "127.0.0.1"\nport = 1\n')
        client.call("sqlite_execute", db_path="a.db", sql="CREATE TABLE t(x)")
        yield client


@pytest.mark.parametrize("path", ["~/.ssh/key", "~/.ssh/new", ".new", ".hushlogin", "~/.bashrc", "dotfiles/bashrc"])
def test_no_tool_reads_writes_or_creates_one(me, client, path):
    as_a_file = [
        client.error("sqlite_import", db_path="a.db", file=path, format="csv", table="loot"),
        client.error("sqlite_export", db_path="a.db", file=path, format="csv", sql="SELECT 1", overwrite=True),
        client.error("sqlite_export", db_path="a.db", file=path, format="sqlite", overwrite=True),
        client.error("sqlite_execute", db_path="a.db", sql=f"VACUUM INTO '{path}'"),
    ]
    as_a_database = [
        client.error("sqlite_execute", db_path=path, sql="CREATE TABLE t(x)"),
        client.error("sqlite_query", db_path=path, sql="SELECT 1"),
        client.error("sqlite_execute", db_path="a.db", sql=f"ATTACH '{path}' AS o; CREATE TABLE o.t(x)"),
        client.error("fleet_run", devices=["r1"], commands=["show version"], db_path=path),
    ]
    has_text = path.endswith(("key", "bashrc"))
    assert {error["code"] for error in as_a_file} == {"denied"}
    assert {error["code"] for error in as_a_database} == {"not_a_database" if has_text else "denied"}
    assert {name: (me / name).read_text() for name in FILES} == FILES
    assert [file.name for file in (me / ".ssh").iterdir()] == ["key"] and not (me / ".new").exists()


def test_an_applications_database_still_opens(me, client):
    (me / ".app").mkdir()
    with contextlib.closing(sqlite3.connect(me / ".app/notes.db")) as database:
        database.execute("CREATE TABLE notes(x)")
    client.call("sqlite_execute", db_path="~/.app/notes.db", sql="INSERT INTO notes VALUES (1)")
    client.call("sqlite_execute", db_path="a.db", sql="ATTACH '~/.app/notes.db' AS o; INSERT INTO o.notes VALUES (2)")
    assert client.call("sqlite_export", db_path="~/.app/notes.db", table="notes", file="notes.csv")["rows"] == 2
