"""One call in flight: who made it, and the way back to the client."""

import os
import sys
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import trio

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.errors import ErrorCode, ToolError
from keepline.protocol.messages import JobLimits
from keepline.protocol.paths import PathScope
from keepline.protocol.repeating import KEYED_TOOLS
from keepline.protocol.times import iso_time
from keepline.protocol.writes import Consequences
from keepline.supervisor.access.approvals import Approval, Sequel
from keepline.supervisor.access.audit.records import (
    AUDIT_VERSION,
    UNKNOWN,
    AuditRecord,
    Decision,
    client_address,
    shortened,
)
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.access.nodes import check_home, lacking_home
from keepline.supervisor.core import Core
from keepline.supervisor.jobs.fleet.control import Control
from keepline.supervisor.jobs.job import Job
from keepline.supervisor.runtime.fifo_lock import FifoLock
from keepline.supervisor.runtime.threads import in_own_thread
from keepline.supervisor.sessions.receipts import Key

_SEEKING_S = 10
_REFUSALS = ("denied", "declined", "input_required", "session_busy", "audit_failed")
_YES_FORM = {
    "type": "object",
    "properties": {"confirm": {"type": "boolean", "title": "Yes, go ahead"}},
    "required": ["confirm"],
}


class ClientRefused(Exception):
    """The client answered a question with an error."""


class MissingCapability(ToolError):
    """The call needs something that the client does not offer, for which 2026-07-28 has an error of its own."""

    def __init__(self, code: ErrorCode, message: str, capability: str) -> None:
        super().__init__(code, message)
        self.capability = capability


class InputRequired(Exception):
    """Ends a call with a question, as 2026-07-28 does it. `result` is the reply that carries the question."""

    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result


class Client:
    """A client that can be asked nothing, such as the command line. The front-end has one that can."""

    @property
    def will_repeat(self) -> bool:
        """What a restart hands back."""
        return False

    def offers(self, feature: str) -> bool:
        return False

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """It may raise `InputRequired`, after which the call runs again from its start: so ask before acting."""
        raise ClientRefused(method)

    async def roots(self) -> list[str]:
        return []

    @property
    def is_congested(self) -> bool:
        """Whether it has yet to take in its earlier results."""
        return False

    async def has_room(self) -> None:
        return


@dataclass(eq=False, slots=True)
class Entry:
    """What the audit log keeps of a call, besides its caller, its target and its text."""

    started_at: float = field(default_factory=time.time)
    address: str | None = field(default_factory=client_address.get)
    id: str | None = None  # once it has asked for an intent
    is_change: bool = False
    has_acted: bool = False  # so it stays a change if the rest of it is refused
    is_committed: bool = False  # whole, so a cancellation comes too late
    facts: dict[str, Any] = field(default_factory=dict)  # further fields of its line
    approval: Approval | None = None  # if it asked at the console
    fleet: Control | None = None


@dataclass(eq=False, slots=True)
class Call:
    core: Core
    caller: Caller
    client: Client
    tool: str = ""
    given: Collection[str] = ()  # the arguments that the caller spelled out
    status: str = ""  # for progress notifications
    decision: Decision = "allowed"
    target: str | None = None  # for the audit log, as is the next
    text: str | None = None
    may_create: bool = True  # false for what only looks, such as a resource
    entry: Entry = field(default_factory=Entry)
    arguments: dict[str, Any] = field(default_factory=dict)  # as they came
    is_small: bool = False  # its message was
    request_key: str | None = None
    is_cancelled: bool = False  # so it is made again only for an answer that there may be
    job: Job | None = None  # if it is a task, or may become one
    client_roots: list[str] | None = None
    give_back: Callable[[], None] | None = None  # what it consumed, should its reply not get out
    cut: trio.CancelScope = field(default_factory=trio.CancelScope)  # by a restart

    @property
    def started_at(self) -> float:
        return self.entry.started_at

    @property
    def key(self) -> Key | None:
        return Key.of(self.owner, self.request_key, (self.tool, self.arguments)) if self.request_key else None

    @property
    def can_be_repeated(self) -> bool:
        """If it is cut short now."""
        tool = TOOLS.get(self.tool)
        lacks_key = self.tool in KEYED_TOOLS and self.tool != "telnet_connect" and not self.request_key
        return not self.entry.is_change or bool(tool and tool.is_repeatable and not lacks_key)

    @property
    def must_finish(self) -> bool:
        """A restart waits for SQL, unless it has done nothing that its client will not ask for again."""
        if not self.tool.startswith("sqlite_") or self.decision == "asked":
            return False
        return not (self.client.will_repeat and TOOLS[self.tool].is_read_only)

    @property
    def owner(self) -> str:
        return self.caller.owner

    @property
    def share(self) -> Hashable:
        """A local client is a connection; a remote one is a token, however many connections it makes."""
        return self.caller if self.caller.is_local else self.caller.owner

    def report(self, progress: str) -> None:
        self.status = progress
        self._fleet()  # while it is listed
        if self.job:
            self.job.status = progress

    @property
    def is_congested(self) -> bool:
        return self.client.is_congested

    def holding_its_place(self) -> FifoLock:
        """Goes around the writing of an intent, so that the client's later calls do not overtake this one."""
        return self.core.intent_turns.setdefault(self.share, FifoLock())

    async def intend(self, *, without_text: bool = False) -> None:
        """Comes before anything is typed or written, and again if the text changes. Raises `audit_failed`."""
        if self.core.is_audited:
            self.entry.id = self.entry.id or os.urandom(8).hex()
            intent = self._record(UNKNOWN, is_change=True)
            intent.text, intent.devices = None if without_text else intent.text, None
            await self.core.audit.intend(intent)
        self.entry.is_change = True
        if self.job:
            await self.job.note("has acted", True)

    async def conclude(self, outcome: str) -> None:
        core, entry = self.core, self.entry
        if core.is_audited or core.finished_calls.listeners or entry.approval:
            if outcome == "cancelled" and entry.is_committed:
                outcome = "ok"
            elif outcome == "cancelled" and entry.is_change and core.audit.is_closed:
                outcome = UNKNOWN  # the server is leaving, and a device goes on with what was typed
            is_change = entry.has_acted or (entry.is_change and outcome not in _REFUSALS)
            if (fleet := self._fleet()) and fleet.progress.stop_reason:
                entry.facts["reason"] = fleet.progress.stop_reason
            if entry.approval:
                self._tell_the_console(entry.approval, outcome, has_acted=is_change)
            core.finished_calls.publish(record := self._record(outcome, is_change=is_change))
            if core.is_audited:
                await core.audit.write(record)

    def _fleet(self) -> Control | None:
        self.entry.fleet = self.entry.fleet or self.core.jobs.fleets.get(self.entry.facts.get("run_id", ""))
        return self.entry.fleet

    def _tell_the_console(self, approval: Approval, outcome: str, *, has_acted: bool) -> None:
        error = sys.exception()  # with which the call is ending
        facts, fleet = self.entry.facts, self.entry.fleet
        message = fleet.in_words() if fleet and fleet.progress.failed else None
        message = error.message if isinstance(error, ToolError) else message
        self.core.approvals.note_sequel(approval, Sequel(outcome, facts.get("status"), has_acted, message))
        if approval.decider:
            verdict = f"{approval.verdict} by {approval.decider}"
            facts["reason"] = f"{verdict}; {facts['reason']}" if "reason" in facts else verdict
        elif approval.verdict == "timed_out":
            facts["reason"] = "nobody decided in time"

    def _record(self, outcome: str, *, is_change: bool) -> AuditRecord:
        caller, entry = self.caller, self.entry
        return AuditRecord(
            version=AUDIT_VERSION,
            id=entry.id,
            time=iso_time(entry.started_at),
            owner=caller.owner,
            role=caller.role_name,
            via=caller.via,
            address=entry.address,
            tool=self.tool,
            target=shortened(self.target),
            text=self.text if is_change else shortened(self.text),
            decision=self.decision,
            outcome=outcome,
            duration_s=round(time.time() - entry.started_at, 6),
            change=is_change,
            **entry.facts,
        )

    def in_turn(self) -> "Call":
        """For a job done while others queue behind the call, which therefore must not wait for its client to read."""
        return replace(self, client=Client())

    async def path_scope(self, paths: Sequence[str]) -> PathScope:
        """The first of `paths` is the database, and the scope starts at the root that holds it."""
        check_home(self.caller)
        scope = self.caller.paths
        if self.caller.needs_client_roots(paths) and self.client.offers("roots"):
            self.client_roots = await self.client.roots()
            scope = self.caller.paths_with(self.client_roots)
        if not all(scope.fences):
            cause = 'no folder is allowed: roots is empty, or it is "client" and this client names no roots'
            message = f"{cause}; open a folder in the client, or list folders in the config"
            if "client" in self.caller.root_limits and not self.client.offers("roots"):
                raise MissingCapability("denied", message, "roots")
            raise ToolError("denied", message)
        if scope.is_sought(paths[0]) or self.share in self.core.seeking_turns:
            scope = await self._seek(scope, paths[0])
        if reason := lacking_home(self.caller):
            return msgspec.structs.replace(scope, may_create=False, why_not_create=reason)
        return scope if self.may_create else msgspec.structs.replace(scope, may_create=False)

    async def _seek(self, scope: PathScope, path: str) -> PathScope:
        """Settled here, as the audit log, a question and the file's queue all name it. Later calls wait their turn."""
        with trio.move_on_after(_SEEKING_S):
            async with self.core.seeking_turns.setdefault(self.share, FifoLock()):
                return await in_own_thread(scope.seeking, path) if scope.is_sought(path) else scope
        if scope.is_sought(path):
            raise ToolError("timeout", f"a root did not answer when {path} was looked for; give an absolute path")
        return scope

    def limits(self, timeout_s: float, paths: PathScope | None = None) -> JobLimits:
        keys = self.core.config.keys
        return JobLimits(min(timeout_s, keys.limits.wait_s), keys.limits.result_bytes, keys.sqlite.memory_bytes, paths)

    async def confirm(self, question: str, consequences: Consequences | None = None) -> None:
        """Returns once a person has said yes."""
        if self.job and self.job.was_confirmed(question):  # before a restart
            self.decision = "confirmed"
            return
        self.decision, self.entry.is_change = "asked", False
        self.report("waiting for a person's yes")
        if self.job:
            await self.job.note("has acted", False)
        if self.client.offers("elicitation"):
            try:
                answer = await self.client.ask(
                    "elicitation/create", {"message": question, "requestedSchema": _YES_FORM}
                )
            except ClientRefused as refusal:
                raise ToolError(
                    "declined", f"this needs a person's yes, and the client would not ask: {refusal}"
                ) from None
            content = answer.get("content")
            is_yes = answer.get("action") == "accept" and isinstance(content, dict) and content.get("confirm") is True
        else:
            self.entry.approval = Approval(self.caller, self.tool, self.target, question, consequences)
            is_yes = await self.core.approvals.ask(self.entry.approval)
        if not is_yes:
            raise ToolError("declined", "the person who was asked said no; nothing was done")
        self.decision = "confirmed"
        self.report("")
        if self.job:
            await self.job.note_confirmed(question)
