import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

from keepline.supervisor.access.tokens import TokenError, TokenFile, add_token, digest, read_tokens, revoke_token
from keepline.supervisor.runtime.folders import StateFolder


@pytest.fixture
def state(tmp_path):
    return StateFolder(str(tmp_path / "state"))


def test_only_a_hash_is_kept_in_a_private_versioned_file(state):
    secret = add_token(state, "ci", "operator", None)
    text = Path(state.tokens).read_text()
    assert secret not in text and json.loads(text)["version"] == 1
    assert [token.sha256 for token in read_tokens(state)] == [digest(secret)]
    assert stat.S_IMODE(os.stat(state.tokens).st_mode) == 0o600


@pytest.mark.parametrize("name", ["", "local", "Local", ".", "..", "a/b", "a b", "a\n", "é", "x" * 65, "ci", "CI"])
def test_a_name_that_could_be_anothers_is_refused(state, name):
    add_token(state, "ci", "operator", None)
    with pytest.raises(TokenError):
        add_token(state, name, "operator", None)
    assert len(read_tokens(state)) == 1


def test_editors_at_once_lose_nothing(state):
    with ThreadPoolExecutor(8) as threads:
        secrets = list(threads.map(lambda number: add_token(state, f"t{number}", "viewer", None), range(24)))
    assert {token.sha256 for token in read_tokens(state)} == set(map(digest, secrets))


def test_a_revocation_shows_in_more_than_the_files_time(state):
    add_token(state, "ci", "operator", None)
    before = os.stat(state.tokens).st_ino
    revoke_token(state, "ci")
    assert os.stat(state.tokens).st_ino != before and read_tokens(state) == []


def test_revoking_a_misspelt_name_suggests_the_right_one(state):
    add_token(state, "builder", "operator", None)
    with pytest.raises(TokenError, match='did you mean "builder"'):
        revoke_token(state, "bulder")


@pytest.mark.parametrize(("text", "words"), [("{", "damaged"), ('{"version": 2, "tokens": 7}', "later release")])
def test_a_file_that_cannot_be_read_is_not_overwritten(state, text, words):
    state.make()
    Path(state.tokens).write_text(text)
    with pytest.raises(TokenError, match=words):
        add_token(state, "ci", "operator", None)
    assert Path(state.tokens).read_text() == text


async def test_every_change_made_before_a_look_is_seen_by_it_however_many_look(state):
    file = TokenFile(state)

    async def come_and_go(name):
        secret = add_token(state, name, "viewer", None)
        assert digest(secret) in await file.tokens()
        revoke_token(state, name)
        assert digest(secret) not in await file.tokens()

    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(come_and_go, f"t{number}")
