"""The fleet runs in progress and the latest that have ended, as server_status and fleet_stop see them."""

import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime

import trio

from keepline.protocol.fleet import FleetProgress, RunState
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.config.inventory import Device

INTERRUPTED = "Keepline stopped or restarted"
_ENDED_RUNS_KEPT = 20  # for each owner
_WIND_UP_S = 3


def new_run_id(node: str | None) -> str:
    """The time comes first, so that ids sort by it."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(2)}" + (f"@{node}" if node else "")


def node_of_run(run_id: str) -> str:
    return run_id.partition("@")[2]


@dataclass(eq=False)
class Control:
    progress: FleetProgress
    devices: list[Device]
    is_background: bool
    visiting: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)
    ending: RunState = "finished"  # its state, once its last row is stored

    def stop(self, ending: RunState, reason: str) -> None:
        if not self.visiting.cancel_called:
            self.ending, self.progress.stop_reason = ending, reason
            self.visiting.cancel()

    def is_visible_to(self, caller: Caller) -> bool:
        if not caller.sees_all and caller.owner != self.progress.owner:
            return False
        return not caller.has_host_limits or all(map(caller.may_use, self.devices))


class Fleets:
    def __init__(self) -> None:
        self.runs: dict[str, Control] = {}
        self.stopping = trio.Event()

    def add(self, run: Control) -> None:
        self.runs[run.progress.run_id] = run

    def retire(self, run: Control) -> None:
        run.progress.state = run.ending
        run.ended.set()
        owner = run.progress.owner
        ended = [each for each in self.runs.values() if each.ended.is_set() and each.progress.owner == owner]
        for old in ended[:-_ENDED_RUNS_KEPT] if run.is_background else [run]:
            del self.runs[old.progress.run_id]

    async def interrupt(self) -> None:
        """A run that cannot mark its table in time leaves that to its journal."""
        self.stopping.set()
        running = [run for run in self.runs.values() if not run.ended.is_set()]
        for run in running:
            run.stop("interrupted", INTERRUPTED)
        with trio.move_on_after(_WIND_UP_S):
            for run in running:
                await run.ended.wait()
