from datetime import UTC, datetime

import pytest

from keepline.supervisor.cli.tokens import parse_expiry
from keepline.supervisor.runtime.refusal import Refusal

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("given", ["36h", "1.5d", "2030-01-02T12:00", "2030-01-02T21:00+09:00"])
def test_an_expiry_is_a_duration_or_a_time_in_utc(given):
    assert parse_expiry(given, NOW) == datetime(2030, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize("given", ["", "30", "0s", "-1d", "soon", "2020-01-01", "9" * 30 + "d"])
def test_any_other_expiry_is_refused(given):
    with pytest.raises(Refusal, match="--expires"):
        parse_expiry(given, NOW)


def test_the_list_shows_roles_and_expiry_and_no_secret(home):
    secret = home.run("token", "add", "ci", "--role", "viewer", "--expires", "2999-01-01").stdout.strip()
    listed = home.run("token", "list").stdout
    name, role, _, expiry, used = listed.splitlines()[1].split()
    assert (name, role, expiry, used) == ("ci", "viewer", "2999-01-01T00:00:00Z", "never") and secret not in listed


@pytest.mark.parametrize(
    ("flags", "words"), [("", "--role"), ("--role boss", "no role"), ("--role admin --tools sqlite", "only limit")]
)
def test_a_token_needs_a_role_and_takes_no_other_limit(home, flags, words):
    assert words in home.run("token", "add", "ci", *flags.split(), status=2).stderr
