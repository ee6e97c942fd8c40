"""The manual is whole, true to the code, and the same in both languages."""

import json
import re
import tomllib
import typing
from pathlib import Path

import msgspec
import pytest

from keepline.protocol.errors import ErrorCode
from keepline.supervisor.cli.main import build_parser
from keepline.supervisor.config.keys import Keys, Role
from keepline.supervisor.tools import reference

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), ROOT / "README.ko.md"]
ENGLISH = [page for page in PAGES if not page.name.endswith(".ko.md")]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text("utf-8")


def structure(page):
    """Its headings, code blocks, list items and table rows, in order."""
    prose = CODE_BLOCK.sub(r"```\1", text_of(page))
    marks = re.findall(r"^(?:#+ |```\w*|- |\d+\. |!\[|\|.*)", prose, re.MULTILINE)
    return ["|" * len(re.findall(r"(?<!\\)\|", mark)) or mark for mark in marks]


@pytest.mark.parametrize("page", ENGLISH, ids=lambda page: page.name)
def test_each_page_has_a_korean_twin_of_the_same_structure(page):
    twin = page.with_suffix(".ko.md")
    assert structure(twin) == structure(page)
    assert re.search("[가-힣]", text_of(twin))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_parse(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", CODE_BLOCK.sub("", text_of(page))):
        assert (page.parent / target).exists(), target
    for language, code in CODE_BLOCK.findall(text_of(page)):
        if language == "toml":
            assert tomllib.loads(code)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", text_of(ROOT / "README.md")))
    assert listed == {page.name for page in ENGLISH if page.parent == DOCS}


def test_the_tool_reference_is_what_the_table_gives():
    assert json.loads(text_of(DOCS / "tools.ko.json")).keys() == reference.english_phrases()
    for page, wanted in reference.pages(DOCS).items():
        assert text_of(page) == wanted, "run: python -m keepline.supervisor.tools.reference docs"


def test_every_error_code_is_explained():
    explained = re.findall(r"^\| `(\w+)` \|", text_of(DOCS / "tools.md").partition(reference.MARKER)[0], re.MULTILINE)
    assert set(explained) == set(typing.get_args(ErrorCode))


def test_every_config_key_is_explained_with_its_true_default():
    sections = {name: getattr(Keys(), name) for name in Keys.__struct_fields__ if name not in ("devices", "roles")}
    for name, defaults in (sections | {"roles.NAME": Role()}).items():
        table = text_of(DOCS / "configuration.md").partition(f"### [{name}]")[2].partition("###")[0]
        rows = re.findall(r"^\| `(\w+)` \| `?(.*?)`? \|", table, re.MULTILINE)
        assert {key: json.loads(default or "null") for key, default in rows} == msgspec.to_builtins(defaults), name


def test_every_command_and_flag_is_in_the_manual():
    manual = "".join(map(text_of, ENGLISH))
    commands = next(
        action
        for action in build_parser()._actions
        if action.choices and action.dest != "tools" and isinstance(action.choices, dict)
    )
    for name, parser in commands.choices.items():
        assert f"keepline {name}" in text_of(DOCS / "configuration.md")
        assert {flag for flag in re.findall(r"--[a-z-]+", parser.format_usage()) if flag not in manual} == set()
