import json
import os
import time

import pytest

from keepline.supervisor.access.caller import Restrictions, local_caller
from keepline.supervisor.config.loading import load_config
from keepline.supervisor.console.sign_ins import INVITATION_S, SIGN_IN_S, SignIns
from keepline.supervisor.runtime.folders import StateFolder


@pytest.fixture
def start(tmp_path):
    """What a daemon has after starting with this config, and a way to invite someone to it."""

    def start(config="[roles.noc]", **own_limits):
        (tmp_path / "config.toml").write_text(config)
        loaded = load_config(str(tmp_path / "config.toml"), StateFolder(str(tmp_path / "state")))
        sign_ins = SignIns(loaded, Restrictions("/", **own_limits))
        return sign_ins, lambda **limits: sign_ins.invite(local_caller(loaded, Restrictions("/", **limits), "socket"))

    return start


def wait(monkeypatch, seconds):
    then = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: then)


async def test_an_invitation_works_once_and_not_for_long(start, monkeypatch):
    sign_ins, invite = start()
    code, late = invite(), invite()
    assert await sign_ins.redeem(code)
    assert not await sign_ins.redeem(code)
    assert not await sign_ins.redeem("")
    wait(monkeypatch, INVITATION_S + 1)
    assert not await sign_ins.redeem(late)


async def test_a_sign_in_needs_both_of_its_own_credentials_and_expires(start, monkeypatch):
    sign_ins, invite = start()
    ours, theirs = await sign_ins.redeem(invite()), await sign_ins.redeem(invite())
    assert sign_ins.find(ours.key, ["from another port", ours.cookie])
    assert not sign_ins.find(ours.key, [])
    assert not sign_ins.find(ours.key, [theirs.cookie])
    assert not sign_ins.find(ours.cookie, [ours.cookie])
    wait(monkeypatch, SIGN_IN_S + 1)
    assert not sign_ins.find(ours.key, [ours.cookie])


async def test_the_file_is_private_versioned_and_holds_no_secret(start, tmp_path):
    sign_ins, invite = start()
    credentials = await sign_ins.redeem(code := invite())
    file = tmp_path / "state" / "console.json"
    assert os.stat(file).st_mode & 0o777 == 0o600
    assert json.loads(file.read_text())["version"] == 1
    assert not any(secret in file.read_text() for secret in (code, *credentials))


async def test_a_restart_keeps_a_sign_in_with_its_limits_and_not_one_that_ended(start, tmp_path):
    sign_ins, invite = start()
    kept, ended = await sign_ins.redeem(invite(tools="sqlite", roots=["/srv"])), await sign_ins.redeem(invite())
    await sign_ins.end(sign_ins.find(ended.key, [ended.cookie]))
    later, _ = start()
    caller = later.caller_of(later.find(kept.key, [kept.cookie]))
    assert caller.may_call("sqlite_execute", is_read_only=False)
    assert not caller.may_call("telnet_list", is_read_only=True)
    assert caller.paths.fences == (("/srv",),)
    assert not later.find(ended.key, [ended.cookie])


async def test_limits_that_came_after_a_sign_in_bind_it(start):
    sign_ins, invite = start()
    cookie, key = await sign_ins.redeem(invite(role="noc"))
    for later, _ in [start("[roles.noc]\nread_only = true"), start(read_only=True)]:
        assert later.caller_of(later.find(key, [cookie])).is_read_only
    later, _ = start('[roles.noc]\n[sqlite]\nroots = ["/srv"]')
    assert later.caller_of(later.find(key, [cookie])).paths.fences == (("/srv",),)
    without_the_role, _ = start("")
    assert not without_the_role.find(key, [cookie])


@pytest.mark.parametrize("content", ["", "{", '{"version": 2, "sign_ins": []}'])
async def test_a_file_that_cannot_be_read_only_signs_everyone_out(start, tmp_path, content, caplog):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "console.json").write_text(content)
    sign_ins, invite = start()
    assert "must sign in" in caplog.text
    assert await sign_ins.redeem(invite())
