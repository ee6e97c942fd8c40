"""`keepline token add`, `list`, `rotate` and `revoke`. They edit the token file, which a running daemon follows."""

import os
import re
from datetime import UTC, datetime, timedelta

from keepline.supervisor.access.tokens import (
    Token,
    TokenError,
    add_token,
    last_use,
    read_tokens,
    revoke_token,
    rotate_token,
)
from keepline.supervisor.cli.daemon_client import introduction
from keepline.supervisor.cli.terminal import print_table
from keepline.supervisor.config.loading import ConfigError, load_config
from keepline.supervisor.daemon.options import Options
from keepline.supervisor.runtime.folders import StateFolder, named_config_file
from keepline.supervisor.runtime.refusal import Refusal

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_LONGEST_S = 1e11


def token(options: Options) -> int:
    if options.action != "list" and options.name is None:
        raise Refusal(f"give the token's name: keepline token {options.action} NAME")
    try:
        {"add": _add, "list": _list, "rotate": _rotate, "revoke": _revoke}[options.action](options)
    except (ConfigError, TokenError) as error:
        raise Refusal(str(error)) from None
    return 0


def parse_expiry(given: str, now: datetime) -> datetime:
    try:
        moment = datetime.fromisoformat(given) if (duration := _duration(given)) is None else now + duration
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Refusal(f'--expires takes a duration (90s, 15m, 12h, 30d) or an ISO 8601 time, not "{given}"') from None
    if moment <= now:
        raise Refusal(f"--expires {given} has already passed")
    return moment


def _duration(given: str) -> timedelta | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", given)
    seconds = float(found[1]) * _UNIT_S[found[2]] if found else _LONGEST_S
    return timedelta(seconds=seconds) if seconds < _LONGEST_S else None


def _add(options: Options) -> None:
    if options.root or options.tools or (options.role and options.read_only):
        raise Refusal("a token's only limit is its role; define one under [roles.NAME] in the config, and give --role")
    if not (role := "viewer" if options.read_only else options.role):
        raise Refusal("give the token a role: --role admin, operator, viewer, or one from the config")
    file = named_config_file(options.config) or introduction(options).get("config", {}).get("file")
    (config := load_config(file if file and os.path.exists(file) else options.config, options.state)).role(role)
    expires_at = None if options.expires is None else parse_expiry(options.expires, datetime.now(UTC))
    print(add_token(options.state, options.name, role, expires_at, options.node or config.keys.server.node))


def _list(options: Options) -> None:
    print_table(
        ["NAME", "ROLE", "CREATED", "EXPIRES", "LAST USED"],
        [_row(options.state, token) for token in read_tokens(options.state)],
    )


def _rotate(options: Options) -> None:
    if options.role or options.read_only:
        raise Refusal("a rotated token keeps its role; for another, revoke it and add it again")
    if (overlap := _duration(options.overlap)) is None:
        raise Refusal(f'--overlap takes a duration (0s, 15m, 12h, 30d), not "{options.overlap}"')
    expires_at = None if options.expires is None else parse_expiry(options.expires, datetime.now(UTC))
    print(rotate_token(options.state, options.name, overlap, expires_at))


def _revoke(options: Options) -> None:
    revoke_token(options.state, options.name)


def _row(state: StateFolder, token: Token) -> list[str]:
    expiry = _shown(token.expires_at) + " (expired)" * token.has_expired if token.expires_at else "never"
    return [
        token.name,
        token.role,
        _shown(token.created_at),
        expiry,
        _shown(used) if (used := last_use(state, token)) else "never",
    ]


def _shown(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
