"""A pool's jobs, and which of them may go next. It does no I/O.

Writes to one file go one at a time, in their order of arrival, so they neither fill the pool nor fight for the lock.
Requesters take turns, and each may hold only its share of the workers.
"""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.supervisor.runtime.events import log


class Requester(Protocol):
    @property
    def owner(self) -> str: ...

    @property
    def share(self) -> Hashable: ...

    @property
    def is_congested(self) -> bool:
        """Whether it has yet to take in its earlier results. If so its reads wait, since theirs can be large."""

    def report(self, progress: str) -> None: ...


class Housekeeping:
    """The requester of Keepline's own jobs."""

    owner = share = ""
    is_congested = False

    def report(self, progress: str) -> None:
        log.debug("housekeeping: %s", progress)


@dataclass(eq=False, slots=True)
class Job:
    arguments: object
    limits: JobLimits
    requester: Requester
    writes_to: str | None = None
    descriptors: Sequence[int] = ()
    # The pool's.
    deadline: float = 0
    started_at: float = 0
    tries: int = 0
    stop_reason: str | None = None
    outcome: msgspec.Raw | ToolError | None = None
    done: trio.Event = field(default_factory=trio.Event)


@dataclass(slots=True)
class _Share:
    most: int
    ready: deque[Job] = field(default_factory=deque)
    running: int = 0

    def first(self) -> Job | None:
        if self.running < self.most:
            for job in self.ready:
                if job.writes_to or not job.requester.is_congested:
                    return job
        return None


class Backlog:
    def __init__(self, most_reads: int, most_writes: int) -> None:
        self._most = {False: most_reads, True: most_writes}
        self._shares: dict[tuple[Hashable, bool], _Share] = {}
        self._files: dict[str, deque[Job]] = {}  # the first of each is ready or running

    def __bool__(self) -> bool:
        return bool(self._shares)

    def __iter__(self) -> Iterator[Job]:
        """The jobs that wait."""
        for share in self._shares.values():
            yield from share.ready
        for writes in self._files.values():
            yield from list(writes)[1:]

    def add(self, job: Job) -> None:
        if job.writes_to:
            (writes := self._files.setdefault(job.writes_to, deque())).append(job)
            if len(writes) > 1:
                return
        self._share_of(job).ready.append(job)

    def peek(self) -> Job | None:
        for share in self._shares.values():
            if job := share.first():
                return job
        return None

    def start(self, job: Job) -> None:
        share = self._shares.pop(key := _key(job))
        self._shares[key] = share  # to the back
        share.ready.remove(job)
        share.running += 1
        job.limits.more_writes = bool(job.writes_to and len(self._files[job.writes_to]) > 1)

    def put_back(self, job: Job) -> None:
        share = self._share_of(job)
        share.running -= 1
        share.ready.appendleft(job)

    def remove(self, job: Job, *, was_running: bool) -> None:
        if job.writes_to:
            writes = self._files[job.writes_to]
            was_first = writes[0] is job
            writes.remove(job)
            if not was_first:
                return
            if writes:
                self._share_of(writes[0]).ready.append(writes[0])
            else:
                del self._files[job.writes_to]
        share = self._shares[key := _key(job)]
        if was_running:
            share.running -= 1
        else:
            share.ready.remove(job)
        if not share.running and not share.ready:
            del self._shares[key]

    def _share_of(self, job: Job) -> _Share:
        if (share := self._shares.get(key := _key(job))) is None:
            share = self._shares[key] = _Share(self._most[key[1]])
        return share


def _key(job: Job) -> tuple[Hashable, bool]:
    return job.requester.share, job.writes_to is not None
