"""Who may come in. It follows the token file, and ends whatever a token has open the moment it stops being good."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import trio

from keepline.supervisor.access.caller import Caller, Restrictions, token_caller
from keepline.supervisor.access.shares import Account, Shares
from keepline.supervisor.access.tokens import Token, TokenError, TokenFile, digest, note_use, struck_out
from keepline.supervisor.config.loading import Config, ConfigError
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.threads import in_own_thread
from keepline.supervisor.transports.network.replies import Rejection

_LOOK_EVERY_S = 0.25
_NOTE_USE_EVERY_S = 10


class Grant:
    """One token's admission."""

    def __init__(self, token: Token, caller: Caller, account: Account) -> None:
        self.token = token
        self.account = account
        self.is_in_use = True  # since its last use was written down
        self.over_http, self.over_websocket = replace(caller, via="http"), replace(caller, via="websocket")
        self.note_use_at = 0.0
        self.withdrawn: str | None = None  # why
        self._scopes: set[trio.CancelScope] = set()

    @contextlib.contextmanager
    def while_good(self) -> Iterator[trio.CancelScope]:
        with trio.CancelScope() as scope:
            if self.withdrawn:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)

    def withdraw(self, reason: str) -> None:
        self.withdrawn = reason
        for scope in self._scopes:
            scope.cancel()


class Authenticator:
    def __init__(self, config: Config, limits: Restrictions, shares: Shares) -> None:
        """`limits` are the daemon's own. All but the role bind every token."""
        self._config = config
        self._limits = limits
        self._shares = shares
        self._tokens: dict[str, Token] = {}
        self._ever_seen: dict[str, Token] = {}
        self._grants: dict[str, Grant] = {}
        self._file = TokenFile(config.state)
        self._has_grants = trio.Event()

    async def admit(self, authorization: str | None) -> Grant:
        """Raises `Rejection`."""
        scheme, _, secret = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Rejection(401, "this needs the header `Authorization: Bearer TOKEN`; see `keepline token add`")
        await self.refresh()
        while (token := self._good_token(secret)).sha256 not in self._grants:
            caller = await trio.to_thread.run_sync(self._caller_for, token, abandon_on_cancel=True)  # it makes a folder
            if self._good_token(secret) == token:
                self._grants.setdefault(token.sha256, Grant(token, caller, self._shares.open(caller)))
                self._has_grants.set()
        (grant := self._grants[token.sha256]).is_in_use = True
        return grant

    def holder_of(self, authorization: str | None) -> Token | None:
        """The token, even if it has since been revoked."""
        sha256 = digest((authorization or "").partition(" ")[2].strip())
        return self._ever_seen.get(sha256) or self._ever_seen.get(struck_out(sha256))

    async def refresh(self) -> None:
        try:
            tokens = await self._file.tokens()
        except TokenError:  # such as running out of descriptors: nobody gets in, and nobody is thrown out
            self._tokens = {}
            return
        if tokens is self._tokens:
            return
        self._tokens = tokens
        self._ever_seen |= tokens
        for known in list(self._grants.values()):
            token = self._tokens.get(known.token.sha256)
            if token and msgspec.structs.replace(token, expires_at=known.token.expires_at) == known.token:
                known.token = token  # a rotation moves its expiry
            else:
                self._withdraw(known, "the token has been revoked")

    async def watch(self) -> None:
        """Reaches the streams that are open and say nothing."""
        await self.refresh()  # so that a token that is revoked before its first use is known by name
        while True:
            await self._has_grants.wait()
            await trio.sleep(_LOOK_EVERY_S)
            with trio.move_on_after(_LOOK_EVERY_S):  # tokens expire even while the disk hangs
                await self.refresh()
                await self._note_uses()
            for known in list(self._grants.values()):
                if known.token.has_expired:
                    self._withdraw(known, "the token has expired")
            if not self._grants:
                self._has_grants = trio.Event()

    async def _note_uses(self) -> None:
        now = trio.current_time()
        for known in list(self._grants.values()):
            if known.is_in_use and now >= known.note_use_at:
                known.is_in_use, known.note_use_at = False, now + _NOTE_USE_EVERY_S
                with contextlib.suppress(OSError):
                    await in_own_thread(note_use, self._config.state, known.token)

    def _good_token(self, secret: str) -> Token:
        if not (token := self._tokens.get(digest(secret.strip()))):
            raise Rejection(401, "the token is not known, or has been revoked")
        if token.has_expired:
            raise Rejection(401, "the token has expired; ask for a new one")
        return token

    def _caller_for(self, token: Token) -> Caller:
        try:
            caller = token_caller(self._config, token.name, token.role, "network", token.node)
        except ConfigError:
            way_out = "add it to the config and run `keepline restart`"
            raise Rejection(403, f'the daemon does not know this token\'s role "{token.role}"; {way_out}') from None
        except OSError as error:
            raise Rejection(503, f"the daemon cannot make this token's folder: {error.strerror}") from None
        restricted = caller.restricted(
            Restrictions(caller.folder, read_only=self._limits.read_only, tools=self._limits.tools)
        )
        return replace(restricted, role_name=token.role + "+viewer" * self._limits.read_only)

    def _withdraw(self, known: Grant, reason: str) -> None:
        log.info("closing what %s has open: %s", known.token.name, reason)
        del self._grants[known.token.sha256]
        known.withdraw(reason)
