import os
import sqlite3
from contextlib import closing

from keepline.protocol.paths import PathScope
from keepline.supervisor.console import databases
from keepline.supervisor.console.databases import walk


def make(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE t(a)")


def names(folder, *fences, private=()):
    scope = PathScope(str(folder), tuple(tuple(map(str, fence)) for fence in fences), tuple(map(str, private)))
    return [file.name for file in walk(scope).files]


def test_only_databases_that_the_caller_may_reach_are_listed(tmp_path):
    root = tmp_path / "root"
    make(root / "a.db", root / "deep/er/no extension", root / "state/own.db", tmp_path / "outside.db")
    make(root / os.fsdecode(b"\xff.db"))
    (root / "text.db").write_text("not a database")
    (root / "link.db").symlink_to(tmp_path / "outside.db")
    (root / "loop").symlink_to(root)
    os.mkfifo(root / "pipe.db")
    assert names(root, [root, root / "deep"], private=[root / "state"]) == ["a.db", "deep/er/no extension"]


def test_fences_add_up_and_a_missing_root_is_empty(tmp_path):
    make(tmp_path / "a/1.db", tmp_path / "b/2.db", tmp_path / "c/3.db")
    assert names(tmp_path, [tmp_path], [tmp_path / "a", tmp_path / "b", tmp_path / "gone"]) == ["a/1.db", "b/2.db"]
    assert names(tmp_path, [tmp_path], []) == []


def test_a_large_tree_is_listed_in_part_the_shallowest_first(tmp_path, monkeypatch):
    make(tmp_path / "top.db", *(tmp_path / f"deep/{number}.db" for number in range(5)))
    monkeypatch.setattr(databases, "MOST_ENTRIES", 3)
    found = walk(PathScope(str(tmp_path), ((str(tmp_path),),)))
    assert found.is_partial
    assert [file.name for file in found.files][1:] == ["top.db"]
