"""Workers that do one job at a time. The pool keeps one warm, grows while jobs wait, and shrinks when idle."""

import itertools
import os
from collections import deque
from collections.abc import Hashable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
import trio

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Terms, WorkerKind
from keepline.supervisor.actors.lane import Lanes
from keepline.supervisor.actors.spawner import Spawner, within_system_limits
from keepline.supervisor.actors.worker import HUNG_AFTER_S, Pending, Worker, WorkerDied, request_for
from keepline.supervisor.events import log

_CORES = os.cpu_count() or 1
_GROW_AFTER_S = 0.003
# More workers than cores only help while some are held by jobs that have run this long.
_LONG_JOB_S = 0.015
_RETIRE_AFTER_S = 30
_CANCEL_GRACE_S = 0.5
_TRIES = 3


class Requester(Protocol):
    """Whose job it is."""

    @property
    def owner(self) -> str: ...

    @property
    def share(self) -> Hashable:
        """Jobs with the same share may hold only part of a shared pool."""

    def report(self, progress: str) -> None: ...

    async def has_room(self) -> None:
        """Returns once it has taken in its earlier results."""


@dataclass(eq=False)
class Job:
    arguments: object
    terms: Terms
    requester: Requester
    writes_to: str | None = None  # writes to one file take turns
    descriptors: Sequence[int] = ()
    started_at: float = 0
    stop_reason: str | None = None
    patience: trio.CancelScope | None = None

    def stop(self, reason: str) -> None:
        self.stop_reason = reason
        if self.patience:
            self.patience.cancel()


@dataclass(eq=False)
class _Waiter:
    served: trio.Event = field(default_factory=trio.Event)
    outcome: Worker | ToolError | None = None


class Pool:
    def __init__(
        self, kind: WorkerKind, max_workers: int, spawner: Spawner, nursery: trio.Nursery, *, is_shared: bool
    ) -> None:
        self.max_workers = max_workers
        self.workers: dict[Worker, Job | None] = {}
        self.crashes = 0
        self._kind = kind
        self._spawner = spawner
        self._nursery = nursery
        self._ids = itertools.count(1)
        self._idle: list[tuple[Worker, float]] = []
        self._waiters: deque[_Waiter] = deque()
        self._is_growing = self._is_shrinking = False
        self._files = Lanes()
        self._readers = Lanes(max(1, max_workers // 2) if is_shared else max_workers)
        self._writers = Lanes(max(1, max_workers // 4) if is_shared else max_workers)

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    async def warm(self) -> None:
        try:
            self._release(await self._acquire())
        except ToolError as error:
            log.warning("the %s pool starts cold: %s", self._kind, error)

    async def run(self, job: Job) -> msgspec.Raw:
        """The job's `timeout_s` includes its wait for a turn."""
        deadline = trio.current_time() + job.terms.timeout_s
        async with AsyncExitStack() as turns:
            for tries_left in reversed(range(_TRIES)):
                with trio.move_on_at(deadline) as waiting:
                    if tries_left == _TRIES - 1:
                        await self._take_turns(job, turns)
                    worker = await self._acquire()
                if waiting.cancelled_caught:
                    break
                job.terms.timeout_s = max(0.001, round(deadline - trio.current_time(), 2))
                if (result := await self._work(worker, job, may_retry=tries_left > 0)) is not None:
                    return result
        ahead = "earlier writes to this file" if job.writes_to else "other calls (sqlite.max_workers)"
        message = f"timeout_s passed while it waited behind {ahead}, and it did not run; try again, or raise timeout_s"
        raise ToolError("timeout", message)

    async def close(self) -> None:
        """Idle workers get a moment to close their files."""
        workers = list(self.workers)
        self.workers.clear()
        for worker in workers:
            worker.dismiss()
        with trio.move_on_after(1):
            for worker in workers:
                await worker.ended.wait()
        for worker in workers:
            worker.kill()

    async def _take_turns(self, job: Job, turns: AsyncExitStack) -> None:
        if job.writes_to:
            queue = await turns.enter_async_context(self._files.turn(job.writes_to))
            await turns.enter_async_context(self._writers.turn(job.requester.share))
            job.terms.more_writes = len(queue) > 1
        else:
            await turns.enter_async_context(self._readers.turn(job.requester.share))
            await job.requester.has_room()

    async def _work(self, worker: Worker, job: Job, *, may_retry: bool) -> msgspec.Raw | None:
        """None if the worker died without ever seeing the job."""
        request = request_for(next(self._ids), job.arguments, job.terms)
        self.workers[worker], job.started_at = job, trio.current_time()
        try:
            with within_system_limits():
                pending = worker.submit(request, job.descriptors, job.requester.report)
            try:
                with trio.move_on_after(job.terms.timeout_s + HUNG_AFTER_S - _CANCEL_GRACE_S) as job.patience:
                    await pending.settled.wait()
            finally:
                if not pending.settled.is_set():
                    await self._halt(worker, request.id, pending)
        finally:
            self._release(worker)
        try:
            return pending.reply().result
        except WorkerDied:
            outcome = "unknown" if pending.is_committing else "not_applied"
            if job.patience.cancelled_caught:
                reason = job.stop_reason or f"stopped after {job.terms.timeout_s:g} s; ask for less, or raise timeout_s"
                raise ToolError("timeout", reason, outcome=outcome) from None
            if may_retry and worker.died_before_reading and not pending.is_committing:
                return None
            advice = "check whether it took effect" if pending.is_committing else "nothing was changed, so try again"
            raise ToolError("worker_crashed", f"the worker process died mid-call; {advice}", outcome=outcome) from None
        except ToolError as error:
            if job.stop_reason and error.code in ("timeout", "database_busy"):
                raise ToolError("timeout", job.stop_reason) from None
            raise

    async def _halt(self, worker: Worker, request_id: int, pending: Pending) -> None:
        """Asks the worker to stop, and kills it if it does not. SQLite's journal undoes an unfinished write."""
        with trio.CancelScope(shield=True):
            worker.cancel(request_id)
            if not await pending.settles_within(_CANCEL_GRACE_S):
                log.warning("%s worker %d did not stop, and is killed", self._kind, worker.pid)
                self.workers.pop(worker, None)
                worker.kill()
                await pending.settles_within(HUNG_AFTER_S)  # a process stuck on a dead disk cannot even die

    async def _acquire(self) -> Worker:
        while self._idle:
            if not (worker := self._idle.pop()[0]).ended.is_set():
                return worker
        self._waiters.append(waiter := _Waiter())
        if not self._is_growing:
            self._is_growing = True
            self._nursery.start_soon(self._grow)
        try:
            await waiter.served.wait()
        except BaseException:
            if waiter.outcome is None:
                self._waiters.remove(waiter)
            elif isinstance(waiter.outcome, Worker):
                self._release(waiter.outcome)
            raise
        if isinstance(waiter.outcome, ToolError):
            raise waiter.outcome
        assert waiter.outcome
        return waiter.outcome

    def _release(self, worker: Worker) -> None:
        if worker.ended.is_set() or worker not in self.workers:
            return
        self.workers[worker] = None
        if self._waiters:
            self._serve(worker)
            return
        self._idle.append((worker, trio.current_time()))
        if len(self._idle) > 1 and not self._is_shrinking:
            self._is_shrinking = True
            self._nursery.start_soon(self._shrink)

    def _serve(self, outcome: Worker | ToolError) -> None:
        waiter = self._waiters.popleft()
        waiter.outcome = outcome
        waiter.served.set()

    async def _grow(self) -> None:
        while self._waiters:
            await trio.sleep(_GROW_AFTER_S if self.workers else 0)
            long_since = trio.current_time() - _LONG_JOB_S
            held = sum(1 for job in self.workers.values() if job and job.started_at < long_since)
            if self._waiters and len(self.workers) < min(self.max_workers, held + _CORES):
                try:
                    worker = await self._spawner.fork(self._kind)
                except ToolError as error:
                    if self._waiters and len(self.workers) == held:  # else a worker will soon be free
                        self._serve(error)
                else:
                    self.workers[worker] = None
                    self._nursery.start_soon(self._bury, worker)
                    self._release(worker)
            elif len(self.workers) >= self.max_workers:
                await trio.sleep(_LONG_JOB_S)
        self._is_growing = False

    async def _shrink(self) -> None:
        while len(self._idle) > 1:
            worker, idle_since = self._idle[0]
            if trio.current_time() < idle_since + _RETIRE_AFTER_S:
                await trio.sleep_until(idle_since + _RETIRE_AFTER_S)
            else:
                del self._idle[0]
                self.workers.pop(worker, None)
                worker.kill()  # it closed its files long ago
        self._is_shrinking = False

    async def _bury(self, worker: Worker) -> None:
        await worker.ended.wait()
        self._idle = [entry for entry in self._idle if entry[0] is not worker]
        if worker in self.workers:
            del self.workers[worker]
            self.crashes += 1
            log.warning("%s worker %d ended", self._kind, worker.pid)


class Housekeeping:
    """The requester of Keepline's own jobs."""

    owner = share = ""

    def report(self, progress: str) -> None:
        log.debug("housekeeping: %s", progress)

    async def has_room(self) -> None:
        return
