"""The audit log, filtered: its latest records, then each new one as its call ends."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import trio
from msgspec import Meta, Struct, structs

from keepline.protocol.errors import ToolError
from keepline.protocol.fields import Arguments
from keepline.supervisor.access.audit.records import AuditRecord, shortened
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.console.audit_pages import LogPosition, Stretch, end_of, read_back
from keepline.supervisor.console.page import Page

PAGE_RECORDS = 100
_REFRESH_S = 0.5
_SHOWN_CHARACTERS = 20_000
_Words = Annotated[str, Meta(max_length=200)]
_OUTCOMES: dict[str, Callable[[AuditRecord], bool]] = {
    "any": lambda record: True,
    "ok": lambda record: record.outcome == "ok",
    "failed": lambda record: record.outcome not in ("ok", "input_required"),
    "unknown": lambda record: record.outcome == "unknown",
    "denied": lambda record: record.decision == "denied",
    "confirmed": lambda record: record.decision == "confirmed",
    "declined": lambda record: record.decision == "declined",
}


class Activity(Struct, tag="activity"):
    search: _Words = ""
    owner: _Words = ""
    tool: _Words = ""
    outcome: Literal["any", "ok", "failed", "unknown", "denied", "confirmed", "declined"] = "any"
    source: Literal["any", "clients", "console"] = "any"
    within_s: Annotated[int, Meta(ge=0, le=10**9)] = 0  # 0 for all time


class Older(Arguments):
    view: Activity
    before: LogPosition


def may_read(caller: Caller, record: AuditRecord) -> bool:
    if record.decision == "denied" and (record.owner, record.role) == (caller.owner, caller.role_name):
        return True
    return caller.may_oversee(record.owner, record.role, record.tool, record.target)


async def feed(page: Page, view: Activity) -> None:
    await page.begin_watching("server_status", "console_activity")
    core, wanted = page.core, _filter(page.caller, view)
    fresh = deque[AuditRecord](maxlen=PAGE_RECORDS + 1)

    def hear(record: AuditRecord) -> None:
        if wanted(record):
            fresh.appendleft(_as_shown(record))

    with core.finished_calls.listening(hear):
        while True:
            # With no wait between these two, each record is either before `end` or in `fresh`.
            fresh.clear()
            end = end_of(await core.audit.status())
            stretch = await read_log(page, end, wanted, PAGE_RECORDS, view.within_s)
            await page.tell("activity", {**stretch._asdict(), "is_kept": core.is_audited, "fault": core.audit.fault})
            while True:
                await trio.sleep(_REFRESH_S)
                if len(fresh) > PAGE_RECORDS and core.is_audited:
                    break  # too many to send: starting again from the newest leaves no gap in the list
                if records := list(fresh):
                    fresh.clear()
                    await page.tell("new_activity", records)


async def older(page: Page, request: Older) -> dict[str, object]:
    await page.begin_watching("server_status", "console_activity")
    wanted = _filter(page.caller, request.view)
    return (await read_log(page, request.before, wanted, PAGE_RECORDS, request.view.within_s))._asdict()


async def read_log(
    page: Page, start: LogPosition | None, wanted: Callable[[AuditRecord], bool], most: int, within_s: int
) -> Stretch:
    if not start:
        return Stretch([], None)
    since = time.time() - within_s if within_s else 0
    read = partial(read_back, page.core.audit.paths, start, wanted, most=most, since=since)
    try:
        records, rest = await trio.to_thread.run_sync(read, abandon_on_cancel=True, limiter=page.disk)
    except OSError as error:
        raise ToolError("bad_path", f"the audit log cannot be read: {error}") from None
    return Stretch([*map(_as_shown, records)], rest)


def _as_shown(record: AuditRecord) -> AuditRecord:
    text = shortened(record.text, _SHOWN_CHARACTERS)
    return record if text is record.text else structs.replace(record, text=text)


def _filter(caller: Caller, view: Activity) -> Callable[[AuditRecord], bool]:
    words, owner, tool = view.search.casefold().split(), view.owner.strip().casefold(), view.tool.strip().casefold()

    def wanted(record: AuditRecord) -> bool:
        if owner not in record.owner.casefold() or tool not in record.tool or not _OUTCOMES[view.outcome](record):
            return False
        if view.source != "any" and (record.via == "console") != (view.source == "console"):
            return False
        parts = (record.target, record.text, record.outcome, record.address, record.undo_id, *(record.devices or ()))
        text = " ".join(filter(None, parts)).casefold() if words else ""
        return all(word in text for word in words) and may_read(caller, record)

    return wanted
