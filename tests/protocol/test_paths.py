import os

import pytest

from keepline.protocol.errors import ToolError
from keepline.protocol.paths import PathScope


def verdict(scope, path):
    try:
        return scope.resolve(path)
    except ToolError as error:
        return error.code


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a.db", "root/a.db"),
        ("missing/../a.db", "root/a.db"),
        ("out/../root/a.db", "root/a.db"),
        ("../root2/a.db", "denied"),
        ("out/a.db", "denied"),
        ("missing/../out/a.db", "denied"),
        ("loop/../out/a.db", "bad_path"),
        ("loop/../loop/../out/a.db", "bad_path"),
        ("loop/../hop/a.db", "bad_path"),
        ("", "bad_path"),
        ("a\0", "bad_path"),
    ],
)
def test_no_spelling_leads_out_of_a_root(tmp_path, path, expected):
    (root := tmp_path / "root").mkdir()
    (tmp_path / "root2").mkdir()
    (root / "out").symlink_to(tmp_path / "root2")
    (root / "loop").symlink_to("loop")
    (root / "hop").symlink_to("loop/../out")
    assert verdict(PathScope(str(root), ((str(root),),)), path).removeprefix(f"{tmp_path}{os.sep}") == expected


def test_the_shared_folder_is_open_except_for_a_secret_kept_in_it(tmp_path):
    scope = PathScope(str(tmp_path), private=(str(tmp_path), f"{tmp_path}/data/secret"), shared=f"{tmp_path}/data")
    assert verdict(scope, "data/a.db") == f"{tmp_path}/data/a.db"
    assert {verdict(scope, path) for path in ("tokens.json", "data/../tokens.json", "data2/a", "data/secret")} == {
        "denied"
    }


@pytest.mark.parametrize(
    ("path", "located"),
    [("a", "/base/a"), ("/a", "/a"), ("~", "/home/me"), ("~/a", "/home/me/a"), ("~root/a", "~root/a"), ("~\0", "~\0")],
)
def test_locating_asks_nobody_and_refuses_nothing(monkeypatch, path, located):
    monkeypatch.setenv("HOME", "/home/me/")
    assert PathScope("/base").locate(path) == located


@pytest.fixture
def me(tmp_path, monkeypatch):
    """A home folder, named through a link, as where /home is one."""
    for folder in (".ssh", ".config", ".app", "dotfiles", "work"):
        (tmp_path / "me" / folder).mkdir(parents=True)
    links = {
        "home": "me",
        "me/.bashrc": "dotfiles/bashrc",
        "me/.config/rc": "../dotfiles/rc",
        "me/.app/out": "../work",
        "me/.everything": "/",
        "me/work/keys": "../.ssh",
        "me/work/rc": "../.config/rc",
        "me/work/loop": "loop",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "me"


@pytest.mark.parametrize(
    "path",
    ["~/.ssh/key", "~/.new", "~/work/../.ssh/key", "~/work/keys/key", "~/.bashrc", "~/dotfiles/bashrc", "~/work/rc"],
)
@pytest.mark.parametrize("folder", ["work", ".", "..", "/", ".app"])
def test_the_homes_hidden_files_are_closed_by_any_name_from_any_other_folder(me, folder, path):
    folder = os.path.normpath(me / folder)
    assert verdict(PathScope(folder), path) == verdict(PathScope(folder, ((folder,),)), path) == "denied"


@pytest.mark.parametrize("path", ["~/a.csv", "~/work/.env", "~/dotfiles/notes", "~/work/loop", "/elsewhere/.a"])
def test_other_files_stay_open(me, path):
    assert verdict(PathScope("/"), path) == os.path.realpath(os.path.expanduser(path))


def test_a_root_the_working_folder_and_the_shared_folder_open_what_is_in_them(me):
    app = f"{me}/.app"
    for scope in (PathScope(app), PathScope(str(me), ((str(me), app),)), PathScope("/", shared=app)):
        assert verdict(scope, "~/.app/a.csv") == f"{app}/a.csv"
        assert verdict(scope, "~/.app/out/a.csv") == f"{me}/work/a.csv"
        assert verdict(scope, "~/.ssh/key") == "denied"


def test_a_relative_database_is_the_first_that_exists_and_is_allowed(tmp_path):
    for file in ("a/both.db", "b/both.db", "shut/late.db", "c/late.db", "shut/only.db"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    a, shut, b, c = (str(tmp_path / name) for name in ("a", "shut", "b", "c"))
    scope = PathScope(a, ((a, b, c), (a, shut, b, c)), other_bases=(shut, b, c))
    for name, root in {"both.db": a, "late.db": c, "only.db": a, "new.db": a}.items():
        assert scope.resolve_database(name) == scope.seeking(name).locate(name) == f"{root}/{name}"
    assert scope.seeking("late.db").resolve_database("both.db") == f"{a}/both.db"
    assert scope.resolve("late.db") == f"{a}/late.db"
