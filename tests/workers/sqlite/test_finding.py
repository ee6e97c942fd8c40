import os
import sqlite3
from contextlib import closing

import msgspec
import pytest

from keepline.protocol.errors import ToolError
from keepline.protocol.finding import FindDatabases
from keepline.protocol.messages import JobLimits
from keepline.protocol.paths import PathScope
from keepline.workers.jobs import Job
from keepline.workers.sqlite import finding


def make(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE t(a)")


def find(*fences, private=(), described=None, result_bytes=1 << 20, **arguments):
    fences = tuple(tuple(map(str, fence)) for fence in fences)
    scope = PathScope(fences[0][0], fences, frozenset(map(str, private)))
    described = {str(path): text for path, text in (described or {}).items()}
    call = FindDatabases(described, [root for fence in fences for root in fence], **arguments)
    return finding.find_databases(call, Job(JobLimits(paths=scope, result_bytes=result_bytes)))


def names(result, folder):
    return [os.path.relpath(file.db_path, folder) for file in result.databases]


def test_only_databases_that_the_caller_may_open_are_listed_and_each_once(tmp_path):
    root = tmp_path / "root"
    make(root / "a.db", root / "deep/er/no extension", root / "state/own.db", root / "secret", tmp_path / "outside.db")
    make(root / os.fsdecode(b"\xff.db"), root / ".git/skipped.db", root / ".app/named.db")
    (root / "text.db").write_text("x" * 1024)
    (root / "empty.db").touch()
    for link, target in {"out.db": "../outside.db", "again.db": "a.db", "loop": ".", "up": "..", "no": "no"}.items():
        (root / link).symlink_to(target)
    os.mkfifo(root / "pipe.db")
    found = find([root, root / "deep", root / ".app"], private=[root / "state", root / "secret"])
    assert names(found, root) == [".app/named.db", "a.db", "deep/er/no extension"] and not found.truncated


def test_fences_add_up_and_a_missing_root_is_empty(tmp_path):
    make(tmp_path / "a/1.db", tmp_path / "b/2.db", tmp_path / "c/3.db")
    found = find([tmp_path], [tmp_path / "a", tmp_path / "b", tmp_path / "gone"])
    assert names(found, tmp_path) == ["a/1.db", "b/2.db"] and str(tmp_path) not in found.folders
    assert find([tmp_path], []).databases == []


def test_described_databases_come_first_but_a_description_opens_nothing(tmp_path):
    root = tmp_path / "root"
    make(root / "a.db", root / ".hidden/z.db", tmp_path / "pay.db")
    described = {root / ".hidden/z.db": "Orders", tmp_path / "pay.db": "Salaries", root / "gone.db": "Old"}
    found = find([root], described=described)
    assert [file.description for file in found.databases] == ["Orders", None]
    assert names(find([root], described=described, match="ORDER"), root) == [".hidden/z.db"]
    assert names(find([root], described=described, match="salaries"), root) == []


def test_a_folder_narrows_the_search_within_the_roots(tmp_path):
    make(tmp_path / "a.db", tmp_path / "sub/b.db")
    assert names(find([tmp_path], described={tmp_path / "a.db": "A"}, folder="sub"), tmp_path) == ["sub/b.db"]
    for folder, code in {"..": "denied", "a.db": "bad_path", "none": "bad_path", "\0": "bad_path"}.items():
        with pytest.raises(ToolError) as caught:
            find([tmp_path], folder=folder)
        assert caught.value.code == code


def test_a_large_tree_is_listed_in_part_the_shallowest_first(tmp_path, monkeypatch):
    make(tmp_path / "top.db", *(tmp_path / f"deep/{number}.db" for number in range(30)))
    found = find([tmp_path], result_bytes=1024)
    assert found.truncated and "top.db" in names(found, tmp_path) and len(msgspec.json.encode(found)) <= 1024
    monkeypatch.setattr(finding, "_MOST_ENTRIES", 2)
    assert (found := find([tmp_path])).truncated and names(found, tmp_path)[1:] == ["top.db"]
    monkeypatch.undo()
    monkeypatch.setattr(finding, "_WALK_S", -1)
    assert find([tmp_path]).truncated


def test_listing_leaves_no_connection_open_without_its_locks(users):
    users.run("DELETE FROM posts WHERE body = 'x'")
    assert len(find([users.path.parent]).databases) == 1
    users.shell("SELECT * FROM posts")  # finding no lock, it would delete the log under an open connection
    users.run("DELETE FROM posts", limits={"more_writes": True})
    assert users.shell("SELECT count(*) FROM posts") == "0\n"
