"""A pool's jobs, and which of them may go next. It does no I/O.

Writes to one file go one at a time, in their order of arrival, so they neither fill the pool nor fight for the lock.
Clients take turns, and one rule keeps room for others: a job starts only while the free workers outnumber those that
its client holds plus those that its group holds. For a client that holds none, the group counts as one at most: it
does not wait behind others' jobs, and still the group never gets the last worker. A token also stays within its share.

Jobs that wait in one line go as a batch, which is a job that stands in for them until it ends.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Batch, JobLimits
from keepline.protocol.paths import is_within
from keepline.supervisor.access.shares import Account, Shares
from keepline.supervisor.runtime.events import log

_MOST_IN_A_BATCH = 64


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
    group: str | None = None  # of jobs that may all be slow for one reason, such as the reads of one file
    may_be_batched: bool = False  # it is small, and a try at it can come to nothing
    # The pool's.
    members: Sequence["Job"] = ()  # of a batch
    deadline: float = 0
    started_at: float = 0
    tries: int = 0
    stop_reason: str | None = None
    outcome: msgspec.Raw | ToolError | None = None
    done: trio.Event = field(default_factory=trio.Event)


@dataclass(slots=True)
class _Share:
    """A client's reads, or its writes. They count apart, since others' writes may be queued behind its own."""

    ready: dict[str | None, deque[Job]] = field(default_factory=dict)  # by group
    running: int = 0
    account: Account | None = None

    def queue_of(self, job: Job) -> deque[Job]:
        return self.ready.setdefault(job.group, deque())

    def take(self, job: Job) -> None:
        (queue := self.ready.pop(job.group)).remove(job)
        if queue:
            self.ready[job.group] = queue  # to the back


class Backlog:
    def __init__(self, workers: int, *, is_shared: bool, shares: Shares | None = None) -> None:
        """The only client of a pool that is not shared has nobody to leave room for."""
        self._free = workers
        self._tokens = shares
        self._is_shared = is_shared
        self._shares: dict[tuple[Hashable, bool], _Share] = {}
        self._groups = Counter[str | None]()  # the workers that each holds
        self._files: dict[str, deque[Job]] = {}  # the first of each is ready or running

    def __bool__(self) -> bool:
        return bool(self._shares)

    def __iter__(self) -> Iterator[Job]:
        """The jobs that wait."""
        for share in self._shares.values():
            for queue in share.ready.values():
                yield from queue
        for writes in self._files.values():
            yield from list(writes)[1:]

    def add(self, job: Job) -> None:
        if job.writes_to:
            (writes := self._files.setdefault(job.writes_to, deque())).append(job)
            if len(writes) > 1:
                return
        self._share_of(job).queue_of(job).append(job)

    def peek(self) -> Job | None:
        for (_, writes), share in self._shares.items():
            room = self._free - share.running if self._is_shared else self._free
            # One write may always go, or others' writes to its file would wait behind a token's long reads.
            if share.account and (share.running or not writes) and not share.account.has_room("workers"):
                continue
            for group, queue in share.ready.items() if room > 0 else ():
                held = self._groups.get(group, 0)
                for job in queue if (held if share.running else min(held, 1)) < room else ():
                    if job.writes_to or not job.requester.is_congested:
                        return job
        return None

    def batch(self, first: Job) -> Job:
        """What to start in place of the job that is next.

        Some are left: reads for another core, and writes so that the worker goes on while the first are answered.
        """
        ready = self._share_of(first).queue_of(first)
        line = self._files[first.writes_to] if first.writes_to else ready
        most = min(_MOST_IN_A_BATCH, len(line) - len(line) // (5 if first.writes_to else 2))
        if most < 2 or not first.may_be_batched or line[0] is not first:
            return first
        members, charged = [], self._charged_to(first)
        for job in islice(line, most):
            if not job.may_be_batched or (job.writes_to and self._charged_to(job) is not charged):
                break
            members.append(job)
        if len(members) < 2:
            return first
        limits = msgspec.structs.replace(first.limits)
        batch = Job(Batch(bool(first.writes_to)), limits, first.requester, first.writes_to, group=first.group)
        batch.members, batch.deadline = members, min(job.deadline for job in members)
        for _ in members:
            line.popleft()
        line.appendleft(batch)
        if first.writes_to:
            ready[ready.index(first)] = batch
        return batch

    def disband(self, batch: Job) -> Sequence[Job]:
        """Its members wait again, in the places that they had."""
        members, batch.members = batch.members, ()
        if batch.writes_to:
            (line := self._files[batch.writes_to]).popleft()
            line.extendleft([*reversed(members), batch])
        else:
            self._share_of(batch).queue_of(batch).extendleft(reversed(members))
        return members

    def _charged_to(self, job: Job) -> Account | None:
        """The token whose share of the disk a write uses."""
        account = self._tokens.of(job.requester.owner) if self._tokens else None
        return account if account and job.writes_to and is_within(job.writes_to, [account.disk.data]) else None

    def start(self, job: Job) -> None:
        share = self._shares.pop(key := _key(job))
        self._shares[key] = share  # to the back
        share.take(job)
        self._count(job, share, 1)
        job.limits.more_writes = bool(job.writes_to and len(self._files[job.writes_to]) > 1)

    def put_back(self, job: Job) -> None:
        self._count(job, share := self._share_of(job), -1)
        share.queue_of(job).appendleft(job)

    def remove(self, job: Job, *, was_running: bool) -> None:
        if job.writes_to:
            writes = self._files[job.writes_to]
            was_first = writes[0] is job
            writes.remove(job)
            if not was_first:
                return
            if writes:
                self._share_of(writes[0]).queue_of(writes[0]).append(writes[0])
            else:
                del self._files[job.writes_to]
        share = self._shares[key := _key(job)]
        if was_running:
            self._count(job, share, -1)
        else:
            share.take(job)
        if not share.running and not share.ready:
            del self._shares[key]

    def _count(self, job: Job, share: _Share, workers: int) -> None:
        self._free -= workers
        share.running += workers
        if account := share.account:
            account.add("workers", workers)
            job.limits.disk, job.limits.token_workers = account.disk, account.held["workers"]
        if job.group:
            self._groups[job.group] += workers
            if not self._groups[job.group]:
                del self._groups[job.group]

    def _share_of(self, job: Job) -> _Share:
        if (share := self._shares.get(key := _key(job))) is None:
            share = self._shares[key] = _Share(account=self._tokens.of(job.requester.owner) if self._tokens else None)
        return share


def _key(job: Job) -> tuple[Hashable, bool]:
    return job.requester.share, job.writes_to is not None
