"""What every session of one supervisor shares."""

from dataclasses import dataclass, field

import trio

from keepline.supervisor.config.loading import Config
from keepline.supervisor.processes.spawner import Spawner
from keepline.supervisor.runtime.events import SessionEvent, Topic
from keepline.supervisor.sessions.leases import Leases


@dataclass(frozen=True)
class SessionContext:
    config: Config
    spawner: Spawner
    leases: Leases
    events: Topic[SessionEvent]
    nursery: trio.Nursery
    is_adoptable: bool
    removals: trio.CapacityLimiter = field(default_factory=lambda: trio.CapacityLimiter(1))  # of workers' sockets
