"""Where a device's password comes from, so that it never passes through the model."""

import os
import subprocess

import trio
from msgspec import Struct

from keepline.protocol.errors import ToolError
from keepline.protocol.text_files import read_text
from keepline.supervisor.runtime.system_limits import within_system_limits

_COMMAND_TIMEOUT_S = 30
MAX_SECRET_CHARACTERS = 255


class SecretSource(Struct, forbid_unknown_fields=True):
    env: str | None = None
    file: str | None = None
    command: list[str] | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.env, self.file, self.command))) != 1:
            raise ValueError("give exactly one of env, file and command")


class _Fetch:
    def __init__(self) -> None:
        self.lock = trio.Lock()
        self.secret: str | None = None
        self.users = 0


class SecretReader:
    """Keeps nothing, so a changed password is used at once; but connections that ask together share one answer."""

    def __init__(self) -> None:
        self._fetches: dict[str, _Fetch] = {}
        self._commands = trio.CapacityLimiter(8)

    async def read(self, source: SecretSource, name: str) -> str:
        fetch = self._fetches.setdefault(key := repr(source), _Fetch())
        fetch.users += 1
        try:
            async with fetch.lock:
                if fetch.secret is None:
                    with within_system_limits():
                        fetch.secret = _checked(await self._fetch(source))
                return fetch.secret
        except (OSError, ValueError, ToolError) as error:
            if isinstance(error, ToolError) and error.code == "limit_exceeded":
                raise
            reason = error.strerror if isinstance(error, OSError) else error
            origin = source.env or source.file or (source.command or [""])[0]
            raise ToolError("login_failed", f"{name} could not be had from {origin}: {reason}") from None
        finally:
            fetch.users -= 1
            if not fetch.users:
                del self._fetches[key]

    async def _fetch(self, source: SecretSource) -> str:
        if source.env:
            if source.env not in os.environ:
                raise ValueError("it is not set in the environment that Keepline was started in")
            return os.environ[source.env]
        if source.file:
            return await trio.to_thread.run_sync(read_text, source.file, abandon_on_cancel=True)
        assert source.command
        async with self._commands:
            with trio.move_on_after(_COMMAND_TIMEOUT_S):
                # Its stderr could quote the secret.
                done = await trio.run_process(
                    source.command, capture_stdout=True, stderr=subprocess.DEVNULL, check=False
                )
                if done.returncode:
                    raise ValueError(f"the command ended with status {done.returncode}")
                return done.stdout.decode(errors="replace")
        raise ValueError(f"the command gave no answer in {_COMMAND_TIMEOUT_S} s")


def _checked(text: str) -> str:
    """The first line, as password stores print it."""
    secret = text.partition("\n")[0].removesuffix("\r")
    if not 0 < len(secret) <= MAX_SECRET_CHARACTERS:
        raise ValueError(f"its first line must have 1 to {MAX_SECRET_CHARACTERS} characters")
    return secret
