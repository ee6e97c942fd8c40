"""From a call's `devices` or `sessions` to its targets, which are the same ones after a restart."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from operator import attrgetter

from keepline.protocol.errors import ToolError
from keepline.supervisor.config.inventory import Device
from keepline.supervisor.jobs.fleet.targets import Target
from keepline.supervisor.jobs.job import Job
from keepline.supervisor.runtime.tasks import let_others_in
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.connecting import select_devices
from keepline.supervisor.tools.sessions import find, id_for, look_up

STEP_DEVICES = 5000  # a pass over so many is a step of long work
_address_of = attrgetter("transport", "host", "port", "path", "jump")
_Borrowed = list[tuple[str, float, str | None]]  # a session's id, when it was opened, and its device


@asynccontextmanager
async def selected(call: Call, job: Job, devices: list[str], sessions: list[str]) -> AsyncIterator[list[Target]]:
    """Goes around the call. Until its run has begun, a failure gives back the places taken in sessions' queues."""
    call.target = named = ", ".join(devices or sessions)
    if not sessions and (known := job.recall("devices", dict[str, str])):
        targets = [_still_there(call, *each) for each in known.items()]
    elif not sessions:
        targets = await _of_inventory(call, devices)
    elif borrowed := job.recall("sessions", _Borrowed):
        targets = [_found_again(call, *each) for each in borrowed]
    else:
        targets = _borrow(call, sessions)
    call.target = named
    try:
        yield targets
    finally:
        for target in () if job.fleet else targets:
            target.give_way()


async def note_targets(job: Job, targets: list[Target]) -> None:
    if "devices" not in job.notes:
        await job.note("devices", {target.name: _address(target.device) for target in targets})
    if "sessions" not in job.notes:
        opened = [(each.name, each.session.settings) for each in targets if each.session]
        await job.note("sessions", [(name, settings.opened_at, settings.device) for name, settings in opened])


def places_of(targets: list[Target]) -> str:
    places = ", ".join(target.place for target in targets)
    return f"these {len(targets)} devices: {places}" if len(targets) > 1 else places


async def _of_inventory(call: Call, patterns: list[str]) -> list[Target]:
    chosen: dict[str, Device] = {}
    for pattern in dict.fromkeys(patterns):
        chosen |= (found := {device.name: device for device in select_devices(call, pattern)})
        await let_others_in(len(found) / STEP_DEVICES)
    targets = [Target(name, device) for name, device in chosen.items()]
    await let_others_in(len(targets) / STEP_DEVICES)
    return targets


def _address(device: Device | None) -> str:
    return repr([*_address_of(device.connect)]) if device else ""


def _still_there(call: Call, name: str, address: str) -> Target:
    """The call, and any yes to it, was for the device at that address."""
    device = call.core.config.inventory.devices.get(name)
    if device and not call.caller.may_use(device):
        raise ToolError("denied", f"{name} is no longer among this role's devices")
    return Target(name, device if _address(device) == address else None)


def _borrow(call: Call, session_ids: list[str]) -> list[Target]:
    inventory, sessions = call.core.config.inventory.devices, dict.fromkeys(find(call, each) for each in session_ids)
    return [
        Target(id_for(call.caller, settings.owner, settings.name), inventory.get(settings.device or ""), True, session)
        for session in sessions
        if (settings := session.settings)
    ]


def _found_again(call: Call, session_id: str, opened_at: float, device: str | None) -> Target:
    """It queues at once, or a new call could type into the configuration mode that the last daemon had entered."""
    target = Target(session_id, call.core.config.inventory.devices.get(device or ""), True)
    if (session := look_up(call, session_id)) and session.settings.opened_at == opened_at:
        target.session = session
        target.queue_up()
    return target
