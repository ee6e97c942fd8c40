"""A platform's commands for configuration, typed on one link. Whatever is not `done` raises `Trouble`."""

from collections.abc import Sequence
from contextlib import suppress

from keepline.protocol.dialogue import Answer, Run, RunResult
from keepline.protocol.errors import ToolError
from keepline.protocol.platforms import Platform
from keepline.supervisor.tools.fleet_link import Link

_DEEPEST_MODE = 8


class Trouble(Exception):
    def __init__(self, message: str, result: RunResult | None = None) -> None:
        super().__init__(message)
        self.result = result

    @property
    def is_refusal(self) -> bool:
        """The device said no, and is back at its prompt."""
        return self.result is not None and self.result.status == "error"

    @property
    def is_question(self) -> bool:
        return self.result is not None and self.result.status == "question"


def in_words(error: Exception) -> str:
    return f"{error.code}: {error.message}" if isinstance(error, ToolError) else str(error) or "its session was lost"


class Terminal:
    def __init__(self, link: Link, timeout_s: float, most_bytes: int) -> None:
        self.link = link
        self._timeout_s = timeout_s
        self._most_bytes = most_bytes

    @property
    def platform(self) -> Platform:
        assert self.link.platform
        return self.link.platform

    async def find_prompt(self) -> None:
        """It types nothing."""
        if not (self.link.platform and self.link.prompt):
            result = await self.link.look(self._timeout_s, self._most_bytes)
            if not self.link.prompt:
                raise Trouble(f"it is not at a prompt: {self._cause(result)}", result)

    async def type(self, lines: Sequence[str], what: str, step: str | None = None, *, is_own: bool = True) -> str:
        """The platform's answers are for its own lines. A question about the caller's is the caller's to answer."""
        if not lines:
            return ""
        request = self._run("\n".join(lines))
        if is_own:
            request.answers = [Answer(expect, send) for expect, send in self.platform.config_answers] or None
        result = await self.link.run(request, step)
        if result.status != "done":
            where = f"line {result.failed_line} of {what}" if result.failed_line and len(lines) > 1 else what
            raise Trouble(f"at {where}, {self._cause(result)}", result)
        if result.truncated or result.dropped_bytes:
            raise Trouble(f"the output of {what} is too long; raise limits.result_bytes or telnet.buffer_bytes")
        return result.output

    async def show(self) -> str:
        if not (text := await self.type([self.platform.show_config], f"`{self.platform.show_config}`")).strip():
            raise Trouble(f"`{self.platform.show_config}` showed nothing, so there is nothing to compare")
        return text

    async def enter(self, step: str | None = None) -> None:
        try:
            await self.type(self.platform.configure, "entering configuration", step)
        finally:
            self.link.has_entered = not self.link.prompt
        self.link.has_entered = True
        if self.platform.configure and not self.link.is_configuring:
            cause = f'its prompt is "{self.link.prompt}" after `{self.platform.configure[-1]}`'
            with suppress(Trouble):
                await self.type(self.platform.end_configure, "leaving configuration", step and f"{step} in vain")
            raise Trouble(f"{cause}, which the platform does not know as one of configuration")

    async def leave(self, step: str | None = None) -> None:
        """The caller's lines may have left already."""
        for depth in range(_DEEPEST_MODE):
            if self.link.is_configuring:
                await self._get_out(self.platform.end_configure, "leaving configuration", step and f"{step} {depth}")
        if self.link.is_configuring:
            raise Trouble(f'it does not leave configuration, and is at "{self.link.prompt}"')

    async def regain_prompt(self) -> None:
        """It waits for a command that still runs, and then stops it."""
        if not self.link.prompt:
            result = await self.link.look(self._timeout_s, self._most_bytes)
            if result.status in ("question", "running"):
                result = await self.link.run(self._run(None, key="ctrl-c"))
            if not self.link.prompt:
                raise Trouble(self._cause(result))

    async def settle(self) -> None:
        """From wherever a failure left it to the top prompt, without what was not committed."""
        await self.regain_prompt()
        if self.link.is_configuring and self.platform.abort:
            await self._get_out(self.platform.abort, "the abort")
        await self.leave()

    async def _get_out(self, lines: Sequence[str], what: str, step: str | None = None) -> None:
        """Where the prompt does not show the mode, a refusal means that it had left already."""
        try:
            await self.type(lines, what, step)
        except Trouble as trouble:
            if self.platform.configuration or not trouble.is_refusal:
                raise
        self.link.has_entered = False

    def _run(self, command: str | None, *, key: str | None = None) -> Run:
        name = self.link.session.settings.name
        return Run(name, command, key, self._timeout_s, max_bytes=self._most_bytes)

    def _cause(self, result: RunResult) -> str:
        return {
            "error": f"the device said: {result.device_error}",
            "question": f'the device asked "{result.prompt}"',
            "closed": f"the connection ended: {result.close_reason}",
        }.get(result.status, f"no prompt came within {self._timeout_s:g} s (timeout_s)")
